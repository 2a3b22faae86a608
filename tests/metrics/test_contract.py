"""What every metric class promises."""

import copy
import io
import pickle
import random

import pytest
import torch
from torchmetrics import Metric, MetricCollection

import tgmetrics_gpu as tg
from tests.cases import CASES
from tests.helpers import need, plain

pytestmark = pytest.mark.parametrize("case", CASES, ids=str)
ROWS = 24


@pytest.fixture
def batch(case):
    return case.batch(random.Random(0), ROWS)


@pytest.fixture
def whole(case, batch):
    return plain(case.call(*batch))


def part(batch, rows):
    """A slice or a list of rows."""
    index = list(range(ROWS))[rows] if isinstance(rows, slice) else rows
    return [side[index] if isinstance(side, torch.Tensor) else [side[at] for at in index] for side in batch]


def fed(case, batch, rows=slice(None), **options):
    metric = case.make(**options)
    metric.update(*part(batch, rows))
    return metric


def tensors(result):
    return list(result.values()) if isinstance(result, dict) else [result]


def test_every_class_has_a_case(case):
    exported = {getattr(tg, name) for name in tg.__all__}
    assert {value for value in exported if isinstance(value, type) and issubclass(value, Metric)} == {
        other.metric for other in CASES if other.name != "own"
    }


def test_results_are_float32_on_the_inputs_device(case, batch, whole, engine):
    batch = [side.to(engine.device) if isinstance(side, torch.Tensor) else side for side in batch]
    # A model that the user holds is run where it is.
    held = {
        name: copy.deepcopy(value).to(engine.device) for name, value in case.slow_options().items() if name == "model"
    }
    metric = case.make(backend=engine.backend, **held)
    with torch.device(engine.device):
        metric = metric if isinstance(batch[0], torch.Tensor) else metric.to(engine.device)
        results = [metric(*batch), metric.compute(), case.call(*batch, backend=engine.backend, **held)]
    for result in results:
        assert plain(result) == pytest.approx(whole, rel=max(case.tolerance, 2e-7))
        for value in tensors(result):
            assert (value.dtype, value.shape, value.device.type) == (torch.float32, (), engine.device)
            assert not value.requires_grad


def test_the_same_bits_however_rows_are_batched_and_ordered(case, batch, whole):
    for seed, size in enumerate((1, 5, ROWS)):
        order, metric = random.Random(seed).sample(range(ROWS), ROWS), case.make()
        for at in range(0, ROWS, size):
            metric.update(*part(batch, order[at : at + size]))
        assert plain(metric.compute()) == plain(metric.compute()) == case.close_to(whole)


def test_forward_gives_the_batch_and_adds_it_once(case, batch, whole):
    metric = fed(case, batch, slice(9))
    rest = part(batch, slice(9, None))
    assert plain(metric(*rest)) == plain(metric._forward_cache) == plain(case.call(*rest))
    assert plain(metric.compute()) == case.close_to(whole)
    assert metric.update_count == 2


def test_per_sample_values(case, batch):
    if case.keeps_rows:
        with pytest.warns(tg.ScoreWarning, match="depends on the other rows"):
            result = case.call(*batch, reduction="none")
    else:
        result = case.call(*batch, reduction="none")
        alone = [tensors(case.call(*part(batch, [at]), reduction="none"))[-1].item() for at in range(ROWS)]
        assert tensors(result)[-1].tolist() == case.close_to(alone)
    for value in tensors(result):
        assert (value.dtype, value.shape) == (torch.float32, (ROWS,))
        assert value.isfinite().all()


@pytest.mark.filterwarnings("ignore:Per-sample .* depends on the other rows")
@pytest.mark.parametrize("options", [{}, {"sample_mask": [1, 1, 0] * 8}, {"sample_ids": range(ROWS)}], ids=str)
def test_a_call_for_each_row_equals_the_function_and_updates(case, batch, options, engine):
    if engine.device != "cpu" and case.metric is tg.BERTScore:
        pytest.skip("the encoder is on the CPU")
    batch = [side.to(engine.device) if isinstance(side, torch.Tensor) else side for side in batch]
    metric, updated = (case.make(backend=engine.backend) for _ in range(2))
    updated.update(*batch, **options)
    found = metric(*batch, reduction="none", **options)
    for value, wanted in zip(tensors(found), tensors(case.call(*batch, reduction="none", **options)), strict=True):
        assert value.is_contiguous()
        assert value.tolist() == pytest.approx(wanted.tolist(), rel=max(case.tolerance, 2e-7), nan_ok=True)
    assert (plain(metric.compute()), metric.update_count) == (plain(updated.compute()), 1)


