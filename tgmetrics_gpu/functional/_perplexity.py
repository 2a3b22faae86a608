"""Perplexity: the exponential of the mean token loss."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, ClassVar

import torch
from torch import Tensor
from typing_extensions import Required, TypedDict, Unpack

from tgmetrics_gpu import _checks, ops
from tgmetrics_gpu._options import Default, lists_only_options
from tgmetrics_gpu._warnings import ScoreError
from tgmetrics_gpu.core import OptionTypes, ReductionOption, Scorer, evaluate_function
from tgmetrics_gpu.core.formulas import Formula, Totals
from tgmetrics_gpu.inputs import Array, BackendOptions, BaseReader, Floats
from tgmetrics_gpu.inputs.log_probs import read_log_probs
from tgmetrics_gpu.inputs.logits import LogitsBatch, LogitsOptions, read_logits
from tgmetrics_gpu.inputs.options import token_id
from tgmetrics_gpu.inputs.parts import Parts, read_in_parts, runs_of_log_probs
from tgmetrics_gpu.ops.packing.pack import RawRows
from tgmetrics_gpu.ops.rowwise.rows import NoSettings, scores_step
from tgmetrics_gpu.ops.rowwise.steps import (
    INFINITY,
    Int,
    Matrix,
    Output,
    Real,
    Row,
    Step,
    exp,
    nan_where,
    ratio,
    read,
    read_fixed,
    where,
    write_score,
)
from tgmetrics_gpu.ops.rowwise.sums import FlagsAndStatistics
from tgmetrics_gpu.ops.runtime.backends import without_autocast
from tgmetrics_gpu.ops.runtime.rows import Rows

# The statistics: the loss in fixed point, in two columns, and then numbers of tokens: all that count; those with an
# infinite loss; those whose logits have a NaN; and those whose label is outside the vocabulary.
TOKENS, INFINITE, NOT_NUMBERS, OUTSIDE = range(2, 6)
# Log-probabilities do not show the vocabulary's size, so only a negative label is outside it.
_ANY_VOCABULARY = 2**31 - 1


class PerplexityOptions(TypedDict, total=False):
    shift: Required[bool]
    ignore_index: Annotated[int | None, Default(-100)]


class _Arguments(PerplexityOptions, LogitsOptions, BackendOptions, ReductionOption): ...


@Step
def loss_per_unit(statistics: Matrix, row: Row, units: Int) -> Real:
    """The summed loss in nats over a number of tokens or bytes. NaN if there are none, or a token has no loss."""
    loss = where(read(statistics, row, INFINITE) > 0, INFINITY, ratio(read_fixed(statistics, row, 0, 1), units))
    return nan_where((units == 0) | (read(statistics, row, NOT_NUMBERS) + read(statistics, row, OUTSIDE) > 0), loss)


@scores_step
def _formula(out: Output, row: Row, counts: Totals, settings: NoSettings) -> None:
    write_score(out, 0, exp(loss_per_unit(counts.statistics, row, read(counts.statistics, row, TOKENS))))


class LogitsReader(BaseReader):
    takes, likely_unit, rounding = "logits", "tokens", 0.05

    def __init__(self, inputs: BackendOptions, own: PerplexityOptions) -> None:
        super().__init__(inputs.get("backend"))
        self.shift = _checks.flag("shift", own["shift"])
        self.ignore_index = None if own["ignore_index"] is None else token_id("ignore_index", own["ignore_index"])
        self.settings = {"shift": self.shift, "ignore_index": self.ignore_index}

    def read(self, preds: Any, target: Any, options: Mapping[str, Any], default_device: torch.device) -> LogitsBatch:
        return read_logits("preds", preds, target, options, default_device)

    def read_log_probs(
        self, log_probs: Any, target: Any, options: Mapping[str, Any], default_device: torch.device
    ) -> LogitsBatch | Parts:
        """`read` for each label's log-probability. `target` may be None."""
        return read_in_parts(read_log_probs, runs_of_log_probs(log_probs), log_probs, target, options, default_device)

    def select(self, batch: LogitsBatch, shift: bool) -> tuple[Tensor, Tensor | None]:
        """The label that each position predicts, if it counts; and the labels' sizes, for a metric that needs them."""
        ignore_index = self.ignore_index if batch.has_target else None
        masks = batch.attention_mask, batch.sample_mask
        return ops.select_labels(self.backend, batch.labels, *masks, shift, ignore_index), None

    def references(self, batch: LogitsBatch) -> Rows | None:
        """The labels that count."""
        if not batch.has_target:
            return None
        shift = self.shift and not batch.are_log_probs
        labels = batch.labels.reshape(-1, 1) if batch.is_flat else self.select(batch, shift)[0]
        return ops.pack_rows(self.backend, RawRows(labels, (len(labels), 1), labels.shape[1]), 1).rows


