"""`@tg.text_metric`. The entry `own` in `cases.py` puts such a metric through the contract and rank tests too."""

import inspect
import math
import pickle

import pytest
import torch

import tgmetrics_gpu as tg
from tests.helpers import pad
from tgmetrics_gpu.sweep.entries import ranked

PREDS, TARGET = ["a b c d", "<think>a b</think> x y", ""], [["a b c e", "b c"], ["a b"], ["a b c"]]


@tg.text_metric
class NgramRecall:
    n: int = 2
    sums = ("matches", "total")

    def statistics(self, pairs):
        total = (pairs.target_lengths - self.n + 1).clamp(min=0)
        return {"matches": pairs.ngram_matches(self.n).sum(1), "total": total.sum(1)}

    def score(self, matches, total):
        return matches / total.clamp(min=1)


@tg.text_metric
class LengthGap:
    sums, higher_is_better = ("gap", "rows"), False

    def statistics(self, pairs):
        preds, references = pairs.strings()
        gaps = [(len(pred) - len(row[0])) / 4 for pred, row in zip(preds, references, strict=True)]
        return {"gap": gaps, "rows": [1] * len(gaps)}

    def score(self, gap, rows):
        return {"mean_gap": gap / rows, "total_gap": gap}


def define(statistics=lambda self, pairs: {"x": pairs.pred_lengths}, score=lambda self, x: x, **more):
    return tg.text_metric(type("Mine", (), {"sums": ("x",), "statistics": statistics, "score": score, **more}))


@pytest.mark.parametrize("backend", ["torch", "numba"])
def test_what_pairs_holds(backend):
    seen = []

    def statistics(self, pairs):
        counts = pairs.pred_lengths, pairs.target_lengths, pairs.ngram_matches(2), pairs.lcs(), pairs.edits()
        seen.extend([*(each.tolist() for each in counts), pairs.strings()])
        return {"x": pairs.pred_lengths}

    define(statistics)(backend=backend).update(PREDS, TARGET)
    assert seen == [
        [4, 2, 0],
        [[4, 2], [2, 0], [3, 0]],
        [[2, 1], [0, 0], [0, 0]],
        [[3, 2], [0, 0], [0, 0]],
        [[1, 2], [2, 0], [3, 0]],
        (["a b c d", "x y", ""], TARGET),
    ]


def test_results_options_and_pickles():
    metric = NgramRecall()
    assert metric(PREDS, TARGET, reduction="none", sample_ids=[0, 1, 2]).tolist() == [0.75, 0, 0]
    metric = pickle.loads(pickle.dumps(metric))
    assert metric.compute().item() == pytest.approx(3 / 7)
    assert {name: value.item() for name, value in metric.details().items()} == {"matches": 3, "total": 7, "rows": 3}
    assert metric.by_group(["x", "y", "y"]) == {"x": 0.75, "y": 0}
    assert [each.item() for each in metric.interval()] == [0, 0.75]
    assert metric.signature.startswith("ngram_recall|unit:words|n:2|tok:13a")
    assert NgramRecall(n=1, pad_id=0)(pad([[1, 2], [3]]), pad([[2, 4, 5], [3]])).item() == 0.5


def test_real_values_and_several_results():
    assert LengthGap()(PREDS, TARGET) == {"mean_gap": pytest.approx(-5 / 12), "total_gap": -1.25}
    rows = LengthGap(output="mean_gap")(PREDS, TARGET, reduction="none", sample_mask=[True, False, True])
    assert rows.tolist() == [0, 0, -1.25]
    assert LengthGap(output="total_gap")(["abcd", "a"], ["ab", ""]).item() == 0.5
    with pytest.raises(ValueError, match="bare ids"):
        LengthGap().update([[1]], [[1]])


def test_collections_and_rewards():
    both = tg.MetricCollection({"one": NgramRecall(n=1), "two": NgramRecall(), "bleu": tg.BLEUScore()})
    for _ in range(2):
        both.update(PREDS, TARGET)
    assert [both.compute()[name].item() for name in ("one", "two")] == pytest.approx([5 / 11, 3 / 7])
    for metric, wanted in ((NgramRecall(), [0.75, 0, 0]), (LengthGap(output="mean_gap"), [0, 0, 1.25])):
        assert tg.integrations.reward_function(metric, reference_column="r")(completions=PREDS, r=TARGET) == wanted


