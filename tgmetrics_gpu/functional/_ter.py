"""Translation edit rate, as sacrebleu computes it."""

import functools
import re
from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from typing_extensions import TypedDict, Unpack

from tgmetrics_gpu import _checks, ops
from tgmetrics_gpu._options import Default, lists_options
from tgmetrics_gpu.core import FunctionOptions, evaluate_function
from tgmetrics_gpu.core.formulas import Formula, Totals, samples_in
from tgmetrics_gpu.core.scorer import OptionTypes, StepScorer
from tgmetrics_gpu.functional._error_rates import RateSettings
from tgmetrics_gpu.inputs import Batch, InputOptions, Reader, Texts, WordRule
from tgmetrics_gpu.ops.rowwise.batch import Counted
from tgmetrics_gpu.ops.rowwise.rows import NoSettings, scores_step, statistics_step
from tgmetrics_gpu.ops.rowwise.steps import (
    Output,
    Row,
    Vector,
    fixed_share,
    minimum,
    nan_where,
    ratio,
    read,
    read_fixed,
    real,
    where,
    write,
    write_fixed,
    write_score,
)
from tgmetrics_gpu.ops.runtime.transfers import read_back, to_device
from tgmetrics_gpu.text.host_rules import HostRule

MAX_WORDS = 16_384
# The statistics. Before these comes the mean length of the references, in fixed point.
EDITS, LENGTH = 2, 3

_ESCAPES = ("\n-", ""), ("\n", " "), ("&quot;", '"'), ("&amp;", "&"), ("&lt;", "<"), ("&gt;", ">")
_SYMBOL = re.compile(r"([!-&(-+/:-@\[-`{-~])")
_AFTER_NO_DIGIT, _BEFORE_NO_DIGIT = re.compile(r"[^0-9][.,]"), re.compile(r"[.,][^0-9]")
_HYPHEN = re.compile(r"-(?<=[0-9]-)")
_PUNCTUATION = '.,?:;!"()'
_ASIAN_PUNCTUATION = (
    r"\u3001\u3002\u3008-\u3011\u3014-\u301f\u30fb\uff01\uff02\uff08\uff09\uff0c\uff0e\uff1a\uff1b\uff1f\uff61-\uff65"
)
# Kana are not among these, since sacrebleu's rules for them never apply.
_ASIAN = rf"([\u2e80-\u2eff\u31c0-\u31ef\u3200-\u4dbf\u4e00-\u9fff\uf900-\ufaff\ufe30-\ufe4f{_ASIAN_PUNCTUATION}])"


class TerOptions(TypedDict, total=False):
    normalized: Annotated[bool | None, Default(None)]
    no_punct: Annotated[bool | None, Default(None)]
    asian_support: Annotated[bool | None, Default(None)]
    case_sensitive: Annotated[bool | None, Default(None)]


def _tercom(text: str, normalized: bool = False, no_punct: bool = False, asian_support: bool = False) -> str:
    """The words that Tercom makes of a text, with white space between them."""
    if normalized:
        text = text.rstrip()
        for escaped, plain in _ESCAPES:
            text = text.replace(escaped, plain)
        text = " ".join(_SYMBOL.split(f" {text} ")).replace("'s ", " 's ")
        text = _AFTER_NO_DIGIT.sub(lambda pair: " ".join(pair[0]) + " ", text)
        text = _HYPHEN.sub(" - ", _BEFORE_NO_DIGIT.sub(lambda pair: " " + " ".join(pair[0]), text))
        if asian_support:
            text = " ".join(re.split(_ASIAN, text))
    return re.sub(f"[{_PUNCTUATION}{_ASIAN_PUNCTUATION * asian_support}]", "", text) if no_punct else text


class TerCounts(NamedTuple):
    edits: Vector
    lengths: Vector
    ref_lengths: Vector
    """Of all a row's references together."""
    references: Vector


@statistics_step
def _statistics(out: Output, row: Row, counts: TerCounts, settings: NoSettings) -> None:
    write_fixed(out, 0, 1, fixed_share(read(counts.ref_lengths, row), read(counts.references, row)))
    write(out, EDITS, read(counts.edits, row))
    write(out, LENGTH, read(counts.lengths, row))


@scores_step
def _formula(out: Output, row: Row, counts: Totals, settings: RateSettings) -> None:
    edits, length = read(counts.statistics, row, EDITS), read_fixed(counts.statistics, row, 0, 1)
    rate = where(length > 0, ratio(edits, length), real(minimum(edits, 1)))
    write_score(out, 0, nan_where(samples_in(counts, row) < settings.needs_samples, rate))


