"""What `TrainerMetrics.attach` refuses, so that training does not fail at its first evaluation."""

from typing import Any

import torch

from tgmetrics_gpu import _checks
from tgmetrics_gpu._overrides import overrides
from tgmetrics_gpu._warnings import ScoreError, warn
from tgmetrics_gpu.integrations.trainer import models, names, sources
from tgmetrics_gpu.integrations.trainer.data import EvaluationSet
from tgmetrics_gpu.integrations.trainer.generation import OwnGeneration
from tgmetrics_gpu.metrics.base import ScoreMetric

# The ends of the names that `Trainer` and `SFTTrainer` log themselves.
_TRAINERS_OWN = ("loss", "runtime", "per_second", "time", "epoch", "entropy", "accuracy", "tokens", "tokens_seen")


def check_trainer(trainer: Any) -> None:
    if not all(hasattr(trainer, name) for name in ("evaluation_loop", "prediction_step", "accelerator")):
        raise TypeError(
            f"`trainer` must be a `transformers.Trainer`, got {_checks.show(trainer)}. "
            "Lightning takes the metrics as they are, in `self.log`."
        )
    if trainer.args.prediction_loss_only:
        raise ValueError("With `prediction_loss_only=True` the trainer has nothing to score. Turn it off.")
    parallelism = getattr(trainer.accelerator, "parallelism_config", None)
    if any(getattr(parallelism, size, 1) > 1 for size in ("cp_size", "sp_size")):
        raise ValueError("Context and sequence parallelism split each row over ranks, and metrics need whole rows.")


def check_metrics(owner: Any, source: sources.Source, sets: list[EvaluationSet]) -> None:
    """`owner` is the `TrainerMetrics`."""
    trainer = source.trainer
    row = ["a b"] * 2 if any(data.has_several_references for data in sets) else "a b"
    target: Any = None if owner._reference_column is None else [row]
    for name, metric in ((own[0], part) for whole, own in owner._named for part in names.parts(whole)):
        is_own = isinstance(metric, ScoreMetric)
        if is_own and owner._group_by is not None and overrides(metric, "compute"):
            raise ValueError(f"{name} has its own `compute`, which `group_by` cannot apply. Write `100 * metric`.")
        if is_own and (isinstance(source, OwnGeneration) or metric.scorer.reader.takes == "logits"):
            _check_tokenizer(trainer, name, metric.scorer.reader.tokenizer)
        if is_own and metric.scorer.reader.takes == "logits":
            _check_loss_metric(trainer.model, name, metric)
            continue
        if isinstance(source, sources.GeneratedIds) and not models.may_generate(trainer):
            raise sources.no_ids(name, trainer.model)
        if is_own:
            _check_text_metric(trainer, name, metric, source, target)
        elif source.tokens.tokenizer is None:
            raise ValueError(f"{name} scores strings, so the trainer needs a tokenizer as its `processing_class`.")
    _check_best_metric(trainer, owner, source, sets)


def _check_tokenizer(trainer: Any, name: str, given: Any) -> None:
    own = models.tokenizer_of(trainer)
    if own is None or given is None or own is given or not models.is_causal_lm(trainer.model):
        return
    # Added tokens may differ, such as a pad token that one of them was given.
    first, second = own.get_vocab().items(), given.get_vocab().items()
    if not (first <= second or second <= first):
        raise ValueError(
            f"The `tokenizer` of {name} has other ids than the trainer's `processing_class`, and would misread the "
            "model's. Give the metric the trainer's."
        )


def _check_loss_metric(model: Any, name: str, metric: ScoreMetric) -> None:
    kind = type(model).__name__
    if models.is_ctc(model):
        raise ValueError(f"{name} needs a logit for each label, but those of {kind} are for frames. Leave it out.")
    if (models.is_encoder_decoder(model) or models.has_head(model, "ForMaskedLM")) and metric.scorer.reader.shift:
        raise ScoreError(f"{name} has `shift=True`, but each logit of {kind} is for its own label. Pass `shift=False`.")


