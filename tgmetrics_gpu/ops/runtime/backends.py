"""The back ends: their names, which one runs on a device, and what they need."""

import contextlib
import functools
import importlib
import importlib.util
import os
import re
from types import ModuleType
from typing import Literal, cast, get_args

import torch

from tgmetrics_gpu import _checks
from tgmetrics_gpu._warnings import BackendWarning, warn

Backend = Literal["auto", "triton", "numba", "torch"]
BACKENDS = get_args(Backend)

_MODULES = {"triton": "tgmetrics_gpu.kernels.runtime.launch", "numba": "tgmetrics_gpu.ops.cpu"}
_FASTEST = {"cuda": "triton", "cpu": "numba"}
# Triton 3.3 cannot compile a tuple that holds None, and 3.2 has neither tuples nor `tl.gather`.
_OLDEST_TRITON, _ITS_TORCH = (3, 4), "2.8"


def backend_name(backend: str | None) -> Backend:
    """Check a `backend` option. None means `TGMETRICS_BACKEND`, or else `auto`."""
    name = "TGMETRICS_BACKEND" if backend is None else "backend"
    return cast(Backend, _checks.choice(name, os.environ.get(name) or "auto" if backend is None else backend, BACKENDS))


def outdated_triton() -> str | None:
    """What to tell the user if the installed Triton is too old for the kernels."""
    try:
        # Not the distribution's version: ROCm's Triton is installed under another name.
        found = importlib.import_module("triton").__version__
    except Exception:  # Whoever loads the kernels reports an absent or broken Triton.
        return None
    if tuple(map(int, re.findall(r"\d+", found)[:2])) >= _OLDEST_TRITON:
        return None
    needed = ".".join(map(str, _OLDEST_TRITON))
    return (
        f"The GPU kernels need Triton {needed} or later (PyTorch {_ITS_TORCH} brings it), and this is Triton {found}."
    )


@functools.cache
def _warn_once(message: str) -> None:
    warn(message, BackendWarning)


def fastest(device: torch.device) -> str:
    """The fastest back end for the device, in whatever version. Not every GPU build of PyTorch brings Triton."""
    name = _FASTEST.get(device.type, "torch")
    return "torch" if name == "triton" and importlib.util.find_spec(name) is None else name


@functools.cache
def resolve(backend: str, device: torch.device) -> str:
    """A named back end itself, or the one that `auto` tries first on the device."""
    if backend != "auto":
        return backend
    name = fastest(device)
    if name == "triton" and (outdated := outdated_triton()):
        _warn_once(
            f"{outdated} PyTorch does their work: the same values, more slowly. "
            "To choose that without a warning, pass `backend='torch'` or set TGMETRICS_BACKEND=torch."
        )
        return "torch"
    return name


@functools.cache
def load_backend(backend: str, device: torch.device) -> ModuleType | None:
    """A named back end's module (None for torch). Raises if it cannot run on the device."""
    if backend == "torch":
        return None
    if backend == "triton" and (outdated := outdated_triton()):
        raise ImportError(f"`backend='triton'` cannot be used. {outdated} Upgrade PyTorch, or pass `backend='auto'`.")
    try:
        module = importlib.import_module(_MODULES[backend])
    except ImportError as error:
        raise ImportError(
            f"`backend={backend!r}` cannot be imported ({error}). "
            f"Install it with `pip install {backend}`, or pass `backend='auto'`."
        ) from error
    if reason := module.refusal(device):
        raise ValueError(f"`backend={backend!r}` cannot score inputs on {device}: {reason}. Pass `backend='auto'`.")
    return module


def capturing(device: torch.device) -> bool:
    """Whether a CUDA graph is being recorded, during which nothing may be read back."""
    return device.type == "cuda" and torch.cuda.is_current_stream_capturing()


def without_autocast(device: torch.device) -> contextlib.AbstractContextManager:
    """A training loop's mixed precision must not change a score."""
    if torch.amp.is_autocast_available(device.type):
        return torch.autocast(device.type, enabled=False)
    return contextlib.nullcontext()
