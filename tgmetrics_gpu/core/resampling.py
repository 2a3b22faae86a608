"""Paired bootstrap resampling (Koehn 2004), in a form that adds up over batches and ranks.

A resample is stored as a draw count per row, so its statistics are `counts @ row_statistics`. To avoid holding all
rows, a multinomial first splits each resample's draws among blocks of rows, then each block samples its rows with
its own random generator. The distribution is the same as that of drawing from all rows at once.
With a single block, the draws are sacrebleu's.
"""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

# Rows per block. Changing it changes the draws, so new results would not pair with saved ones.
_BLOCK = 4096
# The most resamples that are multiplied at a time. Their counts then take 32 MiB as float64.
_AT_ONCE = 1024


class Draws:
    """The resamples of a corpus of `rows` rows: the same for every system, batch size, rank and device."""

    def __init__(self, rows: int, resamples: int, seed: int) -> None:
        self.resamples, self.seed = resamples, seed
        self._sizes = np.diff([*range(0, rows, _BLOCK), rows])
        rng = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(0,)))
        self._draws_per_block = rng.multinomial(rows, self._sizes / rows, resamples)
        self._cached_block: tuple[int, np.ndarray] | None = None

    def counts(self, start: int, stop: int) -> Tensor:
        """`[resamples, stop - start]` uint8: how often each of these rows is drawn."""
        parts = [
            self._block(block)[:, max(start - block * _BLOCK, 0) : stop - block * _BLOCK]
            for block in range(start // _BLOCK, (stop - 1) // _BLOCK + 1)
        ]
        return torch.from_numpy(np.concatenate(parts, 1))

    def _block(self, block: int) -> np.ndarray:
        if self._cached_block is None or self._cached_block[0] != block:
            self._cached_block = block, next(self.of_block(block, self.resamples))
        return self._cached_block[1]

    def of_block(self, block: int, at_once: int) -> Iterator[np.ndarray]:
        """The counts of one block's rows, for so many resamples at a time."""
        rng = np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=(block,) if block else ()))
        size = int(self._sizes[block])
        for first in range(0, self.resamples, at_once):
            totals = self._draws_per_block[first : first + at_once, block]
            # uint8 is enough: a row is drawn once on average, and 256 times with a probability below 1e-500.
            counts = np.empty((len(totals), size), np.uint8)
            for resample, draws in enumerate(totals):
                counts[resample] = np.bincount(rng.integers(size, size=draws), minlength=size)
            yield counts


class Resampler:
    """Sums row statistics per resample. GPUs have no int64 matmul, so it uses float64, which is exact below 2^53."""

    def __init__(self) -> None:
        self._counts: Tensor | None = None
        self._as_float = torch.empty(0)

    def sums(self, counts: Tensor, statistics: Tensor) -> Tensor:
        """`counts @ statistics` as int64. The float64 copy of `counts` is cached, since the next system reuses it."""
        if len(counts) > _AT_ONCE:
            return torch.cat([self.sums(part, statistics) for part in counts.split(_AT_ONCE)])
        if counts is not self._counts:
            self._as_float = self._as_float.to(counts.device, torch.float64).resize_(counts.shape).copy_(counts)
            self._counts = counts
        return (self._as_float @ statistics.to(counts.device).double()).long().to(statistics.device)


def resampled_sums(statistics: Tensor, resamples: int, seed: int) -> Tensor:
    """`[resamples, size]` from the `[N, size]` statistics of a whole corpus."""
    rows, resampler = len(statistics), Resampler()
    draws, sums = Draws(rows, resamples, seed), statistics.new_zeros(resamples, statistics.shape[1])
    for block, own in enumerate(statistics.split(_BLOCK)):
        for counts, part in zip(draws.of_block(block, _AT_ONCE), sums.split(_AT_ONCE), strict=True):
            part += resampler.sums(torch.from_numpy(counts), own)
    return sums


def interval(values: np.ndarray, confidence: float = 0.95) -> tuple[float, float]:
    """The bounds of the middle part of the resamples' values."""
    # Rounded first, since (1 - 0.9) / 2 * 1000 comes out just below 50.
    ordered, tail = np.sort(values), min(int(round(len(values) * (1 - confidence) / 2, 6)), (len(values) - 1) // 2)
    return float(ordered[tail]), float(ordered[-1 - tail])


def p_value(values: np.ndarray, baseline: np.ndarray, rows: int) -> float:
    """The two-sided paired bootstrap p-value. Each array holds the corpus score, followed by every resample's score.

    The resamples' differences, moved to a mean of 0, show how far two equal systems lie apart by chance. sacrebleu
    takes absolute values before it subtracts the mean, and so finds about twice too many equal systems different.
    """
    # The bootstrap understates the spread of few rows. These factors widen a normal distribution to Student's t.
    widening = np.sqrt(rows / np.random.default_rng(0).chisquare(max(rows - 1, 1), len(values) - 1))
    with np.errstate(invalid="ignore"):  # An infinite perplexity gives NaN, and so p = 1.
        gaps = values.astype(np.float64) - baseline
        smaller = np.abs(gaps[1:] - gaps[1:].mean()) * widening < abs(gaps[0])
    # One of two equal systems wins every row with a probability of 2^(1 - rows), so no result is rarer than that.
    return max((1 + int((~smaller).sum())) / len(gaps), 2.0 ** (1 - rows))
