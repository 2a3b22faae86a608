"""Seeded comparisons of the alignment primitives with their textbook versions, on any back end."""

import itertools
import random

from tests import textbook
from tests.ops.random_pools import each_pair, random_case
from tests.ops.random_rows import make_rows, pairs_of, rows_of
from tgmetrics_gpu import ops
from tgmetrics_gpu.kernels.constants import LIST_LENGTH_BITS
from tgmetrics_gpu.ops.alignment.stages import Stages, Synonyms, Tokens


def by_pair(function, preds, refs):
    return [[function(pred, ref) for ref in row] for pred, row in zip(preds, refs, strict=True)]


def check_lcs(engine, width, vocabulary, batch=6, ref_width=None, usual_width=None):
    preds, refs = make_rows(width, vocabulary, batch, ref_width)
    wanted = by_pair(textbook.lcs, preds, refs)
    assert ops.lcs_lengths(engine.backend, pairs_of(preds, refs, engine.device, usual_width)).tolist() == wanted


def check_edits_of(engine, preds, refs, usual_width=None):
    found = ops.count_edits(engine.backend, pairs_of(preds, refs, engine.device, usual_width))
    assert found.tolist() == by_pair(textbook.edits, preds, refs)


def check_edits(engine, width, vocabulary, batch=4, ref_width=None, usual_width=None):
    check_edits_of(engine, *make_rows(width, vocabulary, batch, ref_width), usual_width)


def check_carries_of_edits(engine, width, border, usual_width=None):
    """The references follow the prediction across a `border` between strips, where each kind of carry then occurs."""
    rng = random.Random(border)
    pred = rng.choices(range(30), k=width)
    near = [token for token in pred[border - 20 : border + 20] if rng.random() < 0.9]
    check_edits_of(engine, [pred], [[[99, *near[:17], 98, *near[17:]], near[::-1]]], usual_width)


def check_union(engine, width, vocabulary, odds, batch=4, ref_width=None, usual_width=None):
    """`odds` is the chance that a token begins a sentence."""
    rng, (preds, refs) = random.Random(width), make_rows(width, vocabulary, batch, ref_width)

    def numbered(row):
        return list(zip(row, itertools.accumulate(rng.random() < odds for _ in row), strict=True))

    def part(nth):
        def of(row):
            return [int(each[nth]) for each in row]

        return pairs_of(list(map(of, preds)), [list(map(of, row)) for row in refs], engine.device, usual_width)

    def sentences(row):
        return [[token for token, _ in group] for _, group in itertools.groupby(row, lambda each: each[1])]

    preds, refs = list(map(numbered, preds)), [list(map(numbered, row)) for row in refs]
    wanted = by_pair(lambda pred, ref: textbook.union_hits(sentences(pred), sentences(ref)), preds, refs)
    assert ops.union_hits(engine.backend, part(0), *(rows.tokens for rows in part(1))).tolist() == wanted


def check_align(engine, width, vocabulary, batch=4, usual_width=None):
    """A token's stem is the token without its lowest bit. Its synonyms are random."""
    rng, (preds, refs) = random.Random(width), make_rows(width, vocabulary, batch)
    refs = [[rng.sample(ref, len(ref)) if at else ref for at, ref in enumerate(row)] for row in refs]
    pairs = pairs_of(preds, refs, engine.device, usual_width)
    tokens = pairs.preds.tokens.tolist()
    accepted = {token: rng.choices([*tokens, 0], k=rng.choice([0, 2, 9, 70])) for token in sorted(set(tokens))}
    lists = rows_of([accepted[token] for token in tokens], [-1], engine.device)
    exact, stems = (Tokens._make(rows.tokens & bits for rows in pairs) for bits in (-1, -2))
    synonyms = Synonyms(lists.starts << LIST_LENGTH_BITS | lists.lengths, lists.tokens)
    equal, same_stem = (lambda a, b: a == b), (lambda a, b: a & -2 == b & -2)
    for stages, rules in [
        (Stages((exact,), None), [equal]),
        (Stages((), synonyms), [lambda a, b: b in accepted[a]]),
        (Stages((exact, stems), synonyms), [equal, same_stem, lambda a, b: b & -2 in accepted[a]]),
    ]:
        wanted = by_pair(lambda pred, ref, rules=rules: textbook.align(pred, ref, rules), preds, refs)
        assert ops.align(engine.backend, pairs, stages).tolist() == wanted


def distance(first, second, substitution):
    line = list(range(len(second) + 1))
    for token in first:
        options = (
            min(above + 1, corner + substitution * (token != other))
            for corner, above, other in zip(line, line[1:], second, strict=False)
        )
        line = list(itertools.accumulate(options, lambda left, best: min(left + 1, best), initial=line[0] + 1))
    return line[-1]


def check_alignments(engine, shape, width, vocabulary, ref_width=None):
    pools, *sides = random_case(engine, shape, width, vocabulary, ref_width)
    common, edits = (ops.align_all_pairs(engine.backend, pools, edits).tolist() for edits in (False, True))
    assert common == each_pair(lambda a, b: (len(a) + len(b) - distance(a, b, 2)) // 2, *sides)
    assert edits == each_pair(lambda a, b: distance(a, b, 1), *sides)
