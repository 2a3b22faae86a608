"""Metrics in the evaluation loop of Hugging Face's `Trainer`.

A trainer's `compute_metrics` sees only what was gathered from all ranks: every logit, the rows repeated to even out
the ranks, and no prompts. So each rank scores its own batches as `prediction_step` makes them, and only the metrics'
sums are synced.
"""

import copy
from typing import TYPE_CHECKING, Any, TypeVar

from torch import Tensor

from tgmetrics_gpu import _checks
from tgmetrics_gpu._warnings import warn
from tgmetrics_gpu.inputs import batch_cache
from tgmetrics_gpu.integrations import outputs
from tgmetrics_gpu.integrations.deduplication import Deduplicator
from tgmetrics_gpu.integrations.names import Named, name_results

if TYPE_CHECKING:
    from tgmetrics_gpu.metrics.base import ScoreMetric

AnyTrainer = TypeVar("AnyTrainer")

_RESERVED_NAMES = ("loss", "runtime", "samples_per_second", "steps_per_second", "model_preparation_time")
_LABELS_DIFFER = (
    "The `labels` of this decoder-only model are not its `input_ids`, so perplexity, like `eval_loss`, would pair "
    "the prompt's logits with the reference. Evaluate it with a trainer of its own that does not generate, on rows "
    "with prompt and reference in `input_ids`, and the same in `labels` with -100 for the prompt."
)


class TrainerMetrics:
    """Adds scores to what a `Trainer` or `Seq2SeqTrainer` logs and returns from `evaluate` and `predict`.

    Text metrics score generated ids against the labels, and `Perplexity` scores logits. Each row counts once, on
    any number of ranks, and each evaluation set starts afresh.

    Args:
        metrics: One metric, or a list, a dict by name or a `MetricCollection` of them. Only their settings are
            used: their states stay as they are.

    Example:
        >>> import tgmetrics_gpu as tg
        >>> TrainerMetrics([tg.BLEUScore(pad_id=0), tg.ROUGEScore(pad_id=0, output="rougeL_fmeasure")]).names
        ('bleu', 'rougeL_fmeasure')
    """

    def __init__(self, metrics: Any) -> None:
        self._named = name_results(metrics)
        for name in set(self.names) & set(_RESERVED_NAMES):
            raise ValueError(f"The trainer logs {name!r} itself. Give that one of `metrics` another name.")

    @property
    def names(self) -> tuple[str, ...]:
        """What the scores are logged as, after the trainer's prefix."""
        return tuple(name for each in self._named for name in each.names)

    def attach(self, trainer: AnyTrainer) -> AnyTrainer:
        """Call this on every rank. The trainer's own `compute_metrics`, if any, goes on working. Returns `trainer`."""
        self._check(trainer)
        _TrainerHooks(trainer, [Named(_empty_copy(metric), names) for metric, names in self._named])
        return trainer

    def _check(self, trainer: Any) -> None:
        if not all(hasattr(trainer, name) for name in ("evaluation_loop", "prediction_step", "accelerator")):
            raise TypeError(
                f"`trainer` must be a `transformers.Trainer`, got {_checks.show(trainer)}. "
                "Lightning takes the metrics as they are, in `self.log`."
            )
        args = trainer.args
        if args.prediction_loss_only:
            raise ValueError("With `prediction_loss_only=True` the trainer has nothing to score. Turn it off.")
        parallelism = getattr(trainer.accelerator, "parallelism_config", None)
        if any(getattr(parallelism, size, 1) > 1 for size in ("cp_size", "sp_size")):
            raise ValueError("Context and sequence parallelism split each row over ranks, and metrics need whole rows.")

        from transformers import Seq2SeqTrainer, Trainer

        step = type(trainer).prediction_step
        may_generate = step is not Trainer.prediction_step and (
            step is not Seq2SeqTrainer.prediction_step or getattr(args, "predict_with_generate", False)
        )
        shifts = outputs.is_causal_lm(trainer.model)
        for metric, names in self._named:
            if not _takes_logits(metric) and not may_generate and trainer.preprocess_logits_for_metrics is None:
                raise _no_ids(names[0])
            if _takes_logits(metric) and shifts is not None and metric.scorer.settings()["shift"] != shifts:
                warn(
                    f"{names[0]} has `shift={not shifts}`, but the logits and labels of "
                    f"{type(trainer.model).__name__} need `shift={shifts}`, unless you have shifted the labels."
                )

        # `metric_for_best_model` may start with `eval_` and a data set's name, so take the longest matching suffix.
        best = f"_{args.metric_for_best_model}"
        matching = {name: metric for metric, names in self._named for name in names if best.endswith(f"_{name}")}
        higher = matching[max(matching, key=len)].higher_is_better if matching else None
        if higher and args.greater_is_better is False:
            raise ValueError(
                f"`metric_for_best_model` is {args.metric_for_best_model!r}, where higher is better, but the trainer "
                "would keep the lowest. Pass `greater_is_better=True` in its arguments."
            )
        if higher is False and args.greater_is_better:
            raise ValueError(
                f"`metric_for_best_model` is {args.metric_for_best_model!r}, where lower is better, but the trainer "
                "would keep the highest. Pass `greater_is_better=False` in its arguments."
            )


