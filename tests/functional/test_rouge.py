import random

import pytest
import torch

import tgmetrics_gpu as tg
from tests import peers, textbook
from tests.helpers import letters, plain, random_rows
from tgmetrics_gpu.functional import rouge


def triple(pred, *refs, key="rouge1", **options):
    return list(plain(rouge([letters(pred)], [[letters(ref) for ref in refs]], rouge_keys=key, **options)).values())


@pytest.mark.parametrize("keys", [("rouge1", "rouge2", "rougeL"), ("rouge9", "rouge3"), ("rougeL",)])
def test_equals_rouge_score(engine, keys):
    # Short rows over few words tie often, and rouge_score then takes the first reference.
    preds, refs = random_rows(random.Random(0), 400, 14, vocabulary=3, slots=5)
    with torch.device(engine.device):
        ours = plain(rouge(preds, refs, rouge_keys=keys, reduction="none", backend=engine.backend))
    wanted = peers.rouge(preds, refs, keys)
    assert list(ours) == list(wanted)
    for key in wanted:
        assert ours[key] == pytest.approx(wanted[key], abs=1e-6)


def test_coco_equals_pycocoevalcap():
    preds, refs = random_rows(random.Random(1), 200, slots=5)
    ours = rouge(preds, refs, accumulate="coco", beta=1.2, output="rougeL_fmeasure", reduction="none")
    assert ours.tolist() == pytest.approx(peers.coco_rouge(preds, refs), abs=1e-6)


def test_avg_is_the_mean_over_single_references():
    preds, refs = random_rows(random.Random(2), 40)
    ours = plain(rouge(preds, refs, accumulate="avg", reduction="none"))
    for at, (pred, row) in enumerate(zip(preds, refs, strict=True)):
        for key, values in peers.rouge([pred] * len(row), [[ref] for ref in row]).items():
            assert ours[key][at] == pytest.approx(sum(values) / len(values), abs=1e-6)


@pytest.mark.parametrize(
    ("accumulate", "wanted"),
    [
        ("best", [1 / 2, 1, 2 / 3]),
        ("avg", [3 / 4, 3 / 4, 2 / 3]),
        ("pooled", [3 / 4, 3 / 5, 2 / 3]),
        ("coco", [1, 1, 1]),
    ],
)
@pytest.mark.parametrize("key", ["rouge1", "rougeL"])
def test_accumulate_by_hand(accumulate, wanted, key):
    assert triple("a b", "", "a", "", "a b c d", key=key, accumulate=accumulate) == pytest.approx(wanted)


def test_a_reference_too_short_for_the_order_still_counts():
    assert triple("a b", "a", "a b", key="rouge2", accumulate="avg") == pytest.approx([1 / 2] * 3)
    assert triple("a b", "a", "a b", key="rouge2", accumulate="pooled") == pytest.approx([1 / 2, 1, 2 / 3])


def test_beta_weighs_recall_and_picks_the_reference():
    assert triple("a b c d", "a b", beta=2) == pytest.approx([1 / 2, 1, 5 / 6])
    assert triple("a b", "a b c d", "a", beta=2)[:2] == [1 / 2, 1]
    assert triple("a b", "a", "a b c d", beta=0.5)[:2] == [1, 1 / 2]


def test_orders_past_nine():
    pred, ref = list(range(30)), [*range(15), 99, *range(15, 30)]
    wanted = textbook.matches(pred, [ref], 12) / 19
    assert rouge([pred], [ref], rouge_keys="rouge12")["rouge12_precision"].item() == pytest.approx(wanted)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rouge_keys": ["rouge0"]}, "`rouge_keys` must be .*got 'rouge0'"),
        ({"rouge_keys": "rougel"}, "got 'rougel'"),
        ({"rouge_keys": []}, "one or more"),
        ({"rouge_keys": ["rouge99999"]}, "rouge1024"),
        ({"beta": 0}, "`beta` must be a finite number above 0"),
        ({"accumulate": "max"}, "'coco', got 'max'"),
        ({"output": "rougeL"}, "'rougeL_fmeasure', got 'rougeL'"),
    ],
)
def test_wrong_options(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        tg.ROUGEScore(**options)
