"""From rows' statistics to a result: the steps that functions and classes share."""

import functools
from collections.abc import Callable
from typing import Annotated, Any, Literal, get_args

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor
from typing_extensions import TypedDict

from tgmetrics_gpu import _checks, ops
from tgmetrics_gpu._eager import outside_compile
from tgmetrics_gpu._options import Default, declared
from tgmetrics_gpu._recording import must_stay_equal
from tgmetrics_gpu._warnings import warn
from tgmetrics_gpu.core.deferred import DeferredRows, decode, record_as_is
from tgmetrics_gpu.core.flags import refuse, report
from tgmetrics_gpu.core.formulas import Formula, Totals
from tgmetrics_gpu.core.scorer import (
    Result,
    RowStatistics,
    ScoredBatch,
    Scorer,
    StepScorer,
    apply_formula,
    as_result,
    make_scorer,
    score_rows,
)
from tgmetrics_gpu.inputs import Options, batch_cache
from tgmetrics_gpu.inputs.parts import Parts
from tgmetrics_gpu.kernels.constants import COUNTERS, NO_REFERENCE, PROMPT_IN_TEXT, SCORED
from tgmetrics_gpu.ops.rowwise.batch import Scoring
from tgmetrics_gpu.ops.rowwise.sums import FlagsAndStatistics, only_scored
from tgmetrics_gpu.ops.runtime.backends import backend_name, capturing, resolve
from tgmetrics_gpu.ops.runtime.plans import Plans
from tgmetrics_gpu.ops.runtime.transfers import to_device
from tgmetrics_gpu.text.vocabulary import vocabulary_of

Reduction = Literal["corpus", "none"]
REDUCTIONS = get_args(Reduction)
_PLAIN = {bool, int, float, str, type(None)}
_CPU = torch.device("cpu")
_MAX_CACHED = 256
_cached_scorers: dict[tuple, tuple[Scorer, Plans]] = {}
_default_device = must_stay_equal(torch.get_default_device)


class ReductionOption(TypedDict, total=False):
    reduction: Annotated[Reduction, Default("corpus")]


class FunctionOptions(Options, ReductionOption):
    """What a text metric's function takes beside the metric's own options."""


def is_per_sample(reduction: str) -> bool:
    return _checks.choice("reduction", reduction, REDUCTIONS) == "none"


def total(flags: Tensor, statistics: Tensor, backend: str = "torch") -> Tensor:
    """The sums of some rows: the counters of their flags, then their statistics."""
    return ops.add_up(backend, flags, statistics, None)


def is_deferred(scorer: Scorer, batch: Any) -> bool:
    """Whether the rows of a batch can only be summed together with all the others."""
    return scorer.corpus is not None or batch.selection.ids is not None


def score_by_corpus(
    scorer: Scorer,
    deferred: DeferredRows,
    corpus: ndarray,
    rows: ndarray,
    flags: Tensor,
    sums: Tensor | None,
    device: torch.device,
) -> FlagsAndStatistics:
    """Call `Corpus.score_kept` on the deferred rows, with their tokens on `device`."""
    _, text, source = deferred
    assert text is not None
    assert source is not None
    assert scorer.corpus is not None
    return scorer.corpus.score_kept(text, to_device(source, device), corpus, rows, flags.numpy(), sums)


def add_kept(scorer: Scorer, deferred: DeferredRows, sums: Tensor, shard: int = 0, shards: int = 1) -> Tensor:
    """Add the kept rows to `sums`, each sample id once, and return `sums`.

    Rows that need the corpus are split into `shards` equal parts. Only part `shard` is scored, on the device of `sums`.
    """
    flags, corpus = deferred.deduplicated(scorer)
    if deferred.text is None:
        return sums.add_(total(flags, only_scored(deferred.statistics, flags)))
    rows = np.array_split(np.flatnonzero(flags.numpy()), shards)[shard]
    score_by_corpus(scorer, deferred, corpus, rows, flags, sums, sums.device)
    return sums


def sum_batch(scorer: Scorer, rows: RowStatistics) -> tuple[Tensor, Tensor]:
    """A batch's sums, and every row's own statistics, as if there were no other batch."""
    flags, statistics = rows.flags, rows.statistics
    if scorer.corpus:
        deferred = decode([record_as_is(part, scorer.backend) for part in rows.parts or [rows]], 0, True)
        counted, corpus = deferred.deduplicated(scorer)
        every_row = np.arange(len(flags))
        _, statistics = score_by_corpus(scorer, deferred, corpus, every_row, deferred.flags, None, flags.device)
    elif rows.selection.ids is not None:
        counted, _ = DeferredRows.of(rows).deduplicated(scorer)
    if rows.selection.ids is None:
        return total(flags, statistics, scorer.backend), statistics
    counted = to_device(counted, flags.device)
    return total(counted, only_scored(statistics, counted)), statistics


