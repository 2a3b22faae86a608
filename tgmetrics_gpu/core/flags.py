"""Row flags: facts about a row that only its values show. They are counted on the device, and reported with the score.

`kernels/constants.py` names their bits.
"""

from collections.abc import Sequence

from tgmetrics_gpu._warnings import ScoreError, warn
from tgmetrics_gpu.inputs import masks
from tgmetrics_gpu.kernels import constants as bits

_REFUSALS = {
    bits.BAD_MASKS: f"In {{count}} of the batches, a mask held values other than 0 and 1. {masks.ADVICE}",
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
    bits.OUTDATED: "The loaded state was scored by an earlier release, in a way that has been corrected since.",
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
    bits.TRUNCATED: "{rows} had a text past the encoder's `max_length`, which was truncated.",
    bits.LOST_LETTERS: (
        "{rows} had letters outside a-z, which the `rouge` rule drops. A reference of those alone is absent. "
        "Pass `tokenize='unicode'` to score them, or `tokenize='char'` for a script without spaces, such as Thai."
    ),
    bits.UNSPACED: (
        "{rows} had a reference in a script without spaces, such as Chinese, Japanese or Thai, and the word rule took "
        "whole clauses for words. Pass `tokenize='zh'` for Chinese, `tokenize='char'` for any such script, or a "
        "function that splits its words. Fit any `table` with the same rule. In a metric without references, "
        "this concerns the predictions."
    ),
    bits.NO_ANSWER: (
        "{rows} of `preds` had no `answer_after` marker, and counted as empty. Generation may have stopped before the "
        "answer. If the marker is a special token, keep it when you decode, or pass ids with `tokenizer`."
    ),
    bits.PRED_REASONING: (
        "{rows} of `preds` had a reasoning tag such as </think> that the references lack, so the thought was scored "
        "as part of the answer. Pass `answer_after` with the tag that ends the thought, as in "
        "`answer_after='</think>'`; a reward also takes `extract`."
    ),
    bits.MARKER_IN_TARGET: (
        "{rows} of `target` had the `answer_after` marker too. References are not cut, so their thoughts were scored "
        "as part of the answer. Pass only what follows the marker."
    ),
}


def count_rows(count: int) -> str:
    return f"{count:,} row{'' if count == 1 else 's'}"


def refusals(counts: Sequence[int]) -> list[int]:
    """The flags whose counters show that there can be no right score."""
    rows = counts[bits.SCORED] + counts[bits.NO_REFERENCE]
    in_any = [flag for flag in bits.REFUSED_IF_ANY if counts[flag]]
    return in_any + [flag for flag in bits.REFUSED_IF_MOST if 2 * counts[flag] > rows]


def refuse(counts: Sequence[int]) -> None:
    """Raise ScoreError if the counters show that there can be no right score."""
    if 0 < counts[bits.IN_WORDS] < counts[bits.SCORED]:
        raise ScoreError(
            f"Of {counts[bits.SCORED]:,} rows, {counts[bits.IN_WORDS]:,} were scored as words and the rest as ids, "
            "on other ranks or in a merged state. Pass strings everywhere, ids everywhere, or a `tokenizer`."
        )
    for flag in refusals(counts):
        message = _REFUSALS[flag].format(count=f"{counts[flag]:,}", rows=count_rows(counts[flag]))
        raise ScoreError(f"{message} A metric that has counted these needs a `reset()`.")


def report(counts: Sequence[int], *expected: int) -> None:
    """Warn about what the counters show, but for the `expected` flags. Call `refuse` first."""
    for flag, message in _WARNINGS.items():
        if (count := counts[flag]) and flag not in expected:
            warn(message.format(rows=count_rows(count)))
