"""Reading an evaluation set beside the trainer's own pass over it."""

import copy
from collections.abc import Iterator
from typing import Any

from torch.utils.data import IterableDataset

from tgmetrics_gpu.integrations.sequences import IGNORED


def evaluation_loaders(trainer: Any) -> Iterator[tuple[str | None, Any]]:
    """The name and data loader of each of the trainer's evaluation sets, except streams that reading may use up."""
    sets = trainer.eval_dataset
    for name, data in sets.items() if isinstance(sets, dict) else [(None, sets)]:
        is_own_stream = isinstance(data, IterableDataset) and not type(data).__module__.startswith("datasets.")
        if data is not None and not is_own_stream:
            # From a copy, since the trainer may cache a loader and take it for any later set.
            yield name, copy.copy(trainer).get_eval_dataloader(name)


def rows(loader: Any) -> Iterator[Any]:
    """The rows of the loader's data set in order, before they are collated or shared over the ranks."""
    from accelerate.data_loader import IterableDatasetShard

    data = loader.dataset.dataset if isinstance(loader.dataset, IterableDatasetShard) else loader.dataset
    return iter(data) if isinstance(data, IterableDataset) else (data[index] for index in range(len(data)))


def has_lost_rows(loader: Any, max_length: int | None, max_rows: int | None) -> bool:
    """Whether `SFTTrainer` dropped rows whose labels `max_length` cut off. The set's Arrow table still has them."""
    table: Any = getattr(loader.dataset, "data", None)
    if max_length is None or "labels" not in getattr(table, "column_names", ()) or len(table) == len(loader.dataset):
        return False
    return any(row.as_py() == [IGNORED] * max_length for row in table["labels"][:max_rows])


def is_own_shard(loader: Any) -> bool:
    """Whether the loader's stream holds only this rank's rows, as when Accelerate shares out a stream's files."""
    from accelerate.data_loader import DataLoaderShard, IterableDatasetShard

    dataset = getattr(loader, "dataset", None)
    is_stream = isinstance(dataset, IterableDataset) and not isinstance(dataset, IterableDatasetShard)
    return is_stream and isinstance(loader, DataLoaderShard)
