"""Finding the rows in `preds` or `target`, whether they come as one tensor or as nested lists."""

import array
import itertools
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from tgmetrics_gpu._checks import show
from tgmetrics_gpu._recording import every_call, reads_lists
from tgmetrics_gpu._warnings import warn
from tgmetrics_gpu.inputs.distributed import local_tensor
from tgmetrics_gpu.inputs.tensors import ARRAYS, SEQUENCES, as_mask_of, as_tensor, from_column
from tgmetrics_gpu.kernels.constants import PRED_CUT, TARGET_CUT, UNKNOWN_IN_TARGET
from tgmetrics_gpu.ops.packing.pack import RawRows
from tgmetrics_gpu.ops.runtime.transfers import all_to_device, to_device
from tgmetrics_gpu.text.scripts import has_unspaced_letters


class Side(NamedTuple):
    """One of a batch's two arguments: `preds` or `target`."""

    name: str
    mask_name: str
    nested: bool
    """Whether a row may hold several texts."""
    forms: str
    """The forms that the argument may take, for error messages."""
    late_flag: int
    """The row flag for tokens after the EOS. `unknown_flag` is the one for unknown tokens."""
    unknown_flag: int


UNSTATED_PADDING = (
    "`{name}` holds ids whose padding is not stated, and counted padding inflates scores. "
    "Pass `pad_id` (None if there is no padding), `tokenizer` or `{mask_name}`."
)
_FORMS = "token ids, or a list of B rows or strings"
PREDS = Side("preds", "pred_mask", False, f"`[B, L]` {_FORMS}", 1 << PRED_CUT, 0)
TARGET = Side(
    "target", "target_mask", True, f"`[B, L]` or `[B, R, L]` {_FORMS}", 1 << TARGET_CUT, 1 << UNKNOWN_IN_TARGET
)


class Strings(NamedTuple):
    strings: list[str]
    """Flattened from `shape`. Rows with fewer references are padded with empty strings."""
    shape: tuple[int, ...]
    cache: dict
    """The strings as a `TextBatch`, by device and options."""


class FlatTexts(NamedTuple):
    """The texts of a nested list, in order."""

    texts: list[Any]
    counts: list[int] | None
    """How many belong to each row, unless each row is one text."""
    padded: bool
    """Whether some came stacked in an array, and so may be padded."""

    def spread(self, sizes: np.ndarray, nested: bool) -> np.ndarray:
        """A size for each text as `[B]` or `[B, R]`, with 0 where a row has fewer than R."""
        if self.counts is None:
            return sizes[:, None] if nested else sizes
        filled = np.arange(max(self.counts, default=0) or 1) < np.array(self.counts)[:, None]
        spread = np.zeros(filled.shape, np.int64)
        spread[filled] = sizes
        return spread


def as_list(name: str, value: Any) -> Any:
    """Unwrap columns, distributed tensors, and the containers that hold rows of unequal length."""
    if not isinstance(value, Tensor):
        return from_column(value)
    if type(value) is not Tensor:
        value = local_tensor(name, value)
    return list(value.unbind()) if value.is_nested else value


def is_text(value: Any) -> bool:
    """Whether the value is one text, and not a list of them."""
    if isinstance(value, ARRAYS):
        return value.ndim == 1
    if isinstance(value, SEQUENCES):
        return not value or not (isinstance(value[0], (*SEQUENCES, str, bytes)) or getattr(value[0], "ndim", 0) > 0)
    return isinstance(value, range | str)


def is_missing(value: Any) -> bool:
    return value is None or (isinstance(value, float) and value != value) or type(value).__name__ == "NAType"


def _wrong_row(side: Side, name: str, index: int, row: Any) -> TypeError:
    wanted = "a string or a row of token ids" + (", or a list of those" if side.nested else "")
    parts = row if isinstance(row, SEQUENCES) else [row]
    hint = ""
    if any(isinstance(part, bytes | bytearray) for part in parts):
        hint = " Decode bytes first."
    elif isinstance(row, Mapping) and "text" in row:
        hint = f' Pass `[row["text"] for row in {name}]`.'
    elif any(map(is_missing, parts)):
        hint = ' For a missing text, pass "" or [].'
    elif len(parts) == 1 and isinstance(parts[0], str):
        hint = " Take the string out of its list."
    elif any(isinstance(part, str) or (isinstance(part, SEQUENCES) and str in map(type, part)) for part in parts):
        hint = " Join words with spaces, and pass `tokenize='none'`."
    elif index == 0 and np.isscalar(row):
        hint = f" For a single row, pass `[{name}]`."
    return TypeError(f"`{name}[{index}]` must be {wanted}, got {show(row)}.{hint}")


def even_strings(target: Any, rows: int) -> tuple[list | None, int]:
    """The references, flat and padded, and how many each row has. Not all of them are known to be strings.

    None unless they are a list of `rows` strings, or of lists that need little padding.
    """
    if type(target) is not list or len(target) != rows:
        return None, 0
    if type(target[0]) is str:
        return target, 1
    if set(map(type, target)) != {list}:
        return None, 0
    flat, counts = list(itertools.chain.from_iterable(target)), list(map(len, target))
    if not 0 < max(counts) * rows <= 8 * len(flat):
        return None, 0
    return _strings(TARGET, FlatTexts(flat, counts, False), None).strings, max(counts)


