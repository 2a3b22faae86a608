"""Seeded comparisons with the textbook for the primitives of Lsum, METEOR and the Q-score, on any back end."""

import itertools
import random

import torch

from tests import textbook
from tests.ops.properties import make_rows, pairs_of, rows_of
from tgmetrics_gpu import ops
from tgmetrics_gpu.kernels.constants import LIST_LENGTH_BITS, TAG_BITS, UNLISTED
from tgmetrics_gpu.ops.alignment.stages import Stages, Synonyms, Tokens


def by_pair(function, preds, refs):
    return [[function(pred, ref) for ref in row] for pred, row in zip(preds, refs, strict=True)]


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


def check_classes(engine, width, vocabulary, batch=4, usual_width=None):
    """Each token's low bits serve as its tag, so some are in no class."""
    preds, refs = make_rows(width, vocabulary, batch)

    def counts(pred, ref):
        kinds = range(UNLISTED + 1)
        sides = [[[token for token in row if token % 2**TAG_BITS == kind] for row in (pred, ref)] for kind in kinds]
        return [[textbook.matches(a, [b], 1) for a, b in sides], *([len(both[n]) for both in sides] for n in (0, 1))]

    found = ops.match_classes(engine.backend, pairs_of(preds, refs, engine.device, usual_width))
    assert found.tolist() == by_pair(counts, preds, refs)


def check_separators(engine, width, repeat):
    _, refs = make_rows(width, "huge", 3)
    flat, separators = [ref for row in refs for _ in range(repeat) for ref in row], (0, 2**32)
    rows = rows_of([ref for row in refs for ref in row], [3, 2], engine.device).repeat(repeat)
    kept, numbers = ops.drop_separators(engine.backend, rows, separators, repeat)
    counted = [zip(row, itertools.accumulate(int(id in separators) for id in row), strict=True) for row in flat]
    wanted = [[each for each in row if each[0] not in separators] for row in counted]
    assert kept.lengths.flatten().tolist() == list(map(len, wanted))
    found = torch.stack([kept.compact().tokens, numbers.compact().tokens], 1).tolist()
    assert found == [list(each) for row in wanted for each in row]
