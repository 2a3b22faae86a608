"""The primitives that metrics are made of. Integer results are the same on every back end.

Each is called with the back end's name first. Its file has its contract, its PyTorch version (the twin), its empty
case, its specialisation key, its probe, and the name of its Triton launcher in `kernels/`; `dispatch.Primitive`
explains these. `cpu/` has the numba versions, under the same file names.
"""

from tgmetrics_gpu.ops.alignment import align
from tgmetrics_gpu.ops.cider import cider_similarities
from tgmetrics_gpu.ops.classes import match_classes, tag_ids, tag_words
from tgmetrics_gpu.ops.cosine import best_cosines
from tgmetrics_gpu.ops.count import count_ngrams, count_repeats
from tgmetrics_gpu.ops.decode import count_bytes, decode_ids, replace_invalid_bytes
from tgmetrics_gpu.ops.edits import count_edits
from tgmetrics_gpu.ops.flags import merge_flags
from tgmetrics_gpu.ops.greedy import greedy_statistics
from tgmetrics_gpu.ops.hidden import hidden_losses
from tgmetrics_gpu.ops.label_bytes import measure_labels
from tgmetrics_gpu.ops.labels import select_labels, sum_losses
from tgmetrics_gpu.ops.lcs import lcs as lcs_lengths
from tgmetrics_gpu.ops.lcs import match_with_lcs
from tgmetrics_gpu.ops.lexicon import look_up_words
from tgmetrics_gpu.ops.loss import token_losses
from tgmetrics_gpu.ops.ngrams import match_ngrams
from tgmetrics_gpu.ops.nist import nist_information
from tgmetrics_gpu.ops.pack import pack_rows
from tgmetrics_gpu.ops.pair_alignments import align_all_pairs
from tgmetrics_gpu.ops.pair_ngrams import match_all_pairs, match_others
from tgmetrics_gpu.ops.punctuation import split_punctuation
from tgmetrics_gpu.ops.record import compact_rows, mark_references, write_record
from tgmetrics_gpu.ops.repetition import repeated_ngrams
from tgmetrics_gpu.ops.rowwise.rows import row_scores, row_statistics
from tgmetrics_gpu.ops.sentences import drop_separators, number_sentences
from tgmetrics_gpu.ops.squad import match_answers
from tgmetrics_gpu.ops.subwords import words_of_ids
from tgmetrics_gpu.ops.sums import add_up
from tgmetrics_gpu.ops.union import union_hits
from tgmetrics_gpu.ops.words import split_words
