"""Pools: the form of text that the primitives for all pairs read."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tgmetrics_gpu.ops.runtime import probes
from tgmetrics_gpu.ops.runtime.rows import Pairs, Rows

# The most that one call may take for its result and counts. GPU scratch and a pool's embeddings have the same limit.
MAX_BYTES = 2**32
# About the most pairs that PyTorch applies a formula to at once, since each of its steps makes a float64 copy.
_SLICE_PAIRS = 2**16


def check_memory(shape: tuple[int, ...], size: int) -> None:
    """Refuse pools of `[S, K]` candidates, or `[S, K, R]` pairs, that need `size` bytes, before those are allocated."""
    if size > MAX_BYTES:
        fitting = shape[0] * MAX_BYTES // size
        advice = f"at most {fitting:,} of the sources" if fitting else "one source, and only a part of its texts,"
        raise ValueError(
            f"Scoring {' x '.join(f'{count:,}' for count in shape)} would take {size / 2**30:,.1f} GiB, and the "
            f"limit is {MAX_BYTES / 2**30:g} GiB. Pass {advice} at a time."
        )


def check_pairs(shape: tuple[int, ...], bytes_per_pair: int) -> None:
    check_memory(shape, math.prod(shape) * bytes_per_pair)


def in_slices(score: Callable[[slice], Tensor], shape: Sequence[int]) -> Tensor:
    """The `[S, K, R]` scores from those of slices of the K candidates."""
    sources, candidates, references = shape
    step = max(_SLICE_PAIRS // (sources * references), 1)
    return torch.cat([score(slice(at, at + step)) for at in range(0, candidates, step)], 1)


def _reshaped(rows: Rows, *shape: int) -> Rows:
    return Rows(rows.tokens, rows.starts.view(shape), rows.lengths.view(shape), rows.width)


class Pools(NamedTuple):
    """For each of S sources, its K candidates and its R references. A side's rows are in order, and share no tokens."""

    candidates: Rows
    """`[S, K]`."""
    separate: Rows | None = None
    """The `[S, R]` references, unless they are the candidates."""

    @classmethod
    def of(cls, sides: Sequence[Rows], sources: int) -> "Pools":
        """From one or two sides that hold the texts of each source in turn."""
        return cls(*(_reshaped(rows, sources, -1) for rows in sides))

    @property
    def references(self) -> Rows:
        return self.separate or self.candidates

    @property
    def sides(self) -> list[Rows]:
        """The candidates, and any separate references."""
        return [rows for rows in self if rows]

    @property
    def device(self) -> torch.device:
        return self.candidates.device

    @property
    def shape(self) -> tuple[int, ...]:
        """`[S, K, R]`."""
        return *self.candidates.lengths.shape, self.references.lengths.shape[1]

    @property
    def blank(self) -> bool:
        """Whether the sizes alone show that nothing can match."""
        return not all(rows.width and len(rows.tokens) for rows in self.sides)

    def zeros(self, *leading: int) -> Tensor:
        return torch.zeros(*leading, *self.shape, dtype=torch.int32, device=self.device)

    def joined(self) -> Rows:
        """`[S, T]`: each pool's candidates, and then any separate references."""
        if self.separate is None:
            return self.candidates
        preds, refs = self.candidates, self.separate
        starts = torch.cat([preds.starts, refs.starts + len(preds.tokens)], 1)
        tokens, lengths = torch.cat([preds.tokens, refs.tokens]), torch.cat([preds.lengths, refs.lengths], 1)
        return Rows(tokens, starts, lengths, max(preds.width, refs.width))

    def as_pairs(self) -> Pairs:
        """`[S * K]` predictions, each with the R references of its source. No tokens are copied."""
        return Pairs(_reshaped(self.candidates, -1), self.references.repeat(self.shape[1]))


def random_pools(candidates: int, width: int, references: int | None = None) -> Pools:
    """Two sources for a probe, with an empty and a full-width candidate. Separate references are short."""
    rng = np.random.default_rng(width)
    lengths = rng.integers(0, min(width, 8), (2, candidates))
    lengths[0, :2], lengths[1, -1] = (width, 0), width // 2
    spread = max(width // 64, 1)
    separate = references and probes.random_rows(rng, rng.integers(0, 20, (2, references)).tolist(), spread)
    return Pools(probes.random_rows(rng, lengths.tolist(), spread), separate or None)
