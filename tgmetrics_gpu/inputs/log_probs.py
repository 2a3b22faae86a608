"""Checking token log-probabilities: tensors from a fused loss, or the ragged lists of an inference engine."""

import functools
import numbers
from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from typing_extensions import TypedDict

from tgmetrics_gpu._checks import known_options, show
from tgmetrics_gpu._options import Default, declared
from tgmetrics_gpu.inputs.logits import LogitsBatch, as_batch
from tgmetrics_gpu.inputs.options import Array, SampleOptions
from tgmetrics_gpu.inputs.tensors import as_floats, as_tensor, find_device, from_column
from tgmetrics_gpu.ops.runtime.transfers import to_device

_CPU = torch.device("cpu")


class _MaskOptions(TypedDict, total=False):
    mask: Annotated[Array | None, Default(None)]


class LogProbsOptions(_MaskOptions, SampleOptions):
    """Options that come with each batch of log-probabilities."""


def _log_prob(entry: Any, label: int | None) -> float | None:
    """A number; an object or a dict with a `logprob`; or, as from vLLM, a dict of either by token id.

    A token without one, such as a prompt's first, has None; or an empty dict, in vLLM's `FlatLogprobs`.
    """
    if isinstance(entry, Mapping) and entry and "logprob" not in entry:
        if label is None and len(entry) != 1:
            raise ValueError(
                f"An entry of `log_probs` holds {len(entry)} tokens. Pass the token ids as `target` to choose among "
                "them, or ask the engine for the chosen token alone, as vLLM's `logprobs=0` does."
            )
        keys = list(entry) if label is None else [key for key in (label, str(label)) if key in entry]
        if not keys:
            raise ValueError(f"An entry of `log_probs` lacks its label, {label}. Align `target` with `log_probs`.")
        entry = entry[keys[0]]
    number = entry.get("logprob") if isinstance(entry, Mapping) else getattr(entry, "logprob", entry)
    if number is None:
        return None
    if not isinstance(number, numbers.Real) or isinstance(number, bool):
        raise TypeError(f"`log_probs` must hold a number for each token, got {show(entry)}.")
    return float(number)


def _row_values(row: Any, labels: Tensor | None, device: torch.device) -> tuple[Tensor, np.ndarray]:
    """One row's log-probabilities, and which of them are given."""
    if isinstance(row, Tensor) or (isinstance(row, np.ndarray) and row.dtype.kind == "f"):
        values = as_floats("log_probs", row, device if isinstance(row, Tensor) else _CPU)
        if values.ndim != 1:
            raise ValueError(f"Each row of `log_probs` must have one number for each token, got {show(row)}.")
        return values.float(), np.ones(len(values), bool)
    given = np.ones(len(row), bool)
    if not set(map(type, row)) <= {float, int}:
        ids = [None] * len(row) if labels is None else labels.tolist()
        row = [_log_prob(entry, id) if (id or 0) >= 0 else None for entry, id in zip(row, ids, strict=True)]
        given, row = np.array([value is not None for value in row], bool), [value or 0.0 for value in row]
    with np.errstate(over="ignore"):
        return torch.from_numpy(np.array(row, np.float32)), given


def _rows_like(name: str, value: Any, lengths: list[int], device: torch.device) -> list[Tensor]:
    """`target` or `mask`, whose rows must be as long as those of `log_probs`. Lists stay on the host."""
    rows = from_column(value)
    if not isinstance(rows, Tensor | np.ndarray | list | tuple) or not getattr(rows, "ndim", 1):
        raise TypeError(f"`{name}` must be shaped like `log_probs`, got {show(value)}.")
    if len(rows) != len(lengths):
        raise ValueError(f"`{name}` must have the {len(lengths)} rows of `log_probs`, got {len(rows)}.")
    rows = [as_tensor(name, row, device if isinstance(row, Tensor) else _CPU, is_mask=name == "mask") for row in rows]
    for index, (row, length) in enumerate(zip(rows, lengths, strict=True)):
        if row.shape != (length,):
            raise ValueError(
                f"Row {index} of `{name}` must have {length} tokens, as in `log_probs`, got {list(row.shape)}."
            )
    return [row.long() for row in rows]


