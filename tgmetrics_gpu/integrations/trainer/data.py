"""Reading an evaluation set beside the trainer's own pass over it, without changing what training goes on to draw."""

import contextlib
import copy
import itertools
import random
import weakref
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch.utils.data import IterableDataset

from tgmetrics_gpu import _checks
from tgmetrics_gpu.inputs import Reader
from tgmetrics_gpu.inputs.layout import is_missing
from tgmetrics_gpu.integrations.reward.rows import references, refuse_printed_list, with_label_names
from tgmetrics_gpu.integrations.trainer import models

SHARD = 2**32
"""A row's place is its index in the set. If each rank reads its own files of a stream, `SHARD * rank` is added."""

_DEFAULT_READER = Reader({})
_with_all_columns: weakref.WeakKeyDictionary = weakref.WeakKeyDictionary()


class MissingColumnError(ValueError): ...


@contextlib.contextmanager
def keeping_random_state(device: torch.device, seed: int | None = None) -> Iterator[None]:
    """Restores the generators of Python, NumPy, and PyTorch on the CPU and on this device. It may seed those."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    is_cpu = device.type == "cpu"
    try:
        with torch.random.fork_rng([] if is_cpu else [device], device_type="cuda" if is_cpu else device.type):
            if seed is not None:  # `torch.manual_seed` would seed every GPU's generator.
                torch.default_generator.manual_seed(seed)
                if not is_cpu:
                    state = torch.Generator(device).manual_seed(seed).get_state()
                    torch.get_device_module(device).set_rng_state(state, device)
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def gathered(make: Callable[[], list[Any]]) -> list[Any]:
    """The lists that all ranks make, joined. If one of them refuses its input, all do."""
    from accelerate.utils import gather_object

    try:
        own = make()
    except (TypeError, ValueError) as error:
        own = [error]
    items = gather_object(own)
    if refusal := next((item for item in items if isinstance(item, Exception)), None):
        raise refusal
    return items


def remember_columns(trainer: Any) -> Any:
    """Make a trainer note the data set from which it removes the columns that its model does not take."""

    def remove(dataset: Any, *arguments: Any, **options: Any) -> Any:
        if (rest := type(trainer)._remove_unused_columns(trainer, dataset, *arguments, **options)) is not dataset:
            _with_all_columns[rest] = dataset
        return rest

    trainer._remove_unused_columns = remove
    return trainer


def sets_of(trainer: Any, reference_column: str | None, group_by: str | None) -> Iterator["EvaluationSet"]:
    """The trainer's evaluation sets, except streams that reading may use up."""
    sets = trainer.eval_dataset
    for name, rows in sets.items() if isinstance(sets, dict) else [(None, sets)]:
        if rows is not None and not may_run_out(rows):
            # From a copy, since the trainer may cache a loader and take it for any later set.
            loader = remember_columns(copy.copy(trainer)).get_eval_dataloader(name)
            yield EvaluationSet(trainer, loader, reference_column, group_by, name)


def may_run_out(rows: Any) -> bool:
    return isinstance(rows, IterableDataset) and not type(rows).__module__.startswith("datasets.")


