"""Cutting an evaluation set's rows into prompts and references."""

import functools
import json
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from tgmetrics_gpu import _checks
from tgmetrics_gpu._warnings import ScoreError
from tgmetrics_gpu.integrations.trainer import media, models, sequences
from tgmetrics_gpu.integrations.trainer.chat import ChatFormat, chat_formats
from tgmetrics_gpu.integrations.trainer.data import EvaluationSet
from tgmetrics_gpu.integrations.trainer.generate_options import GenerateOptions, Text
from tgmetrics_gpu.integrations.trainer.tokens import Tokens

_LABELS_DIFFER = (
    "With `generate`, each row's `input_ids` must hold prompt and reference together, and its `labels` the same with "
    "-100 for the prompt. For rows with only the prompt in `input_ids`, leave `generate` out, and use `Seq2SeqTrainer` "
    "with `predict_with_generate=True`."
)


class Example(NamedTuple):
    prompt: list[int]
    """Empty if the row has no prompt or no reference."""
    reference: Text
    rest: list[int]
    """What the row holds after the reference, other than the chat template's footer."""
    end_of_turn: int | None = None
    place: int = 0
    shapes: tuple = ()
    """Those of its images or sound, which are collated again when they are needed, and not kept."""
    row: Any = None
    """The row itself, if it has those and comes from a stream."""
    is_plain_text: bool = False
    """Whether the row is labelled throughout, and was taken for a prompt because a column has its reference."""


class ExampleFinder:
    """Finds a row's reference: its last labelled span, or a conversation's last labelled answer."""

    def __init__(self, data: EvaluationSet, tokens: Tokens, options: GenerateOptions) -> None:
        self.data, self.tokens, self.end_ids, trainer = data, tokens, options.end_ids, data.trainer
        self.closing, self.max_length = {*self.end_ids, options.pad_id}, getattr(trainer.args, "max_length", None)
        # `SFTTrainer` may render its rows with a variant of the template, and a processor has a template of its own.
        owners = (trainer, trainer.processing_class, tokens.tokenizer)
        template = next(filter(None, (getattr(owner, "chat_template", None) for owner in owners)), None)
        template = template.get("default") if isinstance(template, dict) else template
        self.formats = functools.cache(
            lambda options: chat_formats(tokens.encoder, template, json.loads(options)) if template else []
        )

    def examples(self, max_rows: int | None) -> Iterator[Example]:
        """One for each sequence of the set, in order. Each row is collated, since that may be what makes the labels."""
        data, name = self.data, "chat_template_kwargs"
        self._check_dropped_rows(max_rows)
        template_options = dict(data.column(name)) if name in data.column_names else {}
        for place, row in data:
            batch, own = data.collated(row), row if isinstance(row, Mapping) else {}
            if not isinstance(batch, Mapping) or getattr(batch.get("input_ids"), "ndim", 0) != 2:
                found = list(batch) if isinstance(batch, Mapping) else _checks.show(batch)
                raise ValueError(f"`generate` needs batches with `[B, T]` `input_ids`, but the collator gave {found}.")
            if sequences.labels_of(batch, None).shape != batch["input_ids"].shape:
                raise ValueError(_LABELS_DIFFER)
            chats = self.formats(json.dumps(template_options.get(place) or own.get(name) or {}, default=str))
            shapes = media.shapes(batch, data.trainer.model)
            # A collator that packs takes the label from each sequence's first token, which is no sign of a prompt.
            is_packed = sequences.may_be_packed(batch) and sequences.IGNORED not in own.get("labels", ())
            for sequence in sequences.split(batch, None):
                example = self._example(*_aligned(sequence), chats, 1 + is_packed, bool(shapes))
                is_whole = example.reference.is_ended and self.closing.issuperset(example.rest)
                if len(sequence.ids) == self.max_length and not is_whole:
                    raise self._truncated()
                yield example._replace(place=place, shapes=shapes, row=row if shapes and data.is_stream else None)

    def _example(
        self, ids: list[int], is_labelled: np.ndarray, chats: list[ChatFormat], shortest_prompt: int, has_media: bool
    ) -> Example:
        tokenizer, (start, stop) = self.tokens.tokenizer, _last_run(is_labelled)
        turn = last_turn(ids, is_labelled, chats, tokenizer, self.end_ids, self.tokens.has_marker)
        if self.data.references is not None:  # Then a row may be only a prompt.
            # A collator may take the label from the BOS, and from an EOS that is also the pad token.
            unlabelled = set(np.array(ids)[~is_labelled][shortest_prompt - 1 :].tolist())
            is_throughout = unlabelled <= {*self.closing, getattr(tokenizer, "bos_token_id", None)}
            ends_in_labelled_answer = not (is_throughout or has_media) and self.closing.issuperset(ids[stop:])
            if chats and not ends_in_labelled_answer and (prompt := unanswered(ids, chats, tokenizer, self.end_ids)):
                return Example(prompt, Text([]), [], chats[0].end_of_turn)
            if not stop:
                turn = last_turn(ids, ~is_labelled, chats, tokenizer, self.end_ids, self.tokens.has_marker)
                return turn if turn and turn.reference.is_ended else Example(ids, Text([]), [])
            if is_throughout and not (turn or has_media):
                # `SFTTrainer` ends each text with an EOS.
                has_added_eos = hasattr(self.data.trainer.args, "dataset_text_field") and ids[-1] in self.end_ids
                return Example(ids[:-1] if has_added_eos else ids, Text([]), [], is_plain_text=True)
        if turn:
            return turn
        if stop and has_media:  # A caption may be labelled throughout. It follows its image, or else its first token.
            placeholders = models.placeholders(self.data.trainer.model)
            start = max(start, 1, *(at + 1 for at, id in enumerate(ids) if id in placeholders))
        end = _first_of(self.end_ids, ids, start, stop)
        return Example(ids[:start] if start >= shortest_prompt else [], Text(ids[start:end], end < len(ids)), ids[end:])

    def check_prompts(self, examples: list[Example]) -> None:
        """Refuse plain texts that all end in their reference. A few prompts may do so by chance."""
        references = self.data.references or {}
        plain = [each for each in examples if each.is_plain_text and any(references[each.place] or ())]
        ends = (tuple(text.strip() for text in references[each.place]) for each in plain)
        texts = self.tokens.decode([each.prompt for each in plain])
        if plain and all(str(text).rstrip().endswith(end) for text, end in zip(texts, ends, strict=True)):
            raise ScoreError(
                f"The texts of {self.data.title} end in their references, so the model would be prompted with them. "
                "Keep only the prompt in each, or label it with -100: in `SFTTrainer`, use prompt-completion data."
            )

    def _check_dropped_rows(self, max_rows: int | None) -> None:
        """`SFTTrainer` drops rows whose labels `max_length` cut off. The set's Arrow table still has them."""
        table: Any = getattr(self.data.rows, "data", None)
        has_dropped = "labels" in getattr(table, "column_names", ()) and len(table) != len(self.data.rows)
        unlabelled = [sequences.IGNORED] * (self.max_length or 0)
        if has_dropped and unlabelled and any(row.as_py() == unlabelled for row in table["labels"][:max_rows]):
            raise self._truncated()

    def _truncated(self) -> ScoreError:
        return ScoreError(
            f"The trainer's `max_length={self.max_length}` has cut off a part or all of an evaluation row. "
            "Raise it, pass `max_length=None`, or leave the longer rows out of the evaluation set."
        )


