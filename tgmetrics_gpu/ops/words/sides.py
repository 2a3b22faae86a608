"""The words of both sides of a batch, in one launch and without a wait."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from tgmetrics_gpu.kernels.constants import EOS_WORD, PRED_CUT
from tgmetrics_gpu.ops.runtime import probes
from tgmetrics_gpu.ops.runtime.dispatch import launcher, primitive
from tgmetrics_gpu.ops.runtime.rows import PROGRAM_SIZES, FlaggedRows, Rows, program_size
from tgmetrics_gpu.ops.words.from_ids import Side
from tgmetrics_gpu.ops.words.split import Choice, Extents, RuleTables, Split, probe_rule, probe_text, split_words


class SplitOptions(NamedTuple):
    with_chars: bool = False
    """Whether the words' spans are wanted."""
    keep_eos: bool = False
    """Whether rows end with EOS_WORD: those that had an EOS, or for strings, those that have a word."""
    pooled: bool = False
    """Whether each text chooses its own rule. If not, a row's references choose, and its prediction follows them."""
    repeat: int = 1
    """How many times the rows of the last side are listed."""


class Words(NamedTuple):
    """One side's words."""

    rows: Rows
    flags: Tensor
    split: Split
    """Unlike `rows`, its texts are not repeated and have no EOS."""

    def tolist(self) -> list:
        return [self.rows.tolist(), self.flags.tolist(), self.split.tolist()]


def words_of(side: Side, split: Split, keep_eos: bool, repeat: int, width: int) -> Words:
    """From the split of a side's texts, none of which has over `width` words."""
    starts, lengths, flags = split.starts, split.lengths, split.flags
    if keep_eos:
        split.words.index_fill_(0, starts + lengths, EOS_WORD)
        lengths = lengths + (lengths > 0 if side.ended is None else side.ended.flatten())
    if len(side.shape) > 1:
        starts, lengths, flags = starts.view(*side.shape), lengths.view(*side.shape), flags.view(*side.shape)
    rows = Rows(split.words, starts, lengths, width + keep_eos)
    return Words(*FlaggedRows(rows, flags if side.flags is None else flags | side.flags).repeat(repeat), split)


def choice_for(side: Side, pooled: bool, references: tuple[Side, Words] | None = None) -> Choice:
    """Whose letters choose the rule of this side's texts. For predictions, pass their `references`."""
    if pooled:
        return Choice()
    if references is None:
        return Choice(math.prod(side.shape[1:]))
    flags, count = references[1].split.flags, references[0].shape[1]
    return Choice(follows=flags if count == 1 else flags[::count])


def extents_of(side: Side) -> Extents:
    assert side.text.extents is not None
    return side.text.extents


def _size(sides: Sequence[Side]) -> str:
    tokens = sum(extents_of(side).tokens for side in sides) // len(sides)
    return program_size(sum(math.prod(side.shape) for side in sides), tokens)


def _triton(sides: Sequence[Side], rule: RuleTables, options: SplitOptions) -> tuple[Words, ...]:
    found, written = [], launcher("words.split.split")(sides, rule, options, _size(sides))
    for extents, (_, buffers, out) in zip(map(extents_of, sides), written, strict=True):
        # In the worst case, an EOS takes the place of a token's characters.
        width = extents.longest + (options.keep_eos and not extents.room)
        rows = Rows(out.tokens, out.starts, out.lengths, width, usual_width=extents.tokens)
        spans = buffers.spans if options.with_chars else None
        split = Split(buffers.starts, buffers.words, buffers.lengths, buffers.flags, buffers.chars, spans)
        found.append(Words(rows, out.flags, split))
    return tuple(found)


def _probe(key: tuple) -> probes.Cases:
    def side(shape: tuple[int, ...], from_ids: bool) -> Side:
        text, marks = probe_text(not from_ids), (torch.arange(12) % 3 // 2).view(shape)
        extents = Extents(text.offsets[:-1], text.offsets[1:], 900, 900 if key[0] == "wide" else 9, 901 * from_ids)
        return Side(text._replace(extents=extents), shape, *((marks << PRED_CUT, marks, True) if from_ids else ()))

    return [
        ((side((12,), True), side((6, 2), False)), probe_rule(True), SplitOptions(True, True, False, 2)),
        ((side((12,), False),), probe_rule(False), SplitOptions()),
    ]


@primitive(
    triton=_triton,
    key=lambda sides, *_: (_size(sides),),
    sizes=PROGRAM_SIZES,
    probe=_probe,
    sample_keys=[(size,) for size in PROGRAM_SIZES],
)
def split_sides(sides: tuple[Side, ...], rule: RuleTables, options: SplitOptions) -> tuple[Words, ...]:
    """`split_words` of one side, or of predictions and references. Each must have a text, and `extents`.

    Triton's rows have loose widths.
    """
    found: list[Words] = []
    for side in reversed(sides):
        choice = choice_for(side, options.pooled, (sides[-1], found[0]) if found else None)
        split = split_words.twin(
            side.text.without_gaps(), rule.stripping() if side.strips else rule, choice, options.with_chars
        )
        repeat = 1 if found else options.repeat
        found.insert(0, words_of(side, split, options.keep_eos, repeat, int(split.lengths.max())))
    return tuple(found)