class PerplexityScorer(Scorer[LogitsReader]):
    name, size, higher_is_better = "perplexity", 6, False
    options = OptionTypes(PerplexityOptions, BackendOptions, LogitsOptions)
    reader_type: ClassVar[type[LogitsReader]] = LogitsReader
    vocabularies = "logits"
    """Whose vocabulary a label must be in, for the error message."""

    def __init__(self, inputs: BackendOptions, own: PerplexityOptions) -> None:
        super().__init__(self.reader_type(inputs, own))

    def _losses(self, batch: LogitsBatch, labels: Tensor) -> tuple[Tensor, int]:
        """Each token's loss or log-probability, and the size of the vocabulary."""
        if batch.are_log_probs:
            return batch.outputs.float().contiguous(), _ANY_VOCABULARY
        if (layer := batch.output_layer) is None:
            return ops.token_losses(self.backend, batch.outputs, labels), batch.outputs.shape[2]
        with without_autocast(batch.device):
            return ops.hidden_losses(self.backend, batch.outputs, labels, layer), len(layer.weight)

    def statistics(self, batch: LogitsBatch, sums: Tensor | None) -> FlagsAndStatistics:
        shift = self.reader.shift and not batch.are_log_probs
        labels, sizes = self.reader.select(batch, shift)
        losses, vocabulary = self._losses(batch, labels)
        if batch.is_flat:
            losses, labels, sizes = losses.view(-1, 1), labels.view(-1, 1), None if sizes is None else sizes.view(-1, 1)
        # Where each token is a row, a shifted loss belongs to the row after the one that predicts it.
        roll = int(batch.is_flat and shift)
        return ops.sum_losses(self.backend, losses, labels, sizes, vocabulary, roll, batch.are_log_probs, sums)

    def check(self, sums: Sequence[int], counters: Sequence[int]) -> str | None:
        not_numbers, outside = sums[NOT_NUMBERS], sums[OUTSIDE]
        if outside:
            raise ScoreError(
                f"{outside:,} of the labels in `target` were outside the vocabulary of the {self.vocabularies}, and "
                f"were not `ignore_index` ({self.reader.ignore_index}). Check that both come from one tokenizer, "
                "and call `reset()`."
            )
        if not_numbers:
            raise ScoreError(
                f"The logits of {not_numbers:,} tokens had a NaN or +inf, or were all -inf; or their log-probabilities "
                "were NaN. If those are padding, mask them or label them `ignore_index`. Then call `reset()`."
            )
        return None

    def details(self, sums: Sequence[int]) -> dict[str, Any]:
        """`loss` is the mean over the tokens, in nats."""
        return {"loss": loss_per_unit([sums], 0, sums[TOKENS]), "tokens": sums[TOKENS]}

    def formula(self, per_sample: bool) -> Formula:
        return Formula(_formula, NoSettings())


@lists_only_options
def perplexity(preds: Floats, target: Array, **options: Unpack[_Arguments]) -> Tensor:
    """The exponential of the mean token loss. NaN if no token counts.

    A token's loss over 8,192 makes the result infinite, since it comes from a stand-in for `-inf` such as -1e4. So does
    a mean loss over 88.7, which overflows float32. Under `reduction="none"`, a masked or empty row is NaN.

    A label outside the vocabulary, a NaN logit and an additive mask are refused. So is a row of probabilities: one in
    which most tokens have values from 0 to 1 that sum to within 0.02 of 1. With a vocabulary of up to 16, chance can do
    that in a short row, so the tokens around it must look the same.

    Args:
        preds: Logits, `[B, T, V]`; or `[N, V]`, in which each token is a row of its own. Log-probabilities
            will do too; probabilities are refused.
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
