"""Replayed calls give the values and the state of the PyTorch back end, which has no plans."""

import random

import pytest
import torch

import tgmetrics_gpu as tg
from tests.changing_batches import CHANGING, changing_batch
from tests.helpers import need_wordnet
from tests.kernels.checks.replay import replays


@pytest.mark.parametrize("name", ["ROUGE on ids", "BLEU with a tokenizer", "CER with byte fallback", "a collection"])
def test_changing_batches(engine, name):
    need_wordnet()
    rng, ours, twin, hits = random.Random(name), CHANGING[name]("triton"), CHANGING[name]("torch"), 0
    for step in range(4):
        args, options, method = changing_batch(ours, random.Random(f"{name}{step // 2}"), rng, 2, 6)
        with replays() as found:
            value = getattr(ours, method)(*args, **options)
        hits += found == [True]
        torch.testing.assert_close(value, getattr(twin, method)(*args, **options), equal_nan=True)
    assert hits
    for pair in zip(
        *(each.values() if isinstance(each, tg.MetricCollection) else [each] for each in (ours, twin)), strict=True
    ):
        assert torch.equal(*(metric._state.sums for metric in pair))
        assert pair[0].update_count == 4
