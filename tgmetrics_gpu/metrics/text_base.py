"""The base of the classes that compare predictions with references."""

from typing import TYPE_CHECKING

from typing_extensions import Unpack

from tgmetrics_gpu._eager import outside_compile
from tgmetrics_gpu._options import lists_only_options
from tgmetrics_gpu._overrides import built_in
from tgmetrics_gpu.core import Reduction
from tgmetrics_gpu.inputs import BatchOptions, InputOptions, Texts
from tgmetrics_gpu.metrics.base import MetricOptions, ResultT, ScoreMetric


class TextMetricOptions(InputOptions, MetricOptions):
    """What a text metric's class takes beside the metric's own options."""


class TextMetric(ScoreMetric[ResultT]):
    """The base of the classes that score predicted text. Calling a metric runs its `forward`."""

    @built_in
    @outside_compile
    @lists_only_options
    def update(self, preds: Texts, target: Texts, **options: Unpack[BatchOptions]) -> None:
        """Add a batch. If it raises, the state is as it was.

        Args:
            preds: `[B, L]` token ids, or a list of rows or strings.
            target: `[B, L']` or `[B, R, L']` token ids, or a list with each row's reference or references.
            pred_mask: Shaped like `preds`; true where a position counts.
            target_mask: The same for `target`.
            prompt_length: Leading columns of `preds` to leave out: one number, or `[B]`.
            num_return_sequences: How many consecutive rows of `preds` belong to each row of `target`.
            sample_mask: `[B]`; false rows are left out.
            sample_ids: `[B]`; rows with the same id count once, over all batches and ranks.
        """
        self._read_and_update(preds, target, options)

    @built_in
    @outside_compile
    @lists_only_options
    def forward(
        self, preds: Texts, target: Texts, *, reduction: Reduction = "corpus", **options: Unpack[BatchOptions]
    ) -> ResultT:
        """`update`, and return this rank's score for this batch; with `reduction="none"`, `[B]` scores of its rows.

        Warnings and errors that depend on the tensors' values come from `compute`, to avoid a device sync here.
        """
        return self._read_and_forward(preds, target, options, reduction)

    if TYPE_CHECKING:
        __call__ = forward


class ReferenceFreeMetric(TextMetric[ResultT]):
    """A metric of the predictions alone. It ignores `target` and `target_mask`, which a collection passes to all."""

    @built_in
    @outside_compile
    @lists_only_options
    def update(self, preds: Texts, target: Texts | None = None, **options: Unpack[BatchOptions]) -> None:
        """Add a batch, as `TextMetric.update` describes."""
        self._read_and_update(preds, None, options)

    @built_in
    @outside_compile
    @lists_only_options
    def forward(
        self,
        preds: Texts,
        target: Texts | None = None,
        *,
        reduction: Reduction = "corpus",
        **options: Unpack[BatchOptions],
    ) -> ResultT:
        """`update`, and return this rank's score for this batch; with `reduction="none"`, `[B]` scores of its rows."""
        return self._read_and_forward(preds, None, options, reduction)

    if TYPE_CHECKING:
        __call__ = forward
