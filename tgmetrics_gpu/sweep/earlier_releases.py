"""Telling from a system's rows whether a result that an earlier release saved for them still holds."""

import contextlib
from typing import Any

import numpy as np
import torch

from tgmetrics_gpu.files.fields import LOG_PROBS
from tgmetrics_gpu.kernels.constants import LARGEST_LOSS, REFUSED_IF_ANY, REFUSED_IF_MOST
from tgmetrics_gpu.sweep.metrics import SweepMetric
from tgmetrics_gpu.sweep.scan import Input
from tgmetrics_gpu.sweep.values import TEXT

_REFUSED = sum(1 << flag for flag in (*REFUSED_IF_ANY, *REFUSED_IF_MOST))


def still_holds(metric: SweepMetric, input: Input, device: torch.device) -> bool:
    """Whether this release would score the rows as the earlier ones did. It reads them, but scores nothing."""
    source, info, references, _ = input
    spans, is_text = input.spans(references.spans), info.kind == TEXT and (references.are_text or not references.files)
    with contextlib.closing(source.read(spans)) as batches, contextlib.closing(references.read(spans)) as targets:
        try:
            if metric.role == LOG_PROBS:
                return all(_has_no_stand_in(metric.scorer, rows, device) for rows in batches)
            pairs = zip(batches, targets, strict=True)
            return all(_is_read_alike(metric.scorer, preds, target, is_text, device) for preds, target in pairs)
        except (ValueError, TypeError, LookupError, OverflowError):  # Scoring the rows again names any fault.
            return False


def _has_no_stand_in(scorer: Any, rows: list[Any], device: torch.device) -> bool:
    """A server's -9999 counted as a number, and now stands for minus infinity."""
    return not (scorer.read_log_probs(rows, None, {}, device).outputs <= -LARGEST_LOSS).any()


def _is_read_alike(scorer: Any, preds: Any, target: Any, is_text: bool, device: torch.device) -> bool:
    # Ids can hold a prompt, and an encoder can be unable to read a text. Neither was refused.
    if (not is_text or scorer.costly) and (
        scorer.tokenized(scorer.read(preds, target, {}, device))[0] & _REFUSED
    ).any():
        return False
    target, tokenizer = [[]] * len(preds) if target is None else target, scorer.reader.tokenizer
    if is_text:
        return scorer.is_plain(preds, [[text or "" for text in row] for row in target])
    if tokenizer is None:  # Bare ids have no words, but a marker now cuts references too.
        marker = scorer.reader.answer_after
        return type(marker) is not int or not any(marker in ids for row in target for ids in row)

    def decoded(row: Any, skip: bool) -> str:
        if isinstance(row, str):
            return row
        ids = np.asarray(row, np.int64)
        return tokenizer.decode(ids[ids >= 0].tolist(), skip_special_tokens=skip)

    # A thought's tags may be special tokens, but the letters of those would hide a text's script.
    return all(
        scorer.is_plain([decoded(row, skip) for row in preds], [[decoded(ids, skip) for ids in row] for row in target])
        for skip in (True, False)
    )
