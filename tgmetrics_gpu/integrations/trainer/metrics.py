"""`TrainerMetrics`. What it needs of torchmetrics is imported on use, since that brings transformers with it."""

import functools
from collections.abc import Mapping
from typing import Any, TypeVar

from tgmetrics_gpu import _checks

AnyTrainer = TypeVar("AnyTrainer")


class TrainerMetrics:
    """Adds scores to what a `Trainer`, `Seq2SeqTrainer` or `SFTTrainer` logs and returns from `evaluate` and `predict`.

    Text metrics score generated ids against the labels. `Perplexity` and `BitsPerByte` score the trainer's own forward
    pass. Each row counts once, on any number of ranks, and each evaluation set starts afresh. The model, the tokenizer
    and the training's random state stay as they were. What would score wrongly is refused by `attach` if it can tell,
    and else by the evaluation, with `ScoreError` on every rank.

    **Names.** A score is logged as the trainer's prefix, the set's name if there are several, and its own name:
    `eval_news_bleu`. The own name is the key in a dict or collection, or else the metric's `output` or its function's
    name. A metric with several results logs each under its key, after the dict's key if two metrics share it.

    **Prompts and references** under `generate` come from the rows as the trainer tokenized them:

    - A conversation's reference is its last labelled assistant turn. The prompt is the turns before that, and the
      template's generation prompt. An empty thought, as Qwen3's template writes, stays in the prompt, unless a metric
      names `answer_after`.
    - Any other row's reference is its last labelled span, up to an EOS. The prompt is all that comes before.
    - A caption that is labelled throughout is generated from its image or sound, and the tokens up to the image's last,
      or else the first token.
    - With `reference_column`, all of a conversation that ends in a question or a tool's result is the prompt. So is
      plain text that is unlabelled or labelled throughout; without the column, such a row is left out with a warning.
    - Rows that `max_length` has cut, that leave no room for an answer, or that all end in their references are refused.

    **Defaults of `generate`** come from the model's `generation_config`, with these changes:

    - Search is greedy, with one sequence and a cache. Samples depend on the trainer's `seed` and batch size, but not on
      the number of ranks. Every returned sequence is scored.
    - With no length set, `max_new_tokens` is about twice the longest reference. It gains 4,096 if the prompt or the
      model opens a thought, or a metric names `answer_after`. `max_length` counts the prompt but not the padding. No
      row goes past the model's positions.
    - Generation also stops at the tokenizer's EOS, and at the token that ends a chat's turn. A stop string stays in the
      text, and finishes the row.

    `Seq2SeqTrainer` gets the same default length in place of its 20 tokens. It samples only if its `generation_config`
    argument or `evaluate(do_sample=True)` says so. For a decoder-only model under it, `input_ids` must hold only the
    prompt, padded on the left, and `labels` the reference, padded to that width with -100. Perplexity is then refused,
    and `eval_loss` means nothing.

    **Perplexity** is a mean over tokens, whereas `eval_loss` averages batches. Padding, an image's positions and PEFT's
    virtual tokens do not count. A decoder-only model needs the prompt and the reference in `input_ids`, and the same in
    `labels` with -100 for the prompt. A masked model takes `shift=False`. The wrong `shift` is refused, except under
    `SFTTrainer`, whose own log-probabilities are used. TRL 1.14 and `predict_with_generate` cost one more forward pass.

    **Other metrics** get lists of strings without thoughts. If any row has several references, each row's references
    are a list. A function returns a number for each row, or None to leave it out of the mean; each row goes to one rank
    only. `attach` tries the metric on two made-up rows, and refuses one that fails, as torchmetrics' error rates do on
    several references.

    Args:
        metrics: One metric, or a list, a dict by name or a `MetricCollection` of them. Their states stay as they are.
            Beside this library's, a metric may be `100 * metric`, a torchmetrics class that takes lists of strings, or
            a function from the predictions and the references to a number for each row.
        generate: Arguments for a decoder-only model's `generate`, such as `{"max_new_tokens": 256}`. With them, each
            evaluation generates the text itself. It needs `eval_packing=False` under `wrapped` or `bfd_split` packing.
        max_rows: Generate for only the first so many rows of each set. Perplexity still takes all.
        reference_column: The evaluation set's column with each row's reference or references, in place of the labels.
            Its cells are as in `reward_function`, but not token ids.
        group_by: A column, each of whose values gets scores of its own, such as `eval_bleu_de`.
        save_generations: Write `generations` to `<output_dir>/generations/step-<N>/<prefix>.jsonl`. N is the step of
            the weights: after `load_best_model_at_end`, the best checkpoint's. No file is overwritten: other
            generations for a step go to `eval-2.jsonl` and so on, and training moves an earlier run's file there. A
            score named like a file's field, such as `pred`, is saved as `pred score`. A failure to write is a warning.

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

        It has `id`, which is its place in the set after any packing; `prompt`; `prediction`, with its thought;
        `references`; `finished`; any `group`; and the row's scores by name, or None.
        """
        return {}

    def _refuse_callback(self, *arguments: Any, **options: Any) -> None:
        raise TypeError("`TrainerMetrics` is no callback. Call `TrainerMetrics(...).attach(trainer)` instead.")

    # The first events that a trainer sends to its callbacks.
    on_init_end = on_train_begin = on_prediction_step = _refuse_callback
