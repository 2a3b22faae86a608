"""The perplexity of a causal model on texts of any length."""

import contextlib
import itertools
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sized
from typing import Any

import torch

from tgmetrics_gpu import _checks
from tgmetrics_gpu._warnings import warn
from tgmetrics_gpu.integrations.trainer import models
from tgmetrics_gpu.integrations.trainer.sequences import IGNORED, padded

# A longer text is tokenized in pieces of about this many characters, with this many of context on each side.
_PIECE, _CONTEXT = 2**16, 2**10
_END_OF_WORD = re.compile(r"(?<=\w)\W")
# The default window of a model with more positions, whose logits would fill the memory.
_LONGEST_DEFAULT_WINDOW = 2048


def model_perplexity(
    model: Any,
    tokenizer: Any,
    texts: str | Iterable[str],
    *,
    window: int | None = None,
    stride: int | None = None,
    batch_size: int = 8,
) -> dict[str, float]:
    """A causal model's `perplexity` and `bits_per_byte` on the texts, and the number of `tokens` that it predicted.

    Each text is read alone, with only the special tokens that the tokenizer adds. The losses come from the model's own
    logits, a batch at a time. It runs no collective.

    Args:
        window: The most tokens that the model sees at once: by default its positions, up to 2,048.
        stride: How far the window moves: by default half of it. No token is predicted twice, and each but a text's
            first is predicted once; with `stride=window`, each window's first is not.
        batch_size: The windows in a forward pass.
    """
    from transformers.utils.logging import tqdm

    from tgmetrics_gpu.metrics import BitsPerByte, Perplexity

    if not isinstance(model, torch.nn.Module) or models.is_causal_lm(model) is False:
        raise TypeError(f"`model` must be a loaded causal language model, got {type(model).__name__}.")
    if isinstance(texts, Mapping) or hasattr(texts, "columns"):
        raise TypeError(f"`texts` is a table ({type(texts).__name__}). Pass its column of strings, as `texts['text']`.")
    most = models.positions(model) or math.inf
    window = _checks.integer("window", min(most, _LONGEST_DEFAULT_WINDOW) if window is None else window, least=2)
    stride = _checks.integer("stride", window // 2 if stride is None else stride, least=1)
    if not stride <= window <= most:
        raise ValueError(f"Pass a `stride` up to `window` and a `window` up to {most}, got {stride} and {window}.")
    batch_size, texts = _checks.integer("batch_size", batch_size, least=1), [texts] if isinstance(texts, str) else texts
    options: Any = {"shift": True, "sync_on_compute": False}
    losses = Perplexity(**options)
    metrics: dict[str, Any] = {"perplexity": losses}
    with _or_no_bytes():
        metrics["bits_per_byte"] = BitsPerByte(tokenizer=tokenizer, **options)
    size = sum(len(text) for text in texts if isinstance(text, str)) if isinstance(texts, Sized) else None

    with torch.no_grad(), contextlib.ExitStack() as stack:
        for module in model.modules():
            stack.callback(setattr, module, "training", module.training)
        progress = stack.enter_context(tqdm(desc="Perplexity", total=size, unit="char", unit_scale=True))
        windows = (each for text in texts for each in _windows(_ids(tokenizer, text, progress), window, stride))
        device = next(model.eval().parameters()).device
        while batch := list(itertools.islice(windows, batch_size)):
            ids, labels = (padded(list(side), device) for side in zip(*batch, strict=True))
            logits = model(input_ids=ids.clamp(min=0), attention_mask=(ids >= 0).long(), use_cache=False).logits
            for metric in metrics.values():
                metric.update(logits[:, -ids.shape[1] :], labels.to(logits.device))
            del logits  # Or two batches' would be held at once.
    if not losses.update_called:
        raise ValueError("`texts` has no text of two tokens or more, so there is nothing to predict.")
    result = {"perplexity": losses.compute().item(), "bits_per_byte": math.nan}
    if "bits_per_byte" in metrics:
        with _or_no_bytes():
            result["bits_per_byte"] = metrics["bits_per_byte"].compute().item()
    return result | {"tokens": int(losses.details()["tokens"])}


@contextlib.contextmanager
def _or_no_bytes() -> Iterator[None]:
    """A tokenizer that cannot spell the text, or tell its tokens' bytes, still has a perplexity."""
    try:
        yield
    except ValueError as error:
        warn(f"`bits_per_byte` is NaN. {error}")


def _windows(ids: Iterator[int], window: int, stride: int) -> Iterator[tuple[list[int], list[int]]]:
    """Each window's ids, and its labels without those that the window before has predicted."""
    context: list[int] = []
    while new := list(itertools.islice(ids, window - len(context))):
        if len(inputs := context + new) > 1:
            yield inputs, context[:1] + [IGNORED] * len(context[1:]) + new
        context = inputs[stride:]


def _ids(tokenizer: Any, text: Any, progress: Any) -> Iterator[int]:
    """The text's ids. A tokenizer takes about a hundred bytes for each character, so a long text goes in pieces."""
    if not isinstance(text, str):
        raise TypeError(f"`texts` must hold strings, got {_checks.show(text)}.")

    def encode(start: int, stop: int, add_special_tokens: bool = False) -> list[int]:
        return tokenizer(text[max(start, 0) : stop], add_special_tokens=add_special_tokens, verbose=False)["input_ids"]

    def is_between_tokens(at: int) -> bool:
        before = encode(at - _CONTEXT, at)
        return encode(at - _CONTEXT, at + _CONTEXT)[: len(before)] == before

    bare, wrapped = encode(0, _CONTEXT), encode(0, _CONTEXT, True)
    first = next(at for at in range(len(wrapped) + 1) if wrapped[at : at + len(bare)] == bare)
    yield from wrapped[:first]
    start = 0
    while start < len(text):
        ends_of_words = (match.start() for match in _END_OF_WORD.finditer(text, start + _PIECE))
        stop = next(filter(is_between_tokens, ends_of_words), len(text))
        yield from encode(start - _CONTEXT, stop)[len(encode(start - _CONTEXT, start)) :]
        progress.update(stop - start)
        start = stop
    yield from wrapped[first + len(bare) :]
