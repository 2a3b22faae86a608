"""Perplexity: the exponential of the mean token loss."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from tgmetrics_gpu import _checks, ops
from tgmetrics_gpu.functional.evaluate import evaluate
from tgmetrics_gpu.functional.scorer import Measured, Scorer
from tgmetrics_gpu.inputs.logits import Aligned, align
from tgmetrics_gpu.inputs.options import token_id
from tgmetrics_gpu.inputs.tensors import as_floats
from tgmetrics_gpu.ops import fixed
from tgmetrics_gpu.ops.backends import backend_name

# The most logits that are made from hidden states at once.
_PIECE = {"cpu": 2**23}
_LARGE_PIECE = 2**25


def _project(hidden: Tensor, weight: Tensor) -> Tensor:
    """float32 logits. Rounding them to half precision would cost a loss its third digit."""
    if hidden.is_cuda and hidden.dtype == weight.dtype and hidden.element_size() == 2:
        return torch.mm(hidden, weight.T, out_dtype=torch.float32)
    if weight.dtype == torch.float32:
        return hidden.float() @ weight.T
    logits, hidden = hidden.new_empty(len(hidden), len(weight), dtype=torch.float32), hidden.float()
    for at in range(0, len(weight), 2048):
        logits[:, at : at + 2048] = hidden @ weight[at : at + 2048].float().T
    return logits


class PerplexityScorer(Scorer):
    """Statistics: the loss in fixed point; the tokens; those with an infinite loss, NaN logits, or a bad target."""

    name = "perplexity"
    size = 6
    likely_unit = "tokens"
    without_data = "NaN"
    noise = 0.05

    def __init__(self, shift: bool, ignore_index: int | None, backend: str | None) -> None:
        self.shift = _checks.flag("shift", shift)
        self.ignore_index = None if ignore_index is None else token_id("ignore_index", ignore_index)
        self.backend = backend_name(backend)

    def settings(self) -> dict[str, Any]:
        return {"shift": self.shift, "ignore_index": self.ignore_index}

    def measure(self, preds: Any, target: Any, options: dict[str, Any], home: torch.device) -> Measured:
        """With `options["head"]`, `preds` are hidden states, and that holds the arguments of `_from_hidden`."""
        head = options.get("head")
        batch = align(
            "preds" if head is None else "hidden", preds, target, options, self.shift, self.ignore_index, home
        )
        if head is not None:
            return self._from_hidden(batch, **head)
        return self._tally(
            batch, batch.outputs.shape[2], lambda labels: ops.token_losses(batch.outputs, labels, self.backend)
        )

    def _from_hidden(self, batch: Aligned, weight: Any, bias: Any, logit_scale: Any, softcap: Any) -> Measured:
        hidden, device = batch.outputs, batch.outputs.device
        weight = as_floats("weight", weight, device)
        if weight.ndim != 2 or weight.shape[1] != hidden.shape[2] or not len(weight):
            raise ValueError(f"`weight` must be the output matrix, `[V, {hidden.shape[2]}]`, got {list(weight.shape)}.")
        bias = None if bias is None else as_floats("bias", bias, device)
        if bias is not None and bias.shape != weight.shape[:1]:
            raise ValueError(f"`bias` must be `[{len(weight)}]`, got {list(bias.shape)}.")
        scale = None if logit_scale is None else _checks.real("logit_scale", logit_scale, positive=True)
        cap = None if softcap is None else _checks.real("softcap", softcap, positive=True)

        def losses(labels: Tensor) -> Tensor:
            out, length = torch.zeros_like(labels, dtype=torch.float32).view(-1), labels.shape[1]
            labels = labels.view(-1)
            # On the CPU it costs nothing to find the tokens that count.
            wanted = (labels >= 0).nonzero()[:, 0] if labels.is_cpu else torch.arange(len(labels), device=device)
            for piece in wanted.split(max(_PIECE.get(device.type, _LARGE_PIECE) // len(weight), 1)):
                with ops.without_autocast(device):
                    logits = _project(hidden[piece // length, piece % length], weight)
                if bias is not None:
                    logits += bias
                if scale is not None:
                    logits *= scale
                if cap is not None:
                    logits.div_(cap).tanh_().mul_(cap)
                out[piece] = ops.token_losses(logits[None], labels[piece][None], self.backend)[0]
                del logits
            return out.view(batch.target.shape)

        return self._tally(batch, len(weight), losses)

    def _tally(self, batch: Aligned, vocabulary: int, losses_of: Callable[[Tensor], Tensor]) -> Measured:
        losses = losses_of(torch.where(batch.counted, batch.target, -1).contiguous())
        parts = losses, batch.target, batch.counted
        if batch.lead is None:
            table = ops.tally_losses(*parts, vocabulary, self.backend)
        else:
            table = ops.tally_losses(parts[0].T, parts[1].T, parts[2].T, vocabulary, self.backend)
            table = torch.nn.functional.pad(table, (0, 0, batch.lead, 0))
        return Measured(table[:, 0], table[:, 1:], None, batch.selection)

    def check(self, sums: Sequence[int]) -> None:
        *_, not_numbers, outside = sums
        if outside:
            raise ValueError(
                f"{outside:,} of the labels in `target` were outside the vocabulary of the logits, and were not "
                f"`ignore_index` ({self.ignore_index}). Check that both come from one tokenizer, and call `reset()`."
            )
        if not_numbers:
            raise ValueError(
                f"The logits of {not_numbers:,} tokens had a NaN or +inf, or were all -inf. "
                "If those are padding, pass `attention_mask` or label them `ignore_index`. Then call `reset()`."
            )

    def formula(self, sums: Tensor, rows: Tensor, per_sample: bool) -> Tensor:
        tokens, infinite, not_numbers, outside = sums[..., 2:].split(1, -1)
        value = (fixed.join(sums[..., :2]) / tokens).exp().masked_fill(infinite > 0, torch.inf)
        return value.masked_fill(not_numbers + outside > 0, torch.nan)

    def host_formula(self, sums: list[int], rows: int) -> list[float]:
        mean = fixed.join_on_host(sums[:2])[0] / sums[2]
        return [math.inf if sums[3] or mean > 100 else math.exp(mean)]  # float32 ends below e^89.


def perplexity(
    preds: Any,
    target: Any,
    *,
    shift: bool,
    ignore_index: int | None = -100,
    attention_mask: Any = None,
    sample_mask: Any = None,
    sample_ids: Any = None,
    backend: str | None = None,
    reduction: str = "corpus",
) -> Tensor:
    """The exponential of the mean token loss. NaN if no token counts.

    Args:
        preds: Logits, `[B, T, V]`; or `[N, V]`, in which each token is a row of its own.
        target: Labels, `[B, T]` or `[N]`.
        shift: True for a causal model's logits and labels as they come, where position t predicts label t + 1.
        ignore_index: The label of tokens that do not count.
        attention_mask: Shaped like `target`. With `shift`, a token counts if it and the one before are unmasked.
        sample_mask: `[B]`; false rows are left out.
        sample_ids: `[B]`; rows with the same id count once.
        backend: `auto`, `triton`, `numba` or `torch`.
        reduction: `corpus` for the mean over all tokens, or `none` for each row's own perplexity.

    Example:
        >>> perplexity(torch.zeros(2, 5, 8), torch.randint(8, (2, 5)), shift=True)
        tensor(8.)
    """
    options = {"attention_mask": attention_mask, "sample_mask": sample_mask, "sample_ids": sample_ids}
    return evaluate(PerplexityScorer(shift, ignore_index, backend), preds, target, options, reduction)
