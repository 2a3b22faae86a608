import gc
import importlib.util
import os
from typing import NamedTuple

import pytest
import torch

from tgmetrics_gpu.ops.runtime.backends import outdated_triton

INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
OUTDATED_TRITON = outdated_triton()

if "PYTEST_XDIST_WORKER" in os.environ:
    # Each worker has a core. More threads would only spin against each other, in its subprocesses too.
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)

# Whether anything compiles depends on the caches, and many tests read standard error.
os.environ["TGMETRICS_QUIET"] = "1"

if not torch.cuda.is_available():
    # Kernels are then compiled only to be inspected. Without line numbers, the same code takes a seventh less time.
    os.environ.setdefault("TRITON_DISABLE_LINE_INFO", "1")

# By default the collector walks the million objects of the imported libraries again and again.
gc.set_threshold(50_000)

# Triton reads the variable when it defines a kernel, so these tests need a process of their own.
collect_ignore = [] if INTERPRETED else ["kernels/interpreted"]


class Engine(NamedTuple):
    backend: str
    device: str


_needs_kernels = [
    pytest.mark.skipif(importlib.util.find_spec("triton") is None, reason="triton is not installed"),
    pytest.mark.skipif(bool(OUTDATED_TRITON), reason=str(OUTDATED_TRITON)),
]


@pytest.fixture(
    params=[
        pytest.param(Engine("torch", "cpu"), id="torch"),
        pytest.param(Engine("numba", "cpu"), id="numba"),
        pytest.param(Engine("triton", "cuda"), id="triton-cuda", marks=[pytest.mark.gpu, *_needs_kernels]),
        pytest.param(Engine("torch", "cuda"), id="torch-cuda", marks=pytest.mark.gpu),
    ]
)
def engine(request):
    """Each back end, with a device that it runs on."""
    return request.param


def pytest_collection_modifyitems(config, items):
    # The longest tests go first, so that no worker is left alone with them at the end.
    items.sort(key=lambda item: item.path.name != "test_triton.py")
    for marker, wanted in (("gpu", torch.cuda.is_available()), ("large", "large" in config.option.markexpr)):
        if not wanted:
            config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker(marker)])
            items[:] = [item for item in items if not item.get_closest_marker(marker)]


def pytest_report_header():
    found = torch.cuda.get_device_name() if torch.cuda.is_available() else "none, so tests marked gpu are left out"
    return f"GPU: {found}"
