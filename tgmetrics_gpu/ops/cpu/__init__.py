"""The numba back end: hash tables and bit-parallel words, one row at a time, on several threads."""

import torch

from tgmetrics_gpu.ops.cpu.alignment import align
from tgmetrics_gpu.ops.cpu.cider import cider_similarities
from tgmetrics_gpu.ops.cpu.classes import match_classes, tag_words
from tgmetrics_gpu.ops.cpu.count import count_ngrams
from tgmetrics_gpu.ops.cpu.decode import count_bytes, decode_ids
from tgmetrics_gpu.ops.cpu.edits import count_edits
from tgmetrics_gpu.ops.cpu.flags import merge_flags
from tgmetrics_gpu.ops.cpu.lcs import lcs
from tgmetrics_gpu.ops.cpu.lexicon import look_up_words
from tgmetrics_gpu.ops.cpu.loss import hidden_losses, token_losses
from tgmetrics_gpu.ops.cpu.ngrams import match_ngrams, match_with_lcs
from tgmetrics_gpu.ops.cpu.nist import nist_information
from tgmetrics_gpu.ops.cpu.pack import pack_rows
from tgmetrics_gpu.ops.cpu.pair_alignments import align_all_pairs
from tgmetrics_gpu.ops.cpu.pair_ngrams import match_all_pairs, match_others
from tgmetrics_gpu.ops.cpu.punctuation import split_punctuation
from tgmetrics_gpu.ops.cpu.record import compact_rows, mark_references
from tgmetrics_gpu.ops.cpu.repeats import count_repeats
from tgmetrics_gpu.ops.cpu.repetition import repeated_ngrams
from tgmetrics_gpu.ops.cpu.rowwise.rows import row_scores, row_statistics
from tgmetrics_gpu.ops.cpu.sentences import drop_separators, number_sentences
from tgmetrics_gpu.ops.cpu.squad import match_answers
from tgmetrics_gpu.ops.cpu.sums import add_up
from tgmetrics_gpu.ops.cpu.union import union_hits
from tgmetrics_gpu.ops.cpu.words import split_words


def refusal(device: torch.device) -> str | None:
    """Why this back end cannot work on the device, if it cannot."""
    return None if device.type == "cpu" else "it needs CPU tensors"
