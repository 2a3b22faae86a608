"""The members of a collection read a batch once, and never an earlier one."""

import random
from collections import Counter

import pytest
import torch
import torchmetrics
from torchmetrics import SumMetric

import tgmetrics_gpu as tg
from tests.cases import CASES, SUBWORDS, id_batch, subword_batch, text_batch
from tests.helpers import plain
from tgmetrics_gpu import MetricCollection, ops
from tgmetrics_gpu.ops.words import from_ids
from tgmetrics_gpu.text import texts


@pytest.fixture
def calls(monkeypatch):
    counts = Counter()

    def count(owner, name):
        real = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *args: counts.update([name]) or real(*args))

    for owner, name in ((ops, "pack_rows"), (from_ids, "pack_rows"), (from_ids, "decode_ids"), (ops, "split_words")):
        count(owner, name)
    count(texts, "from_strings")
    return counts


@pytest.mark.parametrize("method", ["update", "forward"])
@pytest.mark.parametrize(
    ("batch", "options", "wanted"),
    [
        (id_batch, {"pad_id": 0, "eos_id": 2}, {"pack_rows": 2}),
        (text_batch, {"tokenize": "13a", "lowercase": True}, {"from_strings": 2, "split_words": 2}),
        (
            subword_batch,
            {**SUBWORDS, "tokenize": "13a", "lowercase": True},
            dict.fromkeys(["pack_rows", "decode_ids", "split_words"], 2),
        ),
    ],
    ids=["ids", "strings", "subwords"],
)
def test_each_side_is_packed_and_split_once(calls, batch, options, wanted, method):
    collection = MetricCollection([make(**options) for make in (tg.BLEUScore, tg.ROUGEScore, tg.NISTScore)])
    collection(*batch(random.Random(2), 8))  # A first call also checks its kernels.
    for seed in range(2):
        calls.clear()
        getattr(collection, method)(*batch(random.Random(seed), 8))
        assert calls == wanted


@pytest.mark.parametrize("batch", [id_batch, text_batch, subword_batch])
def test_sharing_changes_no_score(batch):
    cases = [case for case in CASES if case.batch is batch and case.metric is not tg.BERTScore]
    makers = [case.make for case in cases] + [lambda case=case: case.make(**case.other) for case in cases]
    if batch is id_batch:
        makers += [lambda: tg.BLEUScore(pad_id=0, eos_id=2, ignore_ids=4), lambda: tg.BLEUScore(pad_id=0)]
    together, apart = ({str(at): make() for at, make in enumerate(makers)} for _ in range(2))
    collection = MetricCollection(together)
    for seed in range(2):
        inputs, options = batch(random.Random(seed), 6), {"sample_mask": [True] * 5 + [False]}
        for metric in (collection, *apart.values()):
            metric.update(*inputs, **options)
    assert {name: plain(metric.compute()) for name, metric in together.items()} == {
        name: plain(metric.compute()) for name, metric in apart.items()
    }


def test_a_buffer_that_is_filled_again_is_read_again():
    collection = MetricCollection({f"{n}": tg.BLEUScore(n_gram=n, pad_id=0, smooth_method="none") for n in (1, 2)})
    preds, target = torch.tensor([[1, 2, 3]]), torch.tensor([[1, 2, 3]])
    scores = []
    for last in (3, 4):
        preds.numpy()[0, 2] = last  # Through NumPy, so that nothing on the tensor shows the change.
        scores.append(plain(collection(preds, target)))
        # Someone else's loop, which stays in one frame.
        scores.append(collection["1"](preds, target, **collection["1"]._filter_kwargs()).item())
    assert scores == [{"1": 1, "2": 1}, 1, pytest.approx({"1": 2 / 3, "2": (1 / 3) ** 0.5}), pytest.approx(2 / 3)]


def test_a_subclass_keeps_its_own_signature():
    class Reversed(tg.BLEUScore):
        def update(self, preds, target):
            super().update([row[::-1] for row in preds], target)

    collection = MetricCollection(
        {"plain": tg.BLEUScore(n_gram=2), "reversed": Reversed(n_gram=2)}, compute_groups=False
    )
    collection.update([[2, 1]], [[1, 2]])
    assert plain(collection.compute()) == pytest.approx({"plain": 0.5**0.5, "reversed": 1})


def test_a_member_that_edits_the_batch_is_seen_by_those_after_it():
    class Editor(SumMetric):
        def update(self, preds, target):
            preds[preds == 3] = 0
            super().update(1.0)

    members = {"a": tg.BLEUScore(pad_id=0), "m": Editor(), "r": tg.ROUGEScore(pad_id=0, output="rouge1_fmeasure")}
    collection = MetricCollection(members)
    collection.update(torch.tensor([[3, 4, 5, 6]]), torch.tensor([[4, 5, 6, 0]]))
    assert collection.compute()["r"].item() == 1


@pytest.mark.parametrize("kind", [MetricCollection, torchmetrics.MetricCollection])
def test_a_value_for_each_row_through_a_collection(kind):
    collection = kind({"b": tg.BLEUScore(n_gram=1), "r": tg.ROUGEScore(output="rouge1_recall")})
    assert plain(collection(["a b", "c"], ["a d", "c"], reduction="none")) == {"b": [0.5, 1], "r": [0.5, 1]}
    assert plain(collection.compute()) == pytest.approx({"b": 2 / 3, "r": 0.75})


def test_a_keyword_that_no_member_takes_is_refused():
    collection = MetricCollection([tg.BLEUScore(), tg.CHRFScore()])
    for call in (collection, collection.update):
        with pytest.raises(TypeError, match="No metric in the collection takes `sample_id`"):
            call(["a"], ["a"], sample_id=[0])
    assert not collection["BLEUScore"].update_called


def test_a_scaled_member_does_not_hide_a_misspelt_keyword():
    metrics = MetricCollection({"bleu": tg.BLEUScore(n_gram=1) * 100})
    assert metrics([[1], [2]], [[1], [3]], sample_mask=[1, 0])["bleu"] == 100
    with pytest.raises(TypeError, match="takes `sample_msk`"):
        metrics([[1], [2]], [[1], [3]], sample_msk=[1, 0])


def test_another_members_reduction_is_not_passed_to_ours():
    class Other(SumMetric):
        def update(self, preds, target, reduction):
            super().update(len(reduction))

    metrics = torchmetrics.MetricCollection({"bleu": tg.BLEUScore(n_gram=1), "other": Other()})
    assert plain(metrics([[1], [2]], [[1], [3]], reduction="mean")) == {"bleu": 0.5, "other": 4}
    with pytest.raises(TypeError, match="takes `reduction='mean'`"):
        MetricCollection([tg.BLEUScore()])([[1]], [[1]], reduction="mean")
