"""Reusing results: the keys under which a system's are saved, and whether an earlier release's are still right."""

import contextlib
import re

import numpy as np
import torch

from tgmetrics_gpu.core.signature import signature_of
from tgmetrics_gpu.files.fields import LOG_PROBS
from tgmetrics_gpu.stored.sweep_results import log_probs_hold, texts_hold
from tgmetrics_gpu.sweep.metrics import SweepMetric
from tgmetrics_gpu.sweep.plan import Plan
from tgmetrics_gpu.sweep.scan import Input, System
from tgmetrics_gpu.sweep.source import digest_of
from tgmetrics_gpu.sweep.store import MetricStats, Store
from tgmetrics_gpu.sweep.values import TEXT
from tgmetrics_gpu.sweep.worker import shapes


class Saved:
    """Group sums and per-row scores are saved in separate files, so that runs with and without them share the rest."""

    def __init__(self, store: Store, plan: Plan) -> None:
        self.store, self.plan = store, plan

    def _keys(self, system: System, name: str, identity: str) -> tuple[str, dict[str, str]]:
        """The key of the corpus result, and of each other array of `MetricStats` that is asked for."""
        metric = self.plan.metrics[name]
        _, info, references, _ = system.inputs[metric.role]
        contents = info.digest, references.digest, identity
        parts = {"groups": system.groups.digest} if system.groups else {}
        parts |= {"per_row": ""} if self.plan.per_row else {}
        keys = {part: f"{name}-{part}-{digest_of(*contents, digest)[:32]}" for part, digest in parts.items()}
        return f"{name}-{digest_of(*contents, self.plan.resamples, self.plan.seed)[:32]}", keys

    def load(self, system: System, name: str) -> MetricStats | None:
        """The saved statistics, or None if any part is missing or outdated. Raises UnreadableError."""
        metric = self.plan.metrics[name]
        for identity in metric.identities:
            if (stats := self._load(system, name, identity)) is None:
                continue
            is_earlier_release = identity != metric.identities[0]
            if is_earlier_release and not _still_holds(metric, system.inputs[metric.role], self.plan.device):
                return None
            unit = re.search(r"\|unit:(\w+)", stats.signature)
            return stats._replace(signature=signature_of(metric.scorer, unit and unit[1], stats.sums.tolist()))
        return None

    def _load(self, system: System, name: str, identity: str) -> MetricStats | None:
        key, parts = self._keys(system, name, identity)
        found = shapes(self.plan, name, system.inputs[self.plan.metrics[name].role], system.groups)
        wanted = dict(zip(MetricStats._fields[1:], found, strict=True))
        stats = self.store.load(key, wanted["sums"], wanted["resampled"])
        for part, key in parts.items():
            if stats is None or (other := self.store.load(key, wanted[part], (0,))) is None:
                return None
            stats = stats._replace(**{part: other.sums})  # type: ignore[arg-type]
        return stats

    def save(self, system: System, system_name: str, name: str, stats: MetricStats) -> None:
        """Raises OSError."""
        key, parts = self._keys(system, name, self.plan.metrics[name].identities[0])
        self.store.save(key, system_name, stats)
        for part, key in parts.items():
            self.store.save(key, system_name, MetricStats(stats.signature, getattr(stats, part), np.empty(0, np.int64)))


def _still_holds(metric: SweepMetric, input: Input, device: torch.device) -> bool:
    """Whether this release would score the rows as the earlier ones did. It reads them, but scores nothing."""
    source, info, references, _ = input
    spans, is_text = input.spans(references.spans), info.kind == TEXT and (references.are_text or not references.files)
    with contextlib.closing(source.read(spans)) as batches, contextlib.closing(references.read(spans)) as targets:
        try:
            if metric.role == LOG_PROBS:
                return all(log_probs_hold(metric.scorer, rows, device) for rows in batches)
            pairs = zip(batches, targets, strict=True)
            return all(texts_hold(metric.scorer, preds, target, is_text, device) for preds, target in pairs)
        except (ValueError, TypeError, LookupError, OverflowError):  # Scoring the rows again names any fault.
            return False
