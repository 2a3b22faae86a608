"""A metric as a reward for TRL's trainers."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch

from tgmetrics_gpu import _checks
from tgmetrics_gpu._warnings import warn
from tgmetrics_gpu.core.evaluate import score_each_row

if TYPE_CHECKING:
    from tgmetrics_gpu.metrics.base import ScoreMetric


def reward_function(
    metric: torch.nn.Module, *, reference_column: str, name: str | None = None
) -> Callable[..., list[float | None]]:
    """A reward for `GRPOTrainer`: each completion's own score, or None if its row has no reference.

    It runs no collective, and neither reads nor changes the metric's state.

    Args:
        metric: A text metric with one result. It scores on the device that it is on.
        reference_column: The data set's column of references. A row holds a string, a list of messages or a list
            of token ids; or a list of several such references; or None.
        name: What TRL logs the reward as. By default the metric's `output`, or its name.

    Example:
        >>> import tgmetrics_gpu as tg
        >>> reward = reward_function(tg.ROUGEScore(output="rouge1_recall"), reference_column="answer")
        >>> reward(completions=["a cat", "a dog"], answer=["a cat sat down", None])
        [0.5, None]
    """
    from tgmetrics_gpu.metrics.base import ScoreMetric

    if not isinstance(metric, ScoreMetric) or metric.scorer.takes != "text":
        raise TypeError(f"`metric` must be a text metric, such as `tg.BLEUScore()`, got {_checks.show(metric)}.")
    scorer = metric.scorer
    if scorer.keys and metric.output is None:
        raise ValueError(
            f"A reward is one number, but `metric` gives {', '.join(scorer.keys)}. "
            f"Pick one when you make it, such as with `output={scorer.keys[-1]!r}`."
        )
    if scorer.needs_corpus:
        raise ValueError(
            f"`metric` would take the statistics of {scorer.name} from each batch, which repeats a few prompts. "
            f"To freeze them, pass {scorer.frozen_by}."
        )
    name = (metric.output or scorer.name) if name is None else name
    for option, value in (("reference_column", reference_column), ("name", name)):
        if not isinstance(value, str) or not value:
            raise TypeError(f"`{option}` must be a string that is not empty, got {_checks.show(value)}.")
    if reference_column in ("prompt", "completion", "completions", "completion_ids"):
        raise ValueError(
            f"TRL does not hand a column named {reference_column!r} to rewards, so it cannot be `reference_column`. "
            "Put the references in a column of another name, such as 'reference'."
        )
    return _Reward(metric, reference_column, name)


class _Reward:
    """A plain callable class: TRL would take an `nn.Module` for a reward model, and a closure cannot be pickled."""

    def __init__(self, metric: "ScoreMetric", column: str, name: str) -> None:
        self.metric, self.column, self.__name__ = metric, column, name
        self._warned = False

    def __call__(
        self, *, completions: Sequence[Any], completion_ids: Sequence[Any] | None = None, **columns: Any
    ) -> list[float | None]:
        if self.column not in columns:
            found = [name for name, values in columns.items() if isinstance(values, list) and name != "prompts"]
            raise ValueError(
                f"`reference_column` is {self.column!r}, but the batch has the columns {found}. "
                "Name one of those, and leave `remove_unused_columns` off."
            )
        cells = columns[self.column]
        if isinstance(cells, str) or len(cells) != len(completions):
            raise ValueError(
                f"`{self.column}` must have one entry for each of {len(completions)} completions, "
                f"got {_checks.show(cells)}."
            )
        rows, target = [], []
        for row, cell in enumerate(cells):
            if found := _references(f"{self.column}[{row}]", cell):
                rows.append(row)
                target.append(found)
        rewards: list[float | None] = [None] * len(completions)
        if not rows:
            return rewards

        if self._wants_ids(target[0][0]):
            if completion_ids is None or len(completion_ids) != len(completions):
                raise ValueError(
                    f"This reward scores ids, so `completion_ids` must have {len(completions)} rows, "
                    f"got {_checks.show(completion_ids)}."
                )
            self._warn_of_eos()
            preds = [completion_ids[row] for row in rows]
        else:
            preds = [_answer(f"completions[{row}]", completions[row]) for row in rows]
        metric = self.metric
        values, scored = score_each_row(metric.scorer, preds, target, metric.output, metric.device)
        assert isinstance(values, torch.Tensor)
        for row, value, has_reference in zip(rows, values.tolist(), scored, strict=True):
            rewards[row] = value if has_reference else None
        return rewards

    def _wants_ids(self, reference: Any) -> bool:
        reader = self.metric.scorer.reader
        # Only the ids show whether a completion ended or was cut off.
        scores_eos = reader is not None and reader.keep_eos and reader.tokenizer is not None
        return scores_eos or not isinstance(reference, str)

    def _warn_of_eos(self) -> None:
        reader = self.metric.scorer.reader
        if reader is None or reader.eos or reader.tokenizer is not None or self._warned:
            return
        self._warned = True
        warn(
            f"`{self.column}` holds integers, which are read as token ids, but the metric has neither `eos_id` nor "
            "`tokenizer`. The EOS then counts as a word, and a completion of nothing else can earn reward. "
            "Give the metric one of them, or write numbers that are answers as strings."
        )


def _references(where: str, cell: Any) -> list[Any]:
    """The references in one row of the column, each a string or a list of ids."""
    if type(cell) is str:
        return [cell] if cell else []
    cell = cell.tolist() if hasattr(cell, "tolist") else cell
    if cell is None or (isinstance(cell, float) and cell != cell):
        return []
    several = isinstance(cell, list | tuple)
    if several and all(map(_checks.is_integer, cell)):
        return [cell] if cell else []
    if several and not all(isinstance(item, Mapping) for item in cell):
        return [found for i, item in enumerate(cell) for found in _references(f"{where}[{i}]", item)]
    if not (several or isinstance(cell, str | Mapping)):
        raise TypeError(
            f"`{where}` must be a string, messages, token ids, a list of those, or None, got {_checks.show(cell)}."
        )
    return [text] if (text := _answer(where, cell)) else []


def _answer(where: str, value: Any) -> str:
    """The string itself, or a conversation's last assistant message. Tool calls and their results are ignored."""
    if isinstance(value, str):
        return value
    messages = value if isinstance(value, list | tuple) else [value]
    if not all(isinstance(message, Mapping) and "role" in message for message in messages):
        raise TypeError(f"`{where}` must be a string, or messages with a role and content, got {_checks.show(value)}.")
    answers = [message.get("content") for message in messages if message["role"] == "assistant"]
    if messages and not answers:
        raise ValueError(f"`{where}` must have a message whose role is 'assistant', got {_checks.show(value)}.")
    content = answers[-1] if answers else None
    if isinstance(content, list | tuple) and all(isinstance(part, Mapping) for part in content):
        return "".join(part["text"] for part in content if part.get("type") == "text")
    if not isinstance(content, str | None):
        raise TypeError(f"The content of `{where}` must be a string or a list of parts, got {_checks.show(content)}.")
    return content or ""
