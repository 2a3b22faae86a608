"""The route of `pairwise` that works for any metric: each pair is one row of a batch."""

import copy
import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tgmetrics_gpu._checks import show
from tgmetrics_gpu.functional._pairwise.flags import report_pairs
from tgmetrics_gpu.inputs import Reader
from tgmetrics_gpu.inputs.pools import GivenPools, Normalized, PoolSide
from tgmetrics_gpu.inputs.tensors import ARRAYS
from tgmetrics_gpu.ops.runtime.pools import check_pairs
from tgmetrics_gpu.ops.runtime.transfers import to_device
from tgmetrics_gpu.text.normalizer import Normalizer

# The most ids or characters in one batch of pairs, unless a single pair has more.
_BATCH_SIZE = 2**20


def _width(side: PoolSide) -> int:
    return side.texts.shape[1] if isinstance(side.texts, ARRAYS) else max(map(len, side.texts))


def _take(values: Any, index: np.ndarray) -> Any:
    """The rows of a list or an array at these indices. None, or one number, serves all rows."""
    if isinstance(values, list):
        return [values[at] for at in index.tolist()]
    if not getattr(values, "ndim", 0):
        return values
    return values[to_device(index, values.device) if isinstance(values, Tensor) else index]


def _as_lists_if_unpadded(pools: GivenPools, reader: Reader, side: PoolSide) -> PoolSide:
    """Turn unpadded arrays into lists. A batch may repeat one row, and arrays of one length would look padded."""
    texts = side.texts
    if reader.padding_stated or side.mask is not None or isinstance(texts, ARRAYS):
        return side
    if any(isinstance(text, ARRAYS) for text in texts):
        pools.as_batch(reader)  # Raises if the rows of the whole pool look padded.
    return side._replace(texts=[text.tolist() if isinstance(text, ARRAYS) else text for text in texts])


def _fresh_copy(metric: Any, device: torch.device) -> Any:
    """A copy of the metric without state, whose `normalize` skips `Normalized` texts. Any model is shared."""
    scorer, group = copy.copy(metric.scorer), metric.process_group
    if (normalize := scorer.reader.normalizer) is not None:
        scorer.reader = copy.copy(scorer.reader)
        scorer.reader.normalizer = Normalizer(lambda text: text if isinstance(text, Normalized) else normalize(text))
    metric = copy.deepcopy(metric, {id(metric.scorer): scorer, id(group): group})
    metric.reset()
    return metric.to(device)


def score_as_rows(metric: Any, pools: GivenPools) -> Tensor:
    """The `[S, K, R]` scores from calls of a copy of the metric, so that a subclass's own methods run."""
    check_pairs(pools.shape, 8)
    scorer, (_, size, breadth), pairs = metric.scorer, pools.shape, math.prod(pools.shape)
    sides = pools.candidates, pools.references or pools.candidates_as_references(scorer.reader)
    candidates, references = (_as_lists_if_unpadded(pools, scorer.reader, side) for side in sides)
    prompt_length = pools.prompt_length
    per_prompt = size if np.shape(prompt_length) == (pools.sources,) else 1

    metric = _fresh_copy(metric, pools.device)
    parts, step = [], max(_BATCH_SIZE // (_width(candidates) + _width(references) + 1), 1)
    for start in range(0, pairs, step):
        rows, columns = np.divmod(np.arange(start, min(start + step, pairs)), breadth)
        columns += rows // size * breadth
        options = {
            "pred_mask": _take(candidates.mask, rows),
            "target_mask": _take(references.mask, columns),
            "prompt_length": _take(prompt_length, rows // per_prompt),
        }
        given = {name: value for name, value in options.items() if value is not None}
        values = metric(_take(candidates.texts, rows), _take(references.texts, columns), reduction="none", **given)
        if not isinstance(values, Tensor) or values.shape != rows.shape:
            raise ValueError(
                f"With `reduction='none'`, {type(metric).__name__} must give one value for each of {len(rows)} rows, "
                f"got {show(values)}."
            )
        parts.append(values)
    report_pairs(scorer, pools, metric._state.sums)
    return torch.cat(parts).view(pools.shape)
