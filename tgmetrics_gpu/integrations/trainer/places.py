"""Which rows of the data set each batch of the trainer's pass holds, and which only even out the ranks."""

import contextlib
import itertools
from collections import defaultdict
from typing import Any

import torch

from tgmetrics_gpu._warnings import ScoreError
from tgmetrics_gpu.integrations.trainer import models, sequences
from tgmetrics_gpu.integrations.trainer.data import EvaluationSet, gathered, keeping_random_state
from tgmetrics_gpu.integrations.trainer.sequences import Sequence


class Places:
    """Follows one rank through one pass over a data loader. Every rank must make it.

    Args:
        is_aligned: As for `sequences.split`.
        is_wanted: Whether the places themselves are needed, and not only which rows are repeats.
    """

    def __init__(self, data: EvaluationSet, is_aligned: bool, is_wanted: bool) -> None:
        from accelerate.data_loader import DataLoaderDispatcher

        self.data, self.is_aligned, self.is_wanted = data, is_aligned, is_wanted
        self.ranks = data.trainer.accelerator.num_processes // models.ranks_per_batch(data.trainer)
        self.is_dispatched = self.ranks > 1 and isinstance(data.loader, DataLoaderDispatcher)
        self.seen = self.lost = 0
        self.stream: Any = None
        self.count: int | None = None
        self.order: list[list[tuple[int, bool]]] = []
        """For a set that is no stream: the place of each row of the batches to come, and whether it counts."""
        self.is_exact = self.ranks == 1 or self.is_dispatched or data.is_own_shard or data.shard is not None
        with contextlib.suppress(TypeError):
            self.count = len(data.rows)
        if not data.is_stream and getattr(data.loader, "batch_sampler", None) is not None:
            self._follow_sampler(data.loader.batch_sampler)

    def _follow_sampler(self, batches: Any) -> None:
        """List this rank's batches in advance. Of the copies of a row on all ranks, the first counts."""
        sampler = getattr(getattr(batches, "batch_sampler", batches), "sampler", None)
        generator = getattr(sampler, "generator", None) or torch.Generator()
        with keeping_random_state(torch.device("cpu")):
            state, own = generator.get_state(), [list(map(int, batch)) for batch in batches]
            generator.set_state(state)  # So that a sampler which shuffles gives this order once more.
        orders, seen = gathered(lambda: [own]), set[int]()
        for step in itertools.zip_longest(*orders[: 1 if self.is_dispatched else None], fillvalue=[]):
            for rank, batch in enumerate(step):
                rows = []
                for place in batch:
                    rows.append((place, place not in seen))
                    seen.add(place)
                if self.is_dispatched or rank == self.data.trainer.accelerator.process_index:
                    self.order.append(rows)
        self.count, self.listed = len(sampler or seen), [place for batch in own for place in batch]
        self.lost, self.is_exact = self.count - len(seen), True

    def _next_rows(self, collated_rows: int) -> list[tuple[int, bool]]:
        """The place of each row of the next batch, and whether it counts."""
        data, shard, end = self.data, self.data.shard, self.count
        if self.order and not self.is_dispatched:
            return self.order.pop(0)
        if shard is None and not self.is_dispatched:
            size = data.loader.batch_size if data.has_columns else collated_rows
            self.seen += size
            return [(data.first + at, not data.copy) for at in range(self.seen - size, self.seen)]
        size = collated_rows if shard is None else shard.batch_size // (self.ranks if shard.split_batches else 1)
        before, self.seen = self.seen, self.seen + size * self.ranks
        if self.is_dispatched:
            end = before + data.loader.remainder if data.loader.end_of_dataloader else None
        elif end is None and data.loader.end_of_dataloader:
            end = self.count = sum(1 for _ in data)
            self.is_exact = end > before  # The stream is shorter now if it can be read only once.
        positions = range(before + data.rank * size, before + (data.rank + 1) * size)
        rows = [(at % (end or self.seen), at < (end or self.seen) and not data.copy) for at in positions]
        return [(self.listed[at] if self.order else at, counts) for at, counts in rows]

    def of(self, found: list[Sequence]) -> list[int | None]:
        """The place of each sequence of the loader's latest batch, or None for a repeat."""
        data = self.data
        with keeping_random_state(data.trainer.args.device):
            rows = self._next_rows(found[-1].row + 1 if self.is_dispatched else len(found))
            places = [place if counts else None for place, counts in rows]
            if self.is_dispatched:  # This loader shares out the rows after the collator.
                return [places[sequence.row] for sequence in found]
            has_repeats = None in places and any(counts for _, counts in rows)
            if has_repeats or data.has_columns or (self.is_wanted and not data.is_stream):
                alone = self._collated_alone([place for place in places if place is not None])
                if (recognized := _recognize(alone, found)) and (has_repeats or None not in recognized):
                    return recognized
                # A collator that masks at random, or pads without a mask, keeps the order and shortens no row.
                fits = [len(one.ids) <= len(each.ids) for (_, one), each in zip(alone, found, strict=False)]
                is_in_order = all(fits) and len(alone) == len(found) - places.count(None)
                self.is_exact &= is_in_order or not (data.has_columns and alone)
        self.is_exact &= len(places) == len(found) or not has_repeats
        return (places + places[-1:] * len(found))[: len(found)]

    def _collated_alone(self, places: list[int]) -> list[tuple[int, Sequence]]:
        """The sequences that the collator makes of each row. In a batch it may join, multiply or sort them."""
        data = self.data
        if data.is_stream and places:
            self.stream = self.stream or iter(data)
            rows = list(itertools.islice(itertools.dropwhile(lambda row: row[0] < places[0], self.stream), len(places)))
        else:
            rows = [(place, data.rows[place]) for place in places]
        batches = ((place, data.collated(row)) for place, row in rows)
        return [(at, each) for at, batch in batches for each in sequences.split(batch, None, self.is_aligned)]

    def check_dropped_rows(self) -> None:
        """Refuse a set of which the loader leaves rows out, or may."""
        args, lost = self.data.trainer.args, self.lost or None
        if args.dataloader_drop_last:
            step = args.eval_batch_size * (1 if args.accelerator_config.split_batches else self.ranks)
            lost = lost or (None if self.count is None else self.count % step)
            what = "any rows past the last full step" if lost is None else f"{lost:,} of the {self.count:,} rows"
            if lost != 0:
                raise ScoreError(f"`dataloader_drop_last=True` leaves {what} out of the scores. Turn it off.")
        self.is_exact &= not self.lost or self.ranks == 1

    def check(self) -> None:
        """After the pass, refuse it if some rows may have counted more often than others."""
        self.check_dropped_rows()
        if not self.is_exact:
            raise ScoreError(
                "This data loader does not show which rows each batch holds, so some may count twice or get another "
                "row's columns. Use a data set that can be read again, a collator that makes the same of the same "
                "rows, and a loader that the trainer's accelerator prepared."
            )


def _recognize(alone: list[tuple[int, Sequence]], found: list[Sequence]) -> list[int | None] | None:
    """Pair each sequence of `found` with a place by its contents, or with None. None if any of `alone` is missing."""
    wanted = defaultdict(list)
    for place, sequence in alone:
        wanted[sequence.contents].append(place)
    places = [wanted[each.contents].pop(0) if wanted[each.contents] else None for each in found]
    return None if any(wanted.values()) else places