def _plain_ids(rows: list | tuple) -> tuple[np.ndarray, np.ndarray] | None:
    """A fast path for a list of lists of ints: the ids end to end, and each row's size. None for anything else."""
    if not (rows and type(rows[0]) is list and rows[0] and type(rows[0][0]) is int):
        return None
    ids = array.array("I")  # Of its types, the quickest to fill.
    try:
        any(map(ids.fromlist, rows))
    except (TypeError, OverflowError):
        return None
    sizes = array.array("I", list(map(len, rows)))
    return np.asarray(ids, np.int64), np.asarray(sizes, np.int64)


def _plain_strings(side: Side, rows: list | tuple) -> FlatTexts | None:
    """A fast path for a list of strings, or of lists of strings. None for anything else."""
    kinds = set(map(type, rows))
    if kinds == {str}:
        return FlatTexts(list(rows), None, False)
    if side.nested and kinds <= {list, tuple} and rows and rows[0] and type(rows[0][0]) is str:
        strings = list(itertools.chain.from_iterable(rows))
        if set(map(type, strings)) == {str}:
            return FlatTexts(strings, list(map(len, rows)), False)
    return None


def _flatten(side: Side, name: str, rows: list | tuple) -> FlatTexts:
    texts, counts, padded = [], [], False
    for index, row in enumerate(rows):
        row = row if type(row) is list else as_list(name, row)
        if is_text(row) and not (isinstance(row, SEQUENCES) and row and row[0] is None):
            texts.append(row)
            counts.append(1)
            continue
        stacked = isinstance(row, ARRAYS) and row.ndim == 2
        if not (side.nested and (stacked or (isinstance(row, SEQUENCES) and all(map(is_text, row))))):
            raise _wrong_row(side, name, index, row)
        texts.extend(row)
        counts.append(len(row))
        padded |= stacked
    return FlatTexts(texts, None if all(count == 1 for count in counts) else counts, padded)


def _join(name: str, texts: list[Any], device: torch.device, is_mask: bool) -> Tensor:
    if not any(isinstance(text, ARRAYS) for text in texts):
        return as_tensor(name, list(itertools.chain.from_iterable(texts)), device, is_mask=is_mask)
    if all(isinstance(text, np.ndarray) for text in texts) and len({text.dtype for text in texts}) == 1:
        return as_tensor(name, np.concatenate(texts), device, is_mask=is_mask)
    parts = [as_tensor(name, text, device, is_mask=is_mask) for text in texts]
    if len({part.dtype for part in parts}) > 1:
        parts = [part.long() for part in parts]
    return torch.cat(parts)


def _sizes(side: Side, flat: FlatTexts) -> np.ndarray:
    return flat.spread(np.fromiter(map(len, flat.texts), np.int64, len(flat.texts)), side.nested)


def _strings(side: Side, flat: FlatTexts, mask: Any) -> Strings:
    if mask is not None:
        raise TypeError(f"`{side.mask_name}` marks token ids, but `{side.name}` holds strings. Leave it out.")
    strings, counts, _ = flat
    if counts is None:
        return Strings(strings, (len(strings), 1) if side.nested else (len(strings),), {})
    most = max(counts) or 1
    if most * len(counts) > len(strings):
        rows = (strings[stop - count : stop] for count, stop in zip(counts, itertools.accumulate(counts), strict=True))
        strings = list(itertools.chain.from_iterable(row + [""] * (most - len(row)) for row in rows))
    return Strings(strings, (len(counts), most), {})


def _only_strings(side: Side, flat: FlatTexts) -> FlatTexts:
    """Beside strings, an empty row of any kind is an empty string."""
    if any(not isinstance(text, str) and len(text) for text in flat.texts):
        raise TypeError(f"`{side.name}` mixes strings and token ids. Pass one kind.")
    return flat._replace(texts=[text if isinstance(text, str) else "" for text in flat.texts])


def _ragged_rows(side: Side, flat: FlatTexts, mask: Any, device: torch.device) -> RawRows:
    sizes = _sizes(side, flat)
    has_tensors = any(isinstance(text, Tensor) for text in flat.texts)
    ids = _join(side.name, flat.texts, device if has_tensors else torch.device("cpu"), False)
    if mask is not None:
        if not (isinstance(mask, SEQUENCES) or (isinstance(mask, ARRAYS) and mask.ndim)):
            raise TypeError(f"`{side.mask_name}` must be laid out like `{side.name}`, got {show(mask)}.")
        flat_mask = _flatten(side, side.mask_name, list(mask))
        if not np.array_equal(mask_sizes := _sizes(side, flat_mask), sizes):
            raise ValueError(
                f"`{side.mask_name}` must have the row lengths of `{side.name}`, {show(sizes.tolist())}, "
                f"got {show(mask_sizes.tolist())}."
            )
        mask = _join(side.mask_name, flat_mask.texts, device, True)
    return _end_to_end(ids if has_tensors else ids.numpy(), sizes, mask, device)


