"""Row flags: facts about a row that only its values show. They are counted on the device, and reported with the score.

`kernels/constants.py` names their bits.
"""

import operator
from collections.abc import Sequence

from tgmetrics_gpu._warnings import ScoreError, warn
from tgmetrics_gpu.inputs import masks
from tgmetrics_gpu.kernels import constants as bits
from tgmetrics_gpu.ops.rowwise.flags import refusals

_REFUSALS = {
    bits.BAD_MASKS: f"A mask held a negative number, or floats that are no mask of 0 and 1. {masks.ADVICE}",
    bits.BAD_PROMPT_LENGTH: (
        "{rows} had a `prompt_length` below 0 or past the end of the row. Pass the number of columns of `preds` that "
        "hold the prompt, or leave it out if `preds` holds only the completions."
    ),
    bits.PROMPT_IN_TEXT: (
        "{rows} had a text that begins as the tokenizer's chat template begins a prompt, so the prompt would be "
        "scored. For the output of `generate`, pass `prompt_length=inputs.input_ids.shape[1]`. For references, pass "
        "only the answers, or a `target_mask`."
    ),
    bits.OTHER_REFERENCES: (
        "{rows} had the `sample_ids` of a row with other references, and would be left out as a repeat. Number the "
        "rows over the whole data set, and not within each batch or rank."
    ),
    bits.UNKNOWN_IN_TARGET: (
        "{rows} of `target` had the tokenizer's unknown token, or an id past its vocabulary, so most references have "
        "lost some of their text. Pass the references as strings, and check that the ids come from this tokenizer."
    ),
    bits.PROBABILITIES: (
        "{rows} had logits that are probabilities: none is negative, and they add up to 1. Pass the logits "
        "themselves, or the logarithms of the probabilities."
    ),
    bits.POSITIVE_LOG_PROB: (
        "{rows} had a log-probability above 0. If those are losses, negate them; if they are probabilities, take "
        "their logarithm."
    ),
    bits.MASK_AS_TARGET: "{rows} of `target` held only 0 and 1, and no other token id. Pass a mask as `mask=`.",
    bits.UNREADABLE: (
        "{rows} had a reference that the encoder cannot read: much of it became the unknown token. Pass the text's "
        "`lang`, or a `model_name_or_path` that knows its language."
    ),
    bits.NOT_LATIN: (
        "{rows} had a reference that is mostly not in Latin letters, and the default encoder is for English. Pass the "
        "text's `lang`, or a `model_name_or_path`."
    ),
    bits.FOREIGN_IDS: (
        "{rows} had ids that do not come from the encoder's own tokenizer. Pass the `tokenizer` that made them, or "
        "pass strings."
    ),
    bits.OUTDATED: (
        "The loaded state was saved by an earlier release, which scored its rows in a way that has been corrected "
        "since. Score them again. To go on with the earlier word rule and with thoughts left in, load the same "
        "checkpoint into a metric with `answer_after=False` and that rule as `tokenize`, such as '13a' for BLEU."
    ),
}
_WARNINGS = {
    bits.NO_REFERENCE: "{rows} had no reference with any token, and did not count towards the corpus score.",
    bits.PRED_CUT: (
        "{rows} of `preds` had real tokens after the EOS that ends the row, which were not scored. "
        "If a prompt was left in, pass `prompt_length`; if they are padding, pass `pad_id`. After `pred_mask` or "
        "`prompt_length` even a leading EOS ends the row: if a model such as BART starts with one, skip it too."
    ),
    bits.TARGET_CUT: (
        "{rows} of `target` had real tokens after the EOS that ends a reference, which were not scored. "
        "If a prompt was left in, pass `target_mask`; if they are padding, pass `pad_id`."
    ),
    bits.CONFLICTING_ID: (
        "{rows} had the `sample_ids` of another row but other contents, and only one row of each id counted. "
        "That is expected if repeated rows were sampled anew. Otherwise, number rows over the whole data set; "
        "with `num_return_sequences`, give one id for each row of `target`."
    ),
    bits.UNKNOWN_IN_TARGET: (
        "{rows} of `target` had the tokenizer's unknown token, or an id past its vocabulary, so part of a "
        "reference was lost. Pass the references as strings, and check that the ids come from this tokenizer."
    ),
    bits.PROMPT_IN_TEXT: (
        "{rows} had a text that begins as the tokenizer's chat template begins a prompt. If that is a prompt and not "
        "what the model wrote, pass `prompt_length`."
    ),
    bits.TRUNCATED: "{rows} had a text past the encoder's `max_length`, which was truncated.",
    bits.NO_ANSWER: (
        "{rows} had a text that counted as empty, because it has no answer: its thought never ends, or it lacks the "
        "`answer_after` marker. Generation may have stopped too early. If the tag is a special token, keep it when you "
        "decode, or pass ids with `tokenizer`."
    ),
}
_counts_of_refusals, _counts_of_warnings = operator.itemgetter(*_REFUSALS), operator.itemgetter(*_WARNINGS)


def count_rows(count: int) -> str:
    return f"{count:,} row{'' if count == 1 else 's'}"


def refuse(counts: Sequence[int]) -> None:
    """Raise ScoreError if the counters show that there can be no right score."""
    if 0 < counts[bits.IN_WORDS] < counts[bits.SCORED]:
        raise ScoreError(
            f"Of {counts[bits.SCORED]:,} rows, {counts[bits.IN_WORDS]:,} were scored as words and the rest as ids, "
            "on other ranks or in a merged state. Pass strings everywhere, ids everywhere, or a `tokenizer`."
        )
    for flag in refusals(counts) if any(_counts_of_refusals(counts)) else ():
        message = _REFUSALS[flag].format(rows=count_rows(counts[flag]))
        raise ScoreError(f"{message} A metric that has counted these needs a `reset()`.")


def warnings_for(counts: Sequence[int], *expected: int) -> dict[int, str]:
    """A message for each flag that some row has, except the `expected` ones. Call `refuse` first."""
    found = [flag for flag in _WARNINGS if counts[flag] and flag not in expected]
    return {flag: _WARNINGS[flag].format(rows=count_rows(counts[flag])) for flag in found}


def report(counts: Sequence[int], *expected: int) -> None:
    if any(_counts_of_warnings(counts)):
        for flag, message in warnings_for(counts, *expected).items():
            warn(message, subject=_WARNINGS[flag])
