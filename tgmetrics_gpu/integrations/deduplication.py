"""Masking the duplicate rows that Accelerate adds to give every rank equally many."""

from typing import Any

import torch
from torch import Tensor

from tgmetrics_gpu._warnings import warn


class Deduplicator:
    """Tracks one rank's duplicate rows during one pass over a data loader that Accelerate prepared.

    Accelerate pads the last step with rows from the start of the data set. These duplicates come last when
    that step's batches are concatenated in rank order.
    """

    def __init__(self, loader: Any, rank: int, world_size: int, copies: int = 1) -> None:
        """`copies` consecutive ranks get the same rows, as under tensor parallelism. Only the first is scored."""
        from accelerate.data_loader import BatchSamplerShard, DataLoaderDispatcher, IterableDatasetShard

        dataset, batches = getattr(loader, "dataset", None), getattr(loader, "batch_sampler", None)
        self.dispatcher = loader if isinstance(loader, DataLoaderDispatcher) else None
        self.knows_repeats = self.dispatcher is not None
        self.rows = _length(dataset)
        # The loader's own `remainder` is wrong for a stream, and for a sampler that takes part of a data set.
        if isinstance(dataset, IterableDatasetShard):
            copies, self.rows = world_size // dataset.num_processes, _length(dataset.dataset)
            self.knows_repeats = self.rows is not None
        elif isinstance(batches, BatchSamplerShard):
            copies = world_size // batches.num_processes
            self.rows = _length(getattr(batches.batch_sampler, "sampler", None))
            self.knows_repeats = self.rows is not None and batches.batch_size is not None
        self.rank, self.world_size, self.is_first_copy = rank // copies, world_size // copies, rank % copies == 0
        self.seen = 0

    def sample_mask(self, rows: int, device: torch.device) -> Tensor | None:
        """The `sample_mask` for the loader's latest batch, False at duplicates. None if every row counts."""
        left = self.world_size * rows
        if self.world_size > 1 and self.dispatcher is not None:
            left = self.dispatcher.remainder if self.dispatcher.end_of_dataloader else left
        elif self.world_size > 1 and self.knows_repeats and self.rows is not None:
            left = self.rows - self.seen
        self.seen += self.world_size * rows
        unique = left - self.rank * rows if self.is_first_copy else 0
        return None if unique >= rows else torch.arange(rows, device=device) < unique

    def warn_if_inexact(self, drop_last: bool) -> None:
        """After the pass, warn if the rows that were scored may not be the data set's."""
        if drop_last and (self.rows is None or self.seen < self.rows):
            lost = "any rows past the last full step" if self.rows is None else f"{self.rows - self.seen:,} of the rows"
            warn(f"`dataloader_drop_last=True` left {lost} out of the scores. Turn it off to evaluate.")
        elif self.world_size > 1 and not self.knows_repeats and not drop_last:
            warn(
                "This data loader does not show which rows were repeated to even out the ranks, so some may count "
                "twice. Use a data set with a length, or `dispatch_batches=True`, in a loader of one batch size "
                "that the trainer's accelerator prepared."
            )


def _length(dataset: Any) -> int | None:
    try:
        return len(dataset)
    except TypeError:
        return None
