"""Cutting an evaluation set's rows into prompts and references."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from tgmetrics_gpu import _checks
from tgmetrics_gpu._warnings import ScoreError
from tgmetrics_gpu.integrations import loaders, sequences
from tgmetrics_gpu.integrations.chat import ChatFormat

_LABELS_DIFFER = (
    "With `generate`, each row's `input_ids` must hold prompt and reference together, and its `labels` the same with "
    "-100 for the prompt. For rows with only the prompt in `input_ids`, leave `generate` out, and use `Seq2SeqTrainer` "
    "with `predict_with_generate=True`."
)


class Example(NamedTuple):
    prompt: list[int]
    reference: list[int]
    """Without the token that ends it."""
    is_turn: bool
    """Whether the reference is an assistant's turn of a conversation."""
    is_ended: bool
    """Whether anything follows the reference, such as an EOS."""
    rest: list[int]
    """What the row holds after the reference."""


class ExampleFinder(NamedTuple):
    """Finds a row's reference: its last labelled span, or a conversation's last labelled answer."""

    end_ids: frozenset[int]
    chat: ChatFormat | None
    max_length: int | None
    expects_thought: bool = True
    """If False, the template's empty thought stays in the prompt, so that the model does not think."""
    pad_id: int | None = None

    def examples(self, loader: Any) -> Iterator[Example | None]:
        """One for each sequence of the loader's whole data set, in order. None for one without prompt or reference.

        Rows go through the collator one at a time, since it may be what makes the labels.
        """
        for row in loaders.rows(loader):
            batch = loader.collate_fn([row])
            _check_is_text(batch)
            if not isinstance(labels := batch.get("labels"), Tensor):
                yield None
                continue
            if labels.shape != batch["input_ids"].shape:
                raise ValueError(_LABELS_DIFFER)
            # A collator that packs takes the label from each sequence's first token, which is no sign of a prompt.
            shortest_prompt = 2 if sequences.may_be_packed(batch) and not _has_unlabelled_tokens(row) else 1
            for sequence in sequences.split(batch, labels):
                ids, is_labelled = _aligned(sequence)
                example = self._last_turn(ids, is_labelled) or self._last_span(ids, is_labelled, shortest_prompt)
                if len(sequence.ids) == self.max_length and not self._ends_row(example):
                    raise truncated(self.max_length)
                yield example

    def _ends_row(self, example: Example | None) -> bool:
        """Whether the reference is complete, and no other turn begins after it."""
        closing = {*self.end_ids, *(self.chat.footer if self.chat else ()), self.pad_id}
        return example is not None and example.is_ended and closing.issuperset(example.rest)

    def _last_span(self, ids: list[int], is_labelled: np.ndarray, shortest_prompt: int) -> Example | None:
        start, stop = _last_run(is_labelled)
        if start < shortest_prompt:
            return None
        end = _first_of(self.end_ids, ids, start, stop)
        return Example(ids[:start], ids[start:end], False, end < len(ids), ids[end:])

    def _last_turn(self, ids: list[int], is_labelled: np.ndarray) -> Example | None:
        if (chat := self.chat) is None:
            return None
        end_ids = self.end_ids | ({chat.end_of_turn} if chat.end_of_turn is not None else set())
        for marker, answer in chat.turns(ids, end_ids):
            end = _first_of(end_ids, ids, answer, len(ids))
            start, stop = _last_run(is_labelled[: end + 1])
            # Some templates end every conversation with an open turn.
            if stop <= answer or end == len(ids) <= marker + len(chat.generation_prompt):
                continue
            prompt = ids[:marker] + chat.generation_prompt
            if start >= len(prompt):  # Labels that start later leave the answer's opening to the prompt.
                prompt = ids[:start]
            has_header = ids[marker : marker + chat.header_length] == chat.header[: chat.header_length]
            if chat.header_skips_thought and has_header and not self.expects_thought:
                prompt = ids[: max(start, answer)]
            reference, is_ended = ids[max(start, answer) : min(end, stop)], min(end, stop) < len(ids)
            if chat.footer and reference[-len(chat.footer) :] == chat.footer:  # A footer of ordinary tokens.
                reference, is_ended = reference[: -len(chat.footer)], True
            return Example(prompt, reference, True, is_ended, ids[min(end, stop) :])
        return None


def truncated(max_length: int) -> ScoreError:
    return ScoreError(
        f"The trainer's `max_length={max_length}` has cut off a part or all of an evaluation row's reference. Raise "
        "it, pass `max_length=None`, or leave the longer rows out of the evaluation set."
    )


def _check_is_text(batch: Any) -> None:
    ids = batch.get("input_ids") if isinstance(batch, Mapping) else None
    if not isinstance(ids, Tensor) or ids.ndim != 2:
        found = list(batch) if isinstance(batch, Mapping) else _checks.show(batch)
        raise ValueError(
            f"`generate` needs evaluation batches with `[B, T]` `input_ids`, but the collator gave {found}."
        )
    for name, value in batch.items():
        is_features = isinstance(value, Tensor) and value.is_floating_point() and value.ndim > 1
        if is_features and value.shape != ids.shape and name != "attention_mask":
            raise ValueError(
                f"`generate` prompts the model with text alone, but the evaluation batches hold `{name}` too. "
                "Leave `generate` out, and generate in the trainer's `prediction_step`."
            )


def _has_unlabelled_tokens(row: Any) -> bool:
    labels = row.get("labels") if isinstance(row, Mapping) else None
    return labels is not None and sequences.IGNORED in labels


def _aligned(sequence: sequences.Sequence) -> tuple[list[int], np.ndarray]:
    """The sequence's ids, and which are labelled, whether or not the labels were shifted."""
    ids, labels = sequence.ids, sequence.labels
    is_labelled = labels >= 0
    if (labels == ids)[is_labelled].all():
        return ids.tolist(), is_labelled
    if len(ids) < 2 or not (labels[:-1] == ids[1:])[is_labelled[:-1]].all():
        raise ValueError(_LABELS_DIFFER)
    whole = ids.tolist() + labels[-1:][is_labelled[-1:]].tolist()
    return whole, np.append(False, is_labelled)[: len(whole)]


def _last_run(is_labelled: np.ndarray) -> tuple[int, int]:
    """Where the last run of labelled tokens starts and stops. Both are 0 if there is none."""
    edges = np.flatnonzero(np.diff(is_labelled, prepend=False, append=False))
    return (int(edges[-2]), int(edges[-1])) if len(edges) else (0, 0)


def _first_of(tokens: frozenset[int], ids: list[int], start: int, stop: int) -> int:
    return next((at for at in range(start, stop) if ids[at] in tokens), stop)
