"""From measured rows to a result: the steps that functions and classes share."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from tgmetrics_gpu import _checks, ops
from tgmetrics_gpu._eager import outside_compile
from tgmetrics_gpu._warnings import warn
from tgmetrics_gpu.functional.kept import Kept
from tgmetrics_gpu.functional.scorer import Measured, Scorer, only_scored
from tgmetrics_gpu.inputs import Options, SampleOptions
from tgmetrics_gpu.inputs.notes import COUNTERS, Note, report
from tgmetrics_gpu.ops.backends import capturing
from tgmetrics_gpu.ops.rows import Pairs


def total(flags: Tensor, statistics: Tensor, backend: str = "torch") -> Tensor:
    """The sums of some rows: the counters of their notes, then their statistics."""
    return ops.add_up(flags.new_zeros(COUNTERS + statistics.shape[1]), flags, statistics, backend)


def must_wait(measured: Measured) -> bool:
    """Whether these rows can only be summed together with all the others."""
    return measured.text is not None or measured.selection.ids is not None


def settle_share(scorer: Scorer, kept: Kept, share: int, shares: int) -> Tensor:
    """The sums of one of several equal shares of rows that waited for the corpus."""
    flags, corpus = kept.once_each(scorer)
    assert kept.text is not None
    assert corpus is not None
    mine = flags.nonzero()[:, 0].tensor_split(shares)[share]
    pairs = Pairs(*(rows.select(mine.cpu().numpy()) for rows in kept.text))
    return total(flags[mine], only_scored(scorer.corpus_statistics(pairs, corpus), flags[mine]))


def settle(scorer: Scorer, kept: Kept) -> tuple[Tensor, Tensor]:
    """The sums of kept rows, in which each sample counts once; and every row's own statistics."""
    flags, corpus = kept.once_each(scorer)
    statistics = kept.statistics
    if kept.text is not None and corpus is not None:
        statistics = only_scored(scorer.corpus_statistics(kept.text, corpus), kept.flags)
    return total(flags, only_scored(statistics, flags)), statistics


def sum_up(scorer: Scorer, measured: Measured) -> tuple[Tensor, Tensor]:
    """A batch's sums, and every row's own statistics, as if there were no other batch."""
    if must_wait(measured):
        return settle(scorer, Kept.of(measured))
    return total(measured.flags, measured.statistics, scorer.backend), measured.statistics


def corpus_values(scorer: Scorer, sums: Tensor) -> Tensor:
    return scorer.formula(sums[COUNTERS:], sums[Note.SCORED, None], per_sample=False).float()


def _report(scorer: Scorer, sums: Tensor) -> list[int]:
    counts = sums.tolist()
    scorer.check(counts[COUNTERS:])
    report(counts[:COUNTERS])
    return counts


def conclude(scorer: Scorer, sums: Tensor, device: torch.device | str = "cpu") -> Tensor:
    """Report what the counters show, and apply the formula on the CPU, where every rank gets the same bits."""
    sums = sums.cpu()
    counts = _report(scorer, sums)
    if not counts[Note.SCORED]:
        value = scorer.without_data
        warn(f"There is no data to score, so {scorer.name} is {value}. Was `update()` called, with rows that count?")
    elif (values := scorer.host_formula(counts[COUNTERS:], counts[Note.SCORED])) is not None:
        return torch.tensor(values, dtype=torch.float32, device=device)
    return corpus_values(scorer, sums).to(device)


def check_output(scorer: Scorer, output: str | None) -> str | None:
    if output is not None and not scorer.keys:
        raise ValueError(f"`output` picks one of several results, but {scorer.name} has one. Got {output!r}.")
    return None if output is None else _checks.choice("output", output, scorer.keys)


@outside_compile
def evaluate(scorer: Scorer, preds: Any, target: Any, options: Any, reduction: str, output: str | None = None) -> Any:
    """Score one batch."""
    per_sample = _checks.choice("reduction", reduction, ("corpus", "none")) == "none"
    output = check_output(scorer, output)
    measured = scorer.measure(preds, target, options, torch.get_default_device())
    sums, statistics = sum_up(scorer, measured)
    readable = not (sums.is_meta or capturing(sums.device))
    if not per_sample:
        values = conclude(scorer, sums, sums.device) if readable else corpus_values(scorer, sums)
        return scorer.result(values, output)

    if readable:
        _report(scorer, sums)
    if scorer.needs_corpus and len(statistics):
        warn(
            f"Per-sample {scorer.name} depends on the other rows of the batch. "
            f"For stable rewards, pass {scorer.frozen_by}."
        )
    rows = (measured.flags & (1 << Note.SCORED)).unsqueeze(1)
    return scorer.result(scorer.formula(statistics, rows, per_sample=True).float(), output)


@outside_compile
def evaluate_text(
    function: Callable,
    scorer: Callable[..., Scorer],
    settings: tuple,
    preds: Any,
    target: Any,
    options: Mapping[str, Any],
    reduction: str,
    output: str | None = None,
) -> Any:
    """The body of a text metric's `function`, whose `options` mix the input options and the batch's."""
    _checks.known_options(options, Options.__annotations__, function)
    inputs = {name: value for name, value in options.items() if name not in SampleOptions.__annotations__}
    samples = {name: value for name, value in options.items() if name in SampleOptions.__annotations__}
    return evaluate(scorer(inputs, *settings), preds, target, samples, reduction, output)
