"""Word and character error rates, as jiwer computes them."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Annotated, Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor
from typing_extensions import TypedDict, Unpack

from tgmetrics_gpu import _checks, ops
from tgmetrics_gpu._options import Default, lists_options
from tgmetrics_gpu.core import FunctionOptions, evaluate_function
from tgmetrics_gpu.core.counting import Counting, CountingScorer
from tgmetrics_gpu.core.formulas import Formula, Totals, samples_in
from tgmetrics_gpu.core.scorer import OptionTypes
from tgmetrics_gpu.inputs import Batch, InputOptions, Reader, Texts, WordRule
from tgmetrics_gpu.ops.rowwise.batch import add_sample
from tgmetrics_gpu.ops.rowwise.pairs import PairMatches, read_pair
from tgmetrics_gpu.ops.rowwise.rows import NoSettings, scores_step, statistics_step
from tgmetrics_gpu.ops.rowwise.steps import (
    Int,
    Matrix,
    Output,
    Real,
    Row,
    Step,
    Vector,
    maximum,
    nan_where,
    ratio,
    read,
    write,
    write_score,
)
from tgmetrics_gpu.ops.runtime.rows import Pairs, Rows
from tgmetrics_gpu.ops.runtime.transfers import read_back, to_device
from tgmetrics_gpu.text.rules import CHARACTER_RULES

# The statistics. Only `breakdown` needs the last.
EDITS, REF_LENGTH, LENGTH, HITS = range(4)


class ErrorRateOptions(TypedDict, total=False):
    breakdown: Annotated[bool, Default(False)]


class EditCounts(NamedTuple):
    edits: Matrix
    lengths: Vector
    ref_lengths: Matrix


class BreakdownCounts(NamedTuple):
    usual: EditCounts
    hits: Vector


class RateSettings(NamedTuple):
    needs_samples: int = 1
    """Whether the rate of no samples is NaN, since 0 would be a perfect score."""


@Step
def _count(backend: str, pairs: Pairs, options: tuple) -> EditCounts:
    return EditCounts(ops.count_edits(backend, pairs), pairs.preds.lengths, pairs.refs.lengths)


@statistics_step
def _statistics(out: Output, row: Row, counts: EditCounts, settings: NoSettings) -> None:
    write(out, EDITS, read(counts.edits, row, 0))
    write(out, REF_LENGTH, read(counts.ref_lengths, row, 0))
    write(out, LENGTH, read(counts.lengths, row))


@statistics_step
def _statistics_with_hits(out: Output, row: Row, counts: BreakdownCounts, settings: NoSettings) -> None:
    _statistics(out, row, counts.usual, settings)
    write(out, HITS, read(counts.hits, row))


@Step
def _rate(edits: Int, ref_length: Int) -> Real:
    """Where the references are empty, it is the number of edits."""
    return ratio(edits, maximum(ref_length, 1))


@scores_step
def _formula(out: Output, row: Row, counts: Totals, settings: RateSettings) -> None:
    rate = _rate(read(counts.statistics, row, EDITS), read(counts.statistics, row, REF_LENGTH))
    write_score(out, 0, nan_where(samples_in(counts, row) < settings.needs_samples, rate))


@scores_step
def pair_score(out: Output, row: Row, counts: PairMatches, settings: NoSettings) -> None:
    """For `pairwise`: the rate of one pair. `counts.matches` holds the edits."""
    pair, _, ref_length = read_pair(counts, row)
    write_score(out, 0, _rate(read(counts.matches, 0, pair), ref_length))


add_sample(_statistics, _formula)


def _load_opcodes() -> Callable[..., Any]:
    try:
        from rapidfuzz.distance import Levenshtein
    except ImportError:
        raise ImportError("Alignments and `breakdown=True` need `pip install rapidfuzz`.") from None
    return Levenshtein.opcodes


def _as_lists(rows: Rows) -> Iterator[list[int]]:
    lengths, tokens = read_back(rows.lengths).flatten().tolist(), iter(rows.compact().tokens.tolist())
    return (list(itertools.islice(tokens, length)) for length in lengths)


def alignments(pairs: Pairs) -> Iterator[tuple[list[int], list[int], Any]]:
    """Each row's reference and prediction, and RapidFuzz's opcodes from the one to the other. It works on the host.

    Equally short alignments differ in their kinds of error, and RapidFuzz's is the one that jiwer takes.
    """
    opcodes = _load_opcodes()
    for sides in zip(_as_lists(pairs.refs), _as_lists(pairs.preds), strict=True):
        numbers: dict[int, int] = {}  # RapidFuzz compares hashes, which two large ids can share.
        yield *sides, opcodes(*([numbers.setdefault(token, len(numbers)) for token in side] for side in sides))


class _OneReferenceReader(Reader):
    scores_empty_references, most_references = True, 1

    def read(self, preds: Any, target: Any, options: Mapping[str, Any], default_device: torch.device) -> Batch:
        batch = super().read(preds, target, options, default_device)
        if (references := batch.sides["target"].shape[1]) > 1:
            raise ValueError(
                f"An error rate takes one reference for each prediction, but `target` has up to {references} in a row. "
                "Pass one of them, such as the first. If they are the words of one text, join them with spaces."
            )
        return batch


class ErrorRateScorer(CountingScorer):
    default_rule: ClassVar[WordRule]
    options, size, higher_is_better = OptionTypes(ErrorRateOptions), 3, False
    counting = Counting(_count, (), _statistics, NoSettings())

    def __init__(self, inputs: InputOptions, own: ErrorRateOptions) -> None:
        super().__init__(_OneReferenceReader(inputs, self.default_rule))
        self.breakdown = _checks.flag("breakdown", own["breakdown"])
        if self.breakdown:
            _load_opcodes()
            self.size, self.only_counts = HITS + 1, False
            self.counting = self.counting._replace(step=_statistics_with_hits)

    def settings(self, unit: str | None = None) -> dict[str, Any]:
        return {"breakdown": True} if self.breakdown else {}

    def counts(self, batch: Batch) -> EditCounts | BreakdownCounts:
        if not self.breakdown:
            return super().counts(batch)
        hits = [sum(run.size for run in opcodes.as_matching_blocks()) for *_, opcodes in alignments(batch.pairs)]
        return BreakdownCounts(super().counts(batch), to_device(np.array(hits, np.int64), batch.device))

    def formula(self, per_sample: bool) -> Formula:
        return Formula(_formula, RateSettings(int(not per_sample)))

    def details(self, sums: Sequence[int]) -> dict[str, Any]:
        figures = {"edits": sums[EDITS], "pred_length": sums[LENGTH], "target_length": sums[REF_LENGTH]}
        if self.breakdown:
            # A reference's word that is no hit was substituted or deleted, so the other edits are insertions.
            missed, wrong = sums[REF_LENGTH] - sums[HITS], sums[LENGTH] - sums[HITS]
            insertions, deletions = sums[EDITS] - missed, sums[EDITS] - wrong
            figures.update(
                hits=sums[HITS], substitutions=missed - deletions, deletions=deletions, insertions=insertions
            )
        return figures


class WordErrorScorer(ErrorRateScorer):
    name, default_rule = "wer", WordRule("none", False, by_script=True)


class CharErrorScorer(ErrorRateScorer):
    name, default_rule = "cer", WordRule("char+space", False, by_script=True)

    def __init__(self, inputs: InputOptions, own: ErrorRateOptions) -> None:
        super().__init__(inputs, own)
        if isinstance(rule := inputs.get("tokenize"), str) and rule not in CHARACTER_RULES:
            raise ValueError(
                f"cer compares characters, and `tokenize={rule!r}` makes words. Leave it out, pass 'char' to ignore "
                "white space, or use `wer`."
            )


@lists_options
def wer(preds: Texts, target: Texts, **options: Unpack[FunctionOptions]) -> Tensor:
    """Word error rate, equal to jiwer's: all rows' edits over all their references' words. It can exceed 1.

    Words keep their case and punctuation. They are split at any white space, whereas jiwer splits only at spaces. In
    scripts without spaces, each letter is a word. Bare ids are compared as they are.

    Args:
        preds: Token ids, CTC frames or strings, as in `bleu`.
        target: One reference for each prediction. Against an empty one, every word is an insertion; with no
            reference words at all, the result is the number of edits.
        reduction: `corpus` for one score, or `none` for `[B]` scores.
        **options: The input options, and those of `update`.

    Example:
        >>> wer(["the cat sit on mat today now"], ["the cat sat on the mat"])
        tensor(0.6667)
    """
    return evaluate_function(wer, WordErrorScorer, preds, target, options)


@lists_options
def cer(preds: Texts, target: Texts, **options: Unpack[FunctionOptions]) -> Tensor:
    """Character error rate, equal to jiwer's: `wer` over code points. Each bare id is taken for a character.

    White space is stripped from both ends. It counts elsewhere, except in scripts without spaces or with
    `tokenize="char"`. To compare graphemes, pass a function that finds them as `tokenize`.

    Example:
        >>> cer(["ab"], ["a b"])
        tensor(0.3333)
    """
    return evaluate_function(cer, CharErrorScorer, preds, target, options)
