"""What release 0.1 did otherwise, by which its stored results are found, and told from those that no longer hold."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from tgmetrics_gpu.inputs import Reader
from tgmetrics_gpu.kernels.constants import ASCII_SCRIPT, COUNTERS, IN_WORDS, SCORED, UNSPACED_SCRIPT
from tgmetrics_gpu.ops.words.split import count_letters, script_of
from tgmetrics_gpu.text import texts
from tgmetrics_gpu.text.rules import BY_SCRIPT
from tgmetrics_gpu.text.scripts import letter_scripts
from tgmetrics_gpu.text.words import BY_SCRIPT_PREFIX

# Like a scorer's `revision`, for how every metric reads text. Release 0.1 had one word rule for all scripts, and cut
# a thought only from predictions, and only on request.
READER_REVISION = 1
# The row flags with which release 0.1 warned of a score that was wrong.
_LOST_LETTERS, _UNSPACED, _PRED_REASONING, _TARGET_REASONING, _MARKER_IN_TARGET = 8, 10, 13, 14, 16


def settings_in_0_1(settings: dict[str, Any]) -> dict[str, Any]:
    """How that release described the same options."""
    described = {name: value for name, value in settings.items() if (name, value) != ("after", "no")}
    return described | ({"tok": settings["tok"].removeprefix(BY_SCRIPT_PREFIX)} if "tok" in settings else {})


def is_outdated(scorer: Any, counts: Sequence[int], sum_rows: Callable[[], list[int]]) -> bool:
    """Whether today's code would score the rows of an earlier release's state differently, as far as the state shows.

    Args:
        scorer: Of the metric that loads the state.
        counts: How many rows have each flag.
        sum_rows: Gives the counters and statistics of all rows.
    """
    if scorer.revision and (counts[IN_WORDS] if scorer.name == "squad" else any(counts)):
        return True
    settings = scorer.settings()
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


def are_read_alike(
    reader: Reader, settings: dict[str, Any], predictions: list[str], references: list[list[str]]
) -> bool:
    """Whether that release found the same words in these rows."""
    all_references = [text for row in references for text in row]
    sides = {"target": all_references} | ({} if isinstance(reader.answer_after, str) else {"preds": predictions})
    if any(texts.cut(strings, reader.search(name))[0] != strings for name, strings in sides.items()):
        return False
    if reader.normalizer is not None:
        return False  # It was applied before the scripts are told, and the result is not at hand.

    choosing = ["".join(row) for row in references] if reader.needs_references else predictions
    rule = settings.get("tok", "")
    if rule.startswith(BY_SCRIPT_PREFIX):
        rules = BY_SCRIPT[rule.removeprefix(BY_SCRIPT_PREFIX)]
        scripts = script_of(_letters(choosing)).unique().tolist()
        if any(rules[script] != rules[ASCII_SCRIPT] for script in scripts):
            return False
    # The rule `unicode` took only Han and kana singly.
    return (
        "unicode" not in (rule, settings.get("words")) or not _letters(predictions + choosing)[:, UNSPACED_SCRIPT].any()
    )


def _letters(strings: list[str]) -> torch.Tensor:
    """The letters of each script in each string that is not ASCII."""
    strings = [string for string in strings if not string.isascii()]
    text = texts.from_strings("", strings, (len(strings),), torch.device("cpu")).text
    return count_letters(text, letter_scripts())
