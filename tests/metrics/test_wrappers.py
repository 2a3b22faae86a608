"""Inside torchmetrics' wrappers and compute groups, a metric gives the right value and signature, or refuses."""

import pickle

import numpy as np
import pytest
import torch
import torchmetrics
from torchmetrics.wrappers import BootStrapper, MinMaxMetric, MultioutputWrapper, Running

import tgmetrics_gpu as tg
from tests.cases import SUBWORDS

IDS = torch.arange(4, 16).view(6, 2)
LAGGING_GROUPS = tuple(map(int, torchmetrics.__version__.split(".")[:2])) < (1, 9)
COLLECTIONS = [torchmetrics.MetricCollection, tg.MetricCollection]


def bleu(**options):
    return tg.BLEUScore(**{"n_gram": 1, "pad_id": 0, **options})


@pytest.mark.parametrize("strategy", ["poisson", "multinomial"])
@pytest.mark.parametrize(
    ("make", "arguments", "message"),
    [
        (bleu, {"sample_ids": torch.arange(6)}, "`sample_ids` would count them once.*interval"),
        (lambda: bleu(**SUBWORDS), {"target": ["a cat"] * 6}, "rows of `target` would not match.*interval"),
        (lambda: 100 * bleu(), {"target": IDS.tolist()}, "rows of `target` would not match"),
        (lambda: MinMaxMetric(bleu()), {"target": IDS.numpy()}, "rows of `target` would not match"),
        (bleu, {"sample_mask": np.arange(6) > 2}, "rows of `sample_mask` would not match"),
        (bleu, {"prompt_length": [0, 1] * 3}, "rows of `prompt_length` would not match"),
        (bleu, {"num_return_sequences": 2}, "Repeat `target`"),
        (lambda: tg.Perplexity(shift=True), {"preds": IDS.float(), "target": IDS[:, 0] % 2}, "before they are shifted"),
    ],
)
def test_a_bootstrapper_refuses_what_it_would_resample_wrongly(make, arguments, message, strategy):
    arguments = {"preds": IDS, "target": IDS, **arguments}
    wrapper, preds = BootStrapper(make(), sampling_strategy=strategy), arguments.pop("preds")
    for each in (wrapper, wrapper.clone()):
        with pytest.raises(ValueError, match=f"`BootStrapper` .*{message}"):
            each.update(preds, **arguments)


def test_a_bootstrapper_refuses_strings_beside_a_mask_that_it_would_resample_alone():
    wrapper = BootStrapper(bleu(), sampling_strategy="multinomial")
    with pytest.raises(ValueError, match="rows of `preds` would not match"):
        wrapper.update(sample_mask=torch.tensor([True, False]), preds=["a", "b"], target=["a", "c"])


def test_a_bootstrapper_on_tensors_gives_the_standard_error_of_the_mean():
    target, metric = torch.ones(400, 2, dtype=torch.int64), bleu()
    preds = 1 + (torch.arange(400)[:, None].expand(-1, 3) % 2)
    wrapper = pickle.loads(pickle.dumps(BootStrapper(metric, 200, sampling_strategy="multinomial")))
    with torch.random.fork_rng():
        torch.manual_seed(0)
        wrapper.update(preds, target, prompt_length=1, target_mask=target, sample_ids=None)
    assert wrapper.compute()["std"].item() == pytest.approx(0.5 / 400**0.5, rel=0.15)
    assert metric.clone()(IDS, IDS.tolist(), sample_ids=range(6)).item() == 1


def test_other_wrappers_keep_rows_together():
    running = Running(bleu(), window=2)
    for row, pred in enumerate([2, 1, 2]):
        running.update([[pred], [1]], [[1], [1]], sample_ids=[row, 9])
    assert running.compute().item() == pytest.approx(2 / 3)
    outputs = MultioutputWrapper(bleu(), 2, output_dim=1, remove_nans=False)
    sample_ids = torch.arange(6)[:, None].expand(-1, 2)
    outputs.update(torch.stack([IDS, IDS + 20], 1), torch.stack([IDS, IDS], 1), sample_ids=sample_ids)
    assert outputs.compute().tolist() == [1, 0]


@pytest.mark.parametrize("kind", COLLECTIONS)
@pytest.mark.parametrize("sample_ids", [None, [0]])
@pytest.mark.skipif(LAGGING_GROUPS, reason="this torchmetrics updates a group's members only when they are read")
def test_every_member_of_a_compute_group_has_the_signature_of_its_rows(kind, sample_ids):
    members = {"a": bleu(), "b": bleu()}
    collection = kind(members, compute_groups=[["a", "b"]])
    for text, unit in [("a b", "words"), ("a b", "words"), ([1, 2], "ids"), ("a b", "words")]:
        collection.reset()
        collection.update([text], [text], sample_ids=sample_ids)
        assert f"unit:{unit}" in members["b"].signature
        assert f"unit:{unit}" in collection["b"].signature
        assert f"unit:{unit}" in collection.clone()["b"].signature
    assert len(collection.compute_groups) == 1
    with pytest.raises(ValueError, match="has scored words"):
        members["b"].update([[1]], [[1]])


@pytest.mark.parametrize("kind", COLLECTIONS)
@pytest.mark.parametrize("groups", [True] if LAGGING_GROUPS else [True, [["a", "b"]]])
def test_a_checkpoint_of_a_compute_group_holds_every_members_rows(kind, groups):
    collection, resumed = (kind({"a": bleu(), "b": bleu()}, compute_groups=groups) for _ in range(2))
    collection.persistent(True)
    for pred in (1, 2, 2, 2):
        collection.update([[pred]], [[1]])
    resumed.load_state_dict(collection.state_dict())
    resumed.update([[1]], [[1]])
    assert {name: value.item() for name, value in resumed.compute().items()} == pytest.approx({"a": 0.4, "b": 0.4})


def test_the_signature_follows_a_state_that_is_set_or_synced():
    source, metric = bleu(), bleu(dist_sync_fn=lambda part, group: [part], distributed_available_fn=lambda: True)
    source.update(["a"], ["a"])
    metric.update([[1]], [[1]])
    for name, value in source.metric_state.items():
        setattr(metric, name, value)
    assert metric.signature == source.signature
    with metric.sync_context():
        assert metric.signature == source.signature


def test_a_running_window_survives_copies():
    running = Running(bleu(), window=2)
    for pred in (1, 1, 2):
        running.update([[pred]], [[1]], sample_ids=[pred])
    assert [each.compute().item() for each in (running.clone(), pickle.loads(pickle.dumps(running)))] == [0.5, 0.5]
