"""Packed rows: the one form of text that the primitives read."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tgmetrics_gpu._recording import lesser
from tgmetrics_gpu.kernels.constants import MAX_WIDTH
from tgmetrics_gpu.ops.runtime.transfers import to_device

# The most padded positions that PyTorch and Triton work on at once, which bounds their scratch memory.
CHUNK_POSITIONS = 2**22


def check_width(name: str, width: int, unit: str) -> None:
    if width > MAX_WIDTH:
        raise ValueError(f"`{name}` has a row of {width:,} {unit}, and the limit is {MAX_WIDTH:,}.")


PROGRAM_SIZES = ("narrow", "wide")


def program_size(rows: int, tokens: int) -> str:
    """For kernels in which one program goes through a row. Many warps pay for long rows, unless rows fill the GPU."""
    return "wide" if tokens > 32 and 2 * tokens > rows else "narrow"


def zeros(device: torch.device, *shape: int) -> Tensor:
    return torch.zeros(shape, dtype=torch.int64, device=device)


def last_where(flags: Tensor) -> Tensor:
    """For each position, the last one up to it with a flag, or -1."""
    return torch.where(flags, torch.arange(len(flags), device=flags.device), -1).cummax(0).values


def running_sums(values: Tensor) -> Tensor:
    """With a 0 in front, so that `values[a:b]` add up to `sums[b] - sums[a]`."""
    return torch.nn.functional.pad(values.cumsum(0), (1, 0))


class Rows(NamedTuple):
    """Row `i` is `tokens[starts[i] : starts[i] + lengths[i]]`. What lies between rows is undefined.

    The tensors are contiguous int64 on one device. Rows may share tokens, so selecting or repeating
    rows copies none.
    """

    tokens: Tensor
    starts: Tensor
    lengths: Tensor
    width: int
    """No row is longer. Kernels are sized by this, so that no length has to be read back."""
    bounds: np.ndarray | None = None
    """An upper bound for each row, where the host knows one."""
    usual_width: int | None = None
    """Set if `width` is only a loose upper bound. Kernels are then sized by this, and loop over longer rows."""

    @property
    def device(self) -> torch.device:
        return self.tokens.device

    @property
    def typical_width(self) -> int:
        return self.width if self.usual_width is None else lesser(self.width, self.usual_width)

    @property
    def likely_width(self) -> int:
        """What ordinary rows stay within. A loose row may be of characters, and a token has up to about five."""
        return self.width if self.usual_width is None else lesser(self.width, 5 * self.usual_width)

    def tolist(self) -> list:
        """The lengths, and the rows' tokens end to end."""
        return [self.lengths.tolist(), self.compact().tokens.tolist()]

    def known_bounds(self) -> np.ndarray | None:
        return self.lengths.numpy() if self.lengths.is_cpu else self.bounds

    def select(self, index: np.ndarray) -> "Rows":
        """The rows at these indices of the first dimension."""
        on_device = to_device(index, self.tokens.device)
        bounds = self.known_bounds()
        bounds = None if bounds is None else bounds[index]
        width = self.width if bounds is None else int(bounds.max(initial=0))
        return Rows(self.tokens, self.starts[on_device], self.lengths[on_device], width, bounds)

    def span(self, start: int, stop: int) -> "Rows":
        return Rows(self.tokens, self.starts[start:stop], self.lengths[start:stop], self.width)

    def repeat(self, times: int) -> "Rows":
        if times == 1:
            return self
        starts, lengths = (part.repeat_interleave(times, 0) for part in (self.starts, self.lengths))
        bounds = None if self.bounds is None else self.bounds.repeat(times, 0)
        return Rows(self.tokens, starts, lengths, self.width, bounds)

    def to(self, device: torch.device) -> "Rows":
        tokens, starts, lengths = (to_device(part, device) for part in (self.tokens, self.starts, self.lengths))
        return Rows(tokens, starts, lengths, self.width, self.known_bounds())

    def padded(self) -> Tensor:
        """The rows as `[..., width]`, with arbitrary tokens past each row's length."""
        index = self.starts.unsqueeze(-1) + torch.arange(self.width, device=self.tokens.device)
        return self.tokens[index.clamp_(max=self.tokens.numel() - 1)]

    def slots(self) -> Tensor:
        """The position in `tokens` of each token of each row. Reads the lengths back."""
        return self._replace(tokens=torch.arange(len(self.tokens), device=self.tokens.device)).compact().tokens

    def marks(self, marked: Tensor) -> "Marks":
        """Prefix sums of the boolean mask `marked`, which is shaped like `tokens`, for counting by row."""
        return Marks(self, running_sums(marked))

    def compact(self) -> "Rows":
        """The same rows, end to end. Reads the lengths back."""
        lengths = self.lengths.flatten()
        bounds = self.lengths.cpu().numpy()
        total = int(bounds.sum())
        starts = lengths.cumsum(0) - lengths
        index = (self.starts.flatten() - starts).repeat_interleave(lengths, output_size=total)
        index += torch.arange(total, device=index.device)
        width = int(bounds.max(initial=0))
        return Rows(self.tokens[index], starts.view_as(self.lengths), self.lengths, width, bounds)