def test_sweeps(tmp_path):
    systems = {"short": PREDS, "long": [f"{row[0]} z" for row in TARGET]}
    metrics = {"bleu": {}, NgramRecall: {"n": 1}, "bigrams": NgramRecall(), "gap": LengthGap(output="mean_gap")}
    for _ in range(2):
        with pytest.warns(UserWarning, match="is not saved"):
            entries = tg.sweep.score(systems, reference_rows=TARGET, metrics=metrics, out=tmp_path, baseline="long")
        assert not entries[0].reused
    found = [entries[0].scores[key] for key in ("ngram_recall", "bigrams", "mean_gap")]
    assert found == pytest.approx([5 / 11, 3 / 7, -5 / 12])
    for key, best in (("bigrams", "long"), ("mean_gap", "short")):
        assert ranked(entries, key, lambda entry, key=key: entry.scores[key], entries)[0][1].system == best
    with pytest.raises(ValueError, match="reported as 'ngram_recall'"):
        tg.sweep.score(systems, reference_rows=TARGET, metrics=[NgramRecall(n=1), NgramRecall(n=2)])


def test_a_value_that_is_no_number_is_refused_unless_its_row_is_left_out():
    metric = define(lambda self, pairs: {"x": 1 / pairs.pred_lengths})()
    assert metric(PREDS, TARGET, sample_mask=[True, True, False]).item() == 0.75
    assert math.isnan(metric(PREDS, TARGET).item())
    with pytest.raises(tg.ScoreError, match=r"Mine\.statistics.*NaN"):
        metric.compute()


def test_a_score_that_is_no_number_is_refused():
    metric = define(score=lambda self, x: x / x)()
    with pytest.raises(tg.ScoreError, match=r"completions\[2\]"):
        tg.integrations.reward_function(metric, reference_column="r")(completions=PREDS, r=TARGET)
    metric.update([""], ["a"])
    with pytest.raises(tg.ScoreError, match=r"Mine\.score` gave NaN"):
        metric.compute()


def test_options_are_shown_and_cannot_change():
    metric = NgramRecall(n=3)
    assert (metric.n, inspect.signature(NgramRecall).parameters["n"].default) == (3, 2)
    with pytest.raises(AttributeError):
        metric.n = 2
    assert "|unit:words|own_unit:c|" in define(unit="c", __annotations__={"unit": str})().signature


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ({"sums": "x"}, "tuple of different names"),
        ({"sums": ("x", "x")}, "tuple of different names"),
        ({"lower_is_better": True}, "higher_is_better = False"),
        ({"statistics": None}, r"statistics\(self, pairs\)"),
        ({"score": lambda self, y: y}, r"score\(self, x\)"),
        ({"__init__": lambda self, n=2: None}, "annotated attribute"),
        ({"__annotations__": {"lowercase": bool}}, "another name"),
        ({"__annotations__": {"n": int}}, "`n` is required"),
        ({"score": lambda self, x: x if x > 0 else 0}, "elementwise"),
        ({"score": lambda self, x: x.sum()}, "elementwise"),
        ({"statistics": lambda self, pairs: pairs.pred_lengths}, r"dict with the keys \['x'\]"),
        ({"statistics": lambda self, pairs: {"y": pairs.pred_lengths}}, r"got the keys \['y'\]"),
        ({"statistics": lambda self, pairs: {"x": pairs.lcs()}}, r"\.sum\(1\)"),
        ({"statistics": lambda self, pairs: {"x": torch.tensor(1)}}, "each of the 3 rows"),
    ],
)
def test_a_mistake_is_named(mistake, message):
    with pytest.raises(TypeError, match=message):
        define(**mistake)().update(PREDS, TARGET)


def test_mistakes_in_using_the_class_are_named():
    with pytest.raises(TypeError, match="annotate it"):
        define(n=2)(n=3)
    with pytest.raises(TypeError, match="would not use its `score`"):
        type("Other", (NgramRecall,), {"score": lambda self, matches, total: matches})
    with pytest.raises(TypeError, match="NgramRecall takes options by keyword"):
        NgramRecall(2)
    with pytest.raises(TypeError, match="decorates a class"):
        tg.text_metric(len)
