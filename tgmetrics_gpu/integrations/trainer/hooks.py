"""Scoring from within a trainer's evaluation loop, by wrapping `evaluation_loop` and `prediction_step`.

A trainer's `compute_metrics` sees only what was gathered from all ranks: every logit, the rows repeated to even out
the ranks, and no prompts. So each rank reads its own batches as `prediction_step` makes them.
"""

import contextlib
import copy
import functools
import os
from collections.abc import Iterator
from typing import Any

import torch

from tgmetrics_gpu._warnings import ScoreError, warn
from tgmetrics_gpu.core.flags import count_rows
from tgmetrics_gpu.inputs import Reader
from tgmetrics_gpu.integrations.trainer import checks, foreign, models, names, sequences, sources
from tgmetrics_gpu.integrations.trainer.data import (
    EvaluationSet,
    MissingColumnError,
    gathered,
    keeping_random_state,
    remember_columns,
    sets_of,
)
from tgmetrics_gpu.integrations.trainer.foreign import copy_of
from tgmetrics_gpu.integrations.trainer.generation import OwnGeneration
from tgmetrics_gpu.integrations.trainer.losses import FusedHead, Logits
from tgmetrics_gpu.integrations.trainer.places import Places
from tgmetrics_gpu.integrations.trainer.scoring import Generations
from tgmetrics_gpu.integrations.trainer.tokens import Tokens
from tgmetrics_gpu.metrics.base import Metric, ScoreMetric


