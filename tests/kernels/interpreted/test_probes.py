"""Every probe agrees with its twin, as `auto` demands before it trusts a kernel."""

import pytest
import torch

from tests.kernels.checks.compiler import triton_primitives
from tgmetrics_gpu.ops.runtime.dispatch import PRIMITIVES

PROBES = [(name, key) for name in triton_primitives() for key in PRIMITIVES[name].sample_keys]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(("name", "key"), PROBES, ids=str)
def test_probe(engine, name, key):
    PRIMITIVES[name].check(PRIMITIVES[name].triton, torch.device("cpu"), key)