def host_values(scorer: Scorer, sums: Tensor) -> Tensor:
    """float32 `[results]` from sums on the CPU, with the same bits on every rank."""
    return apply_formula(scorer, Totals.of_sums(sums), per_sample=False).view(-1)


def corpus_values(scorer: Scorer, sums: Tensor) -> Tensor:
    """float32 `[results]` on the device of the sums, without a device sync. NaN if there can be no right score."""
    return apply_formula(scorer, Totals.of_sums(sums), False, sums).view(-1)


def score_kept_rows(scorer: Scorer, rows: RowStatistics, per_row: bool) -> tuple[Tensor, Tensor]:
    """`score_batch` for the rows of a batch that `is_deferred`, as if there were no other batch."""
    if per_row and not scorer.corpus:  # A row's own score does not depend on whether its id repeats.
        sums, statistics = total(rows.flags, rows.statistics, scorer.backend), rows.statistics
    else:
        sums, statistics = sum_batch(scorer, rows)
    if not per_row:
        return sums, corpus_values(scorer, sums)
    if scorer.corpus and len(rows.flags):
        warn(
            f"Per-sample {scorer.name} depends on the other rows of the batch. "
            f"For stable rewards, pass {scorer.corpus.frozen_by}."
        )
    return sums, row_values(scorer, rows.flags, statistics, sums)


def score_batch(scorer: Scorer, batch: Any, sums: Tensor | None, per_row: bool) -> tuple[Tensor, Tensor]:
    """A batch's own sums, which are added to any `sums`, and its `[results]` or `[results, B]` values, with no wait.

    The values are NaN if there can be no right score. An error leaves `sums` as they were.
    """
    backend, formula = scorer.backend, scorer.formula(per_row)
    is_one_step = (
        type(scorer).statistics is StepScorer.statistics and type(formula) is Formula and type(batch) is not Parts
    )
    if is_one_step and resolve(backend, batch.device) == "triton" and all(raw.shape[0] for raw in batch.sides.values()):
        scoring = Scoring(*formula, len(scorer.keys) or 1, per_row)  # type: ignore[misc,call-arg]
        return ops.score_batch(backend, scorer.counted(batch.with_loose_widths()), scorer.size, scoring, sums)  # type: ignore[attr-defined]
    flags, statistics = score_rows(scorer, batch)[:2]
    own = ops.add_up(backend, flags, statistics, sums)
    try:
        return own, row_values(scorer, flags, statistics, own) if per_row else corpus_values(scorer, own)
    except (Exception, KeyboardInterrupt):
        if sums is not None:
            sums.sub_(own)
        raise


def row_values(scorer: Scorer, flags: Tensor, statistics: Tensor, sums: Tensor | None = None) -> Tensor:
    """float32 `[results, B]`. All are NaN if the batch's `sums` show that there can be no right score."""
    return apply_formula(scorer, Totals.of_rows(statistics, flags), True, sums)


def check_sums(scorer: Scorer, counts: list[int]) -> None:
    """Raise ScoreError if the sums show that there can be no right score. Gives the scorer's own warning."""
    refuse(counts)
    if message := scorer.check(counts[COUNTERS:], counts[:COUNTERS]):
        warn(message, subject=scorer.name)


def report_sums(scorer: Scorer, counts: list[int], needs_data: bool) -> None:
    """Warn about what the sums show, or raise if there can be no score."""
    check_sums(scorer, counts)
    report(counts)
    if needs_data and not counts[SCORED]:
        value = "0" if scorer.higher_is_better else "NaN"
        warn(f"There is no data to score, so {scorer.name} is {value}. Was `update()` called, with rows that count?")


def final_values(scorer: Scorer, sums: Tensor, device: torch.device = _CPU) -> Tensor:
    """Report what the counters show, and apply the formula on the CPU."""
    sums = sums.cpu()
    report_sums(scorer, sums.tolist(), needs_data=True)
    return to_device(host_values(scorer, sums), device)


def check_output(scorer: Scorer, output: str | None) -> str | None:
    if output is not None and not scorer.keys:
        raise ValueError(f"`output` picks one of several results, but {scorer.name} has one. Got {output!r}.")
    return None if output is None else _checks.choice("output", output, scorer.keys)


