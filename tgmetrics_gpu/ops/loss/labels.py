"""Two passes over the labels: choosing those that count, and summing each row's losses."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from tgmetrics_gpu.kernels.constants import (
    BAD_MASK_LABEL,
    BAD_MASKS,
    COUNTERS,
    IGNORED_LABEL,
    LARGEST_LOSS,
    LOG_PROB_TOLERANCE,
    MASK_AS_TARGET,
    OUTSIDE_LABEL,
    POSITIVE_LOG_PROB,
    PROBABILITIES,
    SHORTEST_MASK,
    UNKNOWN_SIZE,
)
from tgmetrics_gpu.kernels.loss.probabilities import ENOUGH_VALUES, NEIGHBOURS
from tgmetrics_gpu.ops.rowwise import fixed
from tgmetrics_gpu.ops.rowwise.sums import FlagsAndStatistics, no_rows, store_or_add
from tgmetrics_gpu.ops.runtime import probes
from tgmetrics_gpu.ops.runtime.dispatch import launcher, primitive
from tgmetrics_gpu.ops.runtime.rows import zeros


def _select_probe(dtypes: tuple) -> probes.Cases:
    rng = np.random.default_rng(0)
    labels = torch.from_numpy(rng.choice([-100, -1, *probes.VOCABULARY], (200, 3))).to(dtypes[0]).T
    masks = [probes.random_mask(rng, labels.shape, dtype) for dtype in dtypes[1:]]
    return [(labels, *masks, True, 3), (labels, *masks, False, None)]


@primitive(
    empty=lambda labels, *_: None if labels.numel() else zeros(labels.device, *labels.shape),
    triton=launcher("loss.labels.select"),
    key=lambda *args: tuple(map(probes.dtype_of, args[:3])),
    probe=_select_probe,
    sample_keys=[(torch.int64, None, None), (torch.int32, torch.int64, torch.bool)],
)
def select_labels(
    labels: Tensor, mask: Tensor | None, sample_mask: Tensor | None, shift: bool, ignore_index: int | None
) -> Tensor:
    """The label that each position predicts, or IGNORED_LABEL: contiguous int64. All tensors are `[B, T]`.

    With `shift` that is the next label, which counts only if `mask` holds at both positions. A negative label
    that counts becomes OUTSIDE_LABEL. A position at which a mask is negative gets BAD_MASK_LABEL.
    """
    labels = labels.long()
    counts = torch.ones_like(labels, dtype=torch.bool) if ignore_index is None else labels != ignore_index
    for each in (mask, sample_mask):
        counts = counts if each is None else counts & each.bool()
    if shift:
        labels, counts = labels.roll(-1, 1), torch.nn.functional.pad(counts[:, 1:], (0, 1))
        counts = counts if mask is None else counts & mask.bool()
    labels = torch.where(counts, labels.masked_fill(labels < 0, OUTSIDE_LABEL), IGNORED_LABEL)
    for each in (mask, sample_mask):
        if each is not None and each.dtype.is_signed:
            labels.masked_fill_(each < 0, BAD_MASK_LABEL)
    return labels.contiguous()


def _sum_probe(has_sizes: bool) -> probes.Cases:
    rng = np.random.default_rng(0)
    losses, labels = np.exp(rng.normal(0, 9, (3, 600))).astype(np.float32), rng.integers(-1, 12, (3, 600))
    losses[0, :4], labels[0, :4], labels[1] = [np.nan, np.inf, LARGEST_LOSS, 2.0**-33], 0, IGNORED_LABEL
    losses[0, 4], losses[2], labels[0, 5] = -1, -losses[2], BAD_MASK_LABEL
    losses[labels == IGNORED_LABEL] = 0
    # Rows too short to be judged alone. Only those in the first block have a neighbour with real logits.
    short = -torch.ones(3, NEIGHBOURS // 2), torch.full((3, NEIGHBOURS // 2), IGNORED_LABEL)
    short[0][0], short[1][:, 0] = 1, 0
    short[0][:, 1:] = 0
    values, chosen = torch.from_numpy(losses), torch.from_numpy(labels)
    # Log-probabilities hold anything where no label counts. The last row's stay within the tolerance.
    log_probs = (-values).masked_fill(chosen == IGNORED_LABEL, torch.nan)
    log_probs[1, 0], log_probs[2] = 5, log_probs[2].neg().clamp(max=0) + LOG_PROB_TOLERANCE
    with_mask = torch.cat([chosen[:2], chosen[2:].clamp(max=1)])  # The last row's labels look like a mask.

    def case(values: Tensor, labels: Tensor, *arguments: object) -> tuple:
        sizes = torch.from_numpy(rng.integers(UNKNOWN_SIZE, 9, labels.shape, np.int32)) if has_sizes else None
        return values, labels, sizes, *arguments

    cases = case(values, with_mask, 10, 1, False), case(*short, 3, 0, False), case(log_probs, with_mask, 10, 0, True)
    return [(*case, sums) for case in cases for sums in (None, torch.arange(COUNTERS + 6 + 2 * has_sizes))]


def _no_losses(losses: Tensor, labels: Tensor, sizes: Tensor | None, *rest: Any) -> FlagsAndStatistics | None:
    return None if losses.numel() else no_rows(losses, 6 if sizes is None else 8, rest[-1])


def _hold_probabilities(negated: Tensor, counted: Tensor, vocabulary: int) -> Tensor:
    """For each row, whether most of its tokens look like probabilities, and not by chance."""
    suspects = negated.sum(1)
    flagged = 2 * suspects > counted.sum(1)
    if vocabulary > ENOUGH_VALUES or (flagged.is_cpu and not flagged.any()):
        return flagged
    real = torch.nn.functional.pad((counted & ~negated).flatten(), (0, -counted.numel() % NEIGHBOURS))
    block = torch.arange(len(counted), device=counted.device) * counted.shape[1] // NEIGHBOURS
    return flagged & ((suspects * (vocabulary - 1) >= ENOUGH_VALUES) | ~real.view(-1, NEIGHBOURS).any(1)[block])


def _look_like_masks(labels: Tensor, counted: Tensor) -> Tensor:
    """For each row, whether its labels are 1s with or without 0s, and too many to be so by chance."""
    return (labels.amax(1) == 1) & (counted.sum(1) >= SHORTEST_MASK)


@primitive(
    empty=_no_losses,
    triton=launcher("loss.labels.sum_losses"),
    key=lambda losses, labels, sizes, *_: sizes is not None,
    probe=_sum_probe,
    sample_keys=[False, True],
)
def sum_losses(
    losses: Tensor,
    labels: Tensor,
    sizes: Tensor | None,
    vocabulary: int,
    roll: int,
    are_log_probs: bool,
    sums: Tensor | None,
) -> FlagsAndStatistics:
    """From contiguous `[B, T]` float32 losses and selected labels, with the rows rolled down by `roll`.

    A row is scored if any token counts. Its statistics: the loss in fixed point; the tokens; and those with an
    infinite loss, a NaN, or a label outside the vocabulary. With the `sizes` of `measure_labels`, two more follow:
    the bytes, and the unknown tokens.

    `token_losses` negates the loss of probabilities: that sign goes into the row's flags, and not into its sum.
    With `are_log_probs`, `losses` holds log-probabilities, and the flags are for one above 0, and for a mask
    that was passed as the labels.
    """
    counted = labels != IGNORED_LABEL
    if are_log_probs:
        flags = (counted & (losses > LOG_PROB_TOLERANCE)).any(1) * (1 << POSITIVE_LOG_PROB)
        flags += _look_like_masks(labels, counted) * (1 << MASK_AS_TARGET)
        losses = losses.masked_fill(~counted | (losses > 0), 0)
    else:
        flags = _hold_probabilities(losses < 0, counted, vocabulary) * (1 << PROBABILITIES)
    flags += (labels.amax(1) == BAD_MASK_LABEL) * (1 << BAD_MASKS)
    losses = losses.abs()
    quantized = fixed.quantize(fixed.real(torch.where(losses <= LARGEST_LOSS, losses, 0)))
    counts = [counted, losses > LARGEST_LOSS, losses.isnan(), labels >= vocabulary]
    counts += [] if sizes is None else [sizes.clamp(min=0), sizes == UNKNOWN_SIZE]
    statistics = torch.cat([fixed.split(quantized.unsqueeze(2)), torch.stack(counts, 2)], 2).sum(1)
    return store_or_add((flags + counted.any(1)).roll(roll), statistics.roll(roll, 0), sums)
