"""The primitives by the plainest algorithms, on Python lists."""

import itertools
import math
from collections import Counter


def pack(row, mask, skip, eos, drop, keep_eos, leading_eos_ends, merge_repeats=False):
    """The kept tokens, and whether real ones followed the EOS."""
    tokens = [token for at, token in enumerate(row) if at >= skip and (mask is None or mask[at])]
    if merge_repeats:
        tokens = [token for token, _ in itertools.groupby(tokens)]

    def real(part):
        return [token for token in part if token >= 0 and token not in drop and token not in eos]

    for at, token in enumerate(tokens):
        if token in eos and (leading_eos_ends or real(tokens[:at])):
            return real(tokens[:at]) + [token] * keep_eos, bool(real(tokens[at:]))
    return real(tokens), False


def ngrams(row, order):
    return Counter(tuple(row[at : at + order]) for at in range(len(row) - order + 1))


def matches(pred, refs, order):
    """Each n-gram is clipped by its largest count in any of the references."""
    allowed = Counter()
    for ref in refs:
        allowed |= ngrams(ref, order)
    return (ngrams(pred, order) & allowed).total()


def lcs(a, b):
    line = [0] * (len(b) + 1)
    for x in a:
        above, line = line, [0]
        for j, y in enumerate(b):
            line.append(above[j] + 1 if x == y else max(above[j + 1], line[j]))
    return line[-1]


def edits(a, b):
    line = list(range(len(b) + 1))
    for i, x in enumerate(a, 1):
        above, line = line, [i]
        for j, y in enumerate(b):
            line.append(min(above[j] + (x != y), above[j + 1] + 1, line[j] + 1))
    return line[-1]


def squad(pred, refs):
    """The best exact match and the best F1. Empty references count only if there is no other."""
    refs = [ref for ref in refs if ref] or [[]]
    f1 = [2 * matches(pred, [ref], 1) / (len(pred) + len(ref)) if pred or ref else 1.0 for ref in refs]
    return float(pred in refs), max(f1)


def repetition(row, order):
    grams = ngrams(row, order)
    return 1 - len(grams) / grams.total() if grams else 0.0


def key(ngram):
    """The n-gram's hash, from the published SplitMix64 finaliser, as a signed integer."""
    state = 0x243F6A8885A308D3
    for token in ngram:
        state = (state + token) % 2**64
        state = (state ^ (state >> 30)) * 0xBF58476D1CE4E5B9 % 2**64
        state = (state ^ (state >> 27)) * 0x94D049BB133111EB % 2**64
        state ^= state >> 31
    return state - 2**64 * (state >= 2**63)


def weighted_cosine(pred, ref, order, weight, clip):
    mine, theirs = ngrams(pred, order), ngrams(ref, order)
    norms = [sum(count * count * weight(gram) for gram, count in text.items()) for text in (mine, theirs)]
    product = sum((min(mine[gram], n) if clip else mine[gram]) * n * weight(gram) for gram, n in theirs.items())
    return product and product / math.sqrt(float(norms[0]) * float(norms[1]))


def information(pred, refs, order, log_count):
    """NIST's: over the clipped matches, the prefix's logarithm less the n-gram's own."""
    allowed = Counter()
    for ref in refs:
        allowed |= ngrams(ref, order)
    return sum(log_count(gram[:-1]) - log_count(gram) for gram in (ngrams(pred, order) & allowed).elements())


def word_id(word):
    total = sum(key([(place << 32) + ord(char)]) for place, char in enumerate(word))
    return (total + 2**63) % 2**64 - 2**63


def union_hits(pred, ref):
    """Each side is a list of sentences. Lin's union of LCSs, with rouge_score's backtrace and clipping."""
    marked = Counter()
    for a in ref:
        on_lcs = set()
        for b in pred:
            table = [[0] * (len(b) + 1)]
            for x in a:
                table.append([0])
                for j, y in enumerate(b):
                    table[-1].append(table[-2][j] + 1 if x == y else max(table[-2][j + 1], table[-1][j]))
            i, j = len(a), len(b)
            while i and j:
                if a[i - 1] == b[j - 1]:
                    on_lcs.add(i - 1)
                    i, j = i - 1, j - 1
                elif table[i][j - 1] > table[i - 1][j]:
                    j -= 1
                else:
                    i -= 1
        marked.update(a[i] for i in on_lcs)
    return (marked & Counter(itertools.chain(*pred))).total()


def align(pred, ref, stages):
    """METEOR's matches and chunks. A stage says whether a token of the prediction accepts one of the reference."""
    partners = {}
    for accepts in stages:
        for at in reversed(range(len(pred))):
            taken = set(partners.values())
            offers = [j for j, token in enumerate(ref) if j not in taken and accepts(pred[at], token)]
            if offers and at not in partners:
                partners[at] = offers[-1]
    return [len(partners), sum(partners.get(at - 1) != j - 1 for at, j in partners.items())]
