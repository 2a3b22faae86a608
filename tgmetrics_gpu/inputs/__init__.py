"""Checking everything that users pass, and deciding how padding, EOS and masks apply."""

# ruff: noqa: F401
from tgmetrics_gpu.inputs.base import BaseReader
from tgmetrics_gpu.inputs.batch import Batch
from tgmetrics_gpu.inputs.cache import batch_cache
from tgmetrics_gpu.inputs.options import Array, BackendOptions, BatchOptions, Floats, InputOptions, Options, Texts
from tgmetrics_gpu.inputs.reader import Reader
from tgmetrics_gpu.inputs.units import IDS, WORDS
from tgmetrics_gpu.text.words import WordRule
