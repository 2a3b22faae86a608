"""Where the text metrics' predictions come from, in the trainer's own pass: generated ids, frames or guesses."""

import itertools
import sys
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from tgmetrics_gpu import _checks
from tgmetrics_gpu._warnings import ScoreError
from tgmetrics_gpu.inputs import Reader
from tgmetrics_gpu.integrations import thoughts
from tgmetrics_gpu.integrations.trainer import models, sequences
from tgmetrics_gpu.integrations.trainer.data import EvaluationSet, gathered, may_run_out
from tgmetrics_gpu.integrations.trainer.generate_options import GenerateOptions, Text
from tgmetrics_gpu.integrations.trainer.sequences import Step
from tgmetrics_gpu.integrations.trainer.tokens import Tokens

# The length of reference that is allowed for, in a stream that cannot be read in advance.
_UNSEEN_REFERENCE = 256


class Answer(NamedTuple):
    """What a model made of one sequence of the evaluation set."""

    place: int
    prompt: list[int]
    reference: Text
    preds: list[Text]
    """Empty if the row cannot be scored."""


class Source:
    """Collects the answers of one pass at a time."""

    is_generated, without_answer = False, "no labelled span."

    def __init__(self, trainer: Any, tokens: Tokens) -> None:
        self.trainer, self.tokens = trainer, tokens

    def check(self, data: EvaluationSet) -> None:
        """Raise if the set cannot be scored."""

    def start(self, data: EvaluationSet) -> None:
        self.data, self.own = data, list[Answer]()

    def step(self, run: Callable[[], Any], batch: Mapping[str, Any]) -> Any:
        """Run the trainer's step."""
        return run()

    def read(self, step: Step) -> None:
        """Take this rank's answers from a step."""

    def answers(self) -> list[Answer]:
        """Those of all ranks, in the data set's order."""
        return sorted(gathered(lambda: self.own), key=lambda answer: answer.place)

    def ids(self, answer: Answer, reader: Reader) -> list[list[int]]:
        """The reference and then each prediction, for a metric with this reader."""
        # With the prompt's tag in front, a thought that never ends is not taken for the answer.
        cuts = reader.tokenizer is not None and (reader.answer_after or thoughts.cuts_known_formats(reader))
        opening = self.tokens.opening(answer.prompt) if cuts and models.is_causal_lm(self.trainer.model) else []
        texts = [answer.reference, *(text._replace(ids=opening + text.ids) for text in answer.preds)]
        return [_with_eos(text.ids, text.is_ended, reader) for text in texts]


def _with_eos(ids: list[int], is_ended: bool, reader: Reader) -> list[int]:
    return [*ids, reader.eos[0]] if reader.keep_eos and is_ended and set(ids[-1:]).isdisjoint(reader.eos) else ids


def _reference(labels: np.ndarray) -> Text:
    return Text(labels[labels >= 0].tolist())


