"""A seeded comparison of `drop_separators` with its definition, on any back end."""

import itertools

import torch

from tests.ops.properties import make_rows, rows_of
from tgmetrics_gpu import ops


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
