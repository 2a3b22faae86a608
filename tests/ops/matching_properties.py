"""Seeded comparisons with the textbook for the primitives of Lsum, METEOR and the Q-score, on any back end."""

import itertools

import torch

from tests import textbook
from tests.ops.properties import make_rows, pairs_of, rows_of
from tgmetrics_gpu import ops
from tgmetrics_gpu.kernels.constants import TAG_BITS, UNLISTED


def by_pair(function, preds, refs):
    return [[function(pred, ref) for ref in row] for pred, row in zip(preds, refs, strict=True)]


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
