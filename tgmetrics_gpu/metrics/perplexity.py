"""The perplexity class, which takes logits or hidden states where the others take text."""

from typing import TYPE_CHECKING

from torch import Tensor
from typing_extensions import Unpack

from tgmetrics_gpu._eager import outside_compile
from tgmetrics_gpu._options import lists_only_options, lists_options
from tgmetrics_gpu.core import Reduction
from tgmetrics_gpu.functional._perplexity import PerplexityOptions, PerplexityScorer
from tgmetrics_gpu.inputs import Array, BackendOptions, Floats
from tgmetrics_gpu.inputs.logits import LogitsOptions, read_logits, read_output_layer
from tgmetrics_gpu.metrics.base import MetricOptions, ScoreMetric


class _Arguments(PerplexityOptions, BackendOptions, MetricOptions): ...


class Perplexity(ScoreMetric[Tensor]):
    """The exponential of the mean loss over all tokens, batches and ranks.

    `functional.perplexity` describes its options.
    `compute` raises if a label was outside the vocabulary or a logit was NaN.

    Example:
        >>> import torch
        >>> metric = Perplexity(shift=False)
        >>> metric.update(torch.tensor([[[0.0, 0.0], [9.0, 0.0]]]), torch.tensor([[1, -100]]))
        >>> metric.compute()
        tensor(2.)
    """

    scorer_type = PerplexityScorer
    plot_lower_bound = 1.0

    @lists_options
    def __init__(self, **options: Unpack[_Arguments]) -> None:
        super().__init__(options)

    @outside_compile
    @lists_only_options
    def update(self, preds: Floats, target: Array, **options: Unpack[LogitsOptions]) -> None:
        """Add `[B, T, V]` or `[N, V]` logits, which are read once and not copied."""
        self._update(self.scorer.read(preds, target, options, self._default_device()))

    @outside_compile
    @lists_only_options
    def forward(
        self, preds: Floats, target: Array, *, reduction: Reduction = "corpus", **options: Unpack[LogitsOptions]
    ) -> Tensor:
        """`update`, and return the perplexity of this batch, or of each row. NaN if a label or a logit is bad."""
        return self._forward(self.scorer.read(preds, target, options, self._default_device()), reduction)

    if TYPE_CHECKING:
        __call__ = forward

    @outside_compile
    @lists_only_options
    def update_from_hidden(
        self,
        hidden: Floats,
        weight: Floats,
        target: Array,
        *,
        bias: Floats | None = None,
        logit_scale: float | None = None,
        softcap: float | None = None,
        **options: Unpack[LogitsOptions],
    ) -> None:
        """`update` with logits that are made a few hundred tokens at a time, in float32.

        They are `(hidden @ weight.T + bias) * logit_scale`, and then `softcap * tanh(logits / softcap)`.

        Args:
            hidden: The last hidden states, `[B, T, D]` or `[N, D]`.
            weight: The output matrix, `[V, D]`.
        """
        batch = read_logits("hidden", hidden, target, options, self._default_device())
        self._update(batch._replace(output_layer=read_output_layer(batch.outputs, weight, bias, logit_scale, softcap)))
