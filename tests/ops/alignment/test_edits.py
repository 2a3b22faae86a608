import random

import pytest
import torch

from tests.helpers import need
from tests.ops.alignment import checks
from tests.ops.random_rows import VOCABULARIES, around, pairs_of
from tgmetrics_gpu import ops
from tgmetrics_gpu.kernels.constants import MAX_WIDTH


@pytest.mark.parametrize("vocabulary", VOCABULARIES)
def test_edits(engine, vocabulary):
    for width in [1, 2, *around(32, 64, 128), 193, 257]:
        checks.check_edits(engine, width, vocabulary, ref_width=min(width, 70))
    checks.check_edits(engine, 20, vocabulary, batch=3, ref_width=300)
    checks.check_edits(engine, 129, vocabulary, ref_width=30, usual_width=16)


@pytest.mark.parametrize("border", [128, 256, 1024])
def test_carries_of_edits_cross_strips(engine, border):
    checks.check_carries_of_edits(engine, border + 70, border)


def test_long_rows_equal_rapidfuzz(engine):
    rng, width = random.Random(0), 2000 if engine.backend == "torch" else MAX_WIDTH // 4
    pred = rng.choices(range(50), k=width)
    ref = [rng.choice([token] * 5 + [rng.randrange(50)]) for token in pred[300:] + pred[:200]]
    found = ops.count_edits(engine.backend, pairs_of([pred], [[ref]], engine.device))
    assert found[0, 0] == need("rapidfuzz.distance.Levenshtein").distance(pred, ref)


def test_a_band_loses_no_alignment():
    """Passages are dropped, invented and moved, so the best alignment leaves the first band on either side."""
    rng, preds, refs = random.Random(0), [], []
    for _ in range(150):
        vocabulary, noise = range(rng.choice([2, 30])), rng.choice([0, 0.02, 0.3, 1])
        preds.append(rng.choices(vocabulary, k=rng.choice([130, 700, 1025, 3000, 9000])))
        ref = [rng.choice(vocabulary) if rng.random() < noise else token for token in preds[-1]]
        for at in rng.choices(range(len(ref)), k=rng.randrange(4)):
            ref[at : at + rng.choice([0, 3, 400])] = rng.choices(vocabulary, k=rng.choice([1, 3, 400, 1500]))
        refs.append(ref)
    found = ops.count_edits("numba", pairs_of(preds, [[ref] for ref in refs], torch.device("cpu")))
    assert found[:, 0].tolist() == list(map(need("rapidfuzz.distance.Levenshtein").distance, preds, refs))
