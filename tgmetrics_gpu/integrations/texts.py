"""Rows of ids that were cut on the host, as the arguments of a text metric's `update`."""

import bisect
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tgmetrics_gpu.inputs import Reader
from tgmetrics_gpu.integrations.sequences import padded

Arguments = dict[str, Any]


class Text(NamedTuple):
    ids: list[int]
    """Without the token that ends it."""
    is_ended: bool


class Texts(NamedTuple):
    """One batch. `preds` has `group` consecutive texts for each reference."""

    preds: list[Text]
    references: list[Text]
    group: int = 1
    rows: list[int] | None = None
    """Each reference's place in the evaluation set, if that is known."""


class IdSettings(NamedTuple):
    """The settings of a metric on which its ids depend. Metrics with equal ones share a batch."""

    eos: tuple[int, ...] = ()
    pad: tuple[int, ...] = ()
    keep_eos: bool = False
    is_ctc: bool = False
    answer_after: str | int | None = None

    @classmethod
    def of(cls, reader: Reader | None) -> "IdSettings":
        if reader is None:
            return cls()
        return cls(reader.eos, reader.pad, reader.keep_eos, bool(reader.blank), reader.answer_after)


def as_arguments(texts: Texts, settings: IdSettings, tokenizer: Any, device: torch.device) -> Arguments:
    """`tokenizer` is the metric's."""
    references = texts.references
    if settings.answer_after is not None:
        references = [text._replace(ids=_answer(text.ids, settings.answer_after, tokenizer)) for text in references]
    ending = list(settings.eos[:1]) if settings.keep_eos else []
    preds, target = (
        padded([text.ids + ending * text.is_ended for text in side], device) for side in (texts.preds, references)
    )
    masks = {"pred_mask": preds >= 0, "target_mask": target >= 0}
    ids = {} if texts.rows is None else {"sample_ids": torch.tensor(texts.rows, dtype=torch.int64, device=device)}
    return {"preds": preds, "target": target, **masks, **ids, "num_return_sequences": texts.group}


def without_thoughts(labels: Tensor, marker: str | int | None, tokenizer: Any) -> Tensor:
    """`[B, L]` labels, each cut down to its answer if the metric has an `answer_after` marker."""
    if marker is None or labels.ndim != 2:
        return labels
    return padded([_answer([id for id in row if id >= 0], marker, tokenizer) for row in labels.tolist()], labels.device)


def _answer(ids: list[int], marker: str | int, tokenizer: Any) -> list[int]:
    """What follows a reference's last marker, or all of it if there is none.

    `answer_after` cuts only predictions, but the labels that train a reasoning model hold a thought too.
    """
    if isinstance(marker, int):
        return ids[len(ids) - ids[::-1].index(marker) :] if marker in ids else ids

    def text_before(end: int) -> str:
        return tokenizer.decode(ids[:end], clean_up_tokenization_spaces=False)

    if not (markers := text_before(len(ids)).count(marker)):
        return ids
    end = bisect.bisect_left(range(len(ids)), markers, key=lambda end: text_before(end).count(marker))
    # One token may hold both the marker's end and the answer's start, as `>The` does.
    start = text_before(end).rpartition(marker)[2].lstrip()
    return (tokenizer.encode(start, add_special_tokens=False) if start else []) + ids[end:]