class GeneratedIds(Source):
    """What `Seq2SeqTrainer`, or a user's own step, generates."""

    is_generated = True

    def check(self, data: EvaluationSet) -> None:
        self._check_prompts(data.first_batch())

    def _check_prompts(self, batch: Any) -> None:
        ids, labels = batch.get("input_ids"), batch.get("labels")
        if models.is_encoder_decoder(self.trainer.model) or not sequences.are_alike(ids, labels):
            return
        if (labels >= 0).any() and ((labels == ids.to(labels)) | (labels < 0)).all():
            raise ScoreError(
                "`input_ids` hold the labels, so the model would be prompted with its references. Turn "
                "`predict_with_generate` off and pass `generate=` to `TrainerMetrics`, or put only the prompt in "
                "`input_ids`."
            )

    def start(self, data: EvaluationSet) -> None:
        super().start(data)
        self.given, self.longest = getattr(self.trainer, "_gen_kwargs", {}), 0
        self.options = GenerateOptions(self.given, self.trainer.model, self.tokens.tokenizer)
        self.is_seq2seq = getattr(self.trainer.args, "predict_with_generate", False)
        if self.is_seq2seq and not self.options.has_limit:
            batches = (data.collated(row) for _, row in data)
            lengths = (int((batch["labels"] >= 0).sum()) for batch in batches if batch.get("labels") is not None)
            self.longest = self.tokens.longest(
                [_UNSEEN_REFERENCE] if may_run_out(data.rows) else data.read_once(lambda: lengths), data.references
            )

    def step(self, run: Callable[[], Any], batch: Mapping[str, Any]) -> Any:
        """`Seq2SeqTrainer` would stop at 20 tokens if no length is set, and sample if the model's settings do."""
        is_prompted = "input_ids" in batch and not models.is_encoder_decoder(self.trainer.model)
        prompts = batch["input_ids"].tolist() if is_prompted and self.longest else []
        self.thinks = any(map(self.tokens.think, prompts))
        if not self.is_seq2seq:
            return run()
        samples = self.options.setting("do_sample") and not self.trainer.args.generation_config
        own, width = self.options.search() if samples else {}, len(prompts[0]) if prompts else 1

        def generate() -> Any:
            if self.longest:
                own["max_length"] = width + self.options.new_tokens(width, self.longest, self.thinks)
            self.trainer._gen_kwargs = self.given | own
            try:
                return run()
            finally:
                self.trainer._gen_kwargs = self.given

        output = generate()
        if not self.longest:
            return output
        # If the default length cut off a thought that the model opened, all ranks run again, as a sharded model needs.
        texts = self._written(output[1], batch) if torch.is_tensor(output[1]) and not self.thinks else []
        if any(gathered(lambda: [self.tokens.open_thought(text.ids) for text in texts if not text.is_ended])):
            self.thinks = True
            return generate()
        return output

    def read(self, step: Step) -> None:
        if (ids := step.ids()) is None:
            raise no_ids("A text metric", self.trainer.model)
        if self._prompt_width(ids, step.batch):
            self._check_prompts(step.batch)
        texts, group = self._written(ids, step.batch), max(len(ids) // len(step.labels), 1)
        for place, (row, _, prompt, labels) in step.sequences(step.labels):
            reference = Text(self._unpadded(_reference(labels).ids))
            self.own.append(Answer(place, prompt.tolist(), reference, texts[row * group : (row + 1) * group]))

    def _prompt_width(self, ids: Tensor, batch: Mapping[str, Any]) -> int:
        """The columns before what was generated. A subclass of the trainer may have cut or blanked the prompts."""
        if models.is_encoder_decoder(self.trainer.model):
            start = self.options.setting("decoder_start_token_id")
            return int(isinstance(start, int) and ids.shape[1] > 0 and bool((ids[:, 0] == start).all()))
        if (prompts := batch.get("input_ids")) is None:
            return 0
        starts = ids[:: max(len(ids) // len(prompts), 1), : prompts.shape[1]]
        return prompts.shape[1] if torch.equal(starts, prompts.to(ids)) else 0

    def _unpadded(self, row: list[int]) -> list[int]:
        return list(itertools.dropwhile({*self.options.end_ids, self.options.pad_id}.__contains__, row))

    def _written(self, ids: Tensor, batch: Mapping[str, Any]) -> list[Text]:
        options, tokens, width, texts = self.options, self.tokens, self._prompt_width(ids, batch), []
        has_limit = self.is_seq2seq and (options.has_limit or self.longest)
        usual = options.new_tokens(width, self.longest, False) if has_limit else sys.maxsize
        is_forced = options.setting("forced_eos_token_id") is not None
        for at, whole in enumerate(ids.tolist()):
            row, limit = whole[width:] if width else self._unpadded(whole), usual
            if self.thinks:  # Only the rows with a thought get the length for it, whatever else their batch holds.
                prompts = batch.get("input_ids")
                prompt = [] if prompts is None else prompts[at * len(prompts) // len(ids)].tolist()
                limit = options.new_tokens(
                    width, self.longest, tokens.think(prompt) or tokens.open_thought(row[:usual])
                )
            text = options.until_stop(row, limit if self.thinks else sys.maxsize)
            is_ended = (text.is_ended or not row) and len(text.ids) < limit - is_forced
            texts.append(Text(row[: text.length], is_ended, min(text.length, limit)))
        return texts


def no_ids(name: str, model: Any) -> ValueError:
    advice = "Use `Seq2SeqTrainer` with `predict_with_generate=True`."
    if not models.is_encoder_decoder(model):
        advice = "Pass `generate=` to `TrainerMetrics`, such as `generate={'max_new_tokens': 256}`."
    return ValueError(f"{name} scores generated ids, and this trainer gives none. {advice}")


def _guesses(trainer: Any, step: Step) -> Tensor:
    """The likeliest id at each position or frame, or those of the user's `preprocess_logits_for_metrics`."""
    logits, preprocess = step.logits(), trainer.preprocess_logits_for_metrics
    found = step.predictions
    if logits is not None:
        found = logits.argmax(-1) if preprocess is None else preprocess(found, step.labels)
    if (ids := step._replace(predictions=found).ids()) is None:
        raise ValueError(
            f"`preprocess_logits_for_metrics` must return ids, as `logits.argmax(-1)` does, got {_checks.show(found)}."
        )
    return ids


class Frames(Source):
    """A CTC model's id for each frame. As in its loss, padded audio is left out."""

    def read(self, step: Step) -> None:
        frames, mask = _guesses(self.trainer, step), step.batch.get("attention_mask")
        lengths: Any = [frames.shape[1]] * len(frames)
        if isinstance(mask, Tensor):
            lengths = mask.sum(-1) if mask.shape == frames.shape else models.frames(self.trainer.model, mask.sum(-1))
        for place, sequence in step.sequences(step.labels):
            runs = frames[sequence.row, : int(lengths[sequence.row])].unique_consecutive().tolist()
            self.own.append(Answer(place, [], _reference(sequence.labels), [Text(runs, True)]))


class TeacherForced(Source):
    """A guess for each labelled position. An EOS ends neither side: later guesses are made from the right tokens."""

    def read(self, step: Step) -> None:
        model, guesses = self.trainer.model, _guesses(self.trainer, step).numpy(force=True)
        extra, is_causal = step.extra_positions(guesses.shape[1]), bool(models.is_causal_lm(model))
        if guesses[:, extra:].shape != step.labels.shape:
            raise ValueError(
                f"`preprocess_logits_for_metrics` must return ids of the labels' shape, {list(step.labels.shape)}, as "
                f"`logits.argmax(-1)` does, got {list(guesses.shape)}."
            )
        for place, (row, columns, ids, labels) in step.sequences(step.labels):
            counts = labels >= 0
            counts[:1] &= not is_causal or bool(extra and models.virtual_tokens(model))  # Nothing predicts the first.
            preds = [Text(guesses[row, columns[counts] + extra - is_causal].tolist(), True)] if counts.any() else []
            prompt = ids[: counts.argmax()] if is_causal and counts.any() else ids
            self.own.append(Answer(place, prompt.tolist(), Text(labels[counts].tolist()), preds))

    def ids(self, answer: Answer, reader: Reader) -> list[list[int]]:
        target, guesses = np.array(answer.reference.ids), np.array(answer.preds[0].ids)
        is_eos = np.isin(target, reader.eos)
        # Labels may be padded with the pad id, or with more of the EOS.
        counts = ~np.where(is_eos, np.append(False, is_eos[:-1]), np.isin(target, reader.pad))
        target, guesses = target[counts], guesses[counts]
        marker = None if reader.answer_after is False else reader.answer_after
        if marker is not None or (thoughts.cuts_known_formats(reader) and reader.tokenizer is not None):
            # Copy the labels' thought into the guesses, so that both sides are cut at the same position.
            start = thoughts.answer_start(target.tolist(), marker, reader.tokenizer)
            guesses[:start] = target[:start]
        sides = [(side[~np.isin(side, reader.eos)], np.isin(side[-1:], reader.eos).any()) for side in (target, guesses)]
        return [_with_eos(ids.tolist(), bool(is_ended), reader) for ids, is_ended in sides]