@outside_compile
def evaluate(
    scorer: Scorer,
    preds: Any,
    target: Any,
    options: Any,
    reduction: str,
    output: str | None = None,
    plans: Plans | None = None,
) -> Any:
    """Score one batch, and wait for the device once to report its warnings. `plans` must belong to this scorer."""
    per_row, output = is_per_sample(reduction), check_output(scorer, output)
    key, arguments = (per_row, *options), (preds, target, *options.values())
    if (found := None if plans is None else plans.replay(key, arguments)) is None:
        batch = scorer.read(preds, target, options, torch.get_default_device(), per_row)
        if type(batch) is ScoredBatch:
            report_sums(scorer, batch.sums.tolist(), needs_data=not per_row)
            return as_result(scorer, batch.tensor(per_row), output)
        device = batch.device
        if not (per_row or device.type == "meta" or capturing(device) or resolve(scorer.backend, device) == "triton"):
            return as_result(
                scorer, final_values(scorer, sum_batch(scorer, score_rows(scorer, batch))[0], device), output
            )
        found = _score_alone(scorer, batch, per_row)
        if plans is not None:
            plans.record(key, functools.partial(_read_and_score, scorer, key), arguments, scorer.backend, device)
    sums, values = found
    if not (sums.is_meta or capturing(sums.device)):
        report_sums(scorer, sums.tolist(), needs_data=not per_row)
    return as_result(scorer, values, output)


def _score_alone(scorer: Scorer, batch: Any, per_row: bool) -> tuple[Tensor, Tensor]:
    if not is_deferred(scorer, batch):
        return score_batch(scorer, batch, None, per_row)
    rows = score_rows(scorer, batch)
    if per_row and not scorer.corpus:  # The sums are for the warnings, which count each id once.
        sums, statistics = sum_batch(scorer, rows)
        return sums, row_values(scorer, rows.flags, statistics, sums)
    return score_kept_rows(scorer, rows, per_row)


def _read_and_score(scorer: Scorer, key: tuple, preds: Any, target: Any, *values: Any) -> tuple[Tensor, Tensor]:
    per_row, *names = key
    with batch_cache({}):
        batch = scorer.reader.read(preds, target, dict(zip(names, values, strict=True)), _default_device())
        return _score_alone(scorer, batch, per_row)


def _scorer_for(function: Callable, scorer_type: type[Scorer], options: dict[str, Any]) -> tuple[Scorer, Plans | None]:
    """Scorers with plain options and no model are cached with their plans; with a tokenizer, until that changes."""
    cache, described = _cached_scorers, options
    if (tokenizer := options.get("tokenizer")) is not None:
        vocabulary = vocabulary_of(tokenizer)
        cache = vocabulary.scorers
        described = options | {"tokenizer": list(map(vocabulary.tokenizer.special, ("pad", "eos")))}
    parts = (value if type(value) in (list, tuple) else [value] for value in described.values())
    if not all(type(each) in _PLAIN for part in parts for each in part):
        return make_scorer(scorer_type, options, function), None
    key = scorer_type, backend_name(options.get("backend")), repr(described)
    if (found := cache.get(key)) is None:
        scorer = make_scorer(scorer_type, options, function)
        if scorer.reader.runs_model or len(cache) >= _MAX_CACHED:
            return scorer, None
        found = cache[key] = scorer, Plans()
    return found


@outside_compile
def evaluate_function(
    function: Callable, scorer_type: type[Scorer], preds: Any, target: Any, options: Any, output: str | None = None
) -> Any:
    """The body of a metric's `function`. `options` are all its keywords but `output`."""
    reduction = options.pop("reduction", "corpus")
    batch = {name: options.pop(name) for name in options.keys() & declared(scorer_type.options.batch)}
    scorer, plans = _scorer_for(function, scorer_type, options)
    return evaluate(scorer, preds, target, batch, reduction, output, plans)


def score_each_row(
    scorer: Scorer, preds: Any, target: Any, output: str | None, default_device: torch.device
) -> tuple[Result, list[bool]]:
    """`values_of_each_row` as the result of `reduction="none"`."""
    values, scored = values_of_each_row(scorer, preds, target, default_device)
    return as_result(scorer, values if isinstance(values, Tensor) else torch.from_numpy(values), output), scored


@outside_compile
def values_of_each_row(
    scorer: Scorer, preds: Any, target: Any, default_device: torch.device
) -> tuple[Tensor | ndarray, list[bool]]:
    """`[results, B]`, and whether each row had a reference.

    It gives no warning about rows without a reference, or about the batch serving as the whole corpus.
    """
    batch = scorer.read(preds, target, {}, default_device, True)
    flags: Any
    sums: Any
    values: Any
    if type(batch) is ScoredBatch:
        flags, sums, values = batch[:3]
    else:
        rows = score_rows(scorer, batch)
        flags, (sums, statistics) = rows.flags, sum_batch(scorer, rows)
        values = row_values(scorer, flags, statistics)
    counts = sums.tolist()
    counts[PROMPT_IN_TEXT] = 0  # These texts are known to be completions, even if one begins like a prompt.
    check_sums(scorer, counts)
    report(counts, NO_REFERENCE)
    return values, [True] * len(flags) if counts[SCORED] == len(flags) else (flags & (1 << SCORED) != 0).tolist()
