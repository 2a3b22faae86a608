"""Rewards with the signatures that verl and OpenRLHF call."""

import bisect
import re
import unicodedata
from collections.abc import Callable, Sequence
from typing import Any, cast

import torch

from tgmetrics_gpu import _checks
from tgmetrics_gpu._warnings import ScoreError
from tgmetrics_gpu.integrations import thoughts
from tgmetrics_gpu.integrations.reward.function import Extract, Reward, reward_function
from tgmetrics_gpu.text.tokenizers import listed_specials

# How the tokens that end or pad a response are spelled, for a metric that has no tokenizer to ask.
_END_TOKEN = re.compile(r"(<[|\uff5c][^<>]+>|\[\|\w+\|\]|</s>|<(seed:)?eos>|<pad>|<end_of_turn>|<turn\|>)\Z")
_LONGEST_TOKEN = 64
# A shorter end of a prompt could be found in its query by chance.
_SHORTEST_MATCH = 8


def verl_reward(metric: torch.nn.Module, *, extract: Extract = None) -> Callable[..., Any]:
    """verl's `compute_score`, for its reward managers that score one response a call and for `batch`.

    The arguments, and the forms of `ground_truth`, are those of `reward_function`. A row without a reference earns
    what a wholly wrong answer does: 0, or -1 under an error rate.

    Example:
        >>> import tgmetrics_gpu as tg
        >>> compute_score = verl_reward(tg.AnswerMatch())
        >>> compute_score(data_source="gsm8k", solution_str="So it is 1,200.", ground_truth="1200")
        1.0
    """
    return _VerlReward(metric, extract, "ground_truth")


def openrlhf_reward(metric: torch.nn.Module, *, extract: Extract = None) -> Callable[..., dict[str, Any]]:
    """OpenRLHF's `reward_func`. It scores each query's response, without the prompt and the end token.

    The arguments and rewards are those of `verl_reward`. The result's `scores`, by which OpenRLHF filters prompts in
    the range from 0 to 1, are the rewards, or for an error rate the share that is right.

    Example:
        >>> import tgmetrics_gpu as tg
        >>> reward_func = openrlhf_reward(tg.AnswerMatch())
        >>> reward_func(["Is it 7? No.</s>", "3 + 4? 7</s>"], ["Is it 7?", "3 + 4?"], ["7", "7"])["rewards"]
        tensor([0., 1.])
    """
    return _OpenRLHFReward(metric, extract, "labels")


class _Adapter:
    """A class, since verl's `prime` manager pickles the function for its workers."""

    def __init__(self, metric: torch.nn.Module, extract: Extract, column: str) -> None:
        self.reward = cast(Reward, reward_function(metric, reference_column=column, extract=extract))
        self.column, self.__name__ = column, self.reward.__name__
        self.worst = 0.0 if metric.higher_is_better else -1.0

    def rewards(self, responses: Sequence[str], references: Sequence[Any], prompts: Any = None) -> list[float]:
        rewards = self.reward(completions=responses, prompts=prompts, **{self.column: references})
        return [self.worst if reward is None else reward for reward in rewards]


class _VerlReward(_Adapter):
    def __call__(
        self, data_source: Any = None, solution_str: Any = None, ground_truth: Any = None, *_: Any, **others: Any
    ) -> float | list[float]:
        if "solution_strs" in others:
            return self.rewards(others["solution_strs"], others["ground_truths"])
        return self.rewards([solution_str], [ground_truth])[0]


class _OpenRLHFReward(_Adapter):
    def __init__(self, metric: torch.nn.Module, extract: Extract, column: str) -> None:
        super().__init__(metric, extract, column)
        tokenizer = self.reward.metric.scorer.reader.tokenizer
        self.special_tokens = [thoughts.decode([id], tokenizer) for id in listed_specials(tokenizer)]

    def __call__(self, queries: Sequence[str], prompts: Sequence[str], labels: Sequence[Any], **_: Any) -> dict:
        if isinstance(queries, str) or len(queries) != len(prompts):
            raise ValueError(f"`queries` must be a list with a string for each prompt, got {_checks.show(queries)}.")
        responses = [self._without_end(_response(*pair)) for pair in zip(queries, prompts, strict=True)]
        rewards = torch.tensor(self.rewards(responses, labels, prompts))
        return {"rewards": rewards, "scores": (rewards - self.worst).clamp(min=0), "extra_logs": {}}

    def _without_end(self, response: str) -> str:
        """OpenRLHF decodes the special tokens too. One that `extract` looks for stays."""
        sought = self.reward.extractor.spelled if self.reward.extractor else ""
        while True:
            response = response.rstrip()
            known = _END_TOKEN.search(response[-_LONGEST_TOKEN:])
            token = known[0] if known else next(filter(response.endswith, self.special_tokens), "")
            if token in sought:
                return response
            response = response.removesuffix(token)


def _response(query: str, prompt: str) -> str:
    """What follows the prompt in a query, which OpenRLHF decodes from the ids of both.

    There the prompt may have lost its start, gained a BOS or an image's tokens, or changed its spaces or Unicode form.
    """
    if query.startswith(prompt):
        return query[len(prompt) :]

    def letters(text: str) -> list[tuple[int, str]]:
        parts = ((at, unicodedata.normalize("NFKD", char)) for at, char in enumerate(text))
        return [(at, letter) for at, part in parts for letter in part if not letter.isspace()]

    places = letters(query)
    whole, wanted = ("".join(letter for _, letter in side) for side in (places, letters(prompt)))
    ending = wanted[bisect.bisect_left(range(len(wanted)), True, key=lambda start: wanted[start:] in whole) :]
    if len(ending) < min(len(wanted), _SHORTEST_MATCH):
        raise ScoreError(f"The query {_checks.show(query)} does not hold its prompt, so its response cannot be found.")
    return query[places[whole.index(ending) + len(ending) - 1][0] + 1 :] if ending else query
