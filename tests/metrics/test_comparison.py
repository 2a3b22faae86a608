"""`tg.compare` in one process. `test_ranks.py` has it on several."""

import random

import numpy as np
import pytest

import tgmetrics_gpu as tg
from tgmetrics_gpu import sweep

ROWS = 40
_rng = random.Random(0)
REFS = [" ".join(_rng.choices("abcdefgh", k=_rng.randint(5, 12))) for _ in range(ROWS)]
GOOD, BAD = (
    [" ".join(word if _rng.random() < share else "x" for word in ref.split()) for ref in REFS] for share in (0.8, 0.72)
)


def fed(metric, preds=GOOD, rows=range(ROWS)):
    metric.update([preds[row] for row in rows], [REFS[row] for row in rows], sample_ids=rows)
    return metric


def test_an_error_rate_against_a_bootstrap_by_hand():
    a, b = fed(tg.WordErrorRate()), fed(tg.WordErrorRate(), BAD, range(ROWS)[::-1])
    of_a, of_b = (np.array([pred.count("x") for pred in preds]) for preds in (GOOD, BAD))
    lengths, draws = np.array([len(ref.split()) for ref in REFS]), np.random.default_rng(7).choice(ROWS, (200, ROWS))
    gaps = np.sort((of_a - of_b)[draws].sum(1) / lengths[draws].sum(1))
    found, mirrored = tg.compare(a, b, confidence=0.9, resamples=200, seed=7), tg.compare(b, a, 0.9, 200, 7)
    assert found.pop("p_value") == mirrored["p_value"]
    wanted = {"difference": (of_a - of_b).sum() / lengths.sum(), "low": gaps[10], "high": gaps[-11]}
    wanted |= {"wins": (of_a < of_b).sum(), "ties": (of_a == of_b).sum(), "losses": (of_a > of_b).sum()}
    assert found == pytest.approx(wanted, abs=1e-6)
    assert (mirrored["low"], mirrored["wins"]) == (-found["high"], found["losses"])


@pytest.mark.parametrize(
    ("make", "options", "name"),
    [(tg.BLEUScore, {}, "bleu"), (tg.CIDErScore, {}, "cider"), (tg.ROUGEScore, {"output": "rouge2_recall"}, "rouge")],
)
def test_the_p_value_is_a_sweeps(make, options, name):
    a, b = fed(make(**options)), fed(make(**options), BAD)
    entry, _ = sweep.score({"a": GOOD, "b": BAD}, reference_rows=REFS, metrics=name, baseline="b")
    found = tg.compare(a, b)
    assert found["p_value"] == entry.p_values[options.get("output", name)]
    assert found["difference"] == pytest.approx((a.compute() - b.compute()).item(), abs=1e-6)
    assert found["wins"] == (a.per_sample()[1] > b.per_sample()[1]).sum() > found["losses"]


def test_equal_systems_do_not_differ():
    found = tg.compare(fed(tg.BLEUScore()), fed(tg.BLEUScore(backend="torch")))
    assert found == {"difference": 0, "low": 0, "high": 0, "p_value": 1, "wins": 0, "ties": ROWS, "losses": 0}


def test_the_samples_of_one_prompt_are_one_draw():
    a, b = tg.WordErrorRate(), tg.WordErrorRate()
    for metric, pred in ((a, "a"), (b, "x")):
        metric.update([pred] * 40, ["a", "a"], num_return_sequences=20, sample_ids=[0, 1])
    found = tg.compare(a, b)
    assert (found["wins"], found["p_value"]) == (40, 0.5)


@pytest.mark.parametrize(
    ("make_b", "message"),
    [
        (lambda: fed(tg.CHRFScore()), "`a` is bleu and `b` chrf"),
        (lambda: fed(tg.BLEUScore(n_gram=2, lowercase=True)), "`n_gram` is 4 in `a` and 2 in `b`; `case` is mixed in"),
        (lambda: fed(tg.BLEUScore(normalize="nfc")), "`normalize` is unset in `a` and nfc in `b`"),
        (lambda: fed(tg.BLEUScore(), rows=range(7, ROWS)), r"`a` has 7 rows that .* \(ids: 0, 1, 2, 3, 4, \.\.\.\)\."),
        (tg.BLEUScore().clone, "`a` has 40 rows that the other lacks"),
    ],
)
@pytest.mark.filterwarnings("ignore:There is no data")
def test_a_refusal_names_the_difference(make_b, message):
    with pytest.raises(ValueError, match=message):
        tg.compare(fed(tg.BLEUScore()), make_b())


@pytest.mark.parametrize("make", [tg.WordErrorRate, tg.CIDErScore])
def test_ids_that_stand_for_other_references_are_refused(make):
    a, b, texts = make(), make(), ["a cat", "a dog", "a cow"]
    a.update(texts, texts, sample_ids=range(3))
    b.update(texts[::-1], texts[::-1], sample_ids=range(3))
    with pytest.raises(ValueError, match="other references for the ids 0, 2"):
        tg.compare(a, b)


def test_other_refusals():
    words, ids, without_ids = fed(tg.BLEUScore(), rows=[0]), tg.BLEUScore(), tg.BLEUScore()
    ids.update([[1]], [[1]], sample_ids=[0])
    without_ids.update(GOOD, REFS)
    with pytest.raises(ValueError, match="`a` scored words and `b` ids"):
        tg.compare(words, ids)
    with pytest.raises(ValueError, match=r"`compare\(\)` needs each row's id"):
        tg.compare(words, without_ids)
    with pytest.raises(ValueError, match="needs one result, but rouge gives"):
        tg.compare(tg.ROUGEScore(), tg.ROUGEScore())
    with pytest.raises(ValueError, match="`output` is rouge1_recall in `a` and rougeL_recall in `b`"):
        tg.compare(tg.ROUGEScore(output="rouge1_recall"), tg.ROUGEScore(output="rougeL_recall"))
    with pytest.raises(ValueError, match="`confidence` must be between"):
        tg.compare(words, words, confidence=95)
    with pytest.raises(TypeError, match="`b` must be a metric object"):
        tg.compare(words, words.compute())
    with pytest.raises(ValueError, match="no scored row"), pytest.warns(tg.ScoreWarning, match="no data"):
        tg.compare(tg.BLEUScore(), tg.BLEUScore())
