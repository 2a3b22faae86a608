"""The behaviours of torchmetrics that the base class mends. Those that need ranks are in `test_ranks.py`."""

import copy

import pytest
import torch
from torchmetrics import MetricCollection
from torchmetrics.utilities.exceptions import TorchMetricsUserError
from torchmetrics.wrappers import MetricTracker, MinMaxMetric, Running

import tgmetrics_gpu as tg
from tests.kernels.checks.transfers import operations_without_transfers
from tgmetrics_gpu import ops

RIGHT, WRONG = ([[1, 2]], [[1, 2]]), ([[3, 4]], [[1, 2]])


def rouge(**options):
    return tg.ROUGEScore(rouge_keys="rouge1", output="rouge1_fmeasure", **options)


def twice(tensor, group=None):
    """Stands for a second rank with the same state."""
    return [tensor, tensor]


TWO_RANKS = {"dist_sync_fn": twice, "distributed_available_fn": lambda: True}


def test_an_error_in_forward_keeps_the_state_and_the_sync():
    calls = []
    metric = rouge(**{**TWO_RANKS, "dist_sync_fn": lambda tensor, group: calls.append(1) or [tensor]})
    metric(*RIGHT)
    with pytest.raises(ValueError, match="rows"):
        metric([[1], [2]], [[1], [2], [3]])
    metric(*WRONG)
    assert not calls
    assert metric.compute().item() == 0.5
    assert len(calls) == 2


def test_forward_does_not_copy_the_rows_kept_so_far():
    metric = rouge(backend="torch", pad_id=0).to("meta")
    ids = torch.empty(3, 4, dtype=torch.int64, device="meta")
    metric(ids, ids)  # The first call uploads constants.
    work = [operations_without_transfers(lambda: metric(ids, ids, sample_ids=ids[:, 0])) for _ in range(5)]
    assert work[1] == work[4]


def test_compute_works_again_after_it_raised():
    metric = rouge(**TWO_RANKS)
    metric.update([[1], [2]], [[1], []])
    for _ in range(2):
        with pytest.raises(tg.ScoreWarning, match="2 rows had no reference"):  # Warnings are errors in tests.
            metric.compute()
    with pytest.raises(KeyError), metric.sync_context():
        raise KeyError
    metric.update(*WRONG)
    with pytest.warns(tg.ScoreWarning):
        assert metric.compute().item() == 0.5


def test_compute_has_no_cache():
    metric, other = rouge(), rouge()
    other.persistent(True)
    metric.update(*RIGHT), other.update(*WRONG)
    metric.compute().zero_()
    assert metric.compute().item() == 1
    metric.load_state_dict(other.state_dict())
    assert metric.compute().item() == 0


def test_sync_and_unsync():
    metric = rouge(**TWO_RANKS)
    metric.update(*RIGHT)
    (name, local), _ = metric.metric_state.items()
    metric.sync()
    assert getattr(metric, name).equal(2 * local)
    assert metric.compute().item() == 1
    for refused in (metric.sync, lambda: metric.update(*WRONG), lambda: metric(*WRONG)):
        with pytest.raises(TorchMetricsUserError, match="synced"):
            refused()
    metric.unsync()
    assert getattr(metric, name).equal(local)
    with pytest.raises(TorchMetricsUserError, match="un-synced"):
        metric.unsync()


def test_state_is_named_by_the_settings_alone(monkeypatch):
    names = list(rouge().metric_state)
    monkeypatch.setattr("tgmetrics_gpu.core.signature.__version__", "99.0")
    assert list(tg.ROUGEScore(rouge_keys="rouge1", backend="torch").metric_state) == names
    for other in (rouge(beta=2), rouge(pad_id=0), rouge(eos_id=0), rouge(ignore_ids=0)):
        assert not set(other.metric_state) & set(names)


def test_metrics_with_equal_states_in_a_collection_stay_apart_and_add_each_batch_once():
    both = MetricCollection({"f": rouge(), "p": tg.ROUGEScore(rouge_keys="rouge1", output="rouge1_precision")})
    both.update(*RIGHT)
    assert len(both.compute_groups) == 2
    both(*WRONG)
    assert {name: value.item() for name, value in both.compute().items()} == {"f": 0.5, "p": 0.5}


@pytest.mark.parametrize("step", ["make", "update", "reset", "copy", "load", "move"])
def test_inference_mode_leaves_no_trace(step):
    metric = rouge()
    metric.persistent(True)
    with torch.inference_mode():
        if step == "load":
            metric.load_state_dict(metric.state_dict())
        elif step == "update":
            metric.update(*RIGHT, sample_ids=[0])
        elif step == "reset":
            metric.reset()
        else:
            metric = {"make": rouge, "copy": metric.clone, "move": lambda: metric.to("meta").to_empty(device="cpu")}[
                step
            ]()
    assert metric(*RIGHT).item() == metric.compute().item() == 1
    metric.reset()


def test_casts_are_ignored():
    metric = rouge()
    metric.update([[1, 2, 3]] * 301, [[1, 4, 5]] * 301, sample_ids=range(301))
    metric.update([[1, 2, 3]] * 301, [[1, 4, 5]] * 301)
    parent = torch.nn.Sequential(metric)
    metric.set_dtype(torch.float16), parent.type(torch.float16), parent.half(), metric.to(torch.bfloat16)
    assert metric.compute().equal(torch.tensor(1 / 3))


def test_state_follows_the_input():
    metric, ids = rouge(pad_id=0), torch.empty(2, 2, dtype=torch.int64, device="meta")
    metric.update(ids, ids)
    assert metric.device == next(iter(metric.metric_state.values())).device == ids.device


