"""Two systems side by side, for a report. Only these are scored again row by row, so the others cost no memory."""

import copy
import itertools
import math
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch

from tgmetrics_gpu.analysis.alignment import align, common_errors
from tgmetrics_gpu.core import resampling
from tgmetrics_gpu.files import FileError
from tgmetrics_gpu.files.fields import PREDICTION, REFERENCE
from tgmetrics_gpu.files.records import field_key
from tgmetrics_gpu.files.scan import as_lists
from tgmetrics_gpu.files.values import TEXT
from tgmetrics_gpu.functional._error_rates import ErrorRateScorer
from tgmetrics_gpu.kernels.constants import SCORED
from tgmetrics_gpu.report import marks
from tgmetrics_gpu.sweep.entries import Entry, higher_is_better
from tgmetrics_gpu.sweep.metrics import SweepMetric
from tgmetrics_gpu.sweep.systems import Scanner
from tgmetrics_gpu.sweep.worker import Worker
from tgmetrics_gpu.text.normalizer import Normalizer

_SHOWN_ROWS, _LENGTH_CLASSES = 5, 5
# Common errors are counted in about this many characters of references at most, spread over the test set.
_ALIGNED_COST = 2**22


class _Side:
    """One system's rows, and their scores under `key`."""

    def __init__(self, entry: Entry, key: str, scanner: Scanner) -> None:
        self.entry, self.key, self.plan, self.system = entry, key, scanner.plan, scanner.system(entry)
        self.metric = next(metric for metric in self.plan.metrics.values() if key in metric.columns)

    def score(self, classes: np.ndarray, count: int) -> None:
        """Score the whole, each row, and the rows of each of `count` classes."""
        system, metric, key = self.system, self.metric, self.key
        is_counted = True if system.counted is None else system.counted
        system.groups = np.where(is_counted, classes, count)
        system.summary = system.summary._replace(groups=[""] * (count + 1))
        tallies = Worker(system, self.plan, True).score({system: [metric.name]}, 0, 1, lambda _: None)
        if isinstance(tally := tallies[system][metric.name], str):
            raise FileError(tally)
        values = metric.values(tally["sums"], tally["resampled"])[key]
        self.values = values if self.plan.resamples else self.entry.origin.values[key]
        if not math.isclose(values[0], self.entry.scores[key], rel_tol=1e-3, abs_tol=1e-6):
            raise FileError(f"{self.entry.system} has changed since it was scored.")
        by_class, bits = tally["groups"][:-1], tally["per_row"][:, metric.columns[key]]
        self.by_class = [(own[SCORED], metric.values(own)[key][0] if own[SCORED] else None) for own in by_class]
        self.rows = np.where(is_counted, bits.astype(np.int32).view(np.float32), np.nan)

    def _read(self, start: int, stop: int) -> tuple[Any, Any]:
        return self.system.scan.data[PREDICTION].column.rows(start, stop), self.system.references.read(start, stop)

    def texts(self, row: int) -> tuple[str, list[str]]:
        """The prediction and the references as they were scored. Bare ids are written as numbers."""
        metric, (preds, target) = self.metric, self._read(row, row + 1)
        if self.system.scan.data[PREDICTION].kind != TEXT and metric.options.get("tokenizer") is None:
            batch = metric.scorer.reader.read(preds, target, {}, torch.device("cpu"))
            sides = [side.rows for side in batch.tokens()]
            rows = (side.compact().tokens.split(side.lengths.flatten().tolist()) for side in sides)
            pred, *references = (" ".join(map(str, ids.tolist())) for ids in itertools.chain(*rows))
            return pred, list(filter(None, references))
        (pred,), references = metric.finder(preds, target if metric.needs_references else None)
        normalize: Any = Normalizer(metric.options["normalize"]) if metric.options.get("normalize") else str
        return normalize(pred), list(map(normalize, references[0] if references else ()))

    def alignments(self, metric: SweepMetric, start: int, stop: int) -> Iterator[Any]:
        batch = metric.finder(*self._read(start, stop)) if metric.extract else self._read(start, stop)
        rows, counted = align(metric.scorer, *batch), self.system.counted
        return iter(rows) if counted is None else itertools.compress(rows, counted[start:stop])

    def errors(self) -> dict[str, Any] | None:
        """The most common errors by the first error rate, if there is one."""
        rates = (metric for metric in self.plan.metrics.values() if isinstance(metric.scorer, ErrorRateScorer))
        if (metric := next((rate for rate in rates if rate.name in self.entry.signatures), None)) is None:
            return None
        batches = self.system.references.batches
        spans = list(batches)[:: math.ceil(sum(batches.values()) / _ALIGNED_COST)]
        kinds = common_errors(row for span in spans for row in self.alignments(metric, *span))
        sample = sum(stop - start for start, stop in spans) if len(spans) < len(batches) else None
        return {"metric": metric.name, "kinds": kinds, "sample": sample}