class Marks(NamedTuple):
    """Counts the positions of `rows.tokens` that a mask selects (marks), without reading anything back."""

    rows: Rows
    before: Tensor
    """For each position, and for the end: how many earlier positions of any row are marked."""

    def per_row(self) -> Tensor:
        return self.before[self.rows.starts + self.rows.lengths] - self.before[self.rows.starts]

    def earlier_in_row(self, row: Tensor) -> Tensor:
        """For each position, how many earlier ones in its row are marked. `row` is as `locate` gives it."""
        return self.before[:-1] - self.before[self.rows.starts.flatten()[row]]


def locate(rows: Rows) -> tuple[Tensor, Tensor, Tensor]:
    """For each position of `rows.tokens`: its row, its column, and whether it holds one of the row's tokens.

    The rows must be in order, and share no tokens.
    """
    position = torch.arange(len(rows.tokens), device=rows.tokens.device)
    row = torch.searchsorted(rows.starts.flatten(), position, right=True) - 1
    column = position - rows.starts.flatten()[row]
    return row, column, column < rows.lengths.flatten()[row]


class FlaggedRows(NamedTuple):
    """One side of a batch: its rows, and each one's row flags, shaped like `rows.lengths`."""

    rows: Rows
    flags: Tensor

    def repeat(self, times: int) -> "FlaggedRows":
        return self if times == 1 else FlaggedRows(self.rows.repeat(times), self.flags.repeat_interleave(times, 0))


class Pairs(NamedTuple):
    """`[B]` predictions and their `[B, R]` references. A reference of length 0 is absent."""

    preds: Rows
    refs: Rows

    @classmethod
    def of_one_side(cls, preds: Rows) -> "Pairs":
        """Each prediction as its own reference."""
        bounds = None if preds.bounds is None else preds.bounds[:, None]
        return cls(preds, preds._replace(starts=preds.starts[:, None], lengths=preds.lengths[:, None], bounds=bounds))

    @property
    def device(self) -> torch.device:
        return self.preds.tokens.device

    @property
    def shape(self) -> torch.Size:
        return self.refs.lengths.shape

    @property
    def blank(self) -> bool:
        """Whether the sizes alone show that nothing can match."""
        return not (self.refs.lengths.numel() and self.preds.width and self.refs.width)

    @property
    def is_loose(self) -> bool:
        """Whether either side's `width` is only a loose upper bound: see `Rows.usual_width`."""
        return bool(self.preds.usual_width or self.refs.usual_width)

    def tightened(self) -> "Pairs":
        """The same rows with their real widths, which are read back if the pairs are loose."""
        if not self.is_loose:
            return self
        return Pairs(*(rows._replace(width=max(int(rows.lengths.max()), 1), usual_width=None) for rows in self))

    def to(self, device: torch.device) -> "Pairs":
        return Pairs(self.preds.to(device), self.refs.to(device))

    def with_tokens(self, pred_tokens: Tensor, ref_tokens: Tensor) -> "Pairs":
        """The same rows, over other token buffers of the same layout."""
        return Pairs(self.preds._replace(tokens=pred_tokens), self.refs._replace(tokens=ref_tokens))


def in_chunks(function: Callable[[Pairs], Tensor], pairs: Pairs) -> Tensor:
    """`function(pairs)`, computed on chunks of bounded padded size. No chunk has a width of 0.

    Where the host knows the lengths, rows of similar length go together, so that a few long rows do not make
    every short one wide.
    """
    batch, references = pairs.shape
    # The PyTorch versions copy a prediction for each of its references.
    per_row = max(pairs.preds.width + references * pairs.refs.width, references * pairs.preds.width)
    # On the CPU, padding costs more than further calls do.
    if batch * per_row <= (min(CHUNK_POSITIONS, 2**16) if pairs.refs.lengths.is_cpu else CHUNK_POSITIONS):
        return function(pairs)

    pred_bounds, ref_bounds = pairs.preds.known_bounds(), pairs.refs.known_bounds()
    if pred_bounds is None and ref_bounds is None:
        step = max(CHUNK_POSITIONS // per_row, 1)
        chunks = (Pairs(*(rows.span(at, at + step) for rows in pairs)) for at in range(0, batch, step))
        return torch.cat([function(chunk) for chunk in chunks])

    sizes = np.full(batch, pairs.preds.width) if pred_bounds is None else pred_bounds
    sizes = np.maximum(
        sizes + references * (pairs.refs.width if ref_bounds is None else ref_bounds.max(1)), references * sizes
    )
    groups = list(_group_by_size(sizes))
    results = []
    for group in groups:
        sides = (rows.select(group) for rows in pairs)
        results.append(function(Pairs(*(rows._replace(width=max(rows.width, 1)) for rows in sides))))
    restore = to_device(np.concatenate(groups).argsort(), pairs.device)
    return torch.cat(results)[restore]


def _group_by_size(sizes: np.ndarray) -> Iterator[np.ndarray]:
    bits = np.ceil(np.log2(np.maximum(sizes, 64))).astype(np.int64)
    for bit in np.unique(bits):
        members = np.flatnonzero(bits == bit)
        step = max(CHUNK_POSITIONS >> int(bit), 1)
        for at in range(0, len(members), step):
            yield members[at : at + step]
