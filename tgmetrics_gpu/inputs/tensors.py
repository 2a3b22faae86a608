"""Turning one argument into a tensor on the batch's device."""

import array
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tgmetrics_gpu._checks import show
from tgmetrics_gpu._recording import reads_lists
from tgmetrics_gpu.inputs import masks
from tgmetrics_gpu.inputs.distributed import local_tensor
from tgmetrics_gpu.ops.runtime.transfers import to_device

_INTEGERS = {getattr(torch, f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)}
_FLOATS = {torch.float16, torch.bfloat16, torch.float32, torch.float64}
ARRAYS, SEQUENCES = (Tensor, np.ndarray), (list, tuple)


def _first_item(value: Any) -> Any:
    """A list's first item that is not an empty list. Any other value is returned as it is."""
    if not isinstance(value, SEQUENCES):
        return value
    for item in value:
        if not isinstance(item, SEQUENCES) or item:
            return item
    return None


@reads_lists
def find_device(*values: Any) -> torch.device | None:
    """The device of the first tensor among the values, or leading a list among them."""
    for value in values:
        if type(value) is not Tensor:
            value = _first_item(_first_item(value))
        if type(value) is not str and isinstance(value, Tensor):
            return value.device
    return None


def from_column(value: Any) -> Any:
    """A column of pandas, Arrow, Polars or datasets as a list or an array of numbers; or else the value itself."""
    if isinstance(value, list | str | tuple | range | bytes | bytearray):
        return value
    if hasattr(value, "to_numpy") and len(getattr(value, "shape", [0])) == 1:
        if not isinstance(getattr(value, "dtype", None), np.dtype):
            # Not through NumPy, where one missing value turns a column of integers into floats.
            convert = next((name for name in ("to_pylist", "tolist", "to_list") if hasattr(value, name)), None)
            return value if convert is None else getattr(value, convert)()
        value = value.to_numpy()
    if isinstance(value, np.ndarray):
        return value.tolist() if value.dtype.kind in "OUT" and value.ndim else value
    return list(value) if isinstance(value, Sequence) and getattr(value, "ndim", 1) == 1 else value


def _on_device(name: str, value: Tensor, device: torch.device) -> Tensor:
    if type(value) is not Tensor:
        value = local_tensor(name, value)
    if value.device != device:
        raise ValueError(
            f"`{name}` is on {value.device}, but other inputs are on {device}. "
            f"Move them to one device, such as with `{name}.to('{device}')`."
        )
    return value


def _wrong_type(name: str, value: Any, is_mask: bool) -> TypeError:
    if is_mask:
        return TypeError(f"`{name}` must hold booleans, or the numbers 0 and 1, got {show(value)}.")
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
    if converted.size and converted.dtype.kind not in ("iubf" if is_mask else "iu"):
        fitting = (int, bool, float) if is_mask else (int,)
        offender = next((value for value in values if type(value) not in fitting), values)
        raise _wrong_type(name, offender, is_mask)
    return converted


@reads_lists
def as_tensor(name: str, value: Any, device: torch.device, *, is_mask: bool = False) -> Tensor:
    """A tensor is checked and returned as it is. Arrays, lists and columns are copied to the device."""
    if isinstance(value, Tensor):
        value = _on_device(name, value, device)
        if value.layout != torch.strided or value.is_nested:
            raise TypeError(f"`{name}` must be a dense tensor or a list of rows, got layout {value.layout}.")
        if value.dtype in _INTEGERS or (is_mask and value.dtype == torch.bool):
            return value
        if is_mask and value.dtype in _FLOATS:
            return masks.from_floats(name, value)
        if value.numel():
            raise _wrong_type(name, value, is_mask)
        return value.long()

    value = from_column(value)
    if isinstance(value, range):
        value = np.arange(value.start, value.stop, value.step)
    elif isinstance(value, list | tuple):
        value = _from_list(name, value, is_mask)
    if not isinstance(value, np.ndarray) or isinstance(value, np.ma.MaskedArray):
        raise TypeError(f"`{name}` must be a tensor, a plain NumPy array, a list or a column, got {show(value)}.")
    if not value.size:
        value = np.empty(value.shape, np.int64)
    if is_mask and value.dtype.kind == "f":
        return to_device(masks.from_floats(name, torch.from_numpy(np.array(value, np.float64))), device)
    if value.dtype.kind not in ("iub" if is_mask else "iu"):
        raise _wrong_type(name, value, is_mask)
    # PyTorch cannot share an array that is read-only, reversed or in another byte order.
    native = np.dtype(f"{value.dtype.kind}{value.dtype.itemsize}")
    return to_device(np.require(value, native, ["C", "W", "A", "E"]).view(native), device)


def as_mask_of(name: str, mask: Any, ids_name: str, ids: Tensor) -> Tensor | None:
    """An optional mask, which must have the shape of `ids`. The names are those of the two arguments."""
    mask = None if mask is None else as_tensor(name, mask, ids.device, is_mask=True)
    if mask is not None and mask.shape != ids.shape:
        raise ValueError(f"`{name}` must have the shape of `{ids_name}`, {list(ids.shape)}, got {list(mask.shape)}.")
    return mask


def as_floats(name: str, value: Any, device: torch.device) -> Tensor:
    """Logits, embeddings or weights, cut off from autograd."""
    if isinstance(value, np.ndarray) and value.dtype.kind == "f" and value.itemsize <= 8:
        return to_device(np.require(value, f"f{value.itemsize}", ["C", "W", "A", "E"]), device)
    if not isinstance(value, Tensor) or value.dtype not in _FLOATS or value.layout != torch.strided:
        raise TypeError(f"`{name}` must be a dense tensor of 16, 32 or 64-bit floats, got {show(value)}.")
    return _on_device(name, value, device).detach()
