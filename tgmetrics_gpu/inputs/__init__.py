"""Everything that users pass becomes one kind of batch. Only this layer knows padding, EOS, masks and words."""

from tgmetrics_gpu.inputs.notes import Note
from tgmetrics_gpu.inputs.options import InputOptions, Options, SampleOptions
from tgmetrics_gpu.inputs.reader import Batch, Reader
from tgmetrics_gpu.inputs.samples import Selection
from tgmetrics_gpu.inputs.words import WordRule

__all__ = ["Batch", "InputOptions", "Note", "Options", "Reader", "SampleOptions", "Selection", "WordRule"]
