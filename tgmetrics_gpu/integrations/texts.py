"""Rows of ids that were cut on the host, as the arguments of a text metric's `update`."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from tgmetrics_gpu.inputs import BaseReader, Reader
from tgmetrics_gpu.integrations.sequences import padded
from tgmetrics_gpu.integrations.thoughts import cuts_known_formats

Arguments = dict[str, Any]


class Text(NamedTuple):
    ids: list[int]
    """Without the token that ends it."""
    is_ended: bool
    opening: Sequence[int] = ()
    """The last tokens of its prompt, if those open a thought."""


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
    marker: str | int | None = None
    """The metric's `answer_after`, if that is a text or a token id."""
    cuts_known_formats: bool = False

    @classmethod
    def of(cls, reader: BaseReader) -> "IdSettings":
        if not isinstance(reader, Reader):
            return cls()
        marker = None if reader.answer_after is False else reader.answer_after
        cuts_known = cuts_known_formats(reader) and reader.tokenizer is not None
        return cls(reader.eos, reader.pad, reader.keep_eos, bool(reader.blank), marker, cuts_known)


def as_arguments(texts: Texts, settings: IdSettings, device: torch.device) -> Arguments:
    def ids_of(text: Text) -> list[int]:
        """Put the prompt's opening tag in front, so that a thought that never ends is not taken for the answer."""
        opening = text.opening if settings.cuts_known_formats else ()
        return [*opening, *text.ids, *(settings.eos[:1] if settings.keep_eos and text.is_ended else ())]

    preds, target = (padded(list(map(ids_of, side)), device) for side in (texts.preds, texts.references))
    # A `prompt_length` tells the metric that no prompt is left, even in a text that begins like one.
    layout = {"pred_mask": preds >= 0, "target_mask": target >= 0, "prompt_length": 0}
    ids = {} if texts.rows is None else {"sample_ids": torch.tensor(texts.rows, dtype=torch.int64, device=device)}
    return {"preds": preds, "target": target, **layout, **ids, "num_return_sequences": texts.group}