def empty(case):
    """Where lower is better, 0 would look perfect."""
    return case.empty if case.metric.higher_is_better else float("nan")


def test_no_data_warns(case, batch):
    metric = fed(case, batch)
    metric.reset()
    assert not metric.update_called
    metric.update(*part(batch, []))
    metric.update(*batch, sample_mask=[False] * ROWS)
    for source in (metric.compute, case.make().compute, lambda: case.call(*part(batch, []))):
        with pytest.warns(tg.ScoreWarning, match="no data"):
            values = [value.item() for value in tensors(source())]
        assert values == pytest.approx([empty(case)] * len(values), nan_ok=True)
    assert all(value.shape == (0,) for value in tensors(case.call(*part(batch, []), reduction="none")))


def test_sample_mask(case, batch):
    mask = torch.arange(ROWS) % 3 == 0
    assert plain(case.call(*batch, sample_mask=mask)) == case.close_to(
        plain(case.call(*part(batch, slice(0, None, 3))))
    )


def test_sample_ids_count_each_row_once(case, batch, whole):
    metric, ids = case.make(), torch.arange(ROWS) * 2**40 - 2**42
    metric.update(*part(batch, slice(4)))
    # A masked row does not hide its id from a later one.
    metric.update(*part(batch, [0]), sample_ids=ids[[5]], sample_mask=[False])
    for rows in (list(range(4, 15)), [7, 7, 4], list(range(10, ROWS))):
        metric(*part(batch, rows), sample_ids=ids[rows])
    assert plain(metric.compute()) == case.close_to(whole)


@pytest.mark.filterwarnings("ignore:Per-sample .* depends on the other rows")
def test_what_is_behind_the_score(case, batch, whole):
    metric, order = case.make(), random.Random(1).sample(range(ROWS), ROWS)
    for rows in (order[:10], order[7:]):
        metric.update(*part(batch, rows), sample_ids=rows)
    ids, scores = metric.per_sample()
    assert ids.tolist() == list(range(ROWS))
    for found, wanted in zip(tensors(scores), tensors(case.call(*batch, reduction="none")), strict=True):
        assert found.tolist() == pytest.approx(wanted.tolist(), rel=max(case.tolerance, 2e-7))

    assert plain(metric.by_group(["all"] * ROWS)["all"]) == case.close_to(whole)
    if not case.keeps_rows:
        for label, found in metric.by_group([row % 3 for row in range(ROWS)]).items():
            assert plain(found) == case.close_to(plain(case.call(*part(batch, slice(label, None, 3)))))

    low, high = metric.interval(resamples=200)
    for ends in zip(tensors(low), tensors(metric.compute()), tensors(high), strict=True):
        assert sorted(ends) == list(ends)
        assert {(end.dtype, end.shape) for end in ends} == {(torch.float32, ())}
    assert metric.details()["rows"] == ROWS
    assert plain(metric.compute()) == case.close_to(whole)

    metric.update(*part(batch, [0]))
    for call in (metric.per_sample, metric.interval, lambda: metric.by_group([0] * ROWS)):
        with pytest.raises(ValueError, match="1 row came without one. Pass `sample_ids`"):
            call()


def test_nothing_is_behind_the_score_of_no_data(case):
    metric = case.make()
    with pytest.warns(tg.ScoreWarning, match="no data"):
        details, (ids, scores), groups, ends = (
            metric.details(),
            metric.per_sample(),
            metric.by_group([]),
            metric.interval(),
        )
    assert (details["rows"], ids.shape, tensors(scores)[0].shape, groups) == (0, (0,), (0,), {})
    assert [tensors(end)[0].item() for end in ends] == pytest.approx([empty(case)] * 2, nan_ok=True)


