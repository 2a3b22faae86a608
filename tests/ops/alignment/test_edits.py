import random

import pytest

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
