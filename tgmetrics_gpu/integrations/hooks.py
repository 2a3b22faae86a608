"""Updating and computing metrics from within a trainer's evaluation loop.

A trainer's `compute_metrics` sees only what was gathered from all ranks: every logit, the rows repeated to even out
the ranks, and no prompts. So each rank scores its own batches as `prediction_step` makes them, and only the metrics'
sums are synced.
"""

import contextlib
import copy
import functools
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from tgmetrics_gpu import _checks
from tgmetrics_gpu._warnings import ScoreError, warn
from tgmetrics_gpu.core.flags import count_rows
from tgmetrics_gpu.inputs import batch_cache
from tgmetrics_gpu.integrations import models, outputs
from tgmetrics_gpu.integrations.deduplication import Deduplicator
from tgmetrics_gpu.integrations.generation import Generator
from tgmetrics_gpu.integrations.names import Named
from tgmetrics_gpu.integrations.texts import Arguments, IdSettings, Texts, as_arguments
from tgmetrics_gpu.integrations.trainer_checks import no_ids

if TYPE_CHECKING:
    from tgmetrics_gpu.metrics.base import ScoreMetric


class TrainerHooks:
    """Wraps one trainer's `evaluation_loop` and `prediction_step`. With a `generator`, text metrics score its text.

    After each pass, `latest` gets a copy of each metric under the names that it logged.
    """

    def __init__(self, trainer: Any, named: list[Named], generator: Generator | None, latest: dict[str, Any]) -> None:
        self.trainer, self.named, self.generator, self.latest = trainer, named, generator, latest
        self.logit_metrics = [each for each in named if each.takes_logits]
        self.text_metrics = [each for each in named if not each.takes_logits]
        self.step_text_metrics = [] if generator else self.text_metrics
        self.step_metrics = self.logit_metrics + self.step_text_metrics
        self.uses_fused_head = bool(self.logit_metrics) and models.has_fused_head(trainer)
        self.dedup: Deduplicator | None = None
        self.has_labels = False
        self.unlabelled = 0
        """How many teacher-forced rows of this pass and rank had no label."""
        self.refusal: ScoreError | None = None
        """This rank's first ScoreError in this pass. It is raised after the pass, by all ranks together."""
        self.inner_loop, trainer.evaluation_loop = trainer.evaluation_loop, self.evaluation_loop
        self.inner_step, trainer.prediction_step = trainer.prediction_step, self.prediction_step

    def evaluation_loop(
        self,
        dataloader: Any,
        description: str,
        prediction_loss_only: bool | None = None,
        ignore_keys: list[str] | None = None,
        metric_key_prefix: str = "eval",
    ) -> Any:
        expects_labels = description != "Prediction"
        self.has_labels, self.unlabelled, self.refusal = False, 0, None
        if self.step_metrics:
            self.dedup = Deduplicator.of(self.trainer, dataloader)
        try:
            output = self.inner_loop(
                dataloader,
                description,
                prediction_loss_only=prediction_loss_only,
                ignore_keys=ignore_keys,
                metric_key_prefix=metric_key_prefix,
            )
            scored = self._finish_steps(expects_labels) + self._generate(dataloader, expects_labels)
            scores = self._compute(scored, metric_key_prefix)
            for key in scores.keys() & output.metrics.keys():
                warn(f"{key} was logged by `compute_metrics` too, and is replaced. Give one of them another name.")
            output.metrics.update(scores)
            return output
        finally:
            self.dedup = None
            for metric, _ in self.named:
                metric.reset()

    def _compute(self, scored: list[Named], prefix: str) -> dict[str, float]:
        scores = {}
        for metric, names in (each for each in self.named if any(each is one for one in scored)):
            result, kept = metric.compute(), copy_that_syncs(metric)
            for name, value in zip(names, result.values() if isinstance(result, dict) else [result], strict=True):
                key = name if name.startswith(f"{prefix}_") else f"{prefix}_{name}"
                scores[key], self.latest[key] = value.item(), kept
        return scores

    def _finish_steps(self, expects_labels: bool) -> list[Named]:
        """Report what the steps showed, and return the metrics that they updated on any rank."""
        from accelerate.utils import gather_object

        if self.dedup is None:
            return []
        if self.has_labels or expects_labels:
            with self._putting_off_refusals():
                self.dedup.check(self.trainer.args.dataloader_drop_last)
        counts = torch.tensor([self.has_labels, self.unlabelled, bool(self.refusal)], device=self.trainer.args.device)
        has_labels, unlabelled, refusals = self.trainer.accelerator.reduce(counts, "sum").tolist()
        if refusals:
            raise next(filter(None, gather_object([self.refusal])))
        if expects_labels and not has_labels:
            warn("The evaluation set gave no batch with labels, so there are no scores. Check `label_names`.")
        if unlabelled:
            warn(f"{count_rows(unlabelled)} had no labelled span, and did not count towards the text metrics.")
        return self.step_metrics if has_labels else []

    @contextlib.contextmanager
    def _putting_off_refusals(self) -> Iterator[None]:
        try:
            yield
        except ScoreError as refusal:
            self.refusal = self.refusal or refusal.with_traceback(None)  # A traceback would keep the logits alive.

    def _generate(self, dataloader: Any, expects_labels: bool) -> list[Named]:
        """Update the text metrics with generated text, and return them if there was any."""
        scored: list[Named] = []
        for texts in self.generator.run(dataloader, expects_labels) if self.generator else ():
            scored = self.text_metrics
            _update_with_ids(scored, functools.partial(_from_texts, texts, self.trainer.args.device))
        return scored

    def prediction_step(
        self, model: Any, inputs: Any, prediction_loss_only: bool, ignore_keys: list[str] | None = None, **options: Any
    ) -> tuple[Any, Any, Any]:
        if self.dedup is None:
            return self.inner_step(model, inputs, prediction_loss_only, ignore_keys=ignore_keys, **options)
        batch = dict(inputs)  # A subclass may pop the labels.
        # TRL makes logits only in a second, deprecated forward pass.
        loss_only = prediction_loss_only and self.uses_fused_head and not self.step_text_metrics
        with _recording_fused_outputs(model, self.uses_fused_head) as fused:
            loss, predictions, labels = self.inner_step(model, inputs, loss_only, ignore_keys=ignore_keys, **options)
        # A step that generates pads the labels that it returns.
        target = labels if isinstance(labels, Tensor) else batch.get("labels")
        if target is not None:
            given = batch["labels"] if isinstance(batch.get("labels"), Tensor) else target
            unique = self.dedup.label_mask(batch, given, not models.is_encoder_decoder(self.trainer.model))
            with self._putting_off_refusals():
                if self.uses_fused_head:
                    self._update_from_log_probs(model, batch, fused, unique)
                elif self.logit_metrics:
                    self._update_from_logits(model, batch, predictions, target, unique)
                if self.step_text_metrics:
                    self._update_from_step(batch, predictions, target, unique)
            self.has_labels = True
        return (loss, None, None) if prediction_loss_only else (loss, predictions, labels)

    def _update_from_log_probs(self, model: Any, batch: Arguments, fused: list[Any], unique: Tensor | None) -> None:
        if len(fused) != 1:  # A subclass's loss ran the fused head never or several times, so run it once here.
            with torch.no_grad(), self.trainer.compute_loss_context_manager():
                fused = [model(**self.trainer._prepare_inputs(batch), fused_lm_head=True)]
        mask = outputs.counted_positions(batch, batch["labels"], self.trainer.model, unique)
        arguments = outputs.from_fused_head(fused[0], batch, mask)
        for each in self.logit_metrics:
            target = outputs.with_starts(arguments["target"], batch, each.tokenizer)
            each.metric.update_from_log_probs(**arguments | {"target": target})

    def _update_from_logits(
        self, model: Any, batch: Arguments, predictions: Any, labels: Tensor, unique: Tensor | None
    ) -> None:
        logits = outputs.find_logits(predictions)
        if logits is None:
            from transformers import Trainer

            # A step that generates keeps no logits. Nor does the chunked loss of an older TRL, if it is given labels.
            inputs, has_only_loss = dict(batch), predictions is not None and outputs.find_ids(predictions) is None
            if has_only_loss and models.is_causal_lm(self.trainer.model):
                inputs = {name: value for name, value in batch.items() if "labels" not in name} | {"use_cache": False}
            _, predictions, _ = Trainer.prediction_step(self.trainer, model, inputs, False)
            logits, labels = outputs.find_logits(predictions), batch.get("labels", labels)
        if logits is None:
            raise ValueError(
                f"Perplexity needs `[B, T, V]` logits, but the model gave {_checks.show(predictions)}. "
                "If its loss keeps none, pass each label's log-probability to `update_from_log_probs` yourself."
            )
        mask = outputs.counted_positions(batch, labels, self.trainer.model, _mask_like(labels, unique))
        for each in self.logit_metrics:
            target, shift = outputs.with_starts(labels, batch, each.tokenizer), each.metric.scorer.reader.shift
            if labels.shape == getattr(batch.get("labels"), "shape", None):  # A subclass may have cut both sides.
                outputs.check_labels(batch, labels, self.trainer.model, shift)
            each.metric.update(**outputs.from_logits(logits, target, mask, self.trainer.model, shift))

    def _update_from_step(self, batch: Arguments, predictions: Any, labels: Tensor, unique: Tensor | None) -> None:
        """Update the text metrics with what the trainer generated, or else with its guess at each position or frame."""
        model, preprocess = self.trainer.model, self.trainer.preprocess_logits_for_metrics
        logits, ids = outputs.find_logits(predictions), outputs.find_ids(predictions)
        rows = {"sample_mask": None if unique is None else unique.view(len(unique), -1).any(1)}
        guesses = None if logits is None or preprocess is None else preprocess(predictions, labels)
        unlabelled = 0

        def arguments(named: Named, settings: IdSettings) -> Arguments:
            nonlocal unlabelled
            if settings.is_ctc and logits is not None:
                frames = logits.argmax(-1) if guesses is None else guesses
                return outputs.from_frames(frames, labels, batch, model) | rows
            if guesses is not None:
                texts, unlabelled = outputs.from_teacher_forced(
                    guesses, labels, batch, model, _mask_like(labels, unique), settings, named.tokenizer
                )
                return as_arguments(texts, settings, labels.device)
            if ids is None:
                raise no_ids(named.names[0], model)
            tokenizer = named.tokenizer if settings.cuts_known_formats else None
            return outputs.from_generated(ids, labels, batch, model, tokenizer) | rows

        _update_with_ids(self.step_text_metrics, arguments)
        self.unlabelled += unlabelled


