"""Batches whose rows are very uneven, or very many, are read in parts: the same scores, in memory that follows them."""

import math
import random

import pytest
import torch
from torch.profiler import ProfilerActivity, profile

import tgmetrics_gpu as tg
from tgmetrics_gpu.inputs import parts

RNG = random.Random(0)
TEXTS = [" ".join(RNG.choices("abcdefg", k=RNG.randrange(1, 9))) for _ in range(200)]
PREDS, TARGET = TEXTS[:24], [RNG.sample(TEXTS, 40 if row in (3, 8) else row % 3) for row in range(12)]


def results(make, **options):
    called, updated = make(), make()
    arguments = {"num_return_sequences": 2, "sample_mask": [row != 5 for row in range(24)], **options}
    updated.update(PREDS, TARGET, **arguments)
    values = [called(PREDS, TARGET, reduction=reduction, **arguments) for reduction in ("none", "corpus")]
    return [each.tolist() for each in (*values, called.compute(), updated.compute())]


@pytest.mark.filterwarnings("ignore::tgmetrics_gpu.ScoreWarning")
@pytest.mark.parametrize("options", [{}, {"sample_ids": range(12)}])
@pytest.mark.parametrize("make", [tg.BLEUScore, tg.CIDErScore])
def test_parts_give_the_scores_of_the_whole(make, options, monkeypatch):
    whole = results(make, **options)
    monkeypatch.setattr(parts, "_SMALL", 4)
    assert list(parts.runs_of_references(TARGET)) == [0, 3, 5, 8, 10, 12]
    assert results(make, **options) == whole


def test_an_error_names_the_row_of_the_whole_batch(monkeypatch):
    monkeypatch.setattr(parts, "_SMALL", 4)
    with pytest.raises(TypeError, match=r"`preds\[11\]`"):
        tg.functional.bleu([*TEXTS[:11], None], TARGET)
    with pytest.raises(ValueError, match="`preds` has 13 rows, but `target` has 12"):
        tg.functional.bleu(TEXTS[:13], TARGET)


def test_one_row_with_many_references_pads_few_others():
    target = [["a"]] * 1000 + [["a"] * 10_000] + [["a"]] * 1000
    batch = tg.BLEUScore().scorer.read(["a"] * len(target), target, {}, torch.device("cpu"), False)
    assert sum(math.prod(part.sides["target"].shape) for part in batch.batches) < 100_000


@pytest.mark.parametrize(
    "rows", [[[-1.0] * 100] * 600 + [[-1.0] * 32_768], -torch.ones(64, 8192)], ids=["ragged", "dense"]
)
def test_log_probabilities_take_no_large_temporary(rows):
    metric = tg.Perplexity(shift=False)
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as run:
        metric.update_from_log_probs(rows)
    assert max(event.self_cpu_memory_usage for event in run.events()) <= 2**23
    assert (metric.compute().item(), metric.details()["tokens"]) == (pytest.approx(math.e), sum(map(len, rows)))
