"""Metrics whose statistics are one step on counts of tokens, and their short route on the CPU.

The usual route costs a tenth of a millisecond in Python and PyTorch, however small the batch. The short one runs the
same compiled loops in one call. What it cannot take, it leaves to the usual route before anything has been changed.
"""

import functools
import math
from collections.abc import Mapping
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from numpy import ndarray

from tgmetrics_gpu import ops
from tgmetrics_gpu._warnings import BackendWarning, warn
from tgmetrics_gpu.core.formulas import Formula, Totals
from tgmetrics_gpu.core.scorer import ScoredBatch, StepScorer, apply_formula, make_scorer
from tgmetrics_gpu.inputs import WORDS, Batch, Reader, layout
from tgmetrics_gpu.kernels.constants import IN_WORDS, MAX_TEXT_BYTES, MAX_WIDTH, SCORED
from tgmetrics_gpu.ops.alignment.union import MAX_CELLS
from tgmetrics_gpu.ops.packing.pack import RawRows
from tgmetrics_gpu.ops.rowwise.batch import Counted
from tgmetrics_gpu.ops.rowwise.flags import refusals
from tgmetrics_gpu.ops.rowwise.steps import Step
from tgmetrics_gpu.ops.runtime.backends import load_backend, resolve
from tgmetrics_gpu.ops.runtime.dispatch import backend_in_use
from tgmetrics_gpu.ops.runtime.rows import Pairs
from tgmetrics_gpu.ops.words.search import NO_SEARCH
from tgmetrics_gpu.text.answers import answers_in

_CPU = torch.device("cpu")
# Strings are scored in blocks of about so many characters, whose buffers stay in the processor's cache.
_BLOCK = 2**15
# With more ids than this, the usual route's own cost does not matter, and it has threads.
_MOST_IDS = 2**17
_Part = tuple[ndarray, ndarray, ndarray]
_PROBE_TEXTS = ["The cats, a cat.\n\u041a\u043e\u0442 1.5", "the cat, a cat", "\u4e2d\u6587 a", "\u4e2d\u6587", ""]
_PROBE_IDS = [[7, 8, 9, 7, 8, 9, 5], [7, 8, 9, 7, 5], [6, 7], [7], []]
_verdicts: dict[tuple, bool] = {}


class Counting(NamedTuple):
    count: Step
    """`count(backend, pairs, options)` gives the step's counts. It is compiled too: `ops/cpu/fused.py` says how."""
    options: tuple
    step: Step
    settings: Any


class CountingScorer(StepScorer[Reader]):
    counting: Counting
    only_counts = True
    """False if these options need more of a batch than its tokens. Then `counts` and `from_strings` supply that."""
    calls_user_code = False
    """If so, it stays on the caller's thread, and a scorer with the default options is probed in its place."""

    def counts(self, batch: Batch) -> Any:
        pairs = batch.pairs if self.reader.needs_references else Pairs.of_one_side(batch.tokens()[0].rows)
        return self.counting.count(self.backend, pairs, self.counting.options)

    def from_strings(self, cpu: Any, preds: list[str], refs: list[str], split: Any) -> tuple[ndarray, tuple]:
        """The tokens and the options to count, for a block of answers with flat references.

        `cpu` is the numba back end, and `split` holds both sides' words as arrays. Without this, the usual route runs.
        """
        raise NotImplementedError

    def counted(self, batch: Batch) -> Counted:
        return Counted(self.counts(batch), self.counting.settings, self.counting.step, batch.flags())

    def read(self, preds: Any, target: Any, options: Mapping[str, Any], device: torch.device, per_row: bool) -> Any:
        if type(preds) is list and preds and type(preds[0]) is str and not options and device == _CPU:  # noqa: SIM102
            if (route := self._checked_route(True)) and (scored := route.of_strings(preds, target, per_row)):
                return scored
        batch = super().read(preds, target, options, device, per_row)
        route = self._checked_route(batch.unit == WORDS) if self.only_counts and _is_small(batch) else None
        return route.of_batch(batch, per_row) if route else batch

    def _checked_route(self, in_words: bool) -> "_Route | None":
        """Like a kernel under `backend="auto"`, the short route is used once it has scored a probe rightly."""
        reader = self.reader
        if resolve(self.backend, _CPU) != "numba" or reader.normalizer or callable(reader.rule.tokenize):
            return None
        if self.backend == "auto":
            if (key := (*self.counting[:2], self.only_counts, reader.keep_eos, in_words)) not in _verdicts:
                probed = make_scorer(type(self), {"backend": "auto"}) if self.calls_user_code else self
                _verdicts[key] = _agrees(probed, _PROBE_TEXTS if in_words else _PROBE_IDS)
            if not _verdicts[key]:
                return None
        return self._route

    @functools.cached_property
    def _route(self) -> "_Route | None":
        """A subclass may score in its own way."""
        is_usual = type(self).statistics is CountingScorer.statistics and type(self.formula(True)) is Formula
        return _Route(self) if is_usual else None