class EvaluationSet:
    """A data loader's rows, and their `references` and `groups` by place. Every rank must make it."""

    def __init__(
        self, trainer: Any, loader: Any, reference_column: str | None, group_by: str | None, name: str | None = None
    ) -> None:
        from accelerate.data_loader import DataLoaderShard, IterableDatasetShard

        self.trainer, self.loader, rows = trainer, loader, getattr(loader, "dataset", None)
        self.title = "the evaluation set" if name is None else f"the evaluation set {name!r}"
        self.shard: Any = rows if isinstance(rows, IterableDatasetShard) else None
        """What shares out a stream's rows, if every rank reads all of them."""
        self.rows: Any = rows if self.shard is None else self.shard.dataset
        self.is_stream = isinstance(rows, IterableDataset)
        self.is_own_shard = self.is_stream and self.shard is None and isinstance(loader, DataLoaderShard)
        self.rank, self.copy = divmod(trainer.accelerator.process_index, models.ranks_per_batch(trainer))
        """`copy` is this rank's number among those that get the same rows, as under tensor parallelism."""
        self.first = SHARD * self.rank * self.is_own_shard
        self.whole: Any = self.rows
        if hasattr(self.rows, "column_names"):
            self.whole = _with_all_columns.get(self.rows, self.rows)
        self.column_names = () if self.is_stream else getattr(self.whole, "column_names", ())
        self.has_columns = reference_column is not None or group_by is not None
        self.references = self._read("reference_column", reference_column, self._references)
        self.has_several_references = any(len(row or ()) > 1 for row in (self.references or {}).values())
        self.groups = self._read("group_by", group_by, _group)

    def __iter__(self) -> Iterator[tuple[int, Any]]:
        """Each row with its place, before it is collated."""
        return enumerate(self.rows if self.is_stream else map(self.rows.__getitem__, range(len(self.rows))), self.first)

    def collated(self, *rows: Any) -> Any:
        return self.loader.collate_fn(list(map(copy.copy, rows)))  # Some collators change the rows.

    def first_batch(self) -> Any:
        """The first rows as a decoder-only model's step gets them. Empty if a user's own step may change them."""
        if not models.is_causal_lm(self.trainer.model) or models.has_own_step(self.trainer):
            return {}
        rows = [row for _, row in itertools.islice(self, self.trainer.args.per_device_eval_batch_size)]
        return self.collated(*rows) if rows else {}

    def read_once(self, read: Callable[[], Iterator[Any]]) -> list[Any]:
        """What `read` yields for the whole set, on every rank."""
        with keeping_random_state(self.trainer.args.device):
            return gathered(lambda: list(read()) if self.copy == 0 and (self.is_own_shard or not self.rank) else [])

    def column(self, name: str) -> Iterator[tuple[int, Any]]:
        if name in self.column_names:  # This decodes no image or sound.
            yield from enumerate(self.whole.select_columns(name).with_format(None)[:][name])
            return
        for place, row in self:
            if not isinstance(row, Mapping) or name not in row:
                found = list(self.column_names or row) if isinstance(row, Mapping) else _checks.show(row)
                raise MissingColumnError(f"There is no column {name!r} in {self.title}, which has {found}. Name one.")
            yield place, row[name].tolist() if hasattr(row[name], "tolist") else row[name]

    def _read(self, option: str, name: str | None, parse: Callable[[str, Any], Any]) -> dict[int, Any] | None:
        if name is None:
            return None
        if models.packs(self.trainer) or "seq_lengths" in self.column_names:
            raise ValueError(
                f"Packing has joined the rows of {self.title}, so `{option}` cannot find each one's {name!r}. "
                "Pass `eval_packing=False`; training can stay packed."
            )
        if self.is_stream and getattr(self.loader, "num_workers", 0) > 1:
            raise ValueError(f"Workers reorder a stream, so `{option}` needs `dataloader_num_workers` of 0 or 1.")
        cells = ((at, with_label_names(self.whole, name, cell)) for at, cell in self.column(name))
        return dict(self.read_once(lambda: ((at, parse(f"{name}[{at}]", cell)) for at, cell in cells)))

    def _references(self, where: str, cell: Any) -> list[str] | None:
        if isinstance(cell, list | tuple) and len(cell) > 1 and all(map(_checks.is_integer, cell)):
            raise TypeError(f"`{where}` must be a reference as a string, or a list of them, got {_checks.show(cell)}.")
        refuse_printed_list(where, cell)
        texts = None if is_missing(cell) else references(where, cell, _DEFAULT_READER, in_dict=True)
        eos = getattr(models.tokenizer_of(self.trainer), "eos_token", None) or ""  # `SFTTrainer` ends completions so.
        return None if texts is None else [text.removesuffix(eos) for text in texts or [""]]


def _group(where: str, cell: Any) -> Hashable:
    if is_missing(cell) or not isinstance(cell, Hashable):
        raise ValueError(f"`{where}` must name the row's group by a string or a number, got {_checks.show(cell)}.")
    return cell
