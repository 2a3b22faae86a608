"""A user's subclass with its own `update`, `compute` or states."""

import copy
import functools
import pickle

import pytest
import torch
from torchmetrics.wrappers import Running

import tgmetrics_gpu as tg


class Lower(tg.ROUGEScore):
    def update(self, preds, target, **options):
        super().update([text.lower() for text in preds], target, **options)


class Percent(tg.Perplexity):
    def compute(self):
        return 100 * super().compute()


@pytest.mark.parametrize("keeps_rows", [False, True])
def test_calling_a_subclass_runs_its_own_update(keeps_rows):
    metric = Lower(output="rouge1_recall", lowercase=False, tokenize="none")
    address = metric._state.sums.data_ptr()
    steps = [metric(["A B"], [ref], sample_ids=[at] if keeps_rows else None) for at, ref in enumerate(["a b", "a c"])]
    with pytest.raises(ValueError, match="rows"):
        metric(["A", "B"], ["a"])
    assert (*map(float, steps), metric.compute().item(), metric.update_count) == (1, 0.5, 0.75, 2)
    assert metric._state.sums.data_ptr() == address
    assert copy.deepcopy(metric)(["C"], ["c"]).item() == 1


def test_calling_a_subclass_runs_its_own_compute():
    metric, labels = Percent(shift=False), torch.zeros(1, 3, dtype=torch.int64)
    steps = [metric(torch.zeros(1, 3, size), labels).item() for size in (2, 8)]
    assert [*steps, metric.compute().item()] == pytest.approx([200, 800, 400])


def test_a_call_for_each_row_runs_a_subclass_s_own_update():
    metric = Lower(output="rouge1_recall", lowercase=False, tokenize="none")
    assert metric(["A B", "C"], ["a c", "c"], reduction="none").tolist() == [0.5, 1]
    metric.update(["D"], ["e"])
    assert (metric.compute().item(), metric.update_count) == (0.5, 2)
    with pytest.raises(ValueError, match="Percent has its own `compute`"):
        Percent(shift=False)(torch.zeros(1, 3, 2), [[0, 0, 0]], reduction="none")


@pytest.mark.parametrize("parts", [[], [slice(1)], [slice(2), slice(2)]], ids=["skipped", "dropped", "repeated"])
def test_values_that_would_not_line_up_with_the_rows_are_refused(parts):
    class Choosy(tg.BLEUScore):
        def update(self, preds, target):
            for part in parts:
                super().update(preds[part], target[part])

    metric = Choosy()
    with pytest.raises(ValueError, match="has no value for each row"):
        metric([[1], [2]], [[1], [2]], reduction="none")
    assert metric.update_count == 0


def test_a_subclass_keeps_a_reduction_argument_of_its_own():
    class Own(tg.BLEUScore):
        def update(self, preds, target, reduction=None):
            self.seen = reduction
            super().update(preds, target)

    metric = Own(n_gram=1)
    for reduction in ("sum", "none"):
        assert (metric([[1], [2]], [[1], [3]], reduction=reduction).item(), metric.seen) == (0.5, reduction)


class Wrapped(tg.BLEUScore):
    @functools.wraps(tg.BLEUScore.update)
    def update(self, preds, target, **options):
        super().update([text.lower() for text in preds], target, **options)


def test_an_override_that_looks_like_the_original_still_runs():
    assert Wrapped(n_gram=1)(["A B"], ["a b"]).item() == 1
    assert tg.functional.pairwise(Wrapped(n_gram=1), [["A B"]], [["a b"]]).item() == 1


class Counting(tg.BLEUScore):
    def __init__(self, scale, **options):
        super().__init__(n_gram=1, **options)
        self.scale = scale
        self.add_state("seen", torch.tensor(0), "sum")
        self.add_state("lengths", [], "cat")

    def update(self, preds, target):
        self.seen += len(preds)
        self.lengths.append(torch.tensor(list(map(len, preds))))
        super().update(preds, target)


class Reporting(Counting):
    def compute(self):
        return self.scale * super().compute().item(), self.seen.item()


RIGHT, WRONG = ([[1], [2]], [[1], [2]]), ([[3, 4]], [[1, 2]])


@pytest.mark.parametrize("kind", [Counting, Reporting])
def test_added_states_are_reset_saved_merged_and_moved(kind):
    metric, resumed = kind(100), kind(100)
    metric.update(*RIGHT), metric(*WRONG)
    with pytest.raises(ValueError, match="rows"):
        metric([[1]], [[1], [2]])
    assert (metric.seen.item(), torch.cat(metric.lengths).tolist(), metric.update_count) == (3, [1, 1, 2], 2)
    assert metric.state_dict() == {}
    metric.persistent(True)
    resumed.load_state_dict(metric.state_dict())
    assert (resumed.seen.item(), resumed.compute()) == (3, metric.compute())
    resumed.merge_state(metric)
    assert (resumed.seen.item(), len(resumed.lengths)) == (6, 4)
    metric.reset()
    assert (metric.seen.item(), metric.lengths) == (0, [])
    assert metric.to("meta").seen.is_meta


def test_added_states_are_set_aside_for_a_calls_value():
    metric = Reporting(100)
    assert [metric(*RIGHT), metric(*WRONG), metric.compute()] == [(100, 2), (0, 1), (50, 3)]
    running = Running(Reporting(100), window=2)
    for batch in (RIGHT, RIGHT, WRONG):
        running.update(*batch)
    assert running.compute() == (50, 3)


def test_added_states_are_synced_for_compute():
    metric = Reporting(100, dist_sync_fn=lambda tensor, group: [tensor, tensor], distributed_available_fn=lambda: True)
    metric.update(*RIGHT)
    assert (metric.compute(), metric.seen.item()) == ((100, 4), 2)
    with tg.synced(metric):
        assert (metric.compute(), metric.lengths.tolist()) == ((100, 4), [1, 1, 1, 1])


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda metric: pickle.loads(pickle.dumps(metric))])
def test_a_subclass_with_its_own_constructor_is_copied_whole(duplicate):
    metric = Reporting(10)
    metric.update(*RIGHT)
    copied = duplicate(metric)
    assert (type(copied), copied(*WRONG), copied.compute(), metric.compute()) == (Reporting, (0, 1), (5, 3), (10, 2))
