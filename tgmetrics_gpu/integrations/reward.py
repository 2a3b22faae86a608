"""A metric as a reward for TRL's trainers."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch

from tgmetrics_gpu import _checks
from tgmetrics_gpu.core.evaluate import score_each_row
from tgmetrics_gpu.inputs import Reader
from tgmetrics_gpu.integrations import reward_rows
from tgmetrics_gpu.integrations.extraction import Extractor
from tgmetrics_gpu.text.answers import TAGS

if TYPE_CHECKING:
    from tgmetrics_gpu.metrics.base import ScoreMetric


def reward_function(
    metric: torch.nn.Module,
    *,
    reference_column: str | None = None,
    name: str | None = None,
    extract: str | re.Pattern[str] | Callable[[str], str | None] | None = None,
) -> Callable[..., list[float | None]]:
    """A reward for `GRPOTrainer`: each completion's own score, or None if its row has no reference.

    A trainer raises its rewards, so where lower is better, as for an error rate, the reward is minus the score.
    It runs no collective, and neither reads nor changes the metric's state.

    Args:
        metric: A text metric with one result. It scores on the device that it is on.
        reference_column: The data set's column of references. A row holds a string, a number, a list of messages, a
            list of token ids, or a dict with `target`, `text` or `answer`; or a list of several such references; or
            None. Integers are token ids only if the metric has `eos_id` or `tokenizer`. `RepetitionRate` needs none.
        name: What TRL logs the reward as. By default the metric's `output`, or its name.
        extract: Finds the answer in a completion, after any thought: a regular expression, whose last match's first
            group is the answer, or a function to a string or None. No answer is an empty prediction. A reference in
            which it finds an answer is cut down to that too.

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
    if reference_column is None and scorer.needs_references:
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
    return _Reward(metric, reference_column if scorer.needs_references else None, name, extractor)


class _Reward:
    """A plain callable class: TRL would take an `nn.Module` for a reward model, and a closure cannot be pickled."""

    # What an older pickle lacks.
    extractor: Extractor | None = None

    def __init__(self, metric: "ScoreMetric", column: str | None, name: str, extractor: Extractor | None) -> None:
        self.metric, self.column, self.__name__, self.extractor = metric, column, name, extractor

    def __call__(
        self, *, completions: Sequence[Any], completion_ids: Sequence[Any] | None = None, **columns: Any
    ) -> list[float | None]:
        metric, target = self.metric, self._references(columns, len(completions))
        rewards: list[float | None] = [None] * len(completions)
        if not target:
            return rewards
        reference = next((found[0] for found in target.values() if found), None)
        preds = self._predictions(list(target), completions, completion_ids, reference)
        values, scored = score_each_row(metric.scorer, preds, list(target.values()), metric.output, metric.device)
        assert isinstance(values, torch.Tensor)
        values = values if metric.scorer.higher_is_better else 0 - values  # Negating would give -0.0.
        for row, value, has_reference in zip(target, values.tolist(), scored, strict=True):
            rewards[row] = value if has_reference else None
        return rewards

    def _references(self, columns: Mapping[str, Any], count: int) -> dict[int, list[Any]]:
        """Those of each row that is to be scored."""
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
            references = reward_rows.references(where, cell, scorer.reader)
            if references and self.extractor is not None:
                references = [self.extractor.in_reference(where, reference) for reference in references]
            if references or (references is not None and scorer.scores_empty_references):
                target[row] = references
        return target

    def _predictions(
        self, rows: list[int], completions: Sequence[Any], all_ids: Sequence[Any] | None, reference: Any
    ) -> list[Any]:
        """The texts or ids of these rows. `reference` is any one of theirs, if they have one."""
        reader, extractor = self.metric.scorer.reader, self.extractor
        needs_ids = extractor is None and _needs_ids(reader, reference)
        has_ids = all_ids is not None and len(all_ids) == len(completions)
        if needs_ids and not has_ids:
            raise ValueError(
                f"This reward scores ids, so `completion_ids` must have {len(completions)} rows, "
                f"got {_checks.show(all_ids)}."
            )
        if all_ids is not None and has_ids and (needs_ids or self._prefers_ids(completions, all_ids)):
            ids = [_last_turn(all_ids[row], completions[row], reader) for row in rows]
            return ids if extractor is None else [extractor(extractor.decode(row)) for row in ids]
        texts = [_text(f"completions[{row}]", completions[row], reader) for row in rows]
        return texts if extractor is None else list(map(extractor, texts))

    def _prefers_ids(self, completions: Sequence[Any], all_ids: Sequence[Any]) -> bool:
        """Whether the ids serve better than TRL's strings, which lack the special tokens."""
        if self.extractor is not None:
            return self.extractor.needs_special_tokens
        if (reader := self.metric.scorer.reader) is None:
            return False
        if reader.tokenizer is None:
            # A metric of the predictions alone counts ids, as TRL's repetition penalty does, unless it asks for words.
            return self.column is None and not reader.needs_text
        if reader.answer_after is not None:
            return True
        # The metric warns of a thought that is scored as the answer, but only if it sees the tags.
        added: dict[str, int] = getattr(reader.tokenizer, "get_added_vocab", dict)()
        tags = {added[tag] for tag in TAGS if tag in added}
        return bool(tags) and any(
            not tags.isdisjoint(ids) and not reward_rows.has_separate_thought(f"completions[{row}]", completion)
            for row, (completion, ids) in enumerate(zip(completions, all_ids, strict=True))
        )


def _needs_ids(reader: Reader | None, reference: Any) -> bool:
    if isinstance(reference, list | tuple):
        return True
    if reader is None:
        return False
    # Only the ids show whether a completion ended or was cut off.
    return (reader.keep_eos and reader.tokenizer is not None) or (
        reference is None and isinstance(reader.answer_after, int)
    )


def _text(where: str, completion: Any, reader: Reader | None) -> str:
    """A completion's text. If TRL has parsed the thought out, the marker that the metric looks for is put back."""
    text, marker = reward_rows.content(where, completion), reader and reader.answer_after
    return marker + text if isinstance(marker, str) and reward_rows.has_separate_thought(where, completion) else text


def _last_turn(ids: Any, completion: Any, reader: Reader | None) -> Any:
    """With tool calls, a completion's ids hold several messages, and the metric would stop at the first one's EOS."""
    if reader is None or reader.answer_after is None or not isinstance(completion, list | tuple) or len(completion) < 2:
        return ids
    return ids[max((at + 1 for at in range(len(ids) - 1) if ids[at] in reader.eos), default=0) :]
