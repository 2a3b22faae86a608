"""Looking up a value for each word, such as the id of its stem, in a table of known words."""

import numpy as np
import torch
from torch import Tensor

from tgmetrics_gpu.ops.ngrams.key_table import KeyTable
from tgmetrics_gpu.ops.ngrams.match import mix
from tgmetrics_gpu.ops.runtime import probes
from tgmetrics_gpu.ops.runtime.dispatch import launcher, primitive
from tgmetrics_gpu.ops.runtime.rows import Rows, zeros
from tgmetrics_gpu.ops.words.split import Split, WordValues


def _probe(_: None) -> probes.Cases:
    words = mix(torch.from_numpy(np.random.default_rng(0).integers(0, 200, 400)))
    starts, lengths = torch.tensor([[0, 300, 301, 310], [290, 0, 1, 80]])
    split, keys = Split(starts, words, lengths, lengths, words.int(), None), words[:250].unique()
    return [(split, KeyTable.of(keys, keys ^ 7, -1), 5, zeros(words.device, 4))]


@primitive(
    empty=lambda split, *_: None if split.lengths.numel() else WordValues(split.words, split),
    triton=lambda split, *rest: WordValues(launcher("words.lexicon.look_up_words")(split, *rest), split),
    probe=_probe,
)
def look_up_words(split: Split, table: KeyTable, eos_value: int, unknown: Tensor) -> WordValues:
    """Each word's value. Writes to `unknown` how many words of each text got the table's default."""
    values = table.look_up(split.words).index_fill_(0, split.starts + split.lengths, eos_value)
    unknown.copy_(Rows(values, split.starts, split.lengths, 0).marks(values == table.default).per_row())
    return WordValues(values, split)