def test_which_of_two_rows_with_one_id_counts_does_not_depend_on_order(case, batch):
    results = []
    for order in (list(range(ROWS)), list(reversed(range(ROWS)))):
        preds, target = part(batch[:1], order), part(batch[1:], [at - at % 2 for at in order])
        with pytest.warns(tg.ScoreWarning, match="other contents"):
            results.append(plain(case.call(*preds, *target, sample_ids=[at // 2 for at in order])))
    assert results[0] == case.close_to(results[1])


@pytest.mark.parametrize("duplicate", [copy.deepcopy, Metric.clone, lambda metric: pickle.loads(pickle.dumps(metric))])
def test_copies_go_on_alone(case, batch, whole, duplicate):
    metric = fed(case, batch, slice(9))
    before, twin = plain(metric.compute()), duplicate(metric)
    twin.update(*part(batch, slice(9, None)))
    assert plain(twin.compute()) == case.close_to(whole)
    assert plain(metric.compute()) == before


@pytest.mark.parametrize("ids", [None, range(9)])
def test_checkpoints(case, batch, whole, ids):
    metric = case.make(backend="torch")
    metric.update(*part(batch, slice(9)), sample_ids=ids)
    assert metric.state_dict() == {}
    metric.persistent(True)
    torch.save(torch.nn.Sequential(metric).state_dict(), file := io.BytesIO())
    file.seek(0)
    checkpoint = torch.load(file, weights_only=True)

    for _ in range(2):  # Going on must leave the checkpoint as it was.
        resumed = torch.nn.Sequential(fed(case, batch, slice(2)))
        resumed.load_state_dict(checkpoint)
        assert resumed[0].signature == metric.signature
        resumed[0].persistent(True)
        resumed.load_state_dict({})  # One without metric state.
        resumed[0].update(*part(batch, slice(9, None)))
        assert plain(resumed[0].compute()) == case.close_to(whole)


def test_merge_state(case, batch, whole):
    metric = fed(case, batch, slice(5))
    metric.merge_state(fed(case, batch, slice(5, 9)))
    metric.merge_state(fed(case, batch, slice(9, None)).metric_state)
    with pytest.raises(ValueError, match="must be a metric with the settings"):
        metric.merge_state(fed(case, batch, **case.other))
    assert plain(metric.compute()) == case.close_to(whole)


def test_in_a_collection(case, batch, whole):
    collection = MetricCollection({"a": case.make(), "b": case.make(), "c": case.make(**case.other)})
    for _ in range(2):
        collection.reset()
        collection.update(*part(batch, slice(5)))
        collection(*part(batch, slice(5, 9)), sample_ids=range(4))
        collection.update(*part(batch, slice(9, None)), sample_mask=[True] * 15)
        results = {name: plain(metric.compute()) for name, metric in collection.items()}
        assert results["a"] == results["b"] == case.close_to(whole)
        assert results["c"] == case.close_to(plain(case.call(*batch, **case.other)))
        assert results["c"] != results["a"]


def test_signature(case):
    signature = case.make(backend="torch").signature
    assert signature == case.make().signature != case.make(**case.other).signature
    assert "|unit:" in signature
    assert signature.endswith(f"|version:{tg.__version__}")


def test_output_makes_a_scalar(case, batch, whole):
    for key in whole if isinstance(whole, dict) else ():
        assert case.make(output=key)(*batch).item() == case.call(*batch, output=key).item() == whole[key]
    with pytest.raises((TypeError, ValueError), match="output"):
        case.make(output="other")


def test_plot(case, batch):
    need("matplotlib").use("agg")
    metric = fed(case, batch)
    for values in (None, [metric(*batch), metric(*batch)]):
        figure, axes = metric.plot(values)
        assert len(axes.lines) == len(tensors(metric.compute()))
        need("matplotlib.pyplot").close(figure)


def test_state_does_not_grow(case, batch):
    metric = fed(case, batch)
    sizes = [len(value) for value in metric.metric_state.values()]
    metric.update(*batch)
    assert ([len(value) for value in metric.metric_state.values()] == sizes) != case.keeps_rows
