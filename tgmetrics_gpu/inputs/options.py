"""The options that say how to read inputs."""

from collections.abc import Callable, Collection, Iterable
from typing import Any, TypedDict

import numpy as np
from torch import Tensor

from tgmetrics_gpu import _checks


class InputOptions(TypedDict, total=False):
    """Options of every text metric. `docs/inputs.md` has the details."""

    pad_id: int | None
    """Dropped wherever it stands. None says that there is no padding."""
    eos_id: int | Collection[int] | None
    """A row ends at the first of these that follows a kept token."""
    keep_eos: bool
    """Score the EOS that ends a row."""
    ignore_ids: int | Collection[int] | None
    """Dropped wherever they stand, as negative ids always are."""
    tokenizer: Any
    """A Hugging Face tokenizer. It supplies the three above, and makes the unit words."""
    tokenize: str | Callable[[str], Any] | None
    """The word rule."""
    lowercase: bool | None
    backend: str | None
    """`auto`, `triton`, `numba` or `torch`."""


class SampleOptions(TypedDict, total=False):
    """Options that come with each batch."""

    pred_mask: Any
    target_mask: Any
    prompt_length: Any
    num_return_sequences: int
    sample_mask: Any
    sample_ids: Any


class Options(InputOptions, SampleOptions, total=False):
    """What a function takes beside its metric's own options."""


def token_id(name: str, value: object, *, least: int = -(2**63)) -> int:
    """One id, as the int64 with its bit pattern."""
    if isinstance(value, Tensor | np.ndarray) and value.ndim == 0:
        value = value.item()
    number = _checks.integer(name, value, least=least)
    if number >= 2**64:
        raise ValueError(f"`{name}` must fit in 64 bits, got {number}.")
    return number - 2**64 if number >= 2**63 else number


def token_ids(name: str, value: object, *, least: int = -(2**63)) -> tuple[int, ...]:
    """None, one id or several, sorted and without repeats."""
    if value is None:
        return ()
    if isinstance(value, Tensor | np.ndarray):
        value = value.tolist()
    several = isinstance(value, Iterable) and not isinstance(value, str | bytes)
    items = list(value) if several else [value]  # type: ignore[call-overload]
    if not all(_checks.is_integer(item) or isinstance(item, Tensor) for item in items):
        raise TypeError(f"`{name}` must be a token id or a list of token ids, got {_checks.show(value)}.")
    return tuple(sorted({token_id(name, item, least=least) for item in items}))
