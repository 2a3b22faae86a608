"""What `TrainerMetrics.attach` refuses, so that training does not fail at its first evaluation."""

import itertools
from typing import Any

import torch

from tgmetrics_gpu import _checks
from tgmetrics_gpu._overrides import overrides
from tgmetrics_gpu._warnings import ScoreError, warn
from tgmetrics_gpu.integrations import loaders, models, outputs
from tgmetrics_gpu.integrations.deduplication import Deduplicator
from tgmetrics_gpu.integrations.names import Named
from tgmetrics_gpu.integrations.randomness import keeping_random_state
from tgmetrics_gpu.integrations.texts import IdSettings

# The ways in which TRL packs that keep each row in one piece.
_WHOLE_ROW_PACKING = ("bfd", "ffd")
# The ends of the names that `Trainer` and `SFTTrainer` log themselves.
_TRAINERS_OWN = ("loss", "runtime", "per_second", "time", "epoch", "entropy", "accuracy", "tokens", "tokens_seen")


def check_trainer(trainer: Any, named: list[Named], generates: bool, max_rows: int | None) -> None:
    """`generates` is whether `TrainerMetrics` was given `generate`."""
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
    if generates and not all(each.takes_logits for each in named):
        _check_generation(trainer, max_rows)
    for each in named:
        if generates or each.takes_logits:
            _check_tokenizer(trainer, each)
        if each.takes_logits:
            _check_logits_metric(trainer, each)
        else:
            _check_text_metric(trainer, each, generates)
    if in_steps := [each for each in named if each.takes_logits or not generates]:
        _check_sets(trainer, in_steps)
    _check_best_metric(trainer, named, generates)


def no_ids(name: str, model: Any) -> ValueError:
    advice = "Use `Seq2SeqTrainer` with `predict_with_generate=True`."
    if not models.is_encoder_decoder(model):
        advice = "Pass `generate=` to `TrainerMetrics`, such as `generate={'max_new_tokens': 256}`."
    return ValueError(f"{name} scores generated ids, and this trainer gives none. {advice}")


def _check_generation(trainer: Any, max_rows: int | None) -> None:
    args = trainer.args
    if not models.is_causal_lm(trainer.model):
        raise ValueError(
            f"`generate` needs a decoder-only language model, got {type(trainer.model).__name__}. "
            "For an encoder-decoder, leave it out, and use `Seq2SeqTrainer` with `predict_with_generate=True`."
        )
    if getattr(args, "predict_with_generate", False):
        raise ValueError("With `generate` and `predict_with_generate=True`, each row would be answered twice. Use one.")
    packing = getattr(args, "eval_packing", None)
    if not (getattr(args, "packing", False) if packing is None else packing):
        return
    if (strategy := getattr(args, "packing_strategy", "wrapped")) not in _WHOLE_ROW_PACKING:
        raise ValueError(
            f"`packing_strategy={strategy!r}` cuts evaluation rows into pieces, so answers lose their prompts. "
            "Pass `eval_packing=False`; training can stay packed."
        )
    if max_rows is not None:
        raise ValueError(
            "Packing has reordered the evaluation set, so `max_rows` would take its longest rows. "
            "Pass `eval_packing=False`; training can stay packed."
        )


def _check_sets(trainer: Any, named: list[Named]) -> None:
    """Check each set's length and first rows, for the metrics that score the trainer's own pass over it."""
    from transformers import Seq2SeqTrainer, Trainer

    args, model, step = trainer.args, trainer.model, type(trainer).prediction_step
    # A user's own `prediction_step` may change the rows.
    reads_rows = models.is_causal_lm(model) and step in (Trainer.prediction_step, Seq2SeqTrainer.prediction_step)
    if not (reads_rows or args.dataloader_drop_last):
        return
    with keeping_random_state(args.device):
        for _, loader in loaders.evaluation_loaders(trainer):
            if args.dataloader_drop_last:
                Deduplicator.of(trainer, loader).check_dropped_rows()
            rows = list(itertools.islice(loaders.rows(loader), args.per_device_eval_batch_size)) if reads_rows else []
            batch = loader.collate_fn(rows) if rows else {}
            for each in named:
                if each.takes_logits:
                    outputs.check_labels(batch, batch.get("labels"), model, each.metric.scorer.reader.shift)
                elif getattr(args, "predict_with_generate", False):
                    outputs.check_prompts(batch, model)


def _check_tokenizer(trainer: Any, named: Named) -> None:
    own, given = models.tokenizer_of(trainer), named.tokenizer
    if own is None or given is None or own is given or not models.is_causal_lm(trainer.model):
        return
    # Added tokens may differ, such as a pad token that one of them was given.
    first, second = own.get_vocab().items(), given.get_vocab().items()
    if not (first <= second or second <= first):
        raise ValueError(
            f"The `tokenizer` of {named.names[0]} has other ids than the trainer's `processing_class`, and would "
            "misread the model's. Give the metric the trainer's."
        )


