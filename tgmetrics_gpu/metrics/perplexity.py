"""Perplexity and bits per byte, which take logits, hidden states or log-probabilities where the others take text."""

from typing import TYPE_CHECKING, Any

import torch
import torch.distributed as dist
from torch import Tensor
from typing_extensions import Unpack

from tgmetrics_gpu._eager import outside_compile
from tgmetrics_gpu._options import lists_only_options, lists_options
from tgmetrics_gpu._overrides import built_in
from tgmetrics_gpu.core import Reduction
from tgmetrics_gpu.functional._bits_per_byte import BitsPerByteOptions, BitsPerByteScorer
from tgmetrics_gpu.functional._perplexity import PerplexityOptions, PerplexityScorer
from tgmetrics_gpu.inputs import Array, BackendOptions, Floats
from tgmetrics_gpu.inputs.distributed import gathered, is_sharded
from tgmetrics_gpu.inputs.log_probs import LogProbsOptions
from tgmetrics_gpu.inputs.logits import LogitsBatch, LogitsOptions, read_logits, read_output_layer
from tgmetrics_gpu.metrics.base import MetricOptions, ScoreMetric
from tgmetrics_gpu.metrics.collectives import WEIGHT, Call, Ranks


class _PerplexityArguments(PerplexityOptions, BackendOptions, MetricOptions): ...


class _BitsPerByteArguments(BitsPerByteOptions, BackendOptions, MetricOptions): ...


def _read_hidden(_: PerplexityScorer, hidden: Any, target: Any, options: dict, device: torch.device) -> LogitsBatch:
    layer = {name: options[name] for name in ("weight", "bias", "logit_scale", "softcap")}
    batch = read_logits("hidden", hidden, target, {name: options[name] for name in options.keys() - layer}, device)
    return batch._replace(output_layer=read_output_layer(batch.outputs, **layer))


def _read_log_probs(scorer: PerplexityScorer, *arguments: Any) -> Any:
    return scorer.reader.read_log_probs(*arguments)


class LossMetric(ScoreMetric[Tensor]):
    """The base of the classes that sum a language model's token losses."""

    scorer: PerplexityScorer

    @built_in
    @outside_compile
    @lists_only_options
    def update(self, preds: Floats, target: Array, **options: Unpack[LogitsOptions]) -> None:
        """Add `[B, T, V]` or `[N, V]` logits, which are read once and not copied."""
        self._read_and_update(preds, target, options)

    @built_in
    @outside_compile
    @lists_only_options
    def forward(
        self, preds: Floats, target: Array, *, reduction: Reduction = "corpus", **options: Unpack[LogitsOptions]
    ) -> Tensor:
        """`update`, and return the score of this batch, or of each row. NaN if a label or a logit is bad."""
        return self._read_and_forward(preds, target, options, reduction)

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
        """`update` with float32 logits that are made a slice of the vocabulary at a time, and never all kept.

        They are `(hidden @ weight.T + bias) * logit_scale`, and then `softcap * tanh(logits / softcap)`.

        It goes through the weight once, and neither waits nor uploads. Scratch memory is up to 128 MiB with Triton, and
        three times that with PyTorch on a GPU. On the CPU it is three times 8 MiB, or three times 4 KiB for each
        dimension if that is more. For any mix of dtypes, the tests hold each loss within 1e-4 of float64, with logits
        of up to about 90 and 4,096 dimensions. The result varies with the batch size and the number of ranks by a
        relative 1e-6 or so, which the tests hold below 1e-5; TF32 under `backend="torch"` can make that larger.

        Args:
            hidden: The last hidden states, `[B, T, D]` or `[N, D]`.
            weight: The output matrix, `[V, D]`. If it or `bias` is sharded, as under FSDP2, it is gathered: then every
                rank of its mesh must make this call, equally often. Otherwise all ranks raise, or on a mesh smaller
                than the process group they wait. To gather only once, pass `weight.full_tensor()`.
        """
        if is_sharded(weight) or is_sharded(bias):
            # First of all, so that a rank whose batch is refused does not leave the others waiting.
            self._check_all_ranks_gather((weight if is_sharded(weight) else bias).device_mesh)  # type: ignore[union-attr]
            weight, bias = gathered(weight), gathered(bias)
        layer = {"weight": weight, "bias": bias, "logit_scale": logit_scale, "softcap": softcap}
        self._read_and_update(hidden, target, options | layer, _read_hidden)

    @outside_compile
    @lists_only_options
    def update_from_log_probs(
        self, log_probs: Array, target: Array | None = None, **options: Unpack[LogProbsOptions]
    ) -> None:
        """`update` with the natural logarithm of each label's probability, which is minus its loss.

        They are already aligned with `target` and `mask`, so `shift` does not apply. `compute` refuses a NaN, a value
        above 2⁻¹⁰, as when losses are passed without the minus, and a `target` that looks like a mask.

        Args:
            log_probs: `[B, T]`; `[N]`, in which each token is a row; or a list of rows of any lengths. In a list, an
                entry may be one of vLLM's dicts, and None or an empty dict does not count. -9999 stands for -inf.
            target: The labels, shaped alike. Those that are `ignore_index` do not count. `BitsPerByte` needs them.
            mask: Shaped alike; true where a token counts. With neither this nor `target`, every position counts.
        """
        self._read_and_update(log_probs, target, options, _read_log_probs)

    def _check_all_ranks_gather(self, mesh: Any) -> None:
        """Raise on every rank if one has run out of batches and is in `compute`, where the gather would hang."""
        if not (self.sync_on_compute and self.dist_sync_fn is None and self.distributed_available_fn()):
            return
        group = dist.group.WORLD if self.process_group is None else self.process_group
        if dist.get_rank(group) >= 0 and set(mesh.mesh.flatten().tolist()) == set(dist.get_process_group_ranks(group)):
            Ranks(group).agree(self._state, Call(WEIGHT))


class Perplexity(LossMetric):
    """The exponential of the mean loss over all tokens, batches and ranks.

    `functional.perplexity` describes its options.
    `compute` raises ScoreError if a label was outside the vocabulary, if logits were NaN or probabilities, or if a
    log-probability was NaN or above 0.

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
    def __init__(self, **options: Unpack[_PerplexityArguments]) -> None:
        super().__init__(options)


class BitsPerByte(LossMetric):
    """The loss in bits over the bytes of the text, for all batches and ranks. It compares across tokenizers.

    `functional.bits_per_byte` describes its options. It updates as `Perplexity` does, and raises where that does.
    """

    scorer_type = BitsPerByteScorer

    @lists_options
    def __init__(self, **options: Unpack[_BitsPerByteArguments]) -> None:
        super().__init__(options)
