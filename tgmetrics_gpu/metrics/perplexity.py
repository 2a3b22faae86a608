"""The perplexity class, which takes logits or hidden states where the others take text."""

from typing import Any

from tgmetrics_gpu import _checks
from tgmetrics_gpu._eager import outside_compile
from tgmetrics_gpu.functional._perplexity import PerplexityScorer
from tgmetrics_gpu.metrics.base import METRIC_OPTIONS, ScoreMetric


class Perplexity(ScoreMetric):
    """The exponential of the mean loss over all tokens, batches and ranks.

    Takes `shift`, `ignore_index` and `backend` as `functional.perplexity` does, and the options of
    `torchmetrics.Metric`. `compute` raises if a label was outside the vocabulary or a logit was NaN.

    Example:
        >>> import torch
        >>> metric = Perplexity(shift=False)
        >>> metric.update(torch.tensor([[[0.0, 0.0], [9.0, 0.0]]]), torch.tensor([[1, -100]]))
        >>> metric.compute()
        tensor(2.)
    """

    higher_is_better = False
    plot_lower_bound = 1.0

    def __init__(
        self, *, shift: bool, ignore_index: int | None = -100, backend: str | None = None, **options: Any
    ) -> None:
        _checks.known_options(options, METRIC_OPTIONS, Perplexity)
        super().__init__(PerplexityScorer(shift, ignore_index, backend), None, options)

    @outside_compile
    def update(
        self, preds: Any, target: Any, *, attention_mask: Any = None, sample_mask: Any = None, sample_ids: Any = None
    ) -> None:
        """Add `[B, T, V]` or `[N, V]` logits, which are read once and not copied."""
        options = {"attention_mask": attention_mask, "sample_mask": sample_mask, "sample_ids": sample_ids}
        self._add(self._measure(preds, target, options))

    @outside_compile
    def forward(self, preds: Any, target: Any, **options: Any) -> Any:
        """`update`, and return this rank's perplexity for this batch: NaN if a label or a logit is bad."""
        _checks.known_options(options, ("attention_mask", "sample_mask", "sample_ids"))
        return self._forward(self._measure(preds, target, options))

    @outside_compile
    def update_from_hidden(
        self,
        hidden: Any,
        weight: Any,
        target: Any,
        *,
        bias: Any = None,
        logit_scale: float | None = None,
        softcap: float | None = None,
        attention_mask: Any = None,
        sample_mask: Any = None,
        sample_ids: Any = None,
    ) -> None:
        """`update` with logits that are made a few hundred tokens at a time, in float32.

        They are `(hidden @ weight.T + bias) * logit_scale`, and then `softcap * tanh(logits / softcap)`.

        Args:
            hidden: The last hidden states, `[B, T, D]` or `[N, D]`.
            weight: The output matrix, `[V, D]`.
        """
        options = {"attention_mask": attention_mask, "sample_mask": sample_mask, "sample_ids": sample_ids}
        options["head"] = {"weight": weight, "bias": bias, "logit_scale": logit_scale, "softcap": softcap}
        self._add(self._measure(hidden, target, options))
