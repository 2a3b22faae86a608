"""The numba back end: hash tables and bit-parallel words, one row at a time, on several threads."""

import torch

from tgmetrics_gpu.ops.cpu.alignment.edits import count_edits
from tgmetrics_gpu.ops.cpu.alignment.lcs import lcs
from tgmetrics_gpu.ops.cpu.alignment.pools import align_all_pairs
from tgmetrics_gpu.ops.cpu.alignment.shifts import shifts_loop
from tgmetrics_gpu.ops.cpu.alignment.stages import align
from tgmetrics_gpu.ops.cpu.alignment.union import union_hits
from tgmetrics_gpu.ops.cpu.fused import fused_loop
from tgmetrics_gpu.ops.cpu.loss.logits import hidden_losses, token_losses
from tgmetrics_gpu.ops.cpu.ngrams.classes import match_classes
from tgmetrics_gpu.ops.cpu.ngrams.corpus import count_ngrams, count_repeats
from tgmetrics_gpu.ops.cpu.ngrams.match import match_ngrams, match_with_equality, match_with_lcs
from tgmetrics_gpu.ops.cpu.ngrams.pools import match_all_pairs, match_others
from tgmetrics_gpu.ops.cpu.ngrams.weighted import match_information, weighted_cosines
from tgmetrics_gpu.ops.cpu.ngrams.within import repeated_ngrams
from tgmetrics_gpu.ops.cpu.packing.pack import pack_rows
from tgmetrics_gpu.ops.cpu.packing.record import compact_rows, mark_references
from tgmetrics_gpu.ops.cpu.rowwise.flags import merge_flags
from tgmetrics_gpu.ops.cpu.rowwise.rows import plain_settings, row_scores, row_statistics
from tgmetrics_gpu.ops.cpu.rowwise.sums import add_up
from tgmetrics_gpu.ops.cpu.runtime import arrays, for_rows
from tgmetrics_gpu.ops.cpu.words.classes import tag_words
from tgmetrics_gpu.ops.cpu.words.decode import count_bytes, decode_ids
from tgmetrics_gpu.ops.cpu.words.lexicon import look_up_words
from tgmetrics_gpu.ops.cpu.words.porter import stem_words, stems_of
from tgmetrics_gpu.ops.cpu.words.punctuation import split_punctuation
from tgmetrics_gpu.ops.cpu.words.sentences import drop_separators, number_sentences
from tgmetrics_gpu.ops.cpu.words.split import SplitArrays, rule_fields, split_words
from tgmetrics_gpu.ops.cpu.words.strings import NO_LETTERS, new_letters, obstacles, split_strings


def refusal(device: torch.device) -> str | None:
    """Why this back end cannot work on the device, if it cannot."""
    return None if device.type == "cpu" else "it needs CPU tensors"
