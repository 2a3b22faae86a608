"""`TrainerMetrics`. What it needs of torchmetrics is imported on use, since that brings transformers with it."""

import functools
from collections.abc import Mapping
from typing import Any, TypeVar

from tgmetrics_gpu import _checks

AnyTrainer = TypeVar("AnyTrainer")


class TrainerMetrics:
    """Adds scores to what a `Trainer`, `Seq2SeqTrainer` or `SFTTrainer` logs and returns from `evaluate` and `predict`.

    Text metrics score generated ids against the labels. `Perplexity` and `BitsPerByte` score the trainer's own forward
    pass. Each row counts once, on any number of ranks, and each evaluation set starts afresh.

    Args:
        metrics: One metric, or a list, a dict by name or a `MetricCollection` of them. Their states stay as they are.
            Beside this library's, a metric may be `100 * metric`, a torchmetrics class that takes lists of strings, or
            a function from the predictions and the references to a number for each row.
        generate: Arguments for a decoder-only model's `generate`, such as `{"max_new_tokens": 256}`. With them, each
            evaluation generates the text itself. A row's reference is its last labelled span, or the last assistant
            turn of a conversation, and its prompt is all that comes before. It samples only with `"do_sample": True`.
        max_rows: Generate for only the first so many rows of each set. Perplexity still takes all.
        reference_column: The evaluation set's column with each row's reference or references, in place of the labels.
        group_by: A column, each of whose values gets scores of its own, such as `eval_bleu_de`.
        save_generations: Write `generations` to `<output_dir>/generations/step-<N>/<prefix>.jsonl`.

    Example:
        >>> import tgmetrics_gpu as tg
        >>> TrainerMetrics([100 * tg.BLEUScore(pad_id=0), tg.ROUGEScore(pad_id=0, output="rougeL_fmeasure")]).names
        ('bleu', 'rougeL_fmeasure')
    """

    def __init__(
        self,
        metrics: Any,
        *,
        generate: Mapping[str, Any] | None = None,
        max_rows: int | None = None,
        reference_column: str | None = None,
        group_by: str | None = None,
        save_generations: bool = False,
    ) -> None:
        from tgmetrics_gpu.integrations.trainer.names import name_results

        if not (generate is None or (isinstance(generate, Mapping) and all(isinstance(key, str) for key in generate))):
            raise TypeError(f"`generate` must be a dict of arguments for the model's, got {_checks.show(generate)}.")
        if max_rows is not None and generate is None:
            raise ValueError("`max_rows` limits the rows that `generate` answers. Pass that too, or neither.")
        for option, value in (("reference_column", reference_column), ("group_by", group_by)):
            if not isinstance(value, str | None):
                raise TypeError(f"`{option}` must be the name of a column, got {_checks.show(value)}.")
        self._named = name_results(metrics)
        self._generate = None if generate is None else dict(generate)
        self._max_rows = None if max_rows is None else _checks.integer("max_rows", max_rows, least=1)
        self._reference_column, self._group_by = reference_column, group_by
        self._save_generations = _checks.flag("save_generations", save_generations)

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        """A pickle of an earlier release lacks some options."""
        options = ("_generate", "_max_rows", "_reference_column", "_group_by", "_save_generations")
        vars(self).update(dict.fromkeys(options) | attributes, _named=list(map(tuple, attributes["_named"])))

    @property
    def names(self) -> tuple[str, ...]:
        """What the scores are logged as, after the trainer's prefix."""
        return tuple(name for _, names in self._named for name in names)

    def attach(self, trainer: AnyTrainer) -> AnyTrainer:
        """Call this on every rank. The trainer's own `compute_metrics`, if any, goes on working. Returns `trainer`."""
        from tgmetrics_gpu.integrations.trainer.hooks import Hooks

        Hooks(trainer, self)
        return trainer

    @functools.cached_property
    def latest(self) -> dict[str, Any]:
        """By logged name, such as `eval_bleu`: this library's metric as the latest evaluation left it."""
        return {}

    @functools.cached_property
    def generations(self) -> dict[str, list[dict[str, Any]]]:
        """By prefix, such as `eval`: a record of each row of the latest evaluation, in the data set's order.

        It has `id`, `prompt`, `prediction`, `references`, `finished`, any `group`, and the row's scores by name.
        """
        return {}

    def _refuse_callback(self, *arguments: Any, **options: Any) -> None:
        raise TypeError("`TrainerMetrics` is no callback. Call `TrainerMetrics(...).attach(trainer)` instead.")

    # The first events that a trainer sends to its callbacks.
    on_init_end = on_train_begin = on_prediction_step = _refuse_callback
