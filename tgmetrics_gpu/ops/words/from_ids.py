"""From a tokenizer's raw ids to word ids in one launch, with buffers sized for the worst case to avoid a host sync."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tgmetrics_gpu.kernels.constants import EOS_WORD, MAX_WIDTH, NO_ANSWER
from tgmetrics_gpu.ops.packing.pack import TOKENIZER_IDS, RawRows, is_among, pack_rows, probe_rows
from tgmetrics_gpu.ops.runtime import probes
from tgmetrics_gpu.ops.runtime.backends import resolve
from tgmetrics_gpu.ops.runtime.dispatch import launcher, primitive
from tgmetrics_gpu.ops.runtime.rows import FlaggedRows, Rows, running_sums
from tgmetrics_gpu.ops.words.decode import TokenBytes, count_bytes, decode_ids, probe_table, replace_invalid_bytes
from tgmetrics_gpu.ops.words.split import Choice, RuleTables, Split, Text, probe_choice, probe_rule, split_words

# The most bytes that a batch's ids may stand for in the worst case. Each takes 14 bytes of scratch, or 30 with spans.
MAX_WORST_CASE_BYTES = 2**23


def fits_worst_case(backend: str, sides: Sequence[RawRows], table: TokenBytes) -> bool:
    """Whether `words_of_ids` can take these predictions and references. If not, real sizes must be read back."""
    widest, tokens = max(raw.width for raw in sides), sum(math.prod(raw.shape) * raw.width for raw in sides)
    fits = widest * table.longest <= MAX_WIDTH and tokens * table.longest <= MAX_WORST_CASE_BYTES
    return fits and resolve(backend, sides[0].device) == "triton"


def _without_eos(rows: Rows, eos: tuple[int, ...]) -> tuple[Rows, Tensor]:
    """The rows without a kept EOS, which has no bytes, and which of them had one."""
    last = rows.tokens[(rows.starts + rows.lengths - 1).clamp_(min=0)]
    ended = is_among(last, eos) & (rows.lengths > 0)
    return rows._replace(lengths=rows.lengths - ended.long()), ended


def with_answer(ended: Tensor, flags: Tensor) -> Tensor:
    """Those of the `ended` rows that keep their EOS. A row without an answer is empty."""
    return ended & (flags & (1 << NO_ANSWER) == 0)


class DecodedWords(NamedTuple):
    rows: Rows
    flags: Tensor
    split: Split | None
    """On request, the words with their characters. Unlike `rows`, its texts are not repeated and have no EOS."""

    def tolist(self) -> list:
        return [self.rows.tolist(), self.flags.tolist(), self.split and self.split.tolist()]


def _triton(
    raw: RawRows, table: TokenBytes, rule: RuleTables, choice: Choice, repeat: int, with_chars: bool
) -> DecodedWords:
    # No rule makes more words than bytes, and an EOS takes a token's place.
    capacity = raw.width * table.longest
    out, split = launcher("words.from_ids.words_of_ids")(raw, table, rule, choice, repeat, with_chars, capacity)
    rows = Rows(out.tokens, out.starts, out.lengths, capacity, usual_width=raw.width)
    return DecodedWords(rows, out.flags, split and Split(*split))


def _probe(key: tuple) -> probes.Cases:
    dtypes, byte_fallback, with_chars = key
    choices, table = np.r_[1, 3:9, 10:40, 20:29], probe_table(byte_fallback)
    short, long = probe_rows(dtypes, (3, 2), 9, choices, False), probe_rows(dtypes, (3, 2), 270, choices, True)
    cases = (short, False, Choice(), 1), (short, True, probe_choice(6), 1), (long, True, Choice(2), 2)
    return [(raw, table, probe_rule(on), choice, repeat, with_chars) for raw, on, choice, repeat in cases]


@primitive(
    triton=_triton,
    key=lambda raw, table, rule, choice, repeat, with_chars: (raw.key, table.fallback_bytes is not None, with_chars),
    probe=_probe,
    sample_keys=[
        (TOKENIZER_IDS, False, False),
        (TOKENIZER_IDS, True, False),
        ((torch.int32, torch.bool, torch.int64, None, torch.uint8), True, True),
    ],
)
def words_of_ids(
    raw: RawRows, table: TokenBytes, rule: RuleTables, choice: Choice, repeat: int, with_chars: bool
) -> DecodedWords:
    """Like `pack_rows`, but the tokens are the word ids of each row's decoded text. `raw` must have `token_status`."""
    rows, flags = pack_rows.twin(raw, 1)
    rows, ended = _without_eos(rows, raw.rule.eos)
    rows = replace_invalid_bytes.run_twin(rows, table)
    offsets = running_sums(count_bytes.twin(rows, table)[:, 0] + 1)
    data, flags = decode_ids.twin(rows, table, offsets, int(offsets[-1]), raw.rule.search, flags)
    split = split_words.twin(Text(data, offsets, False), rule, choice, with_chars)
    words = split.words.index_fill_(0, split.starts + split.lengths, EOS_WORD)
    lengths = split.lengths.view(raw.shape) + with_answer(ended, flags)
    found = Rows(words, split.starts.view(raw.shape), lengths, int(lengths.max()))
    repeated = FlaggedRows(found, flags | split.flags.view(raw.shape)).repeat(repeat)
    return DecodedWords(*repeated, split if with_chars else None)
