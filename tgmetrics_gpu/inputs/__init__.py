"""The one gate: it checks all that users pass, and decides padding, EOS and masks."""

from tgmetrics_gpu.inputs.batch import Batch
from tgmetrics_gpu.inputs.options import BatchOptions, InputOptions, Options, Texts
from tgmetrics_gpu.inputs.reader import Reader

__all__ = ["Batch", "BatchOptions", "InputOptions", "Options", "Reader", "Texts"]
