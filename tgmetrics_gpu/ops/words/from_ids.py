"""From a tokenizer's padded ids to their text, for both sides of a batch together."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tgmetrics_gpu._recording import every_call
from tgmetrics_gpu.kernels.constants import ERASED_BYTE, MAX_TEXT_BYTES, MAX_WIDTH, NO_ANSWER
from tgmetrics_gpu.ops.packing.pack import TOKENIZER_IDS, RawRows, is_among, pack_rows, probe_sides, size_for
from tgmetrics_gpu.ops.runtime import probes, transfers
from tgmetrics_gpu.ops.runtime.dispatch import launcher, primitive
from tgmetrics_gpu.ops.runtime.rows import PROGRAM_SIZES, FlaggedRows, running_sums
from tgmetrics_gpu.ops.words.decode import TokenBytes, count_bytes, decode_ids, probe_table, replace_invalid_bytes
from tgmetrics_gpu.ops.words.split import Extents, Text

# The most bytes that a batch's ids may stand for in the worst case, if their real sizes are not read back.
MAX_WORST_CASE_BYTES = 2**23


class Side(NamedTuple):
    """The predictions or the references of a batch, as text."""

    text: Text
    shape: tuple[int, ...]
    flags: Tensor | None = None
    """Its row flags in `shape`, if it can have any."""
    ended: Tensor | None = None
    """For ids under `keep_eos`: not 0 for the rows that have an answer and an EOS."""
    strips: bool = False
    """Whether white space at a text's ends is not part of it."""

    def tolist(self) -> list:
        data, offsets, *_ = self.text.without_gaps()
        texts = [bytes(part.tolist()).lstrip(bytes([ERASED_BYTE])) for part in data.split(offsets.diff().tolist())]
        return [texts, *(part is not None and part.tolist() for part in (self.flags, self.ended))]


def fits_worst_case(sides: Sequence[RawRows], table: TokenBytes) -> bool:
    """Whether these ids may be decoded into buffers that would hold them if each were the vocabulary's longest."""
    if any(raw.width * table.most_characters > MAX_WIDTH for raw in sides):
        return False
    return sum(math.prod(raw.shape) * raw.width for raw in sides) * table.longest <= MAX_WORST_CASE_BYTES


def check_size(name: str, size: int) -> None:
    if size > MAX_TEXT_BYTES:
        raise ValueError(f"{name} has a text of {size:,} bytes, and the limit is {MAX_TEXT_BYTES:,}.")


def pack_without_eos(backend: str, raw: RawRows) -> tuple[FlaggedRows, Tensor | None]:
    """`pack_rows` without a kept EOS, which has no bytes; and under `keep_eos`, which rows had one."""
    rows, flags = pack_rows(backend, raw, 1)
    if not raw.rule.keep_eos:
        return FlaggedRows(rows, flags), None
    ended = is_among(rows.tokens[(rows.starts + rows.lengths - 1).clamp_(min=0)], raw.rule.eos) & (rows.lengths > 0)
    return FlaggedRows(rows._replace(lengths=rows.lengths - ended.long()), flags), ended


def with_answer(ended: Tensor | None, flags: Tensor | None) -> Tensor | None:
    """Those of the `ended` rows that keep their EOS. A row without an answer is empty."""
    return ended if ended is None or flags is None else torch.where(flags & (1 << NO_ANSWER) == 0, ended.long(), 0)


@every_call
def _read_sizes(sizes: Tensor, rows: Sequence[int]) -> tuple[Tensor, tuple[int, ...], tuple[int, ...]]:
    """The running sums of all rows' sizes; and from one wait, each side's bytes in all and in its longest text."""
    running = sizes.cumsum(0)
    ends, totals, longest = transfers.read_back(running).numpy(), [], []
    on_host = np.diff(ends, prepend=0)
    for start, stop in itertools.pairwise([0, *itertools.accumulate(rows)]):
        totals.append(int(on_host[start:stop].sum()))
        longest.append(int(on_host[start:stop].max()) - 1)
    check_size("The decoded batch", max(longest))
    return running, tuple(totals), tuple(longest)


def decode_in_steps(backend: str, sides: Sequence[RawRows], table: TokenBytes) -> tuple[Side, ...]:
    """`decode_sides` for PyTorch and numba."""
    packed = [pack_without_eos(backend, raw) for raw in sides]
    valid = [replace_invalid_bytes(backend, side.rows, table) for side, _ in packed]
    sizes = [count_bytes(backend, rows, table) + 1 for rows in valid]
    _, totals, longest = _read_sizes(torch.cat(sizes), list(map(len, sizes)))
    decoded = []
    for at, (raw, (side, ended)) in enumerate(zip(sides, packed, strict=True)):
        offsets = running_sums(sizes[at])
        data, flags = decode_ids(backend, valid[at], table, offsets, totals[at], raw.rule.search, side.flags)
        text = Text(data, offsets, False)
        text = text if data.is_cpu else text.with_extents(longest[at])
        decoded.append(Side(text, raw.shape, flags, with_answer(ended, flags), table.strips))
    return tuple(decoded)


def _triton(sides: Sequence[RawRows], table: TokenBytes, worst_case: bool) -> tuple[Side, ...]:
    decoding = launcher("words.decode.Decoding")(sides, table, size_for(sides))
    if worst_case:
        decoding.for_worst_case()
        longest = tuple(raw.width * table.most_characters for raw in sides)
    else:
        running, totals, longest = _read_sizes(decoding.measure(), decoding.rows)
        decoding.end_to_end(running, totals)
    decoded = []
    for raw, out, most in zip(sides, decoding.out, longest, strict=True):
        extents = Extents(out.begins, out.ends, most, raw.width, most + 1 if worst_case else 0)
        text, ended = Text(out.data, out.offsets, False, extents), out.ended if raw.rule.keep_eos else None
        decoded.append(Side(text, raw.shape, out.flags, ended, table.strips))
    return tuple(decoded)


def _probe(key: tuple) -> probes.Cases:
    size, dtypes, byte_fallback = key
    choices, table = np.r_[1, 3:9, 10:40, 20:29], probe_table(byte_fallback)
    return [(probe_sides(size, dtypes, choices, variant), table, variant) for variant in (False, True)]


_MASKED_IDS = (torch.int32, torch.bool, torch.int64, None, torch.uint8)


@primitive(
    triton=_triton,
    key=lambda sides, table, _: (size_for(sides), tuple(raw.key for raw in sides), table.fallback_bytes is not None),
    sizes=PROGRAM_SIZES,
    probe=_probe,
    sample_keys=[
        *((size, (TOKENIZER_IDS, TOKENIZER_IDS), False) for size in PROGRAM_SIZES),
        *((size, (_MASKED_IDS, TOKENIZER_IDS), True) for size in PROGRAM_SIZES),
    ],
)
def decode_sides(sides: tuple[RawRows, ...], table: TokenBytes, worst_case: bool) -> tuple[Side, ...]:
    """The searched text of one side or two, which must have ids and a `token_status`.

    It waits for the device once, to size the buffers. With `worst_case`, Triton does not: it leaves gaps after the
    texts, and never touches them.
    """
    return decode_in_steps("torch", sides, table)
