"""`details`, `per_sample`, `by_group` and `interval`. The contract and rank tests run them on every class."""

import json
import math

import numpy as np
import pytest
import torch

import tgmetrics_gpu as tg
from tests.helpers import corpus, need, plain

PREDS, REFS = ["a b c", "a x", "x y", "a b"], ["a b c", "a b", "a b", "a b"]


def unigrams(preds=PREDS, target=REFS, sample_ids=range(4), **options):
    metric = tg.BLEUScore(n_gram=1)
    metric.update(preds, target, sample_ids=sample_ids, **options)
    return metric


@pytest.fixture(scope="module")
def wmt():
    preds, refs = corpus("mt/wmt22.de-en.Online-A.jsonl")
    return preds[:300], refs[:300]


def check_details(preds, refs, **options):
    metric = tg.BLEUScore(**options)
    metric.update(preds, refs)
    wanted = need("sacrebleu").BLEU(**options).corpus_score(preds, list(zip(*refs, strict=True)))
    found = plain(metric.details())
    assert found.pop("precisions") == pytest.approx([each / 100 for each in wanted.precisions])
    assert found == pytest.approx(
        {
            "brevity_penalty": wanted.bp,
            "length_ratio": wanted.ratio,
            "pred_length": wanted.sys_len,
            "target_length": wanted.ref_len,
            "rows": len(preds),
        }
    )


def test_bleus_details_are_sacrebleus(wmt):
    check_details(*wmt)
    for method in ("exp", "floor", "add-k", "none"):
        for pred in ("a b x c y", "a b", "x y z x y z x y", "", "a b c d e f g"):
            check_details([pred], [["a b c d e f"]], smooth_method=method)


def test_perplexitys_details():
    metric = tg.Perplexity(shift=False)
    metric.update_from_log_probs([[-1.0, -2.0], [-6.0]])
    assert plain(metric.details()) == {"loss": 3.0, "tokens": 3, "rows": 2}
    assert [each.dtype for each in metric.details().values()] == [torch.float32, torch.int64, torch.int64]
    metric.update_from_log_probs([[-math.inf]])
    assert metric.details()["loss"] == math.inf
    metric.update_from_log_probs([[math.nan]])
    with pytest.raises(ValueError, match="NaN"):
        metric.details()


def test_intervals_are_the_sweeps(wmt, tmp_path):
    path = tmp_path / "system.jsonl"
    path.write_text("".join(json.dumps({"hypothesis": p, "references": r}) + "\n" for p, r in zip(*wmt, strict=True)))
    metrics = {"bleu": tg.BLEUScore(), "chrf": tg.CHRFScore(), "cider": tg.CIDErScore(), "rouge": tg.ROUGEScore()}
    (entry,) = tg.sweep.score([path], metrics=list(metrics), intervals=True)
    found = {}
    for name, metric in metrics.items():
        for rows in (range(100, 300), range(120)):
            metric.update(*([side[row] for row in rows] for side in wmt), sample_ids=rows)
        low, high = (end if isinstance(end, dict) else {name: end} for end in map(plain, metric.interval()))
        found |= {key: (low[key], high[key]) for key in low}
    assert found == entry.intervals


def test_an_interval_has_the_width_that_theory_gives():
    """The mean of 5,000 fair coins, over more than one block of draws."""
    coins = torch.arange(5000)[:, None] % 2
    metric = tg.ROUGEScore(rouge_keys="rouge1", output="rouge1_recall", pad_id=None)
    metric.update(coins, torch.ones_like(coins), sample_ids=range(5000))
    for confidence, deviations in ((0.95, 1.96), (0.5, 0.674)):
        low, high = metric.interval(confidence)
        assert (high - low) / 2 == pytest.approx(deviations * 0.5 / math.sqrt(5000), rel=0.1)
    assert metric.interval(seed=1) != metric.interval() == metric.interval()


def test_samples_of_one_prompt_keep_their_order_and_are_drawn_together():
    metric = unigrams(["a", "x", "x", "b"], ["a", "b"], [9, 4], num_return_sequences=2)
    assert [part.tolist() for part in metric.per_sample()] == [[4, 4, 9, 9], [0, 1, 1, 0]]
    assert [end.item() for end in metric.interval()] == [0.5, 0.5]


