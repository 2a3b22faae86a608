"""Every probe agrees with its twin, as `auto` demands before it trusts a kernel."""

import pytest
import torch

from tgmetrics_gpu.ops.runtime.dispatch import PRIMITIVES

PROBES = [(name, key) for name, primitive in PRIMITIVES.items() if primitive.triton for key in primitive.sample_keys]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(("name", "key"), PROBES, ids=str)
def test_probe(engine, name, key):
    PRIMITIVES[name].check(PRIMITIVES[name].triton, torch.device("cpu"), key)
