"""The kernel that packs rows, against the textbook."""

import pytest

from tests.ops.packing.checks import check_pack
from tests.ops.random_rows import around
from tests.ops.rowwise.checks import check_ctc


@pytest.mark.parametrize("width", [1, 5, *around(64, 128, 512), 1025])
def test_pack(engine, width):
    for seed in range(8):
        check_pack(engine, width, seed, batch=4)


@pytest.mark.parametrize("width", [1, 65, 1100])
def test_pack_ctc_frames(engine, width):
    for seed in (0, 2, 7):
        check_pack(engine, width, seed, batch=4, merge_repeats=True)


def test_scores_of_ctc_frames(engine):
    check_ctc(engine, 24, 3)
