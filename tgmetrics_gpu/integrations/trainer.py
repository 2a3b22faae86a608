"""Metrics in the evaluation loop of Hugging Face's `Trainer`."""

import functools
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TypeVar

from tgmetrics_gpu import _checks
from tgmetrics_gpu.integrations.generation import Generator
from tgmetrics_gpu.integrations.hooks import TrainerHooks, copy_that_syncs
from tgmetrics_gpu.integrations.names import Named, name_results
from tgmetrics_gpu.integrations.trainer_checks import check_trainer

if TYPE_CHECKING:
    from tgmetrics_gpu.metrics.base import ScoreMetric

AnyTrainer = TypeVar("AnyTrainer")

_RESERVED_NAMES = ("loss", "runtime", "samples_per_second", "steps_per_second", "model_preparation_time")


class TrainerMetrics:
    """Adds scores to what a `Trainer`, `Seq2SeqTrainer` or `SFTTrainer` logs and returns from `evaluate` and `predict`.

    Text metrics score generated ids against the labels. `Perplexity` and `BitsPerByte` score the trainer's own forward
    pass. Each row counts once, on any number of ranks, and each evaluation set starts afresh.

    Args:
        metrics: One metric, or a list, a dict by name or a `MetricCollection` of them. Only their settings are
            used: their states stay as they are.
        generate: Arguments for a decoder-only model's `generate`, such as `{"max_new_tokens": 256}`. With them, each
            evaluation generates the text itself. A row's reference is its last labelled span, or the last assistant
            turn of a conversation, and its prompt is all that comes before. It samples only with `"do_sample": True`.
        max_rows: Generate for only the first so many rows of each set. Perplexity still takes all.

    Example:
        >>> import tgmetrics_gpu as tg
        >>> TrainerMetrics([tg.BLEUScore(pad_id=0), tg.ROUGEScore(pad_id=0, output="rougeL_fmeasure")]).names
        ('bleu', 'rougeL_fmeasure')
    """

    _generate: dict[str, Any] | None = None
    _max_rows: int | None = None

    def __init__(self, metrics: Any, *, generate: Mapping[str, Any] | None = None, max_rows: int | None = None) -> None:
        self._named = name_results(metrics)
        for name in set(self.names) & set(_RESERVED_NAMES):
            raise ValueError(f"The trainer logs {name!r} itself. Give that one of `metrics` another name.")
        if generate is not None:
            if not isinstance(generate, Mapping) or not all(isinstance(name, str) for name in generate):
                raise TypeError(
                    "`generate` must be a dict of arguments for the model's `generate`, such as "
                    f"`{{'max_new_tokens': 256}}`, got {_checks.show(generate)}."
                )
            self._generate = dict(generate)
        if max_rows is not None:
            self._max_rows = _checks.integer("max_rows", max_rows, least=1)
            if generate is None:
                raise ValueError("`max_rows` limits the rows that `generate` answers. Pass that too, or neither.")

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_named": list(map(tuple, self._named))}  # A pickle names no internal class.

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        vars(self).update(attributes, _named=[Named(*each) for each in attributes["_named"]])

    @property
    def names(self) -> tuple[str, ...]:
        """What the scores are logged as, after the trainer's prefix."""
        return tuple(name for each in self._named for name in each.names)

    def attach(self, trainer: AnyTrainer) -> AnyTrainer:
        """Call this on every rank. The trainer's own `compute_metrics`, if any, goes on working. Returns `trainer`."""
        check_trainer(trainer, self._named, self._generate is not None, self._max_rows)
        generator = None
        if self._generate is not None and not all(each.takes_logits for each in self._named):
            generator = Generator(trainer, self._generate, self._max_rows, self._named)
            generator.check()
        named = [Named(copy_that_syncs(metric), names) for metric, names in self._named]
        for metric, _ in named:
            metric.reset()
        TrainerHooks(trainer, named, generator, self.latest)
        return trainer

    @functools.cached_property
    def latest(self) -> dict[str, "ScoreMetric"]:
        """By logged name, such as `eval_bleu`: the metric as it stood after the latest evaluation that logged it.

        With `generate`, the sample id of a text metric's row is its place in the evaluation set.
        """
        return {}

    def _refuse_callback(self, *arguments: Any, **options: Any) -> None:
        raise TypeError("`TrainerMetrics` is no callback. Call `TrainerMetrics(...).attach(trainer)` instead.")

    # The first events that a trainer sends to its callbacks.
    on_init_end = on_train_begin = on_prediction_step = _refuse_callback
