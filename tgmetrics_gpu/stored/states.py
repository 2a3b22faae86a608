"""The keys under which earlier releases stored a metric's state, and whether that state still holds.

They had one word rule for all scripts, and cut a thought only from predictions, and only on request.
"""

from collections.abc import Callable, Sequence
from typing import Any

from tgmetrics_gpu.core.scorer import Scorer
from tgmetrics_gpu.core.signature import all_settings, hash_settings
from tgmetrics_gpu.kernels.constants import COUNTERS, IN_WORDS, SCORED
from tgmetrics_gpu.text.words import BY_SCRIPT_PREFIX

# The row flags with which release 0.1 warned of a score that was wrong.
_LOST_LETTERS, _UNSPACED, _PRED_REASONING, _TARGET_REASONING, _MARKER_IN_TARGET = 8, 10, 13, 14, 16


def earlier_digests(scorer: Scorer) -> list[str]:
    """The first release's digest of the scorer's options, and then release 0.1's if that differs."""
    settings = _first_release_settings(scorer), all_settings(scorer)
    return list(dict.fromkeys(hash_settings(scorer.name, _as_described_then(each)) for each in settings))


def _first_release_settings(scorer: Scorer) -> dict[str, Any]:
    return scorer.settings() | (scorer.reader.first_release_settings or scorer.reader.settings)


def _as_described_then(settings: dict[str, Any]) -> dict[str, Any]:
    described = {name: value for name, value in settings.items() if (name, value) != ("after", "no")}
    return described | ({"tok": settings["tok"].removeprefix(BY_SCRIPT_PREFIX)} if "tok" in settings else {})


def is_outdated(scorer: Scorer, counts: Sequence[int], sum_rows: Callable[[], list[int]]) -> bool:
    """Whether today's code would score the rows of an earlier release's state differently, as far as the state shows.

    Args:
        scorer: Of the metric that loads the state.
        counts: How many rows have each flag.
        sum_rows: Gives the counters and statistics of all rows.
    """
    if scorer.revision and (counts[IN_WORDS] if scorer.name == "squad" else any(counts)):
        return True
    settings = all_settings(scorer)
    rule, marker = settings.get("tok", ""), settings.get("after")
    is_default = rule.startswith(BY_SCRIPT_PREFIX)
    if (is_default or "unicode" in (rule, settings.get("words"))) and (counts[_LOST_LETTERS] or counts[_UNSPACED]):
        return True
    if marker is None and scorer.name != "repetition" and (counts[_PRED_REASONING] or counts[_TARGET_REASONING]):
        return True
    if marker not in (None, "no") and counts[_MARKER_IN_TARGET]:
        return True
    return (
        scorer.name == "bleu" and is_default and counts[IN_WORDS] > 0 and _are_clauses(sum_rows(), settings["n_gram"])
    )


def _are_clauses(sums: list[int], n_gram: int) -> bool:
    """Whether BLEU's sums look like those of whole clauses taken for words, which the first release did not flag.

    The references then average under three words, and no n-gram of the highest order matches. English that looks like
    that has no meaningful BLEU to lose.
    """
    _, target_length, *matches = sums[COUNTERS : COUNTERS + 2 + n_gram]
    return n_gram > 2 and target_length < 3 * sums[SCORED] and not matches[-1]
