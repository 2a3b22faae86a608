"""Masking the duplicate rows that Accelerate adds to give every rank equally many."""

import copy
from collections import Counter
from collections.abc import Mapping
from itertools import islice
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import IterableDataset

from tgmetrics_gpu._warnings import ScoreError
from tgmetrics_gpu.integrations import models, sequences
from tgmetrics_gpu.integrations.loaders import is_own_shard
from tgmetrics_gpu.integrations.randomness import keeping_random_state


class Deduplicator:
    """Tracks one rank's duplicate rows during one pass over a data loader that Accelerate prepared.

    Accelerate pads the last step with rows from the start of the data set. These duplicates come last when
    that step's batches are concatenated in rank order, but before the collator, which may join, multiply or sort rows.
    """

    def __init__(self, loader: Any, rank: int, world_size: int, copies: int = 1) -> None:
        """`copies` consecutive ranks get the same rows, as under tensor parallelism. Only the first is scored."""
        from accelerate.data_loader import BatchSamplerShard, DataLoaderDispatcher, IterableDatasetShard

        dataset, batches = getattr(loader, "dataset", None), getattr(loader, "batch_sampler", None)
        self.loader, self.is_dispatched = loader, isinstance(loader, DataLoaderDispatcher)
        self.rows = _length(dataset)
        self.order: Any = None
        """If rows may be repeated: the whole stream, or the indices of all ranks' rows."""
        self.is_exact = self.is_dispatched or is_own_shard(loader)
        sizes, is_split = batches, self.is_dispatched and loader.split_batches
        # The loader's own `remainder` is wrong for a stream, and for a sampler that takes part of a data set.
        if isinstance(dataset, IterableDatasetShard):
            sizes, is_split, copies = dataset, dataset.split_batches, world_size // dataset.num_processes
            self.order, self.rows, self.is_exact = dataset.dataset, _length(dataset.dataset), True
        elif isinstance(batches, BatchSamplerShard):
            is_split, copies = batches.split_batches, world_size // batches.num_processes
            sampler = getattr(batches.batch_sampler, "sampler", None)
            self.rows = _length(sampler)
            self.is_exact = not batches.even_batches or (self.rows is not None and batches.batch_size is not None)
            if self.is_exact and batches.even_batches:
                self.order = copy.copy(sampler)
                if isinstance(generator := getattr(sampler, "generator", None), torch.Generator):
                    # So that a sampler which shuffles gives this pass's order once more.
                    self.order.generator = torch.Generator(generator.device).set_state(generator.get_state())
        self.rank, self.world_size, self.is_first_copy = rank // copies, world_size // copies, rank % copies == 0
        size = getattr(sizes, "batch_size", None)
        self.step_size: Any = size and (size if is_split else size * self.world_size)
        """The data set's rows in one step of all ranks."""
        self.seen = 0

    @classmethod
    def of(cls, trainer: Any, loader: Any) -> "Deduplicator":
        accelerator = trainer.accelerator
        return cls(loader, accelerator.process_index, accelerator.num_processes, models.ranks_per_batch(trainer))

    def label_mask(self, batch: Mapping[str, Any], labels: Tensor, is_aligned: bool = True) -> Tensor | None:
        """For the loader's latest batch, a mask shaped like `labels` that is False at duplicates. None if it has none.

        `is_aligned` is as for `sequences.split`.
        """
        start, unique, size = self._advance(len(labels))
        if unique >= size:
            return None
        mask = torch.zeros(labels.shape, dtype=torch.bool)
        if self.is_dispatched:  # This loader adds its duplicates after the collator.
            mask[: max(unique, 0)] = True
        elif unique > 0:
            found = sequences.split(batch, labels, is_aligned)
            kept = self._recognize(found, start, unique, is_aligned, labels.device)
            if kept is None:
                kept = found[:unique] if len(found) == size else found
                self.is_exact = len(found) == size
            for sequence in kept:
                mask.view(len(mask), -1)[sequence.row, sequence.columns] = True
        return mask.to(labels.device)

    def _advance(self, collated_rows: int) -> tuple[int, int, int]:
        """Where this rank's batch starts in the pass, how many of its rows are not duplicates, and its size."""
        size = collated_rows if self.order is None else self.step_size // self.world_size
        before, self.seen = self.seen, self.seen + size * self.world_size
        end = self.seen
        if self.world_size > 1 and self.is_dispatched and self.loader.end_of_dataloader:
            end = before + self.loader.remainder
        elif self.world_size > 1 and self.order is not None:
            if self.rows is None and self.loader.end_of_dataloader:
                self.rows = self._count_stream(before)
            end = self.rows or end
        start = before + self.rank * size
        return start, end - start if self.is_first_copy else 0, size

    def _count_stream(self, before_last_step: int) -> int | None:
        """Count a stream's rows by reading it again. None if it is now shorter, as when it can be read only once."""
        with keeping_random_state(torch.device("cpu")):
            rows = sum(1 for _ in self.order)
        self.is_exact = rows > before_last_step
        return rows if self.is_exact else None

    def _recognize(
        self, found: list[sequences.Sequence], start: int, count: int, is_aligned: bool, device: torch.device
    ) -> list[sequences.Sequence] | None:
        """Collate `count` rows from `start` again, and pick their sequences from `found`. None if any is missing."""
        with keeping_random_state(device):
            rows = list(islice(self.order, start, start + count))
            if not isinstance(self.order, IterableDataset):
                rows = [self.loader.dataset[index] for index in rows]
            batch = self.loader.collate_fn(rows) if len(rows) == count else {}
        if not isinstance(labels := batch.get("labels"), Tensor):
            return None
        wanted, kept = Counter(map(_contents, sequences.split(batch, labels, is_aligned))), []
        for sequence in found:
            if wanted[contents := _contents(sequence)]:
                wanted[contents] -= 1
                kept.append(sequence)
        return None if wanted.total() else kept

    def check_dropped_rows(self) -> None:
        """Under `dataloader_drop_last=True`, refuse a set whose rows may not fill its last step."""
        lost = self.rows % self.step_size if self.rows is not None and self.step_size else None
        if lost != 0:
            what = "any rows past the last full step" if lost is None else f"{lost:,} of the {self.rows:,} rows"
            fill = "" if lost is None else f", or give the evaluation set a multiple of {self.step_size} rows"
            raise ScoreError(f"`dataloader_drop_last=True` leaves {what} out of the scores. Turn it off{fill}.")

    def check(self, drop_last: bool) -> None:
        """After the pass, refuse it if some rows may have counted more often than others."""
        if drop_last:
            self.check_dropped_rows()
        elif self.world_size > 1 and not self.is_exact and not (self.rows and self.seen % self.rows == 0):
            raise ScoreError(
                "This data loader does not show which rows were repeated to even out the ranks, so some may count "
                "twice. Use a data set that can be read again, a collator that makes the same of the same rows, and a "
                "loader of one batch size that the trainer's accelerator prepared."
            )


def _contents(sequence: sequences.Sequence) -> tuple[bytes, bytes]:
    return sequence.ids.tobytes(), sequence.labels[sequence.labels >= 0].tobytes()


def _length(dataset: Any) -> int | None:
    try:
        return len(dataset)
    except TypeError:
        return None
