"""The primitives that metrics are made of. Integer results are the same on every back end.

Each is called with the back end's name first. Its file has its contract, its PyTorch version (the twin), its empty
case, its specialisation key, its probe, and the name of its Triton launcher in `kernels/`; `dispatch.Primitive`
explains these. `cpu/` has the numba versions, under the same file names.
"""

from tgmetrics_gpu.ops.alignment.edits import count_edits
from tgmetrics_gpu.ops.alignment.lcs import lcs as lcs_lengths
from tgmetrics_gpu.ops.alignment.lcs import match_with_lcs
from tgmetrics_gpu.ops.alignment.pools import align_all_pairs
from tgmetrics_gpu.ops.alignment.shifts import count_shifted_edits
from tgmetrics_gpu.ops.alignment.stages import align
from tgmetrics_gpu.ops.alignment.union import union_hits
from tgmetrics_gpu.ops.cosine.best import best_cosines
from tgmetrics_gpu.ops.cosine.means import statistics_of_means
from tgmetrics_gpu.ops.loss.hidden import hidden_losses
from tgmetrics_gpu.ops.loss.label_bytes import measure_labels
from tgmetrics_gpu.ops.loss.labels import select_labels, sum_losses
from tgmetrics_gpu.ops.loss.logits import token_losses
from tgmetrics_gpu.ops.ngrams.classes import match_classes
from tgmetrics_gpu.ops.ngrams.corpus import count_ngrams, count_repeats
from tgmetrics_gpu.ops.ngrams.match import match_ngrams, match_with_equality
from tgmetrics_gpu.ops.ngrams.pools import match_all_pairs, match_others
from tgmetrics_gpu.ops.ngrams.weighted import match_information, weighted_cosines
from tgmetrics_gpu.ops.ngrams.within import repeated_ngrams
from tgmetrics_gpu.ops.packing.pack import pack_rows, pack_sides
from tgmetrics_gpu.ops.packing.record import compact_rows, mark_references, write_record
from tgmetrics_gpu.ops.rowwise.batch import score_batch
from tgmetrics_gpu.ops.rowwise.flags import merge_flags
from tgmetrics_gpu.ops.rowwise.rows import row_scores, row_statistics
from tgmetrics_gpu.ops.rowwise.sums import add_up
from tgmetrics_gpu.ops.words.classes import tag_ids, tag_words
from tgmetrics_gpu.ops.words.from_ids import decode_sides
from tgmetrics_gpu.ops.words.lexicon import look_up_words
from tgmetrics_gpu.ops.words.punctuation import split_punctuation
from tgmetrics_gpu.ops.words.sentences import drop_separators, number_sentences
from tgmetrics_gpu.ops.words.sides import split_sides
from tgmetrics_gpu.ops.words.split import split_words
