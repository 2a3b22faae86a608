"""Statistics, from padded ids to the sums."""

import pytest
import torch

import tgmetrics_gpu as tg
from tests.helpers import plain
from tests.ops.random_rows import around
from tests.ops.rowwise.checks import (
    ODD_BATCHES,
    check_against_textbook,
    check_every_option,
    check_odd_batch,
    check_overlap,
)
from tests.text.word_properties import small_tokenizer
from tgmetrics_gpu import ops
from tgmetrics_gpu.ops.runtime import rows


@pytest.mark.parametrize("width", [1, 2, *around(32, 64, 128), 300])
def test_every_back_end_gives_the_same_integers(engine, width):
    for seed in range(40 if engine.device == "cuda" else 10):
        check_overlap(engine, width, seed + width, slots=1 + seed % 3, masked=seed % 2 == 1)


@pytest.mark.parametrize("orders", [31, 32, 33, 70])
def test_many_orders(engine, orders):
    """One token is wrong in the middle of 101, so 2 * (51 - n) of the 102 - n n-grams match."""
    ref = torch.arange(1, 102, device=engine.device)[None]
    pred, options = ref.masked_fill(ref == 51, 500), {"pad_id": 0, "backend": engine.backend}
    wanted = {n: max(2 * (51 - n), 0) / (102 - n) for n in range(1, orders + 1)}
    scores = plain(tg.functional.rouge(pred, ref, rouge_keys=[f"rouge{n}" for n in wanted], **options))
    assert {n: scores[f"rouge{n}_recall"] for n in wanted} == pytest.approx(wanted)
    bleu = tg.functional.bleu(pred, ref, n_gram=orders, smooth_method="none", **options)
    assert bleu.item() == pytest.approx(torch.tensor(list(wanted.values())).double().log().mean().exp().item())


def test_adding_up(engine):
    flags = torch.tensor([1, 2**31 + 5, 0] * 50, device=engine.device)
    statistics = torch.tensor([[2**40, -3]], device=engine.device).expand(150, 2)
    sums = torch.ones(34, dtype=torch.int64, device=engine.device)
    total = ops.add_up(engine.backend, flags, statistics, sums)
    assert sums.tolist() == (total + 1).tolist() == [101, 1, 51, *[1] * 28, 51, 150 * 2**40 + 1, -449]


@pytest.mark.parametrize("change", ODD_BATCHES, ids=lambda change: next(iter(change)))
def test_odd_batches_meet_one_gate(engine, change):
    check_odd_batch(engine, change)


@pytest.mark.parametrize(("width", "family"), [(16, None), (130, None), (16, "byte-level")])
def test_no_route_passes_over_an_option(engine, width, family):
    check_every_option(engine, width, family and small_tokenizer(family))


@pytest.mark.parametrize("vocabulary", ["one", "two", "wide"])
def test_against_the_textbook(engine, vocabulary):
    for width in (1, 5, 65, 128, 129):
        check_against_textbook(engine, width, vocabulary, rows=6 if width < 65 else 3)


def test_pieces_change_nothing(engine, monkeypatch):
    monkeypatch.setattr(rows, "CHUNK_POSITIONS", 256)
    check_against_textbook(engine, 140, "two", rows=4)