def _end_to_end(ids: Any, sizes: np.ndarray, mask: Tensor | None, device: torch.device) -> RawRows:
    """`ids` are a tensor on the device, or an array."""
    ends = np.concatenate([[0], sizes.cumsum()])
    ids, offsets = (ids, to_device(ends, device)) if isinstance(ids, Tensor) else all_to_device([ids, ends], device)
    return RawRows(ids, sizes.shape, int(sizes.max(initial=0)), mask, offsets=offsets, bounds=sizes)


def _dense_rows(side: Side, value: Any, mask: Any, device: torch.device) -> RawRows:
    if not isinstance(value, ARRAYS):
        hint = " Pass its `sequences`." if hasattr(value, "sequences") else ""
        if isinstance(value, str):
            hint = f" For a single text, pass `[{side.name}]`."
        elif isinstance(value, Mapping) and "input_ids" in value:
            hint = " Pass its `input_ids`."
        elif isinstance(value, Mapping):
            hint = hint or " Pass a list, in the other side's order."
        raise TypeError(f"`{side.name}` must be {side.forms}, got {show(value)}.{hint}")
    ids = as_tensor(side.name, value, device)
    mask = as_mask_of(side.mask_name, mask, side.name, ids)
    if ids.shape == (0,):
        ids, mask = ids.view(0, 0), None
    *rows, width = ids.shape or [0]
    if not (len(rows) == 1 or (len(rows) == 2 and side.nested)):
        hints = {
            1: f" For a single row, pass `{side.name}[None]`.",
            3: " For k predictions a row, pass `preds.flatten(0, 1)` and `num_return_sequences=k`.",
        }
        raise ValueError(f"`{side.name}` must be {side.forms}, got {show(value)}.{hints.get(ids.ndim, '')}")
    references = max(rows[1], 1) if len(rows) == 2 else 1
    return RawRows(ids, (rows[0], references) if side.nested else (rows[0],), width, mask)


@reads_lists
def find_rows(side: Side, value: Any, mask: Any, device: torch.device) -> tuple[RawRows | Strings, bool]:
    """The rows, and whether they are ids that may be padded."""
    if isinstance(value, Strings) and mask is None:
        return value, False
    value = value if type(value) is list else as_list(side.name, value)
    mask = None if mask is None else as_list(side.mask_name, mask)
    if not isinstance(value, SEQUENCES):
        raw = _dense_rows(side, value, mask, device)
        return raw, raw.ids.numel() > 0
    if mask is None and (plain := _plain_ids(value)):
        ids, sizes = plain
        return _end_to_end(ids, sizes[:, None] if side.nested else sizes, None, device), False
    if flat := _plain_strings(side, value):
        return _strings(side, flat, mask), False
    flat = _flatten(side, side.name, value)
    if any(isinstance(text, str) for text in flat.texts):
        return _strings(side, _only_strings(side, flat), mask), False
    raw = _ragged_rows(side, flat, mask, device)
    # Arrays of one length are most likely the rows of a padded batch.
    same_length = len(flat.texts) > 1 and all(
        isinstance(text, ARRAYS) and len(text) == raw.width for text in flat.texts
    )
    return raw, (flat.padded or same_length) and raw.width > 0


def prepare(side: Side, texts: list[Any]) -> Strings:
    """Wrap `texts` so that several metrics encode and tokenize them only once."""
    return _strings(side, _plain_strings(side, texts) or _only_strings(side, _flatten(side, side.name, texts)), None)


def warn_of_word_lists(preds: RawRows | Strings, refs: RawRows | Strings) -> None:
    """nltk takes a reference as a list of words. Here that would be many references of one word."""
    if isinstance(preds, Strings) and isinstance(refs, Strings) and refs.shape[1] > 2:
        _warn_if_all_are_words(preds, refs)


@every_call
def _warn_if_all_are_words(preds: Strings, refs: Strings) -> None:
    if any(" " in text for text in refs.strings) or not all(" " in text for text in preds.strings[:8]):
        return
    # In a script such as Chinese, a whole sentence has no space either.
    if not has_unspaced_letters("".join(refs.strings)):
        warn("Every reference in `target` is a single word. If those are the words of one text, join them with spaces.")


def check_counts(rows: int, target_shape: tuple[int, ...], group: int) -> None:
    count, num_refs = target_shape
    if rows == count * group:
        return
    if group > 1:
        hint = f"With `num_return_sequences={group}`, `preds` needs {count * group}."
    elif num_refs == rows > 1:
        hint = "`target[i]` holds the references of `preds[i]`: `target` looks transposed."
    elif count and rows > count and rows % count == 0:
        hint = f"For {rows // count} predictions a row of `target`, pass `num_return_sequences={rows // count}`."
    else:
        hint = "`target[i]` holds the reference or references of `preds[i]`."
    raise ValueError(f"`preds` has {rows} rows, but `target` has {count}. {hint}")
