"""A sweep's wording of the refusals and warnings in `core/flags.py`, where those name arguments that it lacks."""

from collections.abc import Iterator

import numpy as np

from tgmetrics_gpu._warnings import ScoreError
from tgmetrics_gpu.core import Scorer, flags
from tgmetrics_gpu.core.flags import count_rows
from tgmetrics_gpu.kernels import constants as bits

_NOT_LOG_PROBS = "its log-probabilities have a NaN, or a value above 0. If they are losses, negate them."
_OTHER_ENCODER = "Name the language with --set bert_score.lang=CODE, or a model with bert_score.model_name_or_path."
_REFUSALS = {
    bits.PROMPT_IN_TEXT: "{rows} began with the tokenizer's chat template. Cut the prompts off before saving.",
    bits.UNKNOWN_IN_TARGET: (
        "{rows} had the tokenizer's unknown token, or an id past its vocabulary, so most references have lost some of "
        "their text. Give the references as text, and check that the ids come from this --tokenizer."
    ),
    bits.POSITIVE_LOG_PROB: _NOT_LOG_PROBS,
    bits.UNREADABLE: "{rows} had a reference of which much became the encoder's unknown token. " + _OTHER_ENCODER,
    bits.NOT_LATIN: "{rows} had a reference in other letters than those of the English encoder. " + _OTHER_ENCODER,
    bits.FOREIGN_IDS: "{rows} had ids that are not the encoder's own. Name the tokenizer that made them: --tokenizer.",
}
_AFTER_EOS = "had real tokens after the EOS, which were not scored. Cut any prompt off before saving, or pass --pad-id."
_OF_SYSTEM = {
    bits.PRED_CUT: "{rows} " + _AFTER_EOS,
    bits.NO_ANSWER: (
        "{rows} had a text that counted as empty, because its thought never ends or it lacks the --answer-after "
        "marker. Generation may have stopped too early. If the tag is a special token, keep it when you decode."
    ),
}
_OF_REFERENCES = {
    bits.TARGET_CUT: "{rows} " + _AFTER_EOS,
    bits.UNKNOWN_IN_TARGET: (
        "{rows} had the tokenizer's unknown token, or an id past its vocabulary, so part of a reference was lost. "
        "Give the references as text, and check that the ids come from this tokenizer."
    ),
}


def check(scorer: Scorer, sums: list[int]) -> list[str]:
    """Raise ScoreError if a metric's sums give no right score. Returns the warnings that `find` does not give."""
    for flag in (flag for flag in flags.refusals(sums) if flag in _REFUSALS):
        raise ScoreError(_REFUSALS[flag].format(rows=count_rows(sums[flag])))
    flags.refuse(sums)
    try:
        own = scorer.check(sums[bits.COUNTERS :], sums[: bits.COUNTERS])
    except ValueError as error:
        raise ScoreError(_NOT_LOG_PROBS if scorer.reader.takes == "logits" else error) from None
    return [*([own] if own else []), *flags.warnings_for(sums, *_OF_SYSTEM, *_OF_REFERENCES).values()]


def find(sums: np.ndarray, system: str, references: str) -> Iterator[tuple[str, str]]:
    """Yield `(path, message)` for each warning that the row flags in `sums` call for."""
    for path, messages in ((system, _OF_SYSTEM), (references, _OF_REFERENCES)):
        for flag, message in messages.items():
            if sums[flag]:
                yield path, message.format(rows=count_rows(int(sums[flag])))
