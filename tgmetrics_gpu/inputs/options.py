"""The options that say how to read inputs."""

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Annotated, Any, Literal

import numpy as np
from torch import Tensor
from typing_extensions import TypedDict

from tgmetrics_gpu import _checks
from tgmetrics_gpu._options import Default
from tgmetrics_gpu.ops.runtime.backends import Backend
from tgmetrics_gpu.text.host_rules import SacrebleuRuleName
from tgmetrics_gpu.text.rules import RuleName

Floats = Tensor | np.ndarray
Array = Tensor | np.ndarray | Sequence[Any]
Texts = Tensor | Collection[Any]
"""Token ids in a tensor or an array; or a list or column of rows, each ids, a string, or several of those."""


class BackendOptions(TypedDict, total=False):
    backend: Annotated[Backend | None, Default(None)]


class _TextOptions(TypedDict, total=False):
    pad_id: int | None
    """Dropped wherever it stands. None says that there is no padding. By default the tokenizer's."""
    eos_id: int | Collection[int] | None
    """A row ends at the first of these that follows a scored token. By default the tokenizer's."""
    keep_eos: Annotated[bool, Default(False)]
    """Score the EOS that ends a row."""
    ignore_ids: Annotated[int | Collection[int] | None, Default(None)]
    """Dropped wherever they stand, as negative ids always are."""
    ctc_blank_id: int | None
    """Predictions are CTC frames: repeats are merged, then this id is dropped. By default a CTC tokenizer's."""
    tokenizer: Annotated[Any, Default(None)]
    """A Hugging Face tokenizer. Its ids are then scored as words."""
    tokenize: Annotated[RuleName | SacrebleuRuleName | Callable[[str], Any] | None, Default(None)]
    """The word rule. By default the reference tool's, unless that cannot read the script of a row's references."""
    lowercase: Annotated[bool | None, Default(None)]
    answer_after: Annotated[str | int | None, Default(None)]
    """Score only what follows the last of these: text, or an id for bare ids.

    By default, what follows a thought in a known format, such as `<think>...</think>`. False cuts nothing.
    """
    normalize: Annotated[Literal["nfc", "basic", "whisper"] | Callable[[str], str] | None, Default(None)]
    """Applied to each text of both sides on the host, after any thought is cut."""


class InputOptions(_TextOptions, BackendOptions):
    """Options of every text metric. `docs/reference/inputs.md` has the details."""


class SampleOptions(TypedDict, total=False):
    sample_mask: Annotated[Array | None, Default(None)]
    sample_ids: Annotated[Array | None, Default(None)]


class _LayoutOptions(TypedDict, total=False):
    pred_mask: Annotated[Array | None, Default(None)]
    target_mask: Annotated[Array | None, Default(None)]
    prompt_length: Annotated[int | Array | None, Default(None)]
    num_return_sequences: Annotated[int, Default(1)]


class BatchOptions(_LayoutOptions, SampleOptions):
    """Options that come with each batch of a text metric. `TextMetric.update` describes them."""


class Options(InputOptions, BatchOptions):
    """The input options and the batch options together."""


def token_id(name: str, value: object, *, least: int = -(2**63)) -> int:
    """One id, as an int64. An unsigned id of 2^63 or more keeps its bit pattern."""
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
    if type(value) is int:
        return (token_id(name, value, least=least),)
    if isinstance(value, Tensor | np.ndarray):
        value = value.tolist()
    several = isinstance(value, Iterable) and not isinstance(value, str | bytes)
    items = list(value) if several else [value]  # type: ignore[call-overload]
    if not all(_checks.is_integer(item) or isinstance(item, Tensor) for item in items):
        raise TypeError(f"`{name}` must be a token id or a list of token ids, got {_checks.show(value)}.")
    return tuple(sorted({token_id(name, item, least=least) for item in items}))


def answer_marker(value: object, has_tokenizer: bool) -> str | int | None:
    """`answer_after`, checked."""
    if value is False:
        return False
    if isinstance(value, str):
        if not value or not all("\0" < char < "\ud800" or char > "\udfff" for char in value):
            raise ValueError(f"`answer_after` must be the text that ends a thought, such as '</think>', got {value!r}.")
        return str(value)
    if value is not None and not (_checks.is_integer(value) or getattr(value, "ndim", None) == 0):
        raise TypeError(f"`answer_after` must be a string, one token id, or False, got {_checks.show(value)}.")
    if value is not None and has_tokenizer:
        raise TypeError(f"With `tokenizer`, `answer_after` must be the marker's text, such as '</think>', got {value}.")
    return None if value is None else token_id("answer_after", value, least=0)
