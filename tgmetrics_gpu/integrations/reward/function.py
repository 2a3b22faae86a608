"""A metric as a reward for TRL's trainers."""

import functools
import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch

from tgmetrics_gpu import _checks
from tgmetrics_gpu._warnings import ScoreError
from tgmetrics_gpu.core.evaluate import values_of_each_row
from tgmetrics_gpu.inputs.extraction import Extractor
from tgmetrics_gpu.integrations.reward import rows
from tgmetrics_gpu.integrations.reward.completions import Completion, CompletionReader

if TYPE_CHECKING:
    from tgmetrics_gpu.metrics.base import ScoreMetric

Extract = str | re.Pattern[str] | Callable[[str], str | None] | None


def reward_function(
    metric: torch.nn.Module, *, reference_column: str | None = None, name: str | None = None, extract: Extract = None
) -> Callable[..., list[float | None]]:
    """A reward for `GRPOTrainer`: each completion's own score, or None if its row has no reference.

    A trainer raises its rewards, so where lower is better, as for an error rate, the reward is minus the score.
    It runs no collective, and neither reads nor changes the metric's state.

    Of a conversation, only the assistant's last message counts. What it is compared with depends on the row's
    reference:

    - A string, a number or a list of messages is compared with the completion's text. With `tokenizer` and
      `keep_eos=True`, the completion's ids are used, since they show whether it ended.
    - A `ClassLabel` or a boolean is its name, or `True`. `AnswerMatch` and SQuAD take `Yes` too.
    - A dict holds one reference or several in `target`, `text` or `answer`, as verl's and SQuAD's do.
    - A list of integers is token ids if the metric has `eos_id` or `tokenizer`. Otherwise up to 10 integers are
      answers, and more are refused. In a dict they are always answers.
    - A list of those holds several references. A printed list, `'["a", "b"]'`, is refused: parse it, or put it in a
      list of one if the model is to write it.
    - None or an empty text gives None, which TRL leaves out. The error rates, TER and SQuAD do score an empty text.

    A thought that the prompt opens and the completion never closes earns nothing. To see that, prompts are rendered
    with the trainer's template and `chat_template_kwargs`, or else with the metric's `tokenizer`.

    Args:
        metric: A text metric with one result. It scores on the device that it is on.
        reference_column: The data set's column of references. `RepetitionRate` needs none.
        name: What TRL logs the reward as. By default the metric's `output`, or its name.
        extract: Finds the answer in a completion, after any thought: a regular expression, whose last match's first
            group is the answer, or a function to a string or None. No answer is an empty prediction. A reference in
            which it finds an answer is cut down to that too. An answer goes past the end of its line only to reach what
            closes it: `<answer>(.*?)</answer>` may span lines, and `Answer: (.*)` does not. An expression that spells
            out a thought's tag gets the whole text; for a function to get that, give the metric `answer_after=False`.

    Example:
        >>> import tgmetrics_gpu as tg
        >>> reward = reward_function(tg.ROUGEScore(output="rouge1_recall"), reference_column="answer")
        >>> reward(completions=["a cat", "a dog"], answer=["a cat sat down", None])
        [0.5, None]
    """
    from tgmetrics_gpu.metrics.base import ScoreMetric

    if not isinstance(metric, ScoreMetric) or metric.scorer.reader.takes != "text":
        raise TypeError(f"`metric` must be a text metric, such as `tg.BLEUScore()`, got {_checks.show(metric)}.")
    scorer = metric.scorer
    if scorer.keys and metric.output is None:
        raise ValueError(
            f"A reward is one number, but `metric` gives {', '.join(scorer.keys)}. "
            f"Pick one when you make it, such as with `output={scorer.keys[-1]!r}`."
        )
    if scorer.corpus:
        raise ValueError(
            f"`metric` would take the statistics of {scorer.name} from each batch, which repeats a few prompts. "
            f"To freeze them, pass {scorer.corpus.frozen_by}."
        )
    if reference_column is None and scorer.reader.needs_references:
        raise TypeError(f"{scorer.name} needs references. Name the data set's column of them as `reference_column`.")
    name = (metric.output or scorer.name) if name is None else name
    for option, value in (("reference_column", reference_column), ("name", name)):
        if value is not None and not (isinstance(value, str) and value):
            raise TypeError(f"`{option}` must be a string that is not empty, got {_checks.show(value)}.")
    if reference_column in ("prompt", "completion", "completions", "completion_ids"):
        raise ValueError(
            f"TRL does not hand a column named {reference_column!r} to rewards, so it cannot be `reference_column`. "
            "Put the references in a column of another name, such as 'reference'."
        )
    extractor = None if extract is None else Extractor(extract, scorer.reader)
    return Reward(metric, reference_column if scorer.reader.needs_references else None, name, extractor)


