"""Packing on every back end against the textbook."""

import pytest
import torch

from tests.ops.packing.checks import check_pack
from tests.ops.random_rows import around
from tgmetrics_gpu import ops
from tgmetrics_gpu.ops.packing.pack import PackRule, RawRows


def test_pack(engine):
    for width in [1, 2, 5, *around(64, 128, 512, 1024)]:
        for seed in range(16):
            check_pack(engine, width, seed)
            check_pack(engine, width, seed, merge_repeats=True)


@pytest.mark.parametrize("padding", [0, -100])
def test_pack_finds_the_end_of_padding_at_any_column(engine, padding):
    ids = [[*range(3, 3 + size), *[padding] * (99 - size), 200] for size in range(100)]
    raw = RawRows(torch.tensor(ids, device=engine.device), (100,), 100, rule=PackRule((1,), (0,), False, False))
    packed = ops.pack_rows(engine.backend, raw, 1).rows
    assert packed.tolist() == [list(range(1, 101)), [token for row in ids for token in row if token > 0]]
