"""Telling from a system's rows whether a result that an earlier release saved for them still holds."""

import contextlib

import torch

from tgmetrics_gpu.files.fields import LOG_PROBS
from tgmetrics_gpu.stored.sweep_results import log_probs_hold, texts_hold
from tgmetrics_gpu.sweep.metrics import SweepMetric
from tgmetrics_gpu.sweep.scan import Input
from tgmetrics_gpu.sweep.values import TEXT


def still_holds(metric: SweepMetric, input: Input, device: torch.device) -> bool:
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
