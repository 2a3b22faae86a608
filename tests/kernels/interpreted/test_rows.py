import pytest

from tests.ops import properties
from tests.ops.overlap_properties import check_ctc
from tests.ops.properties import VOCABULARIES, around
from tgmetrics_gpu import ops


@pytest.mark.parametrize("width", [1, 5, *around(64, 128, 512), 1025])
def test_pack(engine, width):
    for seed in range(8):
        properties.check_pack(engine, width, seed, batch=4)


@pytest.mark.parametrize("width", [1, 65, 1100])
def test_pack_ctc_frames(engine, width):
    for seed in (0, 2, 7):
        properties.check_pack(engine, width, seed, batch=4, merge_repeats=True)


def test_scores_of_ctc_frames(engine):
    check_ctc(engine, 24, 3)


@pytest.mark.parametrize("vocabulary", VOCABULARIES)
@pytest.mark.parametrize("width", [1, *around(32, 64), 97])
def test_lcs(engine, width, vocabulary):
    properties.check_lcs(engine, width, vocabulary, batch=4, ref_width=min(width + 2, 40))


def test_lcs_over_several_programs(engine):
    properties.check_lcs(engine, 150, "wide", batch=7, ref_width=30)


@pytest.mark.parametrize("width", [1024, 1025, 4096, 4097, 8192, 8193])
def test_lcs_block_edges(engine, width):
    # Only the last token of the prediction matches the last of the reference.
    pred, ref = list(range(width)), [40, 3, 4, 31, 32, width // 2, 7, width - 1]
    assert ops.lcs_lengths("triton", properties.pairs_of([pred], [[ref]], "cpu")).tolist() == [[6]]


def test_lcs_carries_cross_strips(engine):
    pred, ref = list(range(16_400)), [16_390, 8191, 8192, 5, 6, 7, 8193, 16_383, 16_384, 9]
    assert ops.lcs_lengths("triton", properties.pairs_of([pred], [[ref]], "cpu")).tolist() == [[6]]


def test_lcs_of_small_ids_with_a_reference_that_has_large_ones(engine):
    pairs = properties.pairs_of([[1, 2, 2**31 + 3]], [[[2**32 + 1, 2, 3 - 2**31, 2**31 + 3]]], "cpu")
    assert ops.lcs_lengths("triton", pairs).tolist() == [[2]]