def test_a_metric_made_on_the_meta_device_works():
    with torch.device("meta"):
        metrics = [rouge(), rouge().to_empty(device="cpu")]
    assert [metric(*RIGHT).item() for metric in metrics] == [metric.compute().item() for metric in metrics] == [1, 1]


@pytest.mark.parametrize("corpus", [["a b c d", "e f g h"], [[1, 2, 3, 4], [5, 6, 7, 8]]])
def test_a_table_fitted_under_the_meta_device_works(corpus):
    with torch.device("meta"):
        metric = tg.CIDErScore(table=tg.NgramTable.fit(corpus))
    assert metric(corpus, corpus).item() == 10


def test_sums_keep_their_address():
    metric = rouge()
    metric.persistent(True)
    address = metric._state.sums.data_ptr()
    metric(*RIGHT), metric.compute(), metric.load_state_dict(metric.state_dict()), metric.reset()
    assert metric._state.sums.data_ptr() == address


def test_sums_past_32_bits_are_exact():
    metric = rouge()
    metric.update([[1, 2, 3], [7]], [[1, 4, 5], [7]])
    before = metric.compute()
    for _ in range(39):
        metric.merge_state(copy.deepcopy(metric))
    assert metric.compute().equal(before)


def test_checkpoints_that_do_not_fit_are_explained():
    metric = rouge()
    metric.persistent(True)
    metric.update(*RIGHT, sample_ids=[0])
    (sums_key, sums), (kept_key, kept) = metric.state_dict().items()
    for checkpoint, message in [
        ({sums_key.replace("_v1_", "_v2_"): sums}, "newer release"),
        ({sums_key: sums.half(), kept_key: kept}, "must be int64"),
        ({sums_key: sums, kept_key: kept[:-1]}, "damaged"),
        ({sums_key: sums}, "a list of them"),
    ]:
        with pytest.raises(RuntimeError, match=message):
            metric.load_state_dict(checkpoint, strict=False)
    assert metric.compute().item() == 1
    with (
        pytest.warns(tg.ScoreWarning, match="other settings"),
        pytest.raises(RuntimeError, match="Unexpected key"),
    ):
        rouge(beta=2).load_state_dict(metric.state_dict())


def test_torchmetrics_wrappers():
    running, extremes, tracker = Running(rouge(), window=2), MinMaxMetric(rouge()), MetricTracker(rouge())
    seen = []
    for batch in (RIGHT, WRONG, WRONG):
        running.update(*batch), extremes.update(*batch), tracker.increment(), tracker.update(*batch)
        seen.append((running.compute().item(), extremes.compute()["min"].item()))
    assert seen == [(1, 1), (0.5, 0.5), (0, pytest.approx(1 / 3))]
    assert tracker.compute_all().tolist() == [1, 0, 0]
    assert (100 * rouge())(*RIGHT).item() == 100


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda sums, kept: (sums, kept[:-1]), "kept rows are damaged"),
        (lambda sums, kept: (-sums, kept), "fewer than 0 rows"),
        (lambda sums, kept: (sums.to("meta"), kept), "meta device"),
    ],
)
def test_a_damaged_state_is_refused_and_nothing_is_lost(damage, message):
    metric = tg.ROUGEScore(output="rouge1_recall")
    metric.persistent(True)
    metric.update([[1]], [[1]])
    metric.update([[1]], [[1, 2]], sample_ids=[0])
    saved = metric.state_dict()
    state = dict(zip(saved, damage(*saved.values()), strict=True))
    for take_in in (metric.merge_state, metric.load_state_dict):
        with pytest.raises((ValueError, RuntimeError), match=message):
            take_in(state)
        assert metric.compute().item() == 0.75


@pytest.mark.parametrize("columns", [2, 4])
def test_statistics_of_the_wrong_size_are_refused(engine, columns):
    wrong = torch.ones(1, columns, dtype=torch.int64, device=engine.device)

    metric = tg.WordErrorRate().to(engine.device)
    with pytest.raises(ValueError, match="do not fit"):
        ops.add_up(engine.backend, wrong[:, 0], wrong, metric._state.sums)


@pytest.mark.parametrize("reduction", ["corpus", "none"])
def test_a_call_that_fails_in_its_formula_loses_nothing(monkeypatch, reduction):
    metric = rouge()
    metric.update(*RIGHT)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):  # noqa: PT012
        patch.setattr(metric.scorer, "formula", lambda *_, **__: 1 / 0)
        metric(*WRONG, reduction=reduction, sample_mask=[1] * len(WRONG[0]))  # With a mask, the formula comes last.
    with pytest.raises(ValueError, match="`reduction` must be one of 'corpus', 'none'"):
        metric(*WRONG, reduction="mean")
    assert (metric.compute().item(), metric.update_count) == (1, 1)


def test_a_call_for_each_row_leaves_warnings_to_compute_and_runs_no_collective():
    calls = []
    metric = rouge(
        dist_sync_on_step=True, **{**TWO_RANKS, "dist_sync_fn": lambda part, group: calls.append(1) or [part]}
    )
    assert metric([[1], [2]], [[1], []], reduction="none").tolist() == [1, 0]
    assert not calls
    with pytest.warns(tg.ScoreWarning, match="1 row had no reference"):
        assert metric.compute().item() == 1


def test_repr_reads_nothing_from_the_device(monkeypatch):
    metric = tg.BLEUScore()
    metric.update(["a"], ["a"], sample_ids=[0])
    for name in ("cpu", "tolist", "item", "numpy"):
        monkeypatch.setattr(torch.Tensor, name, None)
    assert repr(metric) == "BLEUScore(unit:words|n_gram:4|smooth:exp|eff:no|tok:13a|case:mixed)"
