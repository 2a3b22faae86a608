import random

import pytest

from tests import textbook
from tests.ops.alignment import checks
from tests.ops.random_rows import VOCABULARIES, around, pairs_of
from tgmetrics_gpu import ops
from tgmetrics_gpu.kernels.runtime import jobs


@pytest.mark.parametrize("vocabulary", VOCABULARIES)
@pytest.mark.parametrize("width", [1, *around(32, 64), 97])
def test_lcs(engine, width, vocabulary):
    checks.check_lcs(engine, width, vocabulary, batch=4, ref_width=min(width + 2, 40))


@pytest.mark.parametrize("check", [checks.check_lcs, checks.check_edits])
@pytest.mark.parametrize(("width", "vocabulary", "usual_width"), [(9, "huge", 1), (70, "two", 1), (70, "wide", 40)])
def test_many_short_pairs_share_warps(engine, check, width, vocabulary, usual_width):
    check(engine, width, vocabulary, batch=usual_width + 3, ref_width=9, usual_width=usual_width)


@pytest.mark.parametrize("width", [257, 1024, 1025, 2049, 8192, 8193])
def test_lcs_block_edges(engine, width):
    # Only the last token of the prediction matches the last of the reference.
    pred, ref = list(range(width)), [40, 3, 4, 31, 32, width // 2, 7, width - 1]
    assert ops.lcs_lengths("triton", pairs_of([pred], [[ref]], "cpu")).tolist() == [[6]]


@pytest.mark.parametrize("usual_width", [None, 200])
def test_lcs_carries_cross_strips(engine, usual_width):
    pred, ref = list(range(2060)), [2050, 1023, 1024, 5, 6, 7, 1025, 2047, 2048, 9]
    assert ops.lcs_lengths("triton", pairs_of([pred], [[ref]], "cpu", usual_width)).tolist() == [[6]]


@pytest.mark.parametrize("length", [32, 33, 34, 130])
def test_lcs_carries_of_every_step_cross_strips(engine, length):
    """Nearly every token adds to the LCS, so a carry that is lost or misplaced shows."""
    rng = random.Random(length)
    pred = rng.sample(range(2**40), 1100)
    ref = [pred[at] for at in sorted(rng.sample(range(1100), length - 3))]
    ref = [pred[-1], *ref, pred[0], ref[-1]]
    found = ops.lcs_lengths("triton", pairs_of([pred], [[ref]], "cpu"))
    assert found.tolist() == [[textbook.lcs(pred, ref)]]


def test_lcs_of_a_reference_longer_than_a_block_of_codes(engine):
    pairs = pairs_of([list(range(300))], [[[299] * 62 + [7, 999, 8, 9]]], "cpu")
    assert ops.lcs_lengths("triton", pairs).tolist() == [[3]]


def test_lcs_of_small_ids_with_a_reference_that_has_large_ones(engine):
    pairs = pairs_of([[1, 2, 2**31 + 3]], [[[2**32 + 1, 2, 3 - 2**31, 2**31 + 3]] * 2], "cpu", usual_width=1)
    assert ops.lcs_lengths("triton", pairs).tolist() == [[2, 2]]


@pytest.mark.parametrize(("width", "vocabulary"), [(1, "one"), (33, "huge"), (65, "two")])
def test_edits(engine, width, vocabulary):
    checks.check_edits(engine, width, vocabulary, ref_width=min(width + 2, 20))


@pytest.mark.parametrize(("border", "usual_width"), [(64, 1), (1024, 200), (1024, None)])
def test_carries_of_edits_cross_strips(engine, border, usual_width):
    checks.check_carries_of_edits(engine, border + 40, border, usual_width)


@pytest.mark.parametrize(("width", "vocabulary", "odds"), [(1, "one", 0), (33, "two", 0.1), (20, "huge", 0.3)])
def test_union(engine, width, vocabulary, odds):
    checks.check_union(engine, width, vocabulary, odds, batch=2)


@pytest.mark.parametrize(("odds", "usual_width"), [(0, 200), (0, None), (0.01, None)])
def test_sentences_through_three_strips_or_groups(engine, odds, usual_width):
    checks.check_union(engine, 17, "wide", odds, batch=1, ref_width=2049, usual_width=usual_width)


@pytest.mark.parametrize(("width", "vocabulary"), [(1, "one"), (65, "two"), (20, "wide")])
def test_align(engine, width, vocabulary):
    checks.check_align(engine, width, vocabulary, batch=1 + (width < 65))


def test_programs_take_several_pairs_if_scratch_is_short(engine, monkeypatch):
    monkeypatch.setattr(jobs, "MAX_SCRATCH", 250)
    checks.check_edits(engine, 6, "two", batch=3, usual_width=4)
    checks.check_union(engine, 6, "two", 0.3, batch=3, usual_width=4)
    checks.check_align(engine, 5, "two", batch=3, usual_width=4)


@pytest.mark.parametrize("vocabulary", VOCABULARIES)
def test_lcs_of_rows_whose_width_is_a_loose_bound(engine, vocabulary):
    checks.check_lcs(engine, 70, vocabulary, batch=3, ref_width=12, usual_width=16)