def _lengths(side: _Side) -> tuple[np.ndarray, str]:
    """The length of each row's first reference, or where there is none of its prediction; and a name for that."""
    system = side.system
    if not (side.metric.needs_references and system.references.files):
        rows = system.scan.data[side.metric.role]
        is_text = side.metric.role == PREDICTION and rows.kind == TEXT
        return rows.sizes, f"{'characters' if is_text else 'tokens'} in the first system's prediction"
    blocks = (as_lists(block) for block in system.references.files[0].data[REFERENCE].column.blocks())
    firsts = (row[0] if len(row) else () for block in blocks for row in block)
    if system.references.kind == TEXT:
        return np.fromiter(map(len, firsts), np.int64, system.summary.rows), "characters in the reference"
    pad = side.metric.options.get("pad_id", getattr(side.metric.options.get("tokenizer"), "pad_token_id", None))
    sizes = (np.count_nonzero((ids >= 0) & (ids != pad)) for ids in map(np.asarray, firsts))
    return np.fromiter(sizes, np.int64, system.summary.rows), "tokens in the reference"


def _shown(sides: Sequence[_Side], amounts: np.ndarray, lengths: np.ndarray) -> list[dict[str, Any]]:
    """The rows with the largest amounts that are not NaN, with marked texts. Of equal ones, longer rows say more."""
    found, metric, ids = [], sides[0].metric, sides[0].system.ids
    for row in np.lexsort((-lengths, -amounts))[: min(_SHOWN_ROWS, int((amounts == amounts).sum()))].tolist():
        if isinstance(metric.scorer, ErrorRateScorer):
            aligned = [next(side.alignments(metric, row, row + 1)) for side in sides]
            references, preds = marks.by_alignments(aligned, metric.scorer.name == "cer")
        elif metric.role == PREDICTION:
            texts = [side.texts(row) for side in sides]
            ignore_case = metric.scorer.reader.rule.lowercase
            references, preds = marks.by_matches(texts[0][1], [pred for pred, _ in texts], ignore_case)
        else:
            references, preds = [], [[] for _ in sides]
        id = ids[0].labels[field_key(ids[1])].rows(row, row + 1)[0] if ids else None
        label = f"id {id}" if isinstance(id, str | int | float) else f"row {row + 1:,}"
        scores = [float(side.rows[row]) for side in sides]
        found.append({"label": label, "references": references, "preds": list(zip(preds, scores, strict=True))})
    return found


def contrast(entries: Sequence[Entry], key: str) -> dict[str, Any]:
    """All that a report shows of one or two systems' rows. Raises FileError if those cannot be read as they were."""
    with warnings.catch_warnings(), np.errstate(invalid="ignore"):
        warnings.simplefilter("ignore")  # The sweep has given them.
        scanners, settings, plans = {}, entries[0].origin.plan, {entry.origin.plan for entry in entries}
        # The resamples of one sweep are paired already. Otherwise the two systems need new ones.
        resamples = 0 if len(entries) == 1 or (len(plans) == 1 and settings.resamples) else settings.resamples or 1000
        for original in plans:
            plan = copy.copy(original)
            if not plan.metrics:
                plan.load_metrics()
            plan.out, plan.has_ranks = None, False  # Saving and ranks would each need a hash of the rows.
            plan.per_row, plan.resamples, plan.seed = "rows", resamples, settings.seed
            scanners[original] = Scanner(plan, False)
        sides = [_Side(entry, key, scanners[entry.origin.plan]) for entry in entries]
        if sides[1:] and len({side.system.references.digest for side in sides}) > 1:
            del sides[1]
        lengths, measure = _lengths(sides[0])
        ends = np.unique(np.quantile(lengths, np.arange(1, _LENGTH_CLASSES + 1) / _LENGTH_CLASSES, method="lower"))
        for side in sides:
            side.score(np.searchsorted(ends, lengths), len(ends))
        names = [
            f"{a:,}\u2013{b:,}" if a < b else f"{b:,}" for a, b in zip([lengths.min(), *ends + 1], ends, strict=False)
        ]
        classes = zip(names, *(side.by_class for side in sides), strict=True)
        sign = 1 if higher_is_better(key, entries) else -1
        found = {
            "entries": [side.entry for side in sides],
            "has_texts": sides[0].metric.role == PREDICTION,
            "is_aligned": isinstance(sides[0].metric.scorer, ErrorRateScorer),
            "measure": measure,
            "by_length": [(name, own[0][0], [score for _, score in own]) for name, *own in classes],
            "worst": [_shown([side], -sign * side.rows, lengths) for side in sides],
            "errors": [side.errors() for side in sides],
        }
        if len(sides) == 2:
            first, second = sides
            gaps, leads = first.values - second.values, sign * (first.rows - second.rows)
            found |= {
                "difference": (gaps[0], *resampling.interval(gaps[1:])),
                "p": resampling.p_value(first.values, second.values, len(leads)),
                "outcomes": [int(each.sum()) for each in (leads > 0, first.rows == second.rows, leads < 0)],
                "leads": [_shown(sides, np.where(own > 0, own, np.nan), lengths) for own in (leads, -leads)],
            }
        return found
