import pytest
import torch

from tests.conftest import Engine
from tests.ops.cosine import checks
from tgmetrics_gpu.ops.cosine import best as cosine
from tgmetrics_gpu.ops.runtime.probes import FLOATS


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_matching_against_float64(engine, dtype):
    for sizes in [(1, 1, 3), (63, 65, 160), (64, 64, 160), (129, 300, 160), (257, 129, 128), (20, 9, 65)]:
        checks.check_greedy(engine, dtype, *sizes)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_shared_references_with_every_option(engine, dtype):
    for length in (9, 130):
        checks.check_shared_references(engine, dtype, length)


def test_the_twins_blocks_change_nothing(monkeypatch):
    monkeypatch.setattr(cosine, "_SIDE", 8)
    monkeypatch.setattr(cosine, "_BLOCK", 500)
    checks.check_greedy(Engine("torch", "cpu"), torch.float32, 20, 17, 8, batch=5)
