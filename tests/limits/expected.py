"""Each metric with its default options, from its definition, in plain Python.

Unlike the reference tools, these take rows of 65,536 tokens and a million copies of a row in seconds.
"""

import functools
import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

Row = Sequence[int]

VOCABULARY = 16
"""Ids run from 1 to one less than this. 0 is padding."""
BREAK = 1
"""The id that ends a sentence for ROUGE-Lsum. To other metrics it is a token like any other."""
BOOST = 2.0
"""The logit of the predicted id. All others are 0."""


class Sample(NamedTuple):
    pred: Row
    refs: Sequence[Row]
    copies: int = 1


Samples = Sequence[Sample]


def word(token: int) -> str:
    """Two characters that every word rule keeps whole, and that have no other stem and no synonym."""
    return "qx"[token // 10] + str(token % 10)


def _ngrams(row: Sequence, order: int) -> Counter:
    return Counter(zip(*(row[at:] for at in range(order)), strict=False))


def _clipped(pred: Sequence, refs: Iterable[Sequence], order: int) -> Counter:
    return _ngrams(pred, order) & functools.reduce(Counter.__or__, (_ngrams(ref, order) for ref in refs))


def _f(precision: float, recall: float, beta: float = 1) -> float:
    return (1 + beta**2) * precision * recall / (beta**2 * precision + recall) if precision + recall else 0.0


def _f_of_counts(hits: int, in_pred: int, in_ref: int) -> float:
    return _f(hits / max(in_pred, 1), hits / max(in_ref, 1))


def _total(samples: Samples, value: Callable[[Row, Sequence[Row]], float]) -> float:
    return sum(copies * value(pred, refs) for pred, refs, copies in samples)


def _mean(samples: Samples, value: Callable[[Row, Sequence[Row]], float]) -> float:
    return _total(samples, value) / sum(sample.copies for sample in samples)


def _mean_of_best(samples: Samples, value: Callable[[Row, Row], float]) -> float:
    return _mean(samples, lambda pred, refs: max(value(pred, ref) for ref in refs))


def bleu(samples: Samples, effective_order: bool = False) -> float:
    logs, halvings = [], 0
    for order in range(1, 5):
        hits = sum(copies * _clipped(pred, refs, order).total() for pred, refs, copies in samples)
        count = sum(copies * max(len(pred) - order + 1, 0) for pred, _, copies in samples)
        if not count and effective_order and logs:
            break
        if not count or (order == 1 and not hits):
            return 0.0
        halvings += not hits
        logs.append(math.log((hits or 0.5**halvings) / count))
    length = _total(samples, lambda pred, _: len(pred))
    nearest = _total(samples, lambda pred, refs: min((abs(len(ref) - len(pred)), len(ref)) for ref in refs)[1])
    return math.exp(sum(logs) / len(logs) + min(1 - nearest / length, 0))


def _places(row: Row) -> dict[int, int]:
    """For each token, a bit for each place where the row has it."""
    places: dict[int, int] = defaultdict(int)
    for at, token in enumerate(row):
        places[token] |= 1 << at
    return places


def _unigram_f(pred: Row, ref: Row) -> float:
    return _f_of_counts(_clipped(pred, [ref], 1).total(), len(pred), len(ref))


def _lcs(pred: Row, ref: Row) -> int:
    """Allison and Dix's (1986) recurrence, with one of Python's integers for a line of the table."""
    places, line = _places(ref), 0
    for token in pred:
        both = line | places[token]
        line = both & ((both - (line << 1 | 1)) ^ both)
    return line.bit_count()


def rouge(samples: Samples) -> list[float]:
    """The F of ROUGE-1, ROUGE-2 and ROUGE-L."""
    return [
        _mean_of_best(samples, _unigram_f),
        _mean_of_best(samples, lambda a, b: _f_of_counts(_clipped(a, [b], 2).total(), len(a) - 1, len(b) - 1)),
        _mean_of_best(samples, lambda a, b: _f_of_counts(_lcs(a, b), len(a), len(b))),
    ]


@functools.cache
def _on_lcs(pred: Row, ref: Row) -> frozenset[int]:
    """The places in `ref` of the LCS that rouge_score picks."""
    table = [[0] * (len(pred) + 1) for _ in range(len(ref) + 1)]
    for i, j in itertools.product(range(len(ref)), range(len(pred))):
        table[i + 1][j + 1] = table[i][j] + 1 if ref[i] == pred[j] else max(table[i][j + 1], table[i + 1][j])
    i, j, places = len(ref), len(pred), set()
    while i and j:
        if ref[i - 1] == pred[j - 1]:
            i, j = i - 1, j - 1
            places.add(i)
        elif table[i][j - 1] > table[i - 1][j]:
            j -= 1
        else:
            i -= 1
    return frozenset(places)


def _sentences(row: Row) -> Counter:
    return Counter(tuple(tokens) for ends, tokens in itertools.groupby(row, BREAK.__eq__) if not ends)


def _summary_f(pred: Row, ref: Row) -> float:
    mine, theirs = _sentences(pred), _sentences(ref)
    pred, ref = ([token for token in row if token != BREAK] for row in (pred, ref))
    if mine.total() == theirs.total() == 1:
        return _f_of_counts(_lcs(pred, ref), len(pred), len(ref))
    marked: Counter = Counter()
    for sentence, times in theirs.items():
        for place in frozenset().union(*(_on_lcs(other, sentence) for other in mine)):
            marked[sentence[place]] += times
    return _f_of_counts((marked & Counter(pred)).total(), len(pred), len(ref))


def lsum(samples: Samples) -> float:
    return _mean_of_best(samples, _summary_f)


def cider(samples: Samples, corpus: Samples, disjoint: bool) -> float:
    """`disjoint` says that each copy has ids of its own, so that copies share no n-gram."""
    rows, documents = sum(sample.copies for sample in corpus), Counter()
    for _, refs, copies in corpus:
        seen = {ngram for ref in refs for order in range(1, 5) for ngram in _ngrams(ref, order)}
        documents.update(dict.fromkeys(seen, 1 if disjoint else copies))

    def vector(row: Row, order: int) -> dict[tuple, float]:
        return {gram: count * math.log(rows / max(documents[gram], 1)) for gram, count in _ngrams(row, order).items()}

    def score(pred: Row, refs: Sequence[Row]) -> float:
        total = 0.0
        for order in range(1, 5):
            mine = vector(pred, order)
            for ref in refs:
                theirs = vector(ref, order)
                product = sum(min(mine.get(gram, 0), value) * value for gram, value in theirs.items())
                norms = math.hypot(*mine.values()) * math.hypot(*theirs.values())
                total += product / (norms or 1) * math.exp(-((len(pred) - len(ref)) ** 2) / 72)
        return 10 * total / (4 * len(refs))

    return _mean(samples, score)


def nist(samples: Samples, corpus: Samples, disjoint: bool) -> float:
    counts = Counter({(): _total(corpus, lambda _, refs: sum(map(len, refs)))})
    for _, refs, copies in corpus:
        for ref, order in itertools.product(refs, range(1, 6)):
            counts.update({gram: count * (1 if disjoint else copies) for gram, count in _ngrams(ref, order).items()})
    score = 0.0
    for order in range(1, 6):
        information = sum(
            copies * hits * math.log2(counts[gram[:-1]] / counts[gram])
            for pred, refs, copies in samples
            for gram, hits in _clipped(pred, refs, order).items()
        )
        score += information / max(sum(copies * max(len(pred) - order + 1, 0) for pred, _, copies in samples), 1)
    ref_length = _total(samples, lambda _, refs: sum(map(len, refs))) / _mean(samples, lambda _, refs: len(refs))
    ratio = min(_total(samples, lambda pred, _: len(pred)) / ref_length, 1)
    return score * 0.5 ** (math.log(ratio) / math.log(1.5)) ** 2


def _meteor(pred: Row, ref: Row) -> float:
    free = defaultdict(list)
    for at, token in enumerate(ref):
        free[token].append(at)
    partners = {at: free[pred[at]].pop() for at in reversed(range(len(pred))) if free[pred[at]]}
    if not partners:
        return 0.0
    chunks = sum(partners.get(at - 1) != partner - 1 for at, partner in partners.items())
    return len(partners) / (0.9 * len(ref) + 0.1 * len(pred)) * (1 - 0.5 * (chunks / len(partners)) ** 3)


def meteor(samples: Samples) -> float:
    return _mean_of_best(samples, _meteor)


def chrf(samples: Samples) -> float:
    """chrF++ of the rows' words."""

    def ngrams(row: Row) -> list[Counter]:
        text = "".join(map(word, row))
        return [*(_ngrams(text, order) for order in range(1, 7)), _ngrams(row, 1), _ngrams(row, 2)]

    def score(counts: Sequence[Sequence[int]]) -> float:
        shares = [(hits / in_pred, hits / in_ref) for hits, in_pred, in_ref in counts if in_pred and in_ref]
        precision, recall = (sum(column) / len(shares) for column in zip(*shares, strict=True))
        return _f(precision, recall, 2)

    sums = [[0, 0, 0] for _ in range(8)]
    for pred, refs, copies in samples:
        mine = [(counter, counter.total()) for counter in ngrams(pred)]
        by_ref = [
            [((b & a).total(), size if b else 0, b.total()) for (a, size), b in zip(mine, ngrams(ref), strict=True)]
            for ref in refs
        ]
        for total, counts in zip(sums, max(by_ref, key=score), strict=True):
            total[:] = (before + copies * count for before, count in zip(total, counts, strict=True))
    return score(sums)


def q_score(samples: Samples) -> float:
    """Q-BLEU4, where a token's class is its id modulo 4."""

    def answerability(pred: Counter, ref: Counter) -> float:
        precision = recall = 0.0
        for kind, weight in enumerate((0.41, 0.36, 0.2, 0.03)):
            hits, in_pred, in_ref = (
                sum(count for token, count in side.items() if token % 4 == kind) for side in (pred & ref, pred, ref)
            )
            precision += weight * (hits / max(in_pred, 1) if in_pred or in_ref else 1)
            recall += weight * (hits / max(in_ref, 1) if in_pred or in_ref else 1)
        return _f(precision, recall)

    def score(pred: Row, refs: Sequence[Row]) -> float:
        mine = Counter(pred)
        best = max(answerability(mine, Counter(ref)) for ref in refs)
        return 0.66 * best + 0.34 * bleu([Sample(pred, refs)], effective_order=True)

    return _mean(samples, score)


def _edits(pred: Row, ref: Row) -> int:
    """Myers's (1999) recurrence, with two of Python's integers for where a line of the table rises and falls."""
    places, used = _places(ref), (1 << len(ref)) - 1
    rises, falls = used, 0
    for token in pred:
        same = (((places[token] & rises) + rises) ^ rises) | places[token] | falls
        up, down = (falls | ~(same | rises)) << 1 | 1, (rises & same) << 1
        rises, falls = (down | ~(same | up)) & used, up & same & used
    return len(pred) + rises.bit_count() - falls.bit_count()


def wer(samples: Samples) -> float:
    return _total(samples, lambda pred, refs: _edits(pred, refs[0])) / _total(samples, lambda _, refs: len(refs[0]))


def squad(samples: Samples) -> float:
    """The F1, which is ROUGE-1's."""
    return _mean_of_best(samples, _unigram_f)


def repetition(samples: Samples) -> float:
    return _mean(samples, lambda pred, _: 1 - len(_ngrams(pred, 3)) / (len(pred) - 2) if len(pred) > 2 else 0)


def bert_score(samples: Samples) -> float:
    """F1 with one-hot embeddings, where a token's best cosine says whether the other text has it."""

    def share(row: Row, other: Row) -> float:
        return sum(map(set(other).__contains__, row)) / len(row)

    return _mean_of_best(samples, lambda pred, ref: _f(share(pred, ref), share(ref, pred)))


def perplexity(samples: Samples) -> float:
    """The first reference holds the labels, as far as the prediction reaches."""
    right = _total(samples, lambda pred, refs: sum(a == b for a, b in zip(pred, refs[0], strict=False)))
    tokens = _total(samples, lambda pred, refs: min(len(pred), len(refs[0])))
    return (math.exp(BOOST) + VOCABULARY - 1) * math.exp(-BOOST * right / tokens)