def _mask_like(labels: Tensor, unique: Tensor | None) -> Tensor | None:
    """Fit the mask of non-duplicate rows to the labels that the step returned, which a subclass may cut or pad."""
    if unique is not None and unique.shape != labels.shape:
        unique = unique.view(len(unique), -1).any(1, keepdim=True).expand_as(labels)
    return None if unique is None else unique.to(labels.device)


def _from_texts(texts: Texts, device: torch.device, named: Named, settings: IdSettings) -> Arguments:
    return as_arguments(texts, settings, device)


def _update_with_ids(metrics: list[Named], arguments: Callable[[Named, IdSettings], Arguments]) -> None:
    """Metrics with equal settings get the same tensors, which are then parsed once."""
    made: dict[IdSettings, Arguments] = {}
    with batch_cache({}):
        for named in metrics:
            if (settings := IdSettings.of(named.metric.scorer.reader)) not in made:
                made[settings] = arguments(named, settings)
            named.metric.update(**made[settings])


@contextlib.contextmanager
def _recording_fused_outputs(model: torch.nn.Module, has_fused_head: bool) -> Iterator[list[Any]]:
    """Collects what TRL's fused head returns within the block. The trainer keeps only its loss."""
    found: list[Any] = []

    def record(module: Any, arguments: Any, output: Any) -> None:
        if getattr(output, "label_mask", None) is not None:
            found.append(output)

    with contextlib.ExitStack() as hooks:
        if has_fused_head:
            hooks.enter_context(model.register_forward_hook(record))
        yield found


def copy_that_syncs(metric: "ScoreMetric") -> "ScoreMetric":
    """A copy that syncs over all ranks. It shares the scorer, which may hold a table or a model."""
    copied = copy.deepcopy(metric, {id(metric.process_group): None})
    copied.sync_on_compute = copied._to_sync = True
    return copied
