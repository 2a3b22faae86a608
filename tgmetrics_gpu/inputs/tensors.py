"""Turning one argument into a tensor on the batch's device."""

import array
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tgmetrics_gpu._checks import show

_INTEGERS = {getattr(torch, f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)}
_FLOATS = {torch.float16, torch.bfloat16, torch.float32, torch.float64}


def find_device(*values: Any) -> torch.device | None:
    """The device of the first tensor among the values, or leading a list among them."""
    for value in values:
        for _ in range(0 if type(value) is Tensor else 2):
            if isinstance(value, list | tuple):
                value = next((item for item in value if not isinstance(item, list | tuple) or item), None)
        if isinstance(value, Tensor):
            return value.device
    return None


def _check_device(name: str, value: Tensor, device: torch.device) -> None:
    if type(value) is not Tensor and hasattr(value, "to_local"):
        # It has no memory of its own for a kernel to read.
        raise TypeError(
            f"`{name}` is a DTensor. Pass `{name}.full_tensor()`, or `{name}.to_local()` for this rank's rows."
        )
    if value.device != device:
        raise ValueError(
            f"`{name}` is on {value.device}, but other inputs are on {device}. "
            f"Move them to one device, such as with `{name}.to('{device}')`."
        )


def _wrong_type(name: str, value: Any, is_mask: bool) -> TypeError:
    if is_mask:
        return TypeError(f"`{name}` must hold booleans, or integers with 0 for False, got {show(value)}.")
    is_float = isinstance(value, Tensor) and value.is_floating_point()
    hint = " If these are logits, pass `logits.argmax(-1)`." if is_float and value.ndim == 3 else ""
    return TypeError(f"`{name}` must hold integers, got {show(value)}.{hint}")


def _from_list(name: str, values: list | tuple, is_mask: bool) -> np.ndarray:
    # `array` is quick, and unlike NumPy's conversions it never truncates a float.
    try:
        if not (values and isinstance(values[0], bool)):
            return np.asarray(array.array("q", values))
    except OverflowError:
        raise ValueError(f"`{name}` must hold integers that fit in int64, got {show(values)}.") from None
    except TypeError:
        pass
    try:
        converted = np.array(values)
    except (TypeError, ValueError, RuntimeError):
        raise ValueError(f"`{name}` must hold numbers in rows of one length, got {show(values)}.") from None
    if converted.size and converted.dtype.kind not in ("iub" if is_mask else "iu"):
        offender = next((value for value in values if type(value) is not int), values)
        raise _wrong_type(name, offender, is_mask)
    return converted


def as_tensor(name: str, value: Any, device: torch.device, *, is_mask: bool = False) -> Tensor:
    """A tensor is checked and returned as it is. Arrays and lists are copied to the device."""
    if isinstance(value, Tensor):
        _check_device(name, value, device)
        if value.layout != torch.strided or value.is_nested:
            raise TypeError(f"`{name}` must be a dense tensor or a list of rows, got layout {value.layout}.")
        if value.dtype in _INTEGERS or (is_mask and value.dtype == torch.bool):
            return value
        if value.numel():
            raise _wrong_type(name, value, is_mask)
        return value.long()

    if isinstance(value, range):
        value = np.arange(value.start, value.stop, value.step)
    elif isinstance(value, list | tuple):
        value = _from_list(name, value, is_mask)
    if not isinstance(value, np.ndarray) or isinstance(value, np.ma.MaskedArray):
        raise TypeError(f"`{name}` must be a tensor, a plain NumPy array or a list, got {show(value)}.")
    if not value.size:
        value = np.empty(value.shape, np.int64)
    if value.dtype.kind not in ("iub" if is_mask else "iu"):
        raise _wrong_type(name, value, is_mask)
    # PyTorch cannot share an array that is read-only, reversed or in another byte order.
    native = np.dtype(f"{value.dtype.kind}{value.dtype.itemsize}")
    return torch.from_numpy(np.require(value, native, ["C", "W", "A", "E"]).view(native)).to(device)


def as_floats(name: str, value: Any, device: torch.device) -> Tensor:
    """Logits, embeddings or weights, cut off from autograd."""
    if isinstance(value, np.ndarray) and value.dtype.kind == "f" and value.itemsize <= 8:
        return torch.from_numpy(np.require(value, f"f{value.itemsize}", ["C", "W", "A", "E"])).to(device)
    if not isinstance(value, Tensor) or value.dtype not in _FLOATS or value.layout != torch.strided:
        raise TypeError(f"`{name}` must be a dense tensor of 16, 32 or 64-bit floats, got {show(value)}.")
    _check_device(name, value, device)
    return value.detach()
