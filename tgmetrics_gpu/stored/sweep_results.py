"""Whether a sweep's result that an earlier release saved still holds. The system's rows show that."""

from typing import Any

import numpy as np
import torch

from tgmetrics_gpu.core import Scorer
from tgmetrics_gpu.core.signature import all_settings
from tgmetrics_gpu.kernels.constants import ASCII_SCRIPT, LARGEST_LOSS, REFUSED_IF_ANY, REFUSED_IF_MOST, UNSPACED_SCRIPT
from tgmetrics_gpu.ops.words.split import count_letters, script_of
from tgmetrics_gpu.stored.states import earlier_digests
from tgmetrics_gpu.text import texts
from tgmetrics_gpu.text.rules import BY_SCRIPT
from tgmetrics_gpu.text.scripts import letter_scripts
from tgmetrics_gpu.text.words import BY_SCRIPT_PREFIX

_REFUSED = sum(1 << flag for flag in (*REFUSED_IF_ANY, *REFUSED_IF_MOST))


def reusable_digests(scorer: Scorer) -> list[str]:
    """The digests under which earlier releases saved results that may still hold."""
    digests = [] if scorer.revision else earlier_digests(scorer)
    is_ctc = scorer.reader.takes == "text" and scorer.reader.blank
    return digests[-1:] if is_ctc else digests  # The first release took a CTC tokenizer's frames for text.


def log_probs_hold(scorer: Any, rows: list[Any], device: torch.device) -> bool:
    """Whether they score as they did. A server's -9999 counted as a number, and now stands for minus infinity."""
    batch = scorer.reader.read_log_probs(rows, None, {}, device)
    return not any((part.outputs <= -LARGEST_LOSS).any() for part in getattr(batch, "batches", [batch]))


def texts_hold(scorer: Any, preds: Any, target: Any, is_text: bool, device: torch.device) -> bool:
    """Whether a batch of texts or of ids scores as it did."""
    # Ids can hold a prompt, and an encoder can be unable to read a text. Neither was refused.
    if not is_text or scorer.reader.runs_model:
        flags, _ = scorer.reader.flagged_pairs(scorer.reader.read(preds, target, {}, device))
        if (flags & _REFUSED).any():
            return False
    target, tokenizer = [[]] * len(preds) if target is None else target, scorer.reader.tokenizer
    if is_text:
        return _have_same_words(scorer, preds, [[text or "" for text in row] for row in target])
    if tokenizer is None:  # Bare ids have no words, but a marker now cuts references too.
        marker = scorer.reader.answer_after
        return type(marker) is not int or not any(marker in ids for row in target for ids in row)

    def decoded(row: Any, skip: bool) -> str:
        if isinstance(row, str):
            return row
        ids = np.asarray(row, np.int64)
        return tokenizer.decode(ids[ids >= 0].tolist(), skip_special_tokens=skip)

    # A thought's tags may be special tokens, but the letters of those would hide a text's script.
    return all(
        _have_same_words(
            scorer, [decoded(row, skip) for row in preds], [[decoded(ids, skip) for ids in row] for row in target]
        )
        for skip in (True, False)
    )


def _have_same_words(scorer: Any, predictions: list[str], references: list[list[str]]) -> bool:
    """Whether earlier releases found the same words in these rows."""
    reader, settings = scorer.reader, all_settings(scorer)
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
