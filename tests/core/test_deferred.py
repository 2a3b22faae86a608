"""Kept rows take room and work in proportion to their tokens, however their references are spread."""

import random

import numpy as np
import pytest
import torch

import tgmetrics_gpu as tg
from tests import peers
from tgmetrics_gpu.core import deferred, evaluate, kept_text

both_metrics = pytest.mark.parametrize("make", [tg.CIDErScore, tg.NISTScore])


def rows_with(counts):
    """Predictions, and so many references for each, all of 8 tokens."""
    rng = random.Random(0)
    return [[rng.choices(range(12), k=8) for _ in range(size)] for size in [len(counts), *counts]]


def fed(make, counts, step=1000, **options):
    metric, (preds, *target) = make(**options), rows_with(counts)
    metric.persistent(True)
    for at in range(0, len(preds), step):
        metric.update(preds[at : at + step], target[at : at + step])
    return metric


@both_metrics
@pytest.mark.parametrize("step", [50, 1000])
def test_one_row_with_many_references_widens_no_other(make, step):
    counts = [1] * 150 + [100] + [1] * 150
    metric, slots = fed(make, counts, step), []
    needed = 3 * len(counts) + (2 + 8) * (len(counts) + sum(counts))
    _, records = metric.metric_state.values()
    assert sum(map(len, records)) == needed + 5 * (len(records) + 1)
    _, saved = metric.state_dict().values()
    assert len(saved) == needed + 2 * 5

    score = metric.scorer.count_pairs
    metric.scorer.count_pairs = lambda pairs, *rest: slots.append(pairs.shape.numel()) or score(pairs, *rest)
    metric.compute()
    assert slots == [100, 300]


def test_groups_hold_each_row_once_with_little_padding():
    counts = np.random.default_rng(0).geometric(0.1, 500)
    text = fed(tg.CIDErScore, counts.tolist(), 7)._state.deferred_rows().text
    groups = text.groups(np.arange(500))
    assert sorted(np.concatenate(groups)) == list(range(500))
    assert len(groups) <= 3
    assert all(text.pairs(rows).shape.numel() <= 2 * text.counts[rows].sum() for rows in groups)


def test_rows_in_several_groups_keep_their_places_and_values(engine, monkeypatch):
    monkeypatch.setattr(kept_text, "_WIDE", 8)
    preds, *target = rows_with([1, 40, 2, 1, 1, 9, 1, 1, 1, 1, 3, 1, 1, 1])
    preds[2], target[4][0] = preds[2] * 2, target[4][0] * 2
    with torch.device(engine.device), pytest.warns(tg.ScoreWarning, match="depends on the other rows"):
        values = tg.functional.cider(preds, target, reduction="none", backend=engine.backend)
    assert values.tolist() == pytest.approx(peers.cider(preds, target), abs=1e-6)


@both_metrics
@pytest.mark.parametrize("shards", [2, 3, 40])
def test_shards_add_up_to_the_whole(make, shards):
    state = fed(make, [1, 30, 2, 0, 1, 5] * 3, 4)._state
    parts = [
        evaluate.add_kept(state.scorer, state.deferred_rows(), state.sums.clone(), at, shards) for at in range(shards)
    ]
    assert sum(parts).tolist() == state.all_sums(torch.device("cpu")).tolist()
    assert max(int(part[:2].sum()) for part in parts) == -(-18 // shards)  # The rows with and without a reference.


def test_saved_rows_are_read_back_as_they_were():
    counts = [1, 30, 2, 1, 1, 1, 1]
    rows = deferred.decode([fed(tg.CIDErScore, counts, 3)._state.one_record()], 0, True)
    found = [[side.tolist()[1] for side in rows.text.pairs(np.array([row]))] for row in range(len(counts))]
    preds, *target = rows_with(counts)
    assert sorted(found) == sorted([pred, np.ravel(refs).tolist()] for pred, refs in zip(preds, target, strict=True))