class Hooks:
    """Checks a trainer, chooses the sources of predictions, and attaches itself. `owner` is the `TrainerMetrics`."""

    def __init__(self, trainer: Any, owner: Any) -> None:
        checks.check_trainer(trainer)
        self.trainer, self.owner, self.columns = trainer, owner, (owner._reference_column, owner._group_by)
        self.parts = {
            id(part): copy_of(part, isinstance(part, ScoreMetric)) if isinstance(part, Metric) else part
            for metric, _ in owner._named
            for part in names.parts(metric)
        }
        self.own = {key: part for key, part in self.parts.items() if isinstance(part, ScoreMetric)}
        self.of_losses = {key: part for key, part in self.own.items() if part.scorer.reader.takes == "logits"}
        self.has_text = len(self.of_losses) < len(self.parts)
        self.source = self._source()
        kind = FusedHead if models.has_fused_head(trainer) else Logits
        self.losses = kind(trainer, list(self.of_losses.values()), self.has_text or owner._group_by is not None)
        in_steps = self.has_text and not isinstance(self.source, OwnGeneration)
        self.in_steps: list[Any] = [self.losses] * bool(self.of_losses) + [self.source] * in_steps
        """The sources that read the trainer's own pass."""
        self.is_aligned = not (models.is_encoder_decoder(trainer.model) or (in_steps and self.source.is_generated))
        self.tried: set[bool] = set()
        """The forms of references on which the foreign metrics have been tried: several a row, or one."""
        self.saved: set[str] = set()
        self._check()
        self.places: Places | None = None
        remember_columns(trainer)
        self.inner_loop, trainer.evaluation_loop = trainer.evaluation_loop, self.evaluation_loop
        self.inner_step, trainer.prediction_step = trainer.prediction_step, self.prediction_step

    def _source(self) -> sources.Source:
        trainer, readers = self.trainer, [metric.scorer.reader for metric in self.own.values()]
        tokens = Tokens([each for each in readers if isinstance(each, Reader)], trainer)
        if not self.has_text:
            return sources.Source(trainer, tokens)
        if self.owner._generate is not None:
            return OwnGeneration(trainer, tokens, self.owner._generate, self.owner._max_rows)
        if models.is_ctc(trainer.model) or tokens.blank is not None:
            return sources.Frames(trainer, tokens)
        if trainer.preprocess_logits_for_metrics is not None and not getattr(trainer.args, "predict_with_generate", 0):
            return sources.TeacherForced(trainer, tokens)
        return sources.GeneratedIds(trainer, tokens)

    def _check(self) -> None:
        sets = list(sets_of(self.trainer, *self.columns))
        checks.check_metrics(self.owner, self.source, sets)
        for data in sets:
            self._check_columns(data)
            with keeping_random_state(self.trainer.args.device):
                for source in (self.losses, self.source) if self.of_losses else [self.source]:
                    source.check(data)
            if self.in_steps and self.trainer.args.dataloader_drop_last:
                Places(data, self.is_aligned, False).check_dropped_rows()

    def _check_columns(self, data: EvaluationSet) -> None:
        """`evaluate` may be given a set that `attach` has not seen."""
        names.with_groups(self.owner._named, (data.groups or {}).values())
        if data.has_several_references not in self.tried:
            with keeping_random_state(self.trainer.args.device):
                for metric, (name, *_) in self.owner._named:
                    for key in set(map(id, names.parts(metric))) - self.own.keys():
                        foreign.check(name, self.parts[key], data.has_several_references)
            self.tried.add(data.has_several_references)

    def evaluation_loop(
        self,
        dataloader: Any,
        description: str,
        prediction_loss_only: bool | None = None,
        ignore_keys: list[str] | None = None,
        metric_key_prefix: str = "eval",
    ) -> Any:
        prefix, expects_labels = metric_key_prefix, description != "Prediction"
        options = {"prediction_loss_only": prediction_loss_only, "ignore_keys": ignore_keys}
        loop = functools.partial(self.inner_loop, dataloader, description, metric_key_prefix=prefix, **options)
        try:
            data = EvaluationSet(self.trainer, dataloader, *self.columns)
        except MissingColumnError as error:
            if expects_labels:
                raise
            warn(f"The predictions get no scores. {error}")
            return loop()
        self._check_columns(data)
        self.has_labels, self.refusal = False, list[ScoreError]()
        self.owner.generations.pop(prefix, None)
        try:
            for metric in self.own.values():
                metric.reset()
            self.losses.start(data)
            self.source.start(data)
            self.places = Places(data, self.is_aligned, self.losses.is_wanted) if self.in_steps else None
            output = loop()
            self._finish_steps(expects_labels)
            self._log(data, expects_labels, prefix, output.metrics)
            return output
        finally:
            self.places = None

    def prediction_step(
        self, model: Any, inputs: Any, prediction_loss_only: bool, ignore_keys: list[str] | None = None, **options: Any
    ) -> tuple[Any, Any, Any]:
        if self.places is None:
            return self.inner_step(model, inputs, prediction_loss_only, ignore_keys=ignore_keys, **options)
        batch = dict(inputs)
        # TRL makes logits only in a second, deprecated forward pass.
        loss_only = prediction_loss_only and all(isinstance(source, FusedHead) for source in self.in_steps)

        def run() -> Any:  # On a copy, since a subclass may pop the labels.
            return self.inner_step(model, copy.copy(inputs), loss_only, ignore_keys=ignore_keys, **options)

        with self.losses.during(model) if self.of_losses else contextlib.nullcontext():
            loss, predictions, labels = self.source.step(run, batch)
        has_labels = torch.is_tensor(labels) or torch.is_tensor(batch.get("labels"))
        readers = [each for each in self.in_steps if has_labels or (each is self.source and self.columns[0])]
        if readers:
            found = sequences.split(batch, None, self.is_aligned)
            places = list(zip(self.places.of(found), found, strict=True))
            target = sequences.labels_of(batch, labels)
            step = sequences.Step(model, batch, predictions, target, places, self.is_aligned)
            with self._putting_off_refusals():
                for source in readers:
                    source.read(step)
        self.has_labels |= has_labels
        return (loss, None, None) if prediction_loss_only else (loss, predictions, labels)

    @contextlib.contextmanager
    def _putting_off_refusals(self) -> Iterator[None]:
        """Keep this rank's first ScoreError, which all ranks raise together after the pass."""
        try:
            yield
        except ScoreError as refusal:
            self.refusal = self.refusal or [refusal.with_traceback(None)]  # A traceback would keep the logits alive.

    def _finish_steps(self, expects_labels: bool) -> None:
        if self.places is None:
            return
        if self.has_labels or expects_labels or self.columns[0]:
            with self._putting_off_refusals():
                self.places.check()
        self.has_labels = any(gathered(lambda: [self.has_labels, *self.refusal]))
        if expects_labels and not self.has_labels and (self.of_losses or not self.columns[0]):
            warn("The evaluation set gave no batch with labels, so there are no scores. Check `label_names`.")

    def _score(self, generations: Generations) -> dict[int, Any]:
        """The scores by the keys of `parts`, for those that had anything to score."""
        generations.update([metric for key, metric in self.own.items() if key not in self.of_losses])
        places, scores = dict(gathered(lambda: list(self.losses.places.items()) * self.losses.is_wanted)), {}
        for key, part in self.parts.items():
            if key in self.of_losses and self.has_labels:
                scores[key] = generations.of_own(part, places)
            elif key not in self.of_losses and generations.records:
                scores[key] = generations.of_own(part, None) if key in self.own else generations.of_foreign(part)
        return scores

    def _log(self, data: EvaluationSet, expects_labels: bool, prefix: str, logs: dict[str, float]) -> None:
        answers = self.source.answers()
        generations = Generations(data, self.source, answers)
        for lack, count in generations.left_out.items() if generations.answers or expects_labels else ():
            warn(f"{count_rows(count)} of {len(answers):,} did not count towards the text metrics, having {lack}")
        if expects_labels and not answers and isinstance(self.source, OwnGeneration):
            warn("The evaluation set gave no rows to generate from. A stream must give its rows each time it is read.")
        by_part = self._score(generations)
        for metric, own_names in self.owner._named:
            first, *others = keys = list(map(id, names.parts(metric)))
            if not by_part.keys() >= set(keys):
                continue
            scores = names.combined(metric, lambda part: by_part[id(part)])
            kept = copy_of(self.own[first], True) if first in self.own and not others else None
            for name, vector in zip(own_names, scores.values() if isinstance(scores, dict) else [scores], strict=True):
                key = name if name.startswith(f"{prefix}_") else f"{prefix}_{name}"
                if key in logs:
                    warn(f"{key} was logged by `compute_metrics` too, and is replaced. Give one of them another name.")
                logs |= generations.log(key, name, vector)
                if kept is not None:
                    self.owner.latest[key] = kept
        if generations.records:
            self._keep(generations, prefix, logs)

    def _keep(self, generations: Generations, prefix: str, logs: dict[str, float]) -> None:
        self.owner.generations[prefix], args = generations.records, self.trainer.args
        for name, value in generations.lengths().items() if self.source.is_generated else ():
            logs.setdefault(f"{prefix}_{name}", value)
        if self.owner._save_generations and args.should_save:
            state, is_training = self.trainer.state, self.trainer.is_in_train
            has_best = args.load_best_model_at_end and state.best_model_checkpoint and not is_training
            step = state.best_model_checkpoint.rpartition("-")[2] if has_best else state.global_step
            path = os.path.join(args.output_dir, "generations", f"step-{step}", prefix.replace(os.sep, "_"))
            generations.save(path, displaces=is_training and path not in self.saved)
            self.saved.add(path)
