"""The numba back end: hash tables and bit-parallel words, one row at a time, on several threads."""

import torch

from tgmetrics_gpu.ops.cpu.alignment import align
from tgmetrics_gpu.ops.cpu.corpus import count_ngrams
from tgmetrics_gpu.ops.cpu.loss import token_losses
from tgmetrics_gpu.ops.cpu.matching import match_ngrams, weigh_ngrams
from tgmetrics_gpu.ops.cpu.overlap import add_up, finish_overlap
from tgmetrics_gpu.ops.cpu.packing import pack
from tgmetrics_gpu.ops.cpu.sentences import number_sentences
from tgmetrics_gpu.ops.cpu.spelling import measure_spelling, spell
from tgmetrics_gpu.ops.cpu.subsequence import lcs
from tgmetrics_gpu.ops.cpu.union import union_hits
from tgmetrics_gpu.ops.cpu.words import split_words

__all__ = [
    "add_up",
    "align",
    "count_ngrams",
    "finish_overlap",
    "lcs",
    "match_ngrams",
    "measure_spelling",
    "number_sentences",
    "pack",
    "refusal",
    "spell",
    "split_words",
    "token_losses",
    "union_hits",
    "weigh_ngrams",
]


def refusal(device: torch.device) -> str | None:
    """Why this back end cannot work on the device, if it cannot."""
    return None if device.type == "cpu" else "it needs CPU tensors"
