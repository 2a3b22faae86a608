"""A sweep's words for the row flags that the core counts. They name the command's flags, and the file at fault."""

from tgmetrics_gpu._warnings import ScoreError
from tgmetrics_gpu.core import Scorer, flags
from tgmetrics_gpu.core.flags import count_rows
from tgmetrics_gpu.kernels import constants as bits

_NOT_LOG_PROBS = "its log-probabilities have a NaN, or a value above 0. If they are losses, negate them."
_OTHER_ENCODER = "Name the language with --set bert_score.lang=CODE, or a model with bert_score.model_name_or_path."
_AS_TEXT = "Give the references as text, and check that the ids come from this --tokenizer."
_REFUSALS = {
    bits.PROMPT_IN_TEXT: "{rows} began with the tokenizer's chat template. Cut the prompts off before saving.",
    bits.UNKNOWN_IN_TARGET: "{rows} had the tokenizer's unknown token, so most references have lost text. " + _AS_TEXT,
    bits.POSITIVE_LOG_PROB: _NOT_LOG_PROBS,
    bits.UNREADABLE: "{rows} had a reference of which much became the encoder's unknown token. " + _OTHER_ENCODER,
    bits.NOT_LATIN: "{rows} had a reference in other letters than those of the English encoder. " + _OTHER_ENCODER,
    bits.FOREIGN_IDS: "{rows} had ids that are not the encoder's own. Name the tokenizer that made them: --tokenizer.",
}
_AFTER_EOS = "had real tokens after the EOS, which were not scored. Cut any prompt off before saving, or pass --pad-id."
_OF_REFERENCES = (bits.TARGET_CUT, bits.UNKNOWN_IN_TARGET)
_WARNINGS = {
    bits.NO_REFERENCE: "had no reference with any token, and did not count.",
    bits.PRED_CUT: _AFTER_EOS,
    bits.TARGET_CUT: _AFTER_EOS,
    bits.PROMPT_IN_TEXT: "began as the tokenizer's chat template begins a prompt. If that is one, cut it off.",
    bits.TRUNCATED: "had a text past the encoder's `max_length`, which was truncated.",
    bits.UNKNOWN_IN_TARGET: "had the tokenizer's unknown token, so part of a reference was lost. " + _AS_TEXT,
    bits.NO_ANSWER: (
        "had a text that counted as empty, because its thought never ends or it lacks the --answer-after marker. "
        "Generation may have stopped too early. If the tag is a special token, keep it when you decode."
    ),
}


def check(scorer: Scorer, sums: list[int]) -> list[tuple[bool, str]]:
    """Raise ScoreError if the sums give no right score. Returns each warning, and whether it is of the references."""
    for flag in (flag for flag in flags.refusals(sums) if flag in _REFUSALS):
        raise ScoreError(_REFUSALS[flag].format(rows=count_rows(sums[flag])))
    flags.refuse(sums)
    try:
        own = scorer.check(sums[bits.COUNTERS :], sums[: bits.COUNTERS])
    except ValueError as error:
        raise ScoreError(_NOT_LOG_PROBS if scorer.reader.takes == "logits" else error) from None
    if not sums[bits.SCORED]:
        has_references = scorer.reader.takes == "text" and scorer.reader.needs_references
        raise ScoreError(f"no row has {'a reference with ' * has_references}a token that it counts.")
    found = [
        (flag in _OF_REFERENCES, f"{count_rows(sums[flag])} {_WARNINGS[flag]}") for flag in _WARNINGS if sums[flag]
    ]
    return [(False, own), *found] if own else found