def test_masked_rows_are_absent_and_a_row_without_a_reference_is_in_no_group():
    metric = unigrams(target=["a b c", "a b", "", "a b"], sample_mask=[1, 1, 1, 0])
    with pytest.warns(tg.ScoreWarning, match="no reference"):
        (ids, scores), groups = metric.per_sample(), metric.by_group(["de", "de", "fr"])
    assert (ids.tolist(), scores.tolist(), plain(groups)) == ([0, 1, 2], [1, 0.5, 0], {"de": pytest.approx(0.8)})


def test_a_repeated_id_with_other_contents_stands_once():
    with pytest.warns(tg.ScoreWarning, match="other contents"):
        assert unigrams(target=["a b"] * 4, sample_ids=[1, 0, 1, 0]).per_sample()[0].tolist() == [0, 1]


def test_groups_are_scored_by_the_table_of_the_whole_corpus(wmt):
    preds, refs = wmt
    wanted = need("pycocoevalcap.cider.cider").Cider()
    metric = tg.CIDErScore(tokenize="none", lowercase=False)
    metric.update(preds, refs, sample_ids=range(300))
    rows = wanted.compute_score(dict(enumerate(refs)), {row: [pred] for row, pred in enumerate(preds)})[1]
    found = plain(metric.by_group(np.arange(300) < 40))
    assert found == pytest.approx({True: rows[:40].mean(), False: rows[40:].mean()}, rel=1e-6)


def test_labels_in_every_kind_of_column():
    labels, pandas = ["de", "fr", "fr", "de"], need("pandas")
    columns = [
        tuple(labels),
        np.array(labels),
        dict(enumerate(labels)),
        pandas.Series(labels),
        pandas.Series(labels, dtype="category"),
        need("pyarrow").array(labels),
        need("datasets").Dataset.from_dict({"lang": labels})["lang"],
    ]
    for column in columns:
        assert plain(unigrams().by_group(column)) == {"de": 1, "fr": 0.25}
    assert plain(unigrams().by_group(torch.tensor([5, 3, 3, 5]))) == {5: 1, 3: 0.25}
    with pytest.raises(ValueError, match="labels.tolist()"):
        unigrams().by_group(pandas.Series(labels, index=[3, 1, 0, 2]))


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["de", "fr"], "The sample id 2 has no label, nor have 1 more"),
        (["de", None, "fr", "fr"], "The sample id 1 has no label"),
        (np.array([1, 1, 2, np.nan]), "The sample id 3 has no label"),
        ({1: "de", 2: "de", 3: "de"}, "The sample id 0 has no label"),
        ("lang", "a list, array, column or dict"),
        (torch.zeros(4, 2), "a list, array, column or dict"),
        ([["de"]] * 4, "Each label must be"),
    ],
)
def test_bad_labels_are_named(labels, message):
    with pytest.raises((TypeError, ValueError), match=message):
        unigrams().by_group(labels)


def test_a_negative_id_is_not_counted_from_the_end():
    with pytest.raises(ValueError, match="The sample id -1 has no label"):
        unigrams(sample_ids=[0, 1, 2, -1]).by_group(["de"] * 4)


@pytest.mark.parametrize("options", [{"confidence": 95}, {"confidence": 0}, {"resamples": 0}, {"seed": -1}], ids=str)
def test_bad_options_of_an_interval(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        unigrams().interval(**options)


def test_every_member_of_a_compute_group_has_the_rows():
    keys = ("rouge1_recall", "rouge1_precision")
    collection = tg.MetricCollection({key: tg.ROUGEScore(output=key) for key in keys})
    for row in range(3):
        collection.update(["a b"], ["a"], sample_ids=[row])
    assert [collection[key].per_sample()[1].tolist() for key in keys] == [[1] * 3, [0.5] * 3]


def test_a_subclass_with_its_own_compute_is_refused():
    class Percent(tg.BLEUScore):
        def compute(self):
            return 100 * super().compute()

    metric = Percent()
    metric.update(PREDS, REFS, sample_ids=range(4))
    with pytest.raises(ValueError, match="has its own `compute`"):
        metric.interval()


def test_an_interval_does_not_depend_on_how_many_resamples_are_drawn_at_once(monkeypatch):
    metric = unigrams([*"abxbaxxa"], [*"abababab"], range(8))
    whole = metric.interval(0.5, resamples=50)
    monkeypatch.setattr("tgmetrics_gpu.core.resampling._AT_ONCE", 7)
    assert metric.interval(0.5, resamples=50) == whole
