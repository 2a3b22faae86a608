"""Perplexity: the exponential of the mean token loss."""

import math
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import torch
from torch import Tensor
from typing_extensions import Required, TypedDict, Unpack

from tgmetrics_gpu import _checks, ops
from tgmetrics_gpu._options import Default, lists_only_options
from tgmetrics_gpu.core import ReductionOption, Scorer, evaluate_function
from tgmetrics_gpu.inputs import Array, BackendOptions, Floats
from tgmetrics_gpu.inputs.logits import LogitsBatch, LogitsOptions, read_logits
from tgmetrics_gpu.inputs.options import token_id
from tgmetrics_gpu.ops import fixed
from tgmetrics_gpu.ops.backends import backend_name, without_autocast
from tgmetrics_gpu.ops.formulas import perplexity_formula
from tgmetrics_gpu.ops.sums import RowsOrNothing

_LARGEST_LOG = math.log(torch.finfo(torch.float32).max)


class PerplexityOptions(TypedDict, total=False):
    shift: Required[bool]
    ignore_index: Annotated[int | None, Default(-100)]


class _Arguments(PerplexityOptions, LogitsOptions, BackendOptions, ReductionOption): ...


class PerplexityScorer(Scorer):
    """Statistics: the loss in fixed point; the tokens; those with an infinite loss, NaN logits, or a bad target."""

    name, takes, higher_is_better = "perplexity", "logits", False
    own_options, input_options, batch_options = PerplexityOptions, BackendOptions, LogitsOptions
    size, likely_unit, without_data, noise = 6, "tokens", "NaN", 0.05

    def __init__(self, inputs: BackendOptions, own: PerplexityOptions) -> None:
        self.shift = _checks.flag("shift", own["shift"])
        self.ignore_index = None if own["ignore_index"] is None else token_id("ignore_index", own["ignore_index"])
        self.backend = backend_name(inputs.get("backend"))

    def settings(self) -> dict[str, Any]:
        return {"shift": self.shift, "ignore_index": self.ignore_index}

    def read(self, preds: Any, target: Any, options: Mapping[str, Any], default_device: torch.device) -> LogitsBatch:
        return read_logits("preds", preds, target, options, default_device)

    def score(self, batch: LogitsBatch, sums: Tensor | None) -> RowsOrNothing:
        masks, layer = (batch.attention_mask, batch.sample_mask), batch.output_layer
        labels = ops.select_labels(self.backend, batch.labels, masks[0], masks[1], self.shift, self.ignore_index)
        if layer is None:
            losses, vocabulary = ops.token_losses(self.backend, batch.outputs, labels), batch.outputs.shape[2]
        else:
            with without_autocast(batch.device):
                losses, vocabulary = ops.hidden_losses(self.backend, batch.outputs, labels, layer), len(layer.weight)
        if batch.is_flat:
            losses, labels = losses.view(-1, 1), labels.view(-1, 1)
        # Where each token is a row, a shifted loss belongs to the row after the one that predicts it.
        return ops.sum_losses(self.backend, losses, labels, vocabulary, int(batch.is_flat and self.shift), sums)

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
        return perplexity_formula(sums)

    def fused_formula(self, statistics: Tensor, count: Tensor | None) -> Tensor:
        return ops.perplexity_scores(self.backend, statistics)

    def host_formula(self, sums: list[int], rows: int) -> list[float]:
        mean = fixed.join_on_host(sums[:2])[0] / sums[2]
        if sums[4] or sums[5]:
            return [math.nan]
        return [math.inf if sums[3] or mean > _LARGEST_LOG else math.exp(mean)]


@lists_only_options
def perplexity(preds: Floats, target: Array, **options: Unpack[_Arguments]) -> Tensor:
    """The exponential of the mean token loss. NaN if no token counts.

    Args:
        preds: Logits, `[B, T, V]`; or `[N, V]`, in which each token is a row of its own. Log-probabilities
            will do too; probabilities get a warning.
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
    return evaluate_function(perplexity, PerplexityScorer, preds, target, options)