class _TerReader(Reader):
    scores_empty_references = True


class TerScorer(StepScorer[Reader]):
    name, options, size, higher_is_better = "ter", OptionTypes(TerOptions), 4, False

    def __init__(self, inputs: InputOptions, own: TerOptions) -> None:
        given = {name: _checks.flag(name, value) for name, value in own.items() if value is not None}
        rule = WordRule("none", not given.get("case_sensitive"), by_script=not given)
        case_sensitive = given.pop("case_sensitive", None)
        if case_sensitive is not None and inputs.get("lowercase") == case_sensitive:
            raise ValueError("`case_sensitive` and `lowercase` contradict each other. Pass one of them.")
        needs_text = next((f"`{name}=True`" for name in ("normalized", "no_punct") if given.get(name)), None)
        self._splitting: dict[str, Any] = {name: True for name, value in given.items() if value and needs_text}
        if needs_text:
            if inputs.get("tokenize") is not None:
                raise ValueError(f"{needs_text} and `tokenize` each choose the word rule. Pass one of them.")
            split = functools.partial(_tercom, **self._splitting)
            # sacrebleu normalises references twice, which makes more words of some, such as `it's.`
            rule = rule._replace(tokenize=HostRule("tercom", split, "normalized" in self._splitting))
        super().__init__(_TerReader(inputs, rule, needs_text=needs_text))

    def settings(self, unit: str | None = None) -> dict[str, Any]:
        return dict(self._splitting)

    def counted(self, batch: Batch) -> Counted:
        preds, refs = batch.pairs
        for name, rows in zip(batch.sides, batch.pairs, strict=True):
            if (longest := read_back(rows.lengths).numpy().max(initial=0)) > MAX_WORDS:
                raise ValueError(
                    f"`{name}` has a row of {longest:,} {batch.unit}, and TER's limit is {MAX_WORDS:,}. "
                    "Score sentences or paragraphs as rows."
                )
        edits, references = ops.count_shifted_edits(self.backend, preds, refs), refs.lengths.count_nonzero(1)
        if self._splitting:  # A reference that has lost all its words, such as `...`, still counts.
            written = to_device(np.array(list(map(len, batch.strings()[1])), np.int64), batch.device)
            edits, references = torch.where(written > references, edits.minimum(preds.lengths), edits), written
        counts = TerCounts(edits, preds.lengths, refs.lengths.sum(1), references)
        return Counted(counts, NoSettings(), _statistics, batch.flags())

    def formula(self, per_sample: bool) -> Formula:
        return Formula(_formula, RateSettings(int(not per_sample)))

    def details(self, sums: Sequence[int]) -> dict[str, Any]:
        return {"edits": sums[EDITS], "pred_length": sums[LENGTH], "target_length": read_fixed([sums], 0, 0, 1)}


class _Arguments(TerOptions, FunctionOptions): ...


@lists_options
def ter(preds: Texts, target: Texts, **options: Unpack[_Arguments]) -> Tensor:
    """Translation edit rate, equal to sacrebleu's divided by 100. Lower is better, and it can exceed 1.

    It counts word edits and shifts of blocks to each row's nearest reference, over the mean length of the row's
    references. An empty reference beside others is absent, like None in sacrebleu. The search runs on the host, and
    takes rows of up to 16,384 words.

    Words are split at white space and lowercased, and in scripts without spaces each letter is a word. Passing any of
    the next four options, even as False, selects sacrebleu's words for every script. A sweep's `--tokenize` does not
    reach TER.

    Args:
        preds: Token ids or strings, as in `bleu`.
        target: One or more references for each prediction. With no reference words at all, any edit gives 1.
        normalized: Split punctuation and `'s` from words, and decode four XML entities.
        no_punct: Delete `.,?:;!"()`.
        asian_support: With `normalized`, split Chinese characters and Asian punctuation; with `no_punct`, delete that.
        case_sensitive: Keep the case.
        reduction: `corpus` for one score, or `none` for `[B]` scores.
        **options: The input options, and those of `update`.

    Example:
        >>> ter(["on the mat the cat sat"], ["the cat sat on the mat"])
        tensor(0.1667)
    """
    return evaluate_function(ter, TerScorer, preds, target, options)
