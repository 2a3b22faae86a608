import math
import random

import pytest
import torch

import tgmetrics_gpu as tg
from tests import peers
from tests.helpers import letters, random_rows
from tgmetrics_gpu.functional import bleu


def score(pred, *refs, **options):
    return bleu([letters(pred)], [[letters(ref) for ref in refs]], **options).item()


@pytest.mark.parametrize("effective_order", [None, True, False])
@pytest.mark.parametrize(
    "smoothing",
    [
        ("exp", None),
        ("none", None),
        ("floor", None),
        ("floor", 0.01),
        ("add-k", None),
        ("add-k", 2.5),
        ("add-k", 0),
    ],
)
def test_equals_sacrebleu(engine, smoothing, effective_order):
    rng = random.Random(0)
    for n_gram, rows, longest in [(4, 60, 9), (4, 3, 3), (1, 10, 5), (6, 10, 9)]:
        preds, refs = random_rows(rng, rows, longest)
        options = dict(zip(("smooth_method", "smooth_value"), smoothing, strict=True))
        options |= {"n_gram": n_gram, "effective_order": effective_order}
        for reduction in ("corpus", "none"):
            with torch.device(engine.device):
                ours = bleu(preds, refs, reduction=reduction, backend=engine.backend, **options)
            assert ours.tolist() == pytest.approx(peers.bleu(preds, refs, reduction == "none", **options), abs=1e-6)


def test_weights_are_used_as_given():
    # Precisions 4/5, 3/4, 2/3 and 1/2.
    pair = ("a b c d x", "a b c d e")
    assert score(*pair, weights=[0.5, 0.5, 0, 0]) == pytest.approx(math.sqrt(4 / 5 * 3 / 4))
    assert score(*pair, weights=[0, 0, 0, 1]) == pytest.approx(1 / 2)
    assert score(*pair, weights=[1, 2], n_gram=2) == pytest.approx(4 / 5 * (3 / 4) ** 2)


def test_an_order_of_weight_zero_cannot_zero_the_score():
    assert score("a x b", "a y b", weights=[1, 0, 0, 0], smooth_method="none") == pytest.approx(2 / 3)


def test_effective_order_renormalises_weights():
    wanted = (2 / 3) ** (4 / 9) * (1 / 2) ** (3 / 9) * (1 / 2) ** (2 / 9)
    assert score("a b x", "a b c", weights=[0.4, 0.3, 0.2, 0.1], effective_order=True) == pytest.approx(wanted)
    assert score("a b x", "a b c", weights=[0.4, 0.3, 0.2, 0.1]) == 0
    assert score("a", "a", weights=[0, 0, 0, 1], effective_order=True) == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_gram": 0}, "`n_gram` must be an integer from 1 to 1024, got 0"),
        ({"n_gram": 2.0}, "`n_gram`.*got 2.0"),
        ({"weights": [0.5, 0.5]}, "`n_gram` is 4, got 2. Pass `n_gram=2`"),
        ({"weights": [1, -1, 0, 0]}, "`weights`.*at least 0, got -1"),
        ({"weights": [0, 0, 0, 0]}, "above 0"),
        ({"weights": [math.nan] * 4}, "finite"),
        ({"weights": 1}, "list of 4 numbers"),
        ({"smooth_method": "add-one"}, "'add-k', got 'add-one'"),
        ({"smooth_value": 0.1}, "'floor' or 'add-k', got it with 'exp'"),
        ({"effective_order": "yes"}, "True or False"),
        ({"ngram": 2}, "Did you mean `n_gram`"),
    ],
)
def test_wrong_options(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        tg.BLEUScore(**options)
    with pytest.raises((TypeError, ValueError), match=message):
        score("a", "a", **options)