class Reward:
    """A plain callable class: TRL would take an `nn.Module` for a reward model, and a closure cannot be pickled."""

    def __init__(self, metric: "ScoreMetric", column: str | None, name: str, extractor: Extractor | None) -> None:
        self.metric, self.column, self.__name__, self.extractor = metric, column, name, extractor
        # Only a tokenizer or a trainer can change between calls.
        reader = metric.scorer.reader
        self._reading = CompletionReader(reader, extractor, None) if reader.tokenizer is None else None

    def __reduce__(self) -> tuple:
        """A pickle holds only the call of `reward_function` that makes it."""
        options: Any = {"reference_column": self.column, "name": self.__name__}
        extract = self.extractor and self.extractor.extract
        return functools.partial(reward_function, extract=extract, **options), (self.metric,)

    def __call__(
        self, *, completions: Sequence[Any], completion_ids: Sequence[Any] | None = None, **columns: Any
    ) -> list[float | None]:
        metric, count = self.metric, len(completions)
        # TRL hands over neither the rendered prompts nor its trainer, but `log_metric` is a method of the trainer.
        trainer = getattr(columns.get("log_metric"), "__self__", None)
        reading = (trainer is None and self._reading) or CompletionReader(metric.scorer.reader, self.extractor, trainer)
        cells = columns.get(self.column)  # type: ignore[arg-type]
        if self.column is None or _are_plain(cells, count):
            preds = reading.as_given(completions, completion_ids, columns.get("prompts"))
            if preds:
                return self._rewards(preds, cells, range(count))
        target = self._references(columns, count, reading, getattr(trainer, "train_dataset", None))
        rewards: list[float | None] = [None] * count
        if not target:
            return rewards
        has_ids = completion_ids is not None and len(completion_ids) == count
        reference = next((found[0] for found in target.values() if found), None)
        scores_ids = reading.scores_ids(reference, has_ids)
        if scores_ids and not has_ids:
            raise ValueError(
                f"This reward scores ids, so `completion_ids` must have {count} rows, "
                f"got {_checks.show(completion_ids)}."
            )
        ids, prompts = (_each_row(values, count) for values in (completion_ids, columns.get("prompts")))
        each = (Completion(f"completions[{row}]", completions[row], ids[row], prompts[row]) for row in target)
        preds = list(map(reading.ids if scores_ids else reading.text, each))
        for row, reward in zip(target, self._rewards(preds, list(target.values()), list(target)), strict=True):
            rewards[row] = reward
        return rewards

    def _rewards(self, preds: list[Any], target: Any, rows: Sequence[int]) -> list[Any]:
        scorer, output = self.metric.scorer, self.metric.output
        values, scored = values_of_each_row(scorer, preds, target, self.metric.device)
        scores = values[0 if output is None else scorer.keys.index(output)].tolist()
        if not math.isfinite(sum(scores)):  # Only a user's own metric can give that, and it would spoil the gradients.
            row, score = next(pair for pair in zip(rows, scores, strict=True) if not math.isfinite(pair[1]))
            raise ScoreError(f"{scorer.name} is {score} for `completions[{row}]`. Guard each division.")
        scores = scores if scorer.higher_is_better else [0 - score for score in scores]  # Negating would give -0.0.
        return scores if all(scored) else [score if has else None for score, has in zip(scores, scored, strict=True)]

    def _references(
        self, columns: Mapping[str, Any], count: int, reading: CompletionReader, data: Any
    ) -> dict[int, list]:
        """The references of each row that is to be scored, by its index. `data` is the trainer's data set."""
        if self.column is None:
            return {row: [] for row in range(count)}
        if self.column not in columns:
            found = [name for name, values in columns.items() if isinstance(values, list) and name != "prompts"]
            raise ValueError(
                f"`reference_column` is {self.column!r}, but the batch has the columns {found}. "
                "Name one of those, and leave `remove_unused_columns` off."
            )
        cells, scorer = columns[self.column], self.metric.scorer
        if isinstance(cells, str | Mapping) or len(cells) != count:
            raise ValueError(
                f"`{self.column}` must have one entry for each of {count} completions, got {_checks.show(cells)}."
            )
        target = {}
        for row, cell in enumerate(cells):
            where = f"{self.column}[{row}]"
            rows.refuse_printed_list(where, cell)
            references = rows.references(where, rows.with_label_names(data, self.column, cell), scorer.reader)
            if references and self.extractor is not None:
                references = [
                    self.extractor.in_reference(where, one, reading.search_of_references) for one in references
                ]
            if references or (references is not None and scorer.reader.scores_empty_references):
                target[row] = references
        return target


def _are_plain(cells: Any, count: int) -> bool:
    """Whether each of `count` rows is a string that is its own reference: neither empty nor a printed list."""
    are_texts = type(cells) is list and len(cells) == count and set(map(type, cells)) == {str}
    return (
        are_texts
        and all(cells)
        and not any(rows.QUOTED_IN_BRACKETS.fullmatch(cell) for cell in cells if cell[0] == "[")
    )


def _each_row(values: Sequence[Any] | None, count: int) -> Sequence[Any]:
    return values if values is not None and len(values) == count else [None] * count