def last_turn(
    ids: list[int],
    is_labelled: np.ndarray,
    chats: list[ChatFormat],
    tokenizer: Any,
    end_ids: frozenset[int],
    expects_thought: bool,
) -> Example | None:
    """Unless it `expects_thought`, the template's empty thought stays in the prompt, so the model does not think."""
    end_ids |= {chat.end_of_turn for chat in chats if chat.end_of_turn is not None}
    turns = [(*turn, chat) for chat in chats for turn in chat.turns(ids, tokenizer)]
    for marker, answer, chat in sorted(turns, key=lambda turn: -turn[0]):
        end = _first_of(end_ids, ids, answer, len(ids))
        start, stop = _last_run(is_labelled[: end + 1])
        # Some templates end every conversation with an open turn.
        if stop <= answer or end == len(ids) <= marker + len(chat.generation_prompt):
            continue
        prompt = ids[:marker] + chat.generation_prompt
        if start >= len(prompt):  # Labels that start later leave the answer's opening to the prompt.
            prompt = ids[:start]
        has_header = ids[marker : marker + chat.header_length] == chat.header[: chat.header_length]
        if chat.header_skips_thought and has_header and not expects_thought:
            prompt = ids[: max(start, answer)]
        reference, is_ended = ids[max(start, answer) : min(end, stop)], min(end, stop) < len(ids)
        if _ends_in(reference, chat.footer):  # A footer of ordinary tokens.
            reference, is_ended = reference[: -len(chat.footer)], True
        rest = [id for id in ids[min(end, stop) :] if id not in chat.footer]
        return Example(prompt, Text(reference, is_ended), rest, chat.end_of_turn)
    return None


def unanswered(ids: list[int], chats: list[ChatFormat], tokenizer: Any, end_ids: frozenset[int]) -> list[int] | None:
    """A conversation that ends in a question or a tool's result, with the generation prompt. None for any other row."""
    chat, turns = chats[0], sorted({at: answer for each in chats for at, answer in each.turns(ids, tokenizer)}.items())
    end_ids |= set() if chat.end_of_turn is None else {chat.end_of_turn}
    has_footer = _ends_in(ids, chat.footer)
    last = tokenizer.decode(ids[turns[-1][0] :]).rstrip() if turns else ""
    if last and any(tokenizer.decode(each.generation_prompt).startswith(last) for each in chats):
        # Some templates end every conversation with an open turn, which then is a part of their footer.
        if not has_footer:
            return ids
        turns.pop()
    tail = ids[turns[-1][1] if turns else 0 :]
    after_end = [id for id in tail[_first_of(end_ids, tail, 0, len(tail)) :] if id not in {*end_ids, *chat.footer}]
    closed = max((each for each in chats if _ends_in(ids, each.closing)), key=lambda c: len(c.closing), default=None)
    has_question = chat.question_marker and chat.question_marker in "".join(tokenizer.decode(tail).split())[:-1]
    # A tool's result has no marker of its own. It follows the end of a turn, or is closed unlike an answer.
    has_result = tokenizer.decode(after_end, skip_special_tokens=True).strip() or (
        closed and not has_footer and tokenizer.decode(closed.closing).strip()
    )
    if not (has_question or (turns and has_result)):
        return None
    if closed:
        return ids[: -len(closed.closing)] + closed.asking
    return ids + (chat.generation_prompt if chat.closing else chat.asking)


def _ends_in(ids: list[int], end: list[int]) -> bool:
    return bool(end) and ids[-len(end) :] == end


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
