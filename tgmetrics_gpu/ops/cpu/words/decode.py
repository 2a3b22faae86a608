"""Gathering the bytes of token ids on the CPU."""

import numpy as np
import torch
from numpy import ndarray, uint64
from torch import Tensor

from tgmetrics_gpu.kernels.constants import ERASED_BYTE
from tgmetrics_gpu.ops.cpu.runtime import RowArrays, arrays, compiled, for_rows, inline
from tgmetrics_gpu.ops.runtime.rows import Rows
from tgmetrics_gpu.ops.words.decode import TokenBytes
from tgmetrics_gpu.ops.words.search import Search, find_answers

_COPY_BYTES = 16


@compiled
def _count_loop(begin: int, end: int, rows: RowArrays, places: ndarray, out: ndarray) -> None:
    tokens, starts, lengths = rows
    for row in range(begin, end):
        size, first = 0, len(places) // 2
        for at in range(starts[row], starts[row] + lengths[row]):
            entry, first = uint64(tokens[uint64(at)] + first), 0
            size += places[entry + uint64(1)] - places[entry]
        out[row] = size


@compiled
def _decode_loop(
    begin: int, end: int, rows: RowArrays, data: ndarray, places: ndarray, offsets: ndarray, out: ndarray
) -> None:
    tokens, starts, lengths = rows
    for row in range(begin, end):
        target, first = offsets[row], len(places) // 2
        for at in range(starts[row], starts[row] + lengths[row]):
            entry = uint64(tokens[uint64(at)] + first)
            source = places[entry]
            size, first = places[entry + uint64(1)] - source, 0
            # A fixed count is quicker than a loop whose end is mispredicted. Later tokens overwrite the excess.
            if size <= _COPY_BYTES and target + _COPY_BYTES <= offsets[end] and source + _COPY_BYTES <= len(data):
                for i in range(_COPY_BYTES):
                    out[uint64(target + i)] = data[uint64(source + i)]
            else:
                for i in range(size):
                    out[uint64(target + i)] = data[uint64(source + i)]
            target += size
        out[target] = 0


@inline
def _after_digits(data: ndarray, at: int) -> int:
    while ord("0") <= data[at] <= ord("9"):
        at += 1
    return at


@compiled
def _erase_timestamps(data: ndarray) -> None:
    """The last byte is a zero, which ends any search."""
    for at in range(len(data)):
        if data[at] == ord("<") and data[at + 1] == ord("|"):
            point = _after_digits(data, at + 2)
            if point > at + 2 and data[point] == ord("."):
                bar = _after_digits(data, point + 1)
                if bar > point + 1 and data[bar] == ord("|") and data[bar + 1] == ord(">"):
                    data[at : bar + 2] = ERASED_BYTE


def _flat(rows: Rows) -> RowArrays:
    tokens, starts, lengths = arrays(rows)
    return RowArrays(tokens, starts.reshape(-1), lengths.reshape(-1))


def count_bytes(rows: Rows, table: TokenBytes) -> Tensor:
    out = np.empty(rows.lengths.numel(), np.int64)
    for_rows(_count_loop, len(out), len(rows.tokens) // 8, _flat(rows), table.places.numpy(), out)
    return torch.from_numpy(out)


def decode_ids(
    rows: Rows, table: TokenBytes, offsets: Tensor, total: int, search: Search, flags: Tensor
) -> tuple[Tensor, Tensor]:
    out = np.frombuffer(data := bytearray(total), np.uint8)
    tables = table.data.numpy(), table.places.numpy(), offsets.numpy()
    for_rows(_decode_loop, rows.lengths.numel(), total // 4, _flat(rows), *tables, out)
    if table.erases_timestamps:
        _erase_timestamps(out)
    if found := find_answers(data, offsets.numpy(), search):
        for start, answer in zip(offsets.tolist(), found.starts, strict=False):
            out[start:answer] = ERASED_BYTE
        flags = flags | torch.from_numpy(np.array(found.flags)).view(flags.shape)
    return torch.from_numpy(out), flags
