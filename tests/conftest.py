import importlib.util
import os
import warnings
from pathlib import Path
from typing import NamedTuple

import pytest
import torch

from tests import interpreter_process
from tests.startup import sitecustomize  # noqa: F401 (It makes garbage collection rare.)
from tgmetrics_gpu.ops.runtime.backends import outdated_triton

INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
NO_KERNELS = outdated_triton() if importlib.util.find_spec("triton") else "Triton has no wheel for this platform"
INTERPRETED_FOLDER = Path(__file__).parent / "kernels" / "interpreted"

if "PYTEST_XDIST_WORKER" in os.environ:
    # Each worker has a core. More threads would only spin against each other, in its subprocesses too.
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)

# Whether anything compiles depends on the caches, and many tests read standard error.
os.environ["TGMETRICS_QUIET"] = "1"

if not torch.cuda.is_available():
    # Kernels are then compiled only to be inspected. Without line numbers, the same code takes a seventh less time.
    os.environ.setdefault("TRITON_DISABLE_LINE_INFO", "1")


class Engine(NamedTuple):
    backend: str
    device: str


INTERPRETER = Engine("triton", "cpu")
_needs_kernels = pytest.mark.skipif(bool(NO_KERNELS), reason=str(NO_KERNELS))


@pytest.fixture
def interpreter():
    """Triton's interpreter, with checks of every access to memory."""
    from tests.kernels.checks.interpreter import checked_memory
    from tests.kernels.checks.shortcuts import shortcuts

    # It computes with NumPy, which warns of the infinities and NaNs in lanes that a kernel then discards.
    with shortcuts(), checked_memory(), warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        yield INTERPRETER


@pytest.fixture(
    params=[
        pytest.param(Engine("torch", "cpu"), id="torch"),
        pytest.param(Engine("numba", "cpu"), id="numba"),
        pytest.param(INTERPRETER, id="interpreter", marks=_needs_kernels),
        pytest.param(Engine("triton", "cuda"), id="triton-cuda", marks=[pytest.mark.gpu, _needs_kernels]),
        pytest.param(Engine("torch", "cuda"), id="torch-cuda", marks=pytest.mark.gpu),
    ]
)
def engine(request):
    """Each back end, with a device that it runs on. The interpreter is slow, so a test asks for it by a marker."""
    return request.getfixturevalue("interpreter") if request.param is INTERPRETER else request.param


def pytest_configure(config):
    if interpreter_process.CONNECTION in os.environ:
        config.pluginmanager.register(interpreter_process.Server())


def _has_interpreter_as_engine(item):
    return hasattr(item, "callspec") and item.callspec.params.get("engine") is INTERPRETER


def _needs_interpreter(item):
    return _has_interpreter_as_engine(item) or INTERPRETED_FOLDER in item.path.parents


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    items[:] = [
        item for item in items if item.get_closest_marker("interpreted") or not _has_interpreter_as_engine(item)
    ]
    asked_for = {marker: marker in config.option.markexpr for marker in ("large", "other_targets")}
    for marker, wanted in {"gpu": torch.cuda.is_available(), **asked_for}.items():
        if not wanted:
            config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker(marker)])
            items[:] = [item for item in items if not item.get_closest_marker(marker)]
    if not INTERPRETED:
        # They go first and together, so that one worker takes them all and starts the only second process.
        stand_ins = interpreter_process.stand_ins(config, list(filter(_needs_interpreter, items)))
        items[:] = stand_ins + [item for item in items if not _needs_interpreter(item)]


def pytest_report_header():
    found = torch.cuda.get_device_name() if torch.cuda.is_available() else "none, so tests marked gpu are left out"
    return f"GPU: {found}"