def _check_text_metric(trainer: Any, name: str, metric: ScoreMetric, source: sources.Source, target: Any) -> None:
    """`target` is a sample of the column of references, if there is one."""
    reader, has_own_update = metric.scorer.reader, overrides(metric, "update")
    if reader.takes != "text" and not has_own_update:
        raise ValueError(f"{name} takes {reader.takes}, which a trainer does not give. Use `BERTScore`.")
    is_ctc = bool(getattr(reader, "blank", ()))
    if is_ctc and isinstance(source, OwnGeneration):
        raise ValueError(f"{name} has `ctc_blank_id`, which would merge repeated tokens. Pass `ctc_blank_id=None`.")
    if not is_ctc and isinstance(source, sources.Frames):
        raise ValueError(
            f"{type(trainer.model).__name__} gives CTC frames, which {name} would score as they are. "
            "Give the metric the model's `tokenizer`, or `ctc_blank_id`."
        )
    if has_own_update:
        return
    ids = torch.zeros(1, 1, dtype=torch.int64)
    try:
        masks = {"pred_mask": ids == 0, "target_mask": None if target else ids == 0}
        reader.check(ids, target or ids, masks, ids.device)
    except (TypeError, ValueError) as error:
        raise ValueError(f"A trainer gives token ids, which {name} cannot score: {error}") from None
    if reader.tokenizer is not None or is_ctc or not reader.needs_references or not models.tokenizer_of(trainer):
        return
    # Error rates and SQuAD need text. Other metrics may compare subword ids, if the user's options ask for that.
    may_take_ids = metric.scorer.name not in ("wer", "cer", "ter", "squad")
    if not (may_take_ids and (reader.padding_stated or reader.eos or reader.needs_ids)):
        raise ScoreError(
            f"{name} has no `tokenizer`, so it would compare subword ids and not text. Give it the trainer's"
            f"{', or `pad_id` to compare the ids' if may_take_ids else ''}."
        )


def _check_best_metric(trainer: Any, owner: Any, source: sources.Source, sets: list[EvaluationSet]) -> None:
    best, greater_is_better = trainer.args.metric_for_best_model, trainer.args.greater_is_better
    if best is None:
        return
    metrics = names.with_groups(owner._named, ())
    for data in sets:
        metrics |= names.with_groups(owner._named, (data.groups or {}).values())
    # Other code may add scores: `compute_metrics`, an earlier `attach`, a subclass or a callback.
    kinds = [type(trainer), *map(type, trainer.callback_handler.callbacks)]
    is_stock = all(kind.__module__.startswith(("transformers.", "trl.trainer.sft_trainer")) for kind in kinds)
    is_all = is_stock and trainer.compute_metrics is None and "evaluation_loop" not in vars(trainer)
    if is_all and not best.endswith((*_TRAINERS_OWN, "gen_len", "unfinished")) and (owner._group_by is None or sets):
        prefixes = [f"{name}_" for name in trainer.eval_dataset] if isinstance(trainer.eval_dataset, dict) else [""]
        logged = [f"eval_{prefix}{name.removeprefix('eval_')}" for prefix in prefixes for name in metrics]
        if trainer.eval_dataset is not None and f"eval_{best.removeprefix('eval_')}" not in logged:
            message = f"`metric_for_best_model` is {best!r}, but these metrics are logged as {logged}. Name one."
            if isinstance(source, OwnGeneration):
                raise ValueError(message)
            warn(message)  # Only a warning: a later `attach` may add that metric.

    # `metric_for_best_model` may start with `eval_` and a data set's name, so take the longest matching suffix.
    matching = [name for name in metrics if f"_{best}".endswith(f"_{name}")]
    higher = names.higher_is_better(metrics[max(matching, key=len)]) if matching else None
    if higher is not None and greater_is_better is not None and higher != greater_is_better:
        better, kept = ("higher", "lowest") if higher else ("lower", "highest")
        raise ValueError(
            f"`metric_for_best_model` is {best!r}, where {better} is better, but the trainer would keep the {kept}. "
            f"Pass `greater_is_better={higher}` in its arguments."
        )
