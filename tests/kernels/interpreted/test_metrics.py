import random

import pytest
import torch

import tgmetrics_gpu as tg
from tests.cases import CASES
from tests.helpers import plain
from tests.ops.rowwise.checks import (
    ODD_BATCHES,
    check_against_textbook,
    check_every_option,
    check_odd_batch,
    check_overlap,
)
from tgmetrics_gpu.kernels.runtime import jobs

# Between them, these launch every kernel in each way that a metric does.
NAMES = ("bleu", "rouge", "cider", "bleu-subwords", "rouge-stems", "chrf++", "q-ids", "perplexity", "bertscore")
NAMES += ("lsum", "nist")


@pytest.mark.parametrize("case", [case for case in CASES if case.name in NAMES], ids=str)
def test_classes_give_the_twins_result(engine, case):
    batch = case.batch(random.Random(0), 2)
    results = [case.make(backend=backend)(*batch) for backend in ("triton", "torch")]
    assert plain(results[0]) == case.close_to(plain(results[1]))
    if case.name in ("bleu", "rouge", "perplexity"):
        rows = [case.make(backend=backend)(*batch, reduction="none") for backend in ("triton", "torch")]
        torch.testing.assert_close(*rows, rtol=case.tolerance, atol=0)


@pytest.mark.parametrize(("width", "seed"), [(1, 1), (9, 5), (9, 2), (9, 3), (9, 4), (32, 6)])
def test_short_rows(engine, width, seed):
    check_overlap(engine, width, seed, rows=3 if width < 32 else 1, slots=2, masked=seed % 2 == 0)


def test_short_rows_in_two_words(engine):
    """The only common 3-gram stands across the reference's words, and the LCS needs a carry between them."""
    preds, target = torch.tensor([[100, 64, 65, 66, 1, 128]]), torch.arange(1, 129)[None]
    scores = tg.functional.rouge(preds, target, rouge_keys=("rouge3", "rougeL"), pad_id=0, backend="triton")
    assert (scores["rouge3_precision"].item(), scores["rougeL_recall"].item()) == (1 / 4, 4 / 128)


@pytest.mark.parametrize("seed", [0, 1])
def test_short_rows_with_several_tokens_in_a_lane(engine, seed):
    check_overlap(engine, 125, seed, rows=1, slots=2, masked=seed == 0)


def test_short_rows_compare_every_bit_of_an_id(engine):
    """After left padding, each token differs from the reference's in one bit. Only the last two are equal."""
    preds, target = torch.tensor([[-1, -1, *(1 << bit for bit in range(63)), 0, 0]]), torch.zeros(1, 70).long()
    scores = tg.functional.rouge(preds, target, pad_id=None, backend="triton")
    assert [scores[f"rouge{key}_recall"].item() for key in "12L"] == torch.tensor([2 / 70, 1 / 69, 2 / 70]).tolist()


@pytest.mark.parametrize("seed", [5, 1])
def test_long_rows(engine, seed):
    check_overlap(engine, 130, seed, rows=1, slots=2, masked=seed == 1)


@pytest.mark.parametrize("change", ODD_BATCHES, ids=lambda change: next(iter(change)))
def test_odd_batches_meet_one_gate(engine, change):
    check_odd_batch(engine, change)


@pytest.mark.parametrize("width", [16, 130])
def test_no_option_is_passed_over(engine, width):
    check_every_option(engine, width)


def test_against_the_textbook(engine):
    check_against_textbook(engine, 7, "two", rows=3)


def test_programs_take_several_rows_if_scratch_is_short(engine, monkeypatch):
    monkeypatch.setattr(jobs, "MAX_SCRATCH", 40)
    check_against_textbook(engine, 7, "two", rows=3)
