"""Kept rows, from the launch that writes their record to `compute`."""

import random
from collections import Counter

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from triton.runtime.interpreter import GridExecutor

import tgmetrics_gpu as tg
from tests.cases import SUBWORDS, id_batch, subword_batch
from tgmetrics_gpu import ops
from tgmetrics_gpu.kernels.constants import HAS_ID, LEADS_GROUP
from tgmetrics_gpu.ops.runtime.rows import Pairs, Rows


def test_a_record_has_the_stored_layout(engine):
    flags, ids = torch.tensor([0, 1, 1, 65]), torch.tensor([70, 0, 80])[::2]
    preds = Rows(torch.tensor([5, 6, 7]), torch.tensor([0, 1, 1, 2]), torch.tensor([1, 0, 1, 1]), 1)
    refs = Rows(torch.tensor([8, 9]), torch.tensor([[0], [0], [1], [1]]), torch.ones(4, 1, dtype=torch.int64), 1)
    record = ops.write_record("triton", flags, torch.arange(4)[:, None], ids, 2, Pairs(preds, refs))
    has_id, leads = 1 << HAS_ID, 1 << HAS_ID | 1 << LEADS_GROUP
    table = [70, 0, 0, 0, 70, 1, leads + 1, 1, 80, 0, leads + 1, 2, 80, 1, has_id + 65, 3]
    text = [0, 1, 1, 2, 1, 0, 1, 1, 5, 6, 7, 0, 0, 1, 1, 1, 1, 1, 1, 8, 9]
    assert record.tolist() == [4, 4, 1, 3, 2, *table, *text]


def test_a_tokenizers_words_are_kept_as_the_twin_keeps_them(engine):
    batch, saved = subword_batch(random.Random(0), 2), []
    for backend in ("triton", "torch"):
        metric = tg.CIDErScore(backend=backend, **SUBWORDS)
        metric.update(*batch)
        saved.append(metric._state.one_record().tolist())
    assert saved[0] == saved[1]


def events_of(call, monkeypatch):
    """An upper bound on what the call would ask of a GPU: here, operations on the host count too."""
    events, run = Counter(), GridExecutor.__call__

    class Waits(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            events["waits"] += function.__name__ in ("cpu", "nonzero", "item", "__int__", "unique")
            return function(*args, **(kwargs or {}))

    class Operations(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            events["operations"] += not (function.is_view or "empty" in str(function))
            return function(*args, **(kwargs or {}))

    def launch(*args, **options):
        before = events.copy()
        run(*args, **options)
        events.update(launches=1)
        events["waits"], events["operations"] = before["waits"], before["operations"]  # The interpreter's own.

    with monkeypatch.context() as patch, Waits(), Operations():
        patch.setattr(GridExecutor, "__call__", launch)
        call()
    return events


@pytest.mark.parametrize("make", [tg.CIDErScore, tg.NISTScore])
def test_the_events_of_compute_do_not_grow_with_the_updates(engine, make, monkeypatch):
    batch, found = id_batch(random.Random(0), 2), []
    for updates in (1, 2, 4):  # The first also makes constants, which are kept.
        metric = make(pad_id=0, eos_id=2, n_gram=1, backend="triton")
        for _ in range(updates):
            metric.update(*batch)
        found.append(events_of(lambda metric=metric: metric._state.all_sums(metric.device), monkeypatch))
    assert found[1] == found[2]
    assert (found[1]["launches"], found[1]["waits"]) == (3, 4)
    assert found[1].total() <= 35  # That leaves room for three uploads.
