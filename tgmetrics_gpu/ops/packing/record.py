"""The *record* in which a metric's state keeps a batch's rows: one flat int64 tensor.

Five sizes come first: rows, the table's columns, references per row (0 without text), and each side's tokens. Then the
table, with each row's sample id, its index in its group, its flags and its statistics. Then, for predictions and for
references, the starts, the lengths and the tokens. Records laid end to end are still readable.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from tgmetrics_gpu.kernels.constants import HAS_ID, LEADS_GROUP, REFERENCE_HASH_SHIFT
from tgmetrics_gpu.ops.ngrams.match import hash_rows, mix
from tgmetrics_gpu.ops.runtime import probes
from tgmetrics_gpu.ops.runtime.dispatch import launcher, primitive
from tgmetrics_gpu.ops.runtime.rows import Pairs, Rows, zeros


def row_table(flags: Tensor, statistics: Tensor, ids: Tensor | None, group: int) -> Tensor:
    """A record's table. `ids` and `group` are those of a `Selection`."""
    index = torch.zeros_like(flags)
    counted = (flags != 0).view(-1, group)
    flags = flags + (counted & (counted.cumsum(1) == 1)).view(-1) * (1 << LEADS_GROUP)
    if ids is not None:
        flags += counted.view(-1) * (1 << HAS_ID)
        if len(ids) != len(flags):
            ids, index = ids.repeat_interleave(group), torch.arange(len(flags), device=flags.device) % group
    return torch.cat([torch.stack([index if ids is None else ids, index, flags], 1), statistics], 1)


def join_record(table: Tensor, text: Pairs | None) -> Tensor:
    sizes, parts = [*table.shape, 0, 0, 0], [table]
    if text is not None:
        sizes[2:] = text.shape[1], *(len(rows.tokens) for rows in text)
        parts += [part for rows in text for part in (rows.starts, rows.lengths, rows.tokens)]
    # Filled in place, since building a tensor from the list would copy from the host.
    header = [table.new_full((1,), size) for size in sizes]
    return torch.cat([*header, *(part.flatten() for part in parts)])


def _record_probe(_: None) -> probes.Cases:
    rng = np.random.default_rng(0)
    flags, values = (torch.from_numpy(rng.integers(0, top, shape)) for top, shape in ((2, 300), (2**62, (300, 3))))
    return [
        (flags * 65, values, values[:100, 0], 3, None),
        (flags[:6], values[:6, :2], values[:6, 1], 2, None),
        (flags[:3], values[:3, :0], None, 1, probes.random_pairs(200)),
    ]


@primitive(
    empty=lambda flags, *_: None if flags.numel() else zeros(flags.device, 0),
    triton=launcher("packing.record.write"),
    probe=_record_probe,
)
def write_record(flags: Tensor, statistics: Tensor, ids: Tensor | None, group: int, text: Pairs | None) -> Tensor:
    """The record of a batch, with the whole buffers of its `text`. Empty without rows."""
    return join_record(row_table(flags, statistics, ids, group), text)


def _nothing_to_move(rows: Rows, ends: Tensor, total: int) -> tuple[Tensor, Tensor] | None:
    return None if total else (zeros(rows.device, 0), torch.zeros_like(rows.starts))


def _compact_probe(_: None) -> probes.Cases:
    rows = probes.random_pairs(300).refs
    rows = rows._replace(lengths=(rows.lengths - 1).clamp(min=0))
    return [(rows, rows.lengths.flatten().cumsum(0), int(rows.lengths.sum()))]


@primitive(empty=_nothing_to_move, triton=launcher("packing.record.compact"), probe=_compact_probe)
def compact_rows(rows: Rows, ends: Tensor, total: int) -> tuple[Tensor, Tensor]:
    """The rows' `total` tokens end to end, and their new starts. `ends` are the running sums of the flat lengths."""
    lengths = rows.lengths.flatten()
    starts = ends - lengths
    index = (rows.starts.flatten() - starts).repeat_interleave(lengths, output_size=total)
    return rows.tokens[index.add_(torch.arange(total, device=index.device))], starts.view_as(rows.starts)


def compact_pairs(backend: str, pairs: Pairs, read_back: Callable[[Tensor], Tensor] = Tensor.cpu) -> Pairs:
    """The same rows without gaps. There must be a row. `read_back` fetches both sides' sizes together."""
    ends = [rows.lengths.flatten().cumsum(0) for rows in pairs]
    totals, sides = read_back(torch.stack([side[-1:] for side in ends])).tolist(), []
    for rows, side_ends, total in zip(pairs, ends, totals, strict=True):
        tokens, starts = compact_rows(backend, rows, side_ends, total[0])
        sides.append(rows._replace(tokens=tokens, starts=starts))
    return Pairs(*sides)


def _mark_probe(_: None) -> probes.Cases:
    return [(probes.random_pairs(300).refs, torch.tensor([65, 0, 2]))]


@primitive(
    empty=lambda refs, flags: None if refs.tokens.numel() and flags.numel() else flags,
    triton=launcher("packing.record.mark"),
    probe=_mark_probe,
)
def mark_references(refs: Rows, flags: Tensor) -> Tensor:
    """The `[B]` flags, with a hash of each row's `[B, R]` references in the bits from REFERENCE_HASH_SHIFT on.

    The hash is not 0, and depends neither on the order of the references nor on absent ones. Flags of 0 stay 0.
    """
    if refs.lengths.is_cpu or refs.usual_width:  # Padding would take far more memory than the tokens.
        by_reference = hash_rows(refs)
    else:
        position = torch.arange(refs.width, device=refs.device)
        by_reference = mix((mix(refs.padded() + mix(position + 1)) * (position < refs.lengths.unsqueeze(2))).sum(2))
    hashes = by_reference.sum(1) & (2 ** (63 - REFERENCE_HASH_SHIFT) - 1) | 1
    return torch.where(flags != 0, flags | hashes << REFERENCE_HASH_SHIFT, 0)