def _is_small(batch: Batch) -> bool:
    """Whether the batch is a few ids on the CPU, and all its rows count."""
    if type(batch) is not Batch or batch.device != _CPU:
        return False
    sides = [side for side in batch.sides.values() if isinstance(side, RawRows)]
    is_whole = batch.selection.mask is None and batch.selection.ids is None
    return is_whole and 0 < sum(side.ids.numel() for side in sides) <= _MOST_IDS


class _Route:
    """The short route of one scorer."""

    def __init__(self, scorer: CountingScorer) -> None:
        self.cpu = cast(Any, load_backend("numba", _CPU))
        self.scorer, self.reader = scorer, scorer.reader
        (count, _, step, settings), formulas = scorer.counting, list[Any](map(scorer.formula, (False, True)))
        self.loop = self.cpu.fused_loop(count, step, formulas[0].step)
        self.formulas = [self.cpu.plain_settings(formula.settings) for formula in formulas]
        self.widest = math.isqrt(MAX_CELLS) if self.reader.with_chars else MAX_WIDTH
        """Longer rows may be past a limit, which the usual route checks."""
        sizes = scorer.size, len(scorer.keys) or 1
        self.fixed = self.cpu.plain_settings(settings), self.reader.scores_empty_references, *sizes

    @functools.cached_property
    def _splitting(self) -> tuple | None:
        """The obstacles before and after thoughts are cut, and the word rule. None if strings need the usual route."""
        reader, rule = self.reader, self.reader.rule
        needs_ids = reader.needs_ids or reader.keep_eos or type(reader.answer_after) is int
        is_able = self.scorer.only_counts or type(self.scorer).from_strings is not CountingScorer.from_strings
        if needs_ids or not is_able:
            return None
        obstacles = (self.cpu.obstacles(search, rule.lowercase) for search in (reader.search("preds"), NO_SEARCH))
        return *obstacles, self.cpu.rule_fields(rule.tables(_CPU, False)), reader.search("preds").needs_closing

    def of_strings(self, preds: list, target: Any, per_row: bool) -> ScoredBatch | None:
        reader, rows = self.reader, len(preds)
        refs, references = layout.even_strings(target, rows) if reader.needs_references else ([], 0)
        if refs is None or references > reader.most_references or not self._splitting:
            return None
        try:
            size = sum(map(len, preds)) * (1 + references)
        except TypeError:
            return None
        if size <= 2 * _BLOCK:
            part = self._score_block(preds, refs, references, per_row)
        else:
            part = self._score_blocks(preds, refs, references, per_row, size)
        if part is None:
            return None
        if reader.tokenizer is not None:
            reader.vocabulary()  # It notices a tokenizer that has been changed.
        if references > 2 and not reader.takes_answers:
            layout.warn_of_word_lists(layout.Strings(preds, (rows,), {}), layout.Strings(refs, (rows, references), {}))
        return ScoredBatch(*part, WORDS)

    def _score_blocks(self, preds: list, refs: list, references: int, per_row: bool, size: int) -> _Part | None:
        step = -(-len(preds) * _BLOCK // size)
        parts: list[Any] = [None] * -(-len(preds) // step)

        def score(begin: int, end: int) -> None:
            for block in range(begin, end):
                start, stop = block * step, block * step + step
                texts = preds[start:stop], refs[start * references : stop * references]
                parts[block] = self._score_block(*texts, references, per_row)

        self.cpu.for_rows(score, len(parts), 0 if self.scorer.calls_user_code else size)
        if None in parts:
            return None
        flags, each_sums, each_values = zip(*parts, strict=True)
        sums = np.add.reduce(each_sums)
        if not per_row:
            each_values = (apply_formula(self.scorer, Totals.of_sums(torch.from_numpy(sums)), False).numpy(),)
        return np.concatenate(flags), sums, np.concatenate(each_values, 1)

    def _score_block(self, preds: list, refs: list, references: int, per_row: bool) -> _Part | None:
        with_marks, without_marks, rule, needs_marker = self._splitting  # type: ignore[misc]
        try:
            joined = "\0".join(preds + refs)
        except TypeError:
            return None
        if len(joined) > MAX_TEXT_BYTES // 4:
            return None
        cpu, shape = self.cpu, (len(preds), references)
        letters = cpu.new_letters(joined) if self.reader.with_chars else cpu.NO_LETTERS
        split = None if needs_marker else cpu.split_strings(joined, *shape, with_marks, rule, letters)
        if split is None:
            preds, pred_flags = answers_in(preds, self.reader.search("preds"))
            refs, ref_flags = answers_in(refs, self.reader.search("target"))
            if (split := cpu.split_strings("\0".join(preds + refs), *shape, without_marks, rule, letters)) is None:
                return None
            split[1][2, :-1] |= pred_flags + ref_flags
        words, table = split
        if len(joined) > self.widest and table[1, :-1].max() > self.widest:
            return None
        options = self.scorer.counting.options
        if not self.scorer.only_counts:
            arrays = cpu.SplitArrays(table[0, :-1], words, table[1, :-1], *letters)
            words, options = self.scorer.from_strings(cpu, preds, refs, arrays)
        shape += (1 << SCORED | 1 << IN_WORDS,)  # type: ignore[assignment]
        return self.loop(words, words, table, shape, (options, *self.fixed), self.formulas[per_row], per_row)

    def of_batch(self, batch: Batch, per_row: bool) -> ScoredBatch:
        sides, options = batch.tokens(), self.scorer.counting.options
        columns = [(side.rows.starts, side.rows.lengths, side.flags) for side in sides]
        table = np.concatenate([part.numpy() for row in zip(*columns, strict=True) for part in row], None)
        shape = *(*sides[-1].flags.shape, 0)[:2], batch.selection.scored_flags
        tokens = sides[0].rows.tokens.numpy(), sides[-1].rows.tokens.numpy()
        part: _Part = self.loop(
            *tokens, table.reshape(3, -1), shape, (options, *self.fixed), self.formulas[per_row], per_row
        )
        if refusals(part[1].tolist()):
            part[2].fill(np.nan)
        return ScoredBatch(*part, batch.unit)


def _agrees(scorer: CountingScorer, texts: list) -> bool:
    """Whether the short route gives what the usual one does, whose own kernels are compared with PyTorch."""
    preds, target = texts * 2, texts[1:] + texts[:1] + texts
    batch = scorer.reader.read(preds, target, {}, _CPU)
    flags, statistics = scorer.statistics(batch, None)
    sums = ops.add_up(scorer.backend, flags, statistics, None)
    values = apply_formula(scorer, Totals.of_rows(statistics, flags), True, sums)
    if backend_in_use(scorer.backend, _CPU) != "numba":  # One of those kernels has failed, with its own warning.
        return False
    try:
        route = _Route(scorer)
        results: list[Any] = [route.of_batch(batch, True)] if scorer.only_counts else []
        results += [route.of_strings(preds, target, True)] if texts is _PROBE_TEXTS else []
        for result in filter(None, results):
            for found, wanted in zip(result, (flags, sums, values), strict=False):
                np.testing.assert_array_equal(found, wanted.numpy())
    except MemoryError:
        raise
    except Exception as error:
        message = f"The numba route for small batches of {scorer.name} failed, so the usual one gives the same values."
        warn(f"{message} {type(error).__name__}: {error}", BackendWarning)
        return False
    return True
