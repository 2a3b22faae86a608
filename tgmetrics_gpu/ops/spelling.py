"""From rows of token ids to their bytes: the contracts, and the PyTorch versions.

The rows are as packing leaves them: in order, sharing no tokens, and with ids that the table has.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from tgmetrics_gpu.ops.rows import Rows


class Spellings(NamedTuple):
    """The bytes of V ids. Entry `id` is a token within a row, and entry `V + id` the same token first in it."""

    data: Tensor
    places: Tensor
    """Entry `e` is `data[places[e] : places[e + 1]]`. int32."""
    costs: Tensor
    """An int64 for each entry, for `measure_spelling` to add up."""

    def to(self, device: torch.device) -> "Spellings":
        return Spellings(*(part.to(device) for part in self))


def locate(rows: Rows) -> tuple[Tensor, Tensor, Tensor]:
    """For each slot of `rows.tokens`: its row, its column, and whether it holds one of the row's tokens."""
    position = torch.arange(len(rows.tokens), device=rows.tokens.device)
    row = torch.searchsorted(rows.starts.flatten(), position, right=True) - 1
    column = position - rows.starts.flatten()[row]
    return row, column, column < rows.lengths.flatten()[row]


def _entries(rows: Rows, table: Spellings) -> tuple[Tensor, Tensor, Tensor]:
    row, column, live = locate(rows)
    return row, (rows.tokens + (column == 0) * (len(table.costs) // 2)) * live, live


def measure_spelling(rows: Rows, table: Spellings) -> Tensor:
    """The sum of each row's costs, flat."""
    row, entry, live = _entries(rows, table)
    return row.new_zeros(rows.lengths.numel()).index_add_(0, row, table.costs[entry] * live)


def spell(rows: Rows, table: Spellings, offsets: Tensor, total: int) -> Tensor:
    """The rows' bytes end to end, each followed by a zero. `offsets` and `total` are that layout's."""
    row, entry, live = _entries(rows, table)
    source = table.places[entry]
    sizes = (table.places[entry + 1] - source) * live
    ends = sizes.cumsum(0) + row
    position = torch.arange(total, device=row.device)
    token = torch.searchsorted(ends, position, right=True).clamp_(max=len(ends) - 1)
    within = position - (ends - sizes)[token]
    inside = (within >= 0) & (within < sizes[token])
    return table.data[(source[token] + within) * inside] * inside