def _check_logits_metric(trainer: Any, named: Named) -> None:
    name, kind = named.names[0], type(trainer.model).__name__
    if models.is_ctc(trainer.model):
        raise ValueError(f"{name} needs a logit for each label, but those of {kind} are for frames. Leave it out.")
    is_aligned = models.is_encoder_decoder(trainer.model) or models.is_masked_lm(trainer.model)
    if is_aligned and named.metric.scorer.reader.shift:
        raise ScoreError(f"{name} has `shift=True`, but each logit of {kind} is for its own label. Pass `shift=False`.")


def _check_text_metric(trainer: Any, named: Named, generates: bool) -> None:
    name, scorer, has_own_update = named.names[0], named.metric.scorer, overrides(named.metric, "update")
    if scorer.reader.takes != "text" and not has_own_update:
        raise ValueError(f"{name} takes {scorer.reader.takes}, which a trainer does not give. Use `BERTScore`.")
    is_ctc, has_guesses = IdSettings.of(scorer.reader).is_ctc, trainer.preprocess_logits_for_metrics is not None
    if is_ctc and generates:
        raise ValueError(f"{name} has `ctc_blank_id`, which would merge repeated tokens. Pass `ctc_blank_id=None`.")
    if not (generates or is_ctc or _may_generate(trainer)):
        if models.is_ctc(trainer.model):
            raise ValueError(
                f"{type(trainer.model).__name__} gives CTC frames, which {name} would score as they are. "
                "Give the metric the model's `tokenizer`, or `ctc_blank_id`."
            )
        if not has_guesses:
            raise no_ids(name, trainer.model)
    if has_own_update:
        return
    reader, ids = scorer.reader, torch.zeros(1, 1, dtype=torch.int64)
    try:
        reader.check(ids, ids, {"pred_mask": ids == 0, "target_mask": ids == 0}, ids.device)
    except (TypeError, ValueError) as error:
        raise ValueError(f"A trainer gives token ids, which {name} cannot score: {error}") from None
    if reader.tokenizer is not None or is_ctc or not reader.needs_references or not models.tokenizer_of(trainer):
        return
    # Error rates and SQuAD need text. Other metrics may compare subword ids, if the user's options ask for that.
    may_take_ids = scorer.name not in ("wer", "cer", "squad")
    if not (may_take_ids and (reader.padding_stated or reader.eos or reader.needs_ids)):
        raise ScoreError(
            f"{name} has no `tokenizer`, so it would compare subword ids and not text. Give it the trainer's"
            f"{', or `pad_id` to compare the ids' if may_take_ids else ''}."
        )


def _may_generate(trainer: Any) -> bool:
    """Whether the trainer's `prediction_step` may return ids. A user's own step is assumed to."""
    from transformers import Seq2SeqTrainer, Trainer

    step = type(trainer).prediction_step
    if step is Seq2SeqTrainer.prediction_step:
        return bool(getattr(trainer.args, "predict_with_generate", False))
    return step is not Trainer.prediction_step and not getattr(step, "__module__", "").startswith("trl.")


def _check_best_metric(trainer: Any, named: list[Named], generates: bool) -> None:
    best, greater_is_better = trainer.args.metric_for_best_model, trainer.args.greater_is_better
    if best is None:
        return
    metrics = {name: metric for metric, names in named for name in names}
    if not best.endswith(_TRAINERS_OWN) and _logs_nothing_else(trainer):
        sets = [f"{name}_" for name in trainer.eval_dataset] if isinstance(trainer.eval_dataset, dict) else [""]
        logged = [f"eval_{prefix}{name.removeprefix('eval_')}" for prefix in sets for name in metrics]
        if trainer.eval_dataset is not None and f"eval_{best.removeprefix('eval_')}" not in logged:
            message = f"`metric_for_best_model` is {best!r}, but these metrics are logged as {logged}. Name one."
            if generates:
                raise ValueError(message)
            warn(message)  # Only a warning: a later `attach` may add that metric.

    # `metric_for_best_model` may start with `eval_` and a data set's name, so take the longest matching suffix.
    matching = [name for name in metrics if f"_{best}".endswith(f"_{name}")]
    higher = metrics[max(matching, key=len)].higher_is_better if matching else None
    if higher is not None and greater_is_better is not None and higher != greater_is_better:
        better, kept = ("higher", "lowest") if higher else ("lower", "highest")
        raise ValueError(
            f"`metric_for_best_model` is {best!r}, where {better} is better, but the trainer would keep the {kept}. "
            f"Pass `greater_is_better={higher}` in its arguments."
        )


def _logs_nothing_else(trainer: Any) -> bool:
    """Whether the trainer has no `compute_metrics`, earlier `attach`, subclass or callback that could add scores."""
    kinds = [type(trainer), *map(type, trainer.callback_handler.callbacks)]
    is_stock = all(kind.__module__.startswith(("transformers.", "trl.trainer.sft_trainer")) for kind in kinds)
    return is_stock and trainer.compute_metrics is None and "evaluation_loop" not in vars(trainer)
