"""Checking pools: for each of S sources, K candidates and R references. `Reader` then checks the texts."""

import itertools
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from tgmetrics_gpu._checks import show
from tgmetrics_gpu.inputs.batch import Batch
from tgmetrics_gpu.inputs.layout import PREDS, UNSTATED_PADDING, as_list, is_text
from tgmetrics_gpu.inputs.reader import Reader
from tgmetrics_gpu.inputs.tensors import ARRAYS, as_tensor, find_device
from tgmetrics_gpu.ops.packing.pack import RawRows
from tgmetrics_gpu.ops.words.search import Search
from tgmetrics_gpu.text.words import WordRule

# The name of a batch's only side, if its candidates are also its references.
BOTH = "candidates"


class PoolSide(NamedTuple):
    """The candidates or the references, as the user gave them."""

    texts: Any
    """Those of each source in turn: an array with a row for each, or a list."""
    mask: Any
    size: int
    """The texts of each source."""

    def by_source(self, values: Any) -> Any:
        """`texts` or `mask`, with a row for each source."""
        if isinstance(values, list):
            return [values[at : at + self.size] for at in range(0, len(values), self.size)]
        return None if values is None else values.reshape(len(values) // self.size, self.size, values.shape[1])


class Normalized(str):
    """A text that the `normalize` option has been applied to already."""


class _CandidateReader(Reader):
    """A copy of a reader that cuts the thoughts off every side's strings as it does for `preds`."""

    def __init__(self, reader: Reader) -> None:
        vars(self).update(vars(reader))

    def search(self, name: str) -> Search:
        return super().search(PREDS.name)


class GivenPools(NamedTuple):
    """The arguments of a call for all pairs, whose layout has been checked."""

    sources: int
    candidates: PoolSide
    references: PoolSide | None
    """None if the candidates serve as references, without their prompts, thoughts and CTC repeats."""
    prompt_length: Any
    """None, one number, or a flat array with one for each source or each candidate."""
    device: torch.device

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.sources, self.candidates.size, (self.references or self.candidates).size

    def as_batch(self, reader: Reader, rule: WordRule | None = None) -> Batch:
        """A batch in which each text stands once: `[S * K]` predictions, and any `[S, R]` references.

        Each text takes the word rule of its own script, unless `rule` is given for all.
        """
        sources, (preds, mask, size), references, prompt_length, device = self
        options = {"pred_mask": mask, "prompt_length": prompt_length, "num_return_sequences": size}
        if references is None:
            target = torch.empty(sources, 0, dtype=torch.int64, device=device)
        else:
            target, options["target_mask"] = map(references.by_source, (references.texts, references.mask))
        checked = reader.check(preds, target, options, device)
        checked = checked._replace(selection=checked.selection._replace(group=1), cache={})
        if references is None:
            reader, checked = _CandidateReader(reader), checked._replace(sides={BOTH: checked.sides[PREDS.name]})
        return Batch(reader, checked, rule, pooled=True)

    def candidates_as_references(self, reader: Reader) -> PoolSide:
        """The scored part of each candidate, in a form that can be passed as `target`."""
        if not _cuts_candidates(reader, self.prompt_length):
            return self.candidates
        batch, size = self.as_batch(reader), self.candidates.size
        if isinstance(reader.answer_after, str) or not isinstance(batch.sides[BOTH], RawRows):
            return PoolSide(list(map(Normalized, batch.text(BOTH).strings())), None, size)
        rows = batch.packed(BOTH).rows
        return PoolSide(rows.padded(), torch.arange(rows.width, device=rows.device) < rows.lengths[:, None], size)


def _cuts_candidates(reader: Reader, prompt_length: Any) -> bool:
    """Whether a text is read in one way as a prediction, and in another as a reference."""
    return prompt_length is not None or type(reader.answer_after) in (str, int) or bool(reader.blank)


def _check_pool(name: str, source: int, pool: Any) -> None:
    holds_texts = pool.ndim == 2 if isinstance(pool, ARRAYS) else isinstance(pool, list | tuple)
    if not holds_texts or (len(pool) and is_text(pool) and isinstance(pool[0], int | np.integer)):
        hint = f" For a single source, pass `[{name}]`." if is_text(pool) else ""
        if hint and name == "references":
            hint += " For one reference a source, pass `[[text] for text in references]`."
        raise TypeError(f"`{name}[{source}]` must hold a source's rows or strings, got {show(pool)}.{hint}")


def _flatten(name: str, value: Any) -> tuple[Any, tuple[int, int], bool]:
    """All texts in order; the shape `(sources, texts per source)`; and whether rows came stacked, so may be padded."""
    value = as_list(name, value)
    if isinstance(value, ARRAYS) and value.ndim == 3:
        sources, size, width = value.shape
        return value.reshape(sources * size, width), (sources, size), sources * size * width > 0
    if not isinstance(value, list | tuple):
        is_flat = isinstance(value, ARRAYS) and value.ndim == 2
        hint = f" For K consecutive rows a source, pass `{name}.reshape(-1, K, {value.shape[1]})`." if is_flat else ""
        if hint and name == "references":
            hint += " For one reference a source, pass `references[:, None]`."
        raise TypeError(
            f"`{name}` must be `[S, K, L]` token ids, or a list with each source's rows or strings, "
            f"got {show(value)}.{hint}"
        )

    pools = [as_list(name, pool) for pool in value]
    for source, pool in enumerate(pools):
        _check_pool(name, source, pool)
        if len(pool) != len(pools[0]):
            raise ValueError(
                f"Every source must have as many `{name}` as the first, {len(pools[0])}, but `{name}[{source}]` has "
                f"{len(pool)}. Pass pools of one size in a call, or fill them up with empty texts and drop those cells."
            )
    texts, size = list(itertools.chain.from_iterable(pools)), len(pools[0]) if pools else 0
    for at, text in enumerate(texts):
        if type(text) is not str and not is_text(text):
            raise TypeError(
                f"`{name}[{at // size}][{at % size}]` must be one string or one row of token ids, got {show(text)}. "
                'For a missing text, pass "" or [].'
            )
    return texts, (len(pools), size), any(isinstance(pool, ARRAYS) and all(pool.shape) for pool in pools)


def _read_side(name: str, value: Any, mask_name: str, mask: Any, knows_padding: bool) -> tuple[int, PoolSide]:
    texts, shape, stacked = _flatten(name, value)
    if mask is None and stacked and not knows_padding:
        raise ValueError(UNSTATED_PADDING.format(name=name, mask_name=mask_name))
    if mask is not None:
        mask, mask_shape, _ = _flatten(mask_name, mask)
        if mask_shape != shape:
            raise ValueError(f"`{mask_name}` must have the {list(shape)} rows of `{name}`, got {list(mask_shape)}.")
        mask = _checked_mask(mask_name, mask)
    return shape[0], PoolSide(texts, mask, shape[1])


def _checked_mask(name: str, mask: Any) -> Any:
    """Check a float mask now. A metric would leave that to `compute` on a GPU, and `pairwise` never calls that."""
    if isinstance(mask, list):
        return [_checked_mask(name, row) if isinstance(row, Tensor) else row for row in mask]
    return as_tensor(name, mask, mask.device, is_mask=True) if isinstance(mask, Tensor) else mask


def _read_prompt_length(value: Any, sources: int, size: int) -> Any:
    value = as_list("prompt_length", value)
    if isinstance(value, list | tuple | range):
        value = as_tensor("prompt_length", value, torch.device("cpu")).numpy()
    if not isinstance(value, ARRAYS) or not value.ndim:
        return value
    if tuple(value.shape) not in ((sources,), (sources, size), (sources * size,)):
        raise ValueError(
            f"`prompt_length` must be one number, one for each source, [{sources}], or one for each candidate, "
            f"[{sources}, {size}], got {list(value.shape)}."
        )
    return value.reshape(-1)


def read_pools(
    reader: Reader,
    candidates: Any,
    references: Any,
    default_device: torch.device,
    *,
    pred_mask: Any = None,
    target_mask: Any = None,
    prompt_length: Any = None,
) -> GivenPools:
    """Check how the arguments are laid out. It launches nothing, unless a mask holds floats."""
    if references is None and target_mask is not None and target_mask is not pred_mask:
        if _cuts_candidates(reader, prompt_length):
            raise TypeError(
                "`target_mask` marks `references`, which were not given, and a reference is never cut like a "
                "prediction. Pass both, or only `pred_mask`, which then serves both sides."
            )
        references = candidates
    knows_padding = reader.padding_stated
    sources, first = _read_side("candidates", candidates, "pred_mask", pred_mask, knows_padding or bool(reader.blank))
    second = None
    if references is not None:
        count, second = _read_side("references", references, "target_mask", target_mask, knows_padding)
        if count != sources:
            raise ValueError(
                f"`candidates` has {sources} sources, but `references` has {count}. "
                "`references[i]` holds the references of all of `candidates[i]`."
            )
    prompt_length = _read_prompt_length(prompt_length, sources, first.size)
    given = [part for side in (first, second) if side for part in (side.texts, side.mask)]
    device = find_device(*given, prompt_length) or default_device
    return GivenPools(sources, first, second, prompt_length, device)
