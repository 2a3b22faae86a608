"""Which rows of a rank's batches are its own, and which Accelerate repeated to even out the ranks."""

from typing import Any

import torch
from torch import Tensor

from tgmetrics_gpu._warnings import warn


class Share:
    """One rank's part in one pass over a data loader that Accelerate prepared.

    Accelerate fills the last step with rows from the start. They come last when that step's batches are laid
    end to end in the order of the ranks.
    """

    def __init__(self, loader: Any, rank: int, world: int, copies: int = 1) -> None:
        """`copies` consecutive ranks get the same rows, as under tensor parallelism. The first of them counts."""
        from accelerate.data_loader import DataLoaderDispatcher, DataLoaderShard, IterableDatasetShard

        self.loader, self.rank, self.world = loader, rank // copies, world // copies
        self.counts = rank % copies == 0
        self.seen = 0
        self.dispatched = isinstance(loader, DataLoaderDispatcher)
        dataset = getattr(loader, "dataset", None)
        self.streamed = isinstance(dataset, IterableDatasetShard)
        self.rows = _length(dataset.dataset if isinstance(dataset, IterableDatasetShard) else dataset)

        batches = getattr(loader, "batch_sampler", None)
        if self.streamed:
            self.knows_repeats = self.rows is not None
        elif isinstance(loader, DataLoaderShard):
            self.knows_repeats = self.rows is not None and getattr(batches, "batch_size", None) is not None
        else:
            self.knows_repeats = self.dispatched

    def own_rows(self, rows: int, device: torch.device) -> Tensor | None:
        """The `sample_mask` of the batch that the loader has just given. None if every row counts."""
        left = self.world * rows
        if self.world > 1 and self.knows_repeats:
            if self.streamed:  # The loader takes its remainder from the shard, which is filled up already.
                assert self.rows is not None
                left = self.rows - self.seen
            elif self.loader.end_of_dataloader and self.loader.remainder > 0:
                left = self.loader.remainder
        self.seen += self.world * rows
        own = left - self.rank * rows if self.counts else 0
        return None if own >= rows else torch.arange(rows, device=device) < own

    def report(self, drop_last: bool) -> None:
        """After the pass, warn if the rows that were scored may not be the data set's."""
        if drop_last and (self.rows is None or self.seen < self.rows):
            lost = "any rows past the last full step" if self.rows is None else f"{self.rows - self.seen:,} of the rows"
            warn(f"`dataloader_drop_last=True` left {lost} out of the scores. Turn it off to evaluate.")
        elif self.world > 1 and not self.knows_repeats and not drop_last:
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