def _takes_logits(metric: "ScoreMetric") -> bool:
    return metric.scorer.takes == "logits"


def _no_ids(name: str) -> ValueError:
    return ValueError(
        f"{name} scores generated ids, and this trainer gives none. "
        "Use `Seq2SeqTrainer` with `predict_with_generate=True`."
    )


def _empty_copy(metric: "ScoreMetric") -> "ScoreMetric":
    """An empty copy that syncs over all ranks. It shares the scorer, which may hold a table or a model."""
    fresh = copy.deepcopy(metric, {id(metric.scorer): metric.scorer, id(metric.process_group): None})
    fresh.sync_on_compute = fresh._to_sync = True
    fresh.reset()
    return fresh


class _TrainerHooks:
    """Wraps one trainer's `evaluation_loop` and `prediction_step`, to update and compute the metrics."""

    def __init__(self, trainer: Any, named: list[Named]) -> None:
        self.trainer, self.named = trainer, named
        self.dedup: Deduplicator | None = None
        self.scored = False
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
        accelerator = self.trainer.accelerator
        copies = self.trainer.get_tp_size() if hasattr(self.trainer, "get_tp_size") else 1
        dedup = Deduplicator(dataloader, accelerator.process_index, accelerator.num_processes, copies)
        self.dedup, self.scored = dedup, False
        try:
            output = self.inner_loop(
                dataloader,
                description,
                prediction_loss_only=prediction_loss_only,
                ignore_keys=ignore_keys,
                metric_key_prefix=metric_key_prefix,
            )
            if self.scored:
                scores = self._compute(metric_key_prefix)
                dedup.warn_if_inexact(self.trainer.args.dataloader_drop_last)
                for key in scores.keys() & output.metrics.keys():
                    warn(f"{key} was logged by `compute_metrics` too, and is replaced. Give one of them another name.")
                output.metrics.update(scores)
            elif description != "Prediction":
                warn("The evaluation set gave no batch with labels, so there are no scores. Check `label_names`.")
            return output
        finally:
            self.dedup = None
            for metric, _ in self.named:
                metric.reset()

    def _compute(self, prefix: str) -> dict[str, float]:
        scores = {}
        for metric, names in self.named:
            result = metric.compute()
            for name, value in zip(names, result.values() if isinstance(result, dict) else [result], strict=True):
                scores[name if name.startswith(f"{prefix}_") else f"{prefix}_{name}"] = value.item()
        return scores

    def prediction_step(
        self, model: Any, inputs: Any, prediction_loss_only: bool, ignore_keys: list[str] | None = None, **options: Any
    ) -> tuple[Any, Any, Any]:
        if self.dedup is None:
            return self.inner_step(model, inputs, prediction_loss_only, ignore_keys=ignore_keys, **options)
        batch = dict(inputs)  # A subclass may pop the labels.
        loss, predictions, labels = self.inner_step(model, inputs, False, ignore_keys=ignore_keys, **options)
        target = labels if isinstance(labels, Tensor) else batch.get("labels")
        if target is not None:
            self._update(self.dedup, model, batch, predictions, target)
        return (loss, None, None) if prediction_loss_only else (loss, predictions, labels)

    def _update(self, dedup: Deduplicator, model: Any, batch: dict[str, Any], predictions: Any, labels: Tensor) -> None:
        sample_mask = dedup.sample_mask(len(labels), labels.device)
        ids = logits = None
        cache: dict = {}
        for metric, names in self.named:
            if _takes_logits(metric):
                arguments = logits = logits or self._logits(model, batch, predictions, labels)
            else:
                arguments = ids = ids or self._ids(names[0], batch, predictions, labels)
            with batch_cache(cache):
                metric.update(**arguments, sample_mask=sample_mask)
        self.scored = True

    def _ids(self, name: str, batch: dict[str, Any], predictions: Any, labels: Tensor) -> outputs.Arguments:
        model, preprocess = self.trainer.model, self.trainer.preprocess_logits_for_metrics
        if outputs.find_logits(predictions) is not None and preprocess is not None:
            return outputs.from_teacher_forced(preprocess(predictions, labels), labels, model)
        if (ids := outputs.find_ids(predictions)) is None:
            raise _no_ids(name)
        return outputs.from_generated(ids, labels, batch, model)

    def _logits(self, model: Any, batch: dict[str, Any], predictions: Any, labels: Any) -> outputs.Arguments:
        logits = outputs.find_logits(predictions)
        if outputs.labels_differ_from_inputs(batch, self.trainer.model):
            if logits is None:
                raise ValueError(_LABELS_DIFFER)
            warn(_LABELS_DIFFER)  # Only a warning: the model's own loss uses these labels too, so it may be intended.
        if logits is None:
            from transformers import Trainer

            # A step that generates keeps no logits, and pads the labels.
            _, predictions, _ = Trainer.prediction_step(self.trainer, model, dict(batch), False)
            logits, labels = outputs.find_logits(predictions), batch.get("labels", labels)
        if logits is None:
            raise ValueError(
                f"Perplexity needs `[B, T, V]` logits, but the model gave {_checks.show(predictions)}. "
                "A chunked loss keeps none: in TRL's `SFTConfig`, pass `loss_type='nll'`."
            )
        return outputs.from_logits(logits, labels.to(logits.device), batch, self.trainer.model)
