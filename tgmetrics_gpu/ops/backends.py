"""The back ends: their names, which one runs on a device, and what they need."""

import contextlib
import functools
import importlib
import importlib.util
import os
from types import ModuleType
from typing import Literal, cast, get_args

import torch

from tgmetrics_gpu import _checks

Backend = Literal["auto", "triton", "numba", "torch"]
BACKENDS = get_args(Backend)

_MODULES = {"triton": "tgmetrics_gpu.kernels.common", "numba": "tgmetrics_gpu.ops.cpu"}
_INSTALL = {"triton": "`pip install triton`", "numba": "`pip install numba` (the `cpu` extra)"}
_FASTEST = {"cuda": "triton", "cpu": "numba"}


def backend_name(backend: str | None) -> Backend:
    """Check a `backend` option. None means `TGMETRICS_BACKEND`, or else `auto`."""
    name = "TGMETRICS_BACKEND" if backend is None else "backend"
    return cast(Backend, _checks.choice(name, os.environ.get(name) or "auto" if backend is None else backend, BACKENDS))


@functools.cache
def resolve(backend: str, device: torch.device) -> str:
    """A named back end itself, or the one that `auto` tries first on the device."""
    if backend != "auto":
        return backend
    name = _FASTEST.get(device.type)
    return name if name is not None and importlib.util.find_spec(name) is not None else "torch"


@functools.cache
def load_backend(backend: str, device: torch.device) -> ModuleType | None:
    """A named back end's module (None for torch). Raises if it cannot run on the device."""
    if backend == "torch":
        return None
    try:
        module = importlib.import_module(_MODULES[backend])
    except ImportError as error:
        raise ImportError(
            f"`backend={backend!r}` cannot be imported ({error}). "
            f"Install it with {_INSTALL[backend]}, or pass `backend='auto'`."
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