@functools.cache
def _zero(device: torch.device) -> Tensor:
    """Made once, so that a call without labels can be replayed."""
    return torch.tensor(0, device=device)


def _padded(rows: list[Tensor], device: torch.device) -> Tensor:
    on_host = all(row.is_cpu for row in rows)
    return to_device(pad_sequence(rows if on_host else [to_device(row, device) for row in rows], True), device)


def _read_lists(rows: Any, target: Any, mask: Any, device: torch.device) -> tuple[Tensor, Tensor | None, Tensor]:
    """Rows of any lengths, padded. The mask is 0 at the padding, and where a token has no log-probability."""
    lengths = list(map(len, rows))
    labels = None if target is None else _rows_like("target", target, lengths, device)
    read = [_row_values(row, None if labels is None else labels[at], device) for at, row in enumerate(rows)]
    counts = _padded([torch.from_numpy(given) for _, given in read], device)
    if mask is not None:
        counts = counts * _padded(_rows_like("mask", mask, lengths, device), device)
    return _padded([values for values, _ in read], device), None if labels is None else _padded(labels, device), counts


def _is_row(value: Any) -> bool:
    return isinstance(value, list | tuple) or (isinstance(value, Tensor | np.ndarray) and value.ndim > 0)


def _like(name: str, value: Any, log_probs: Tensor) -> Tensor | None:
    tensor = None if value is None else as_tensor(name, value, log_probs.device, is_mask=name == "mask")
    if tensor is None or tensor.shape == log_probs.shape:
        return tensor
    hint = ""
    if tensor.ndim == log_probs.ndim and tensor.shape[-1] == log_probs.shape[-1] + 1:
        hint = f" Nothing is shifted here: pass `{name}[..., 1:]`."
    elif tensor.shape == log_probs.shape[:-1]:
        hint = " If these are log-probabilities of the whole vocabulary, pass them to `update`."
    raise ValueError(
        f"`{name}` must have the shape of `log_probs`, {list(log_probs.shape)}, got {list(tensor.shape)}.{hint}"
    )


def read_log_probs(
    log_probs: Any, target: Any, options: Mapping[str, Any], default_device: torch.device
) -> LogitsBatch:
    """`[B, T]` or `[N]` log-probabilities, or a list of rows. `target` and `mask`, if given, are shaped alike."""
    known_options(options, declared(LogProbsOptions))
    device = find_device(log_probs, target, *options.values()) or default_device
    mask, rows = options.get("mask"), from_column(log_probs)
    if str(getattr(target, "dtype", None)).endswith("bool"):
        raise TypeError(f"`target` must hold the labels' token ids, got {show(target)}. Pass a mask as `mask=`.")
    if isinstance(rows, list | tuple):
        rows = list(map(from_column, rows))
        if not any(map(_is_row, rows)):
            one_row = [None if side is None else [side] for side in (target, mask)]
            values, labels, mask = _read_lists([rows], one_row[0], one_row[1], device)
            values, labels, mask = values[0], None if labels is None else labels[0], mask[0]
        elif all(map(_is_row, rows)):
            values, labels, mask = _read_lists(rows, target, mask, device)
        else:
            index = list(map(_is_row, rows)).index(False)
            raise TypeError(f"Row {index} of `log_probs` must be a list of numbers, got {show(rows[index])}.")
    else:
        values = as_floats("log_probs", rows, device)
        if values.ndim not in (1, 2):
            hint = " If these cover the whole vocabulary, pass them to `update`." if values.ndim == 3 else ""
            raise ValueError(f"`log_probs` must be `[B, T]` or `[N]`, one for each token, got {show(values)}.{hint}")
        labels, mask = _like("target", target, values), _like("mask", mask, values)
    if labels is None:
        labels = _zero(values.device).expand_as(values)
    batch = as_batch(values, labels, mask, options)
    return batch._replace(are_log_probs=True, has_target=target is not None)
