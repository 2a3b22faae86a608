"""BLEU or ROUGE of padded ids, straight to a metric's sums: the contracts, and the PyTorch versions.

Both primitives fill `out`, which is `[B, 1 + size]`, with each row's flags and statistics. If `out` has one
dimension, they add those to it as sums instead. They return it.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from tgmetrics_gpu.kernels.constants import BLEU, LCS, NO_REFERENCE, PRED_CUT, SCORED, TARGET_CUT
from tgmetrics_gpu.ops import lcs, ngrams, overlap, sums
from tgmetrics_gpu.ops.pack import PackRule, RawRows, pack
from tgmetrics_gpu.ops.rows import Pairs, Rows, in_pieces


class RowNotes(NamedTuple):
    """What a row's flags are made of, beside its references' lengths."""

    pred_marks: Tensor
    ref_marks: Tensor
    """From packing, like `pred_marks`: contiguous `[B, R]`."""
    sample_mask: Tensor | None

    def to(self, device: torch.device) -> "RowNotes":
        return RowNotes(*(part if part is None else part.to(device) for part in self))  # type: ignore[arg-type]


class PaddedIds(NamedTuple):
    """Tensors as the user gave them. None is empty, even past the prompt."""

    preds: Tensor
    pred_mask: Tensor | None
    refs: Tensor
    """`[B / group, L']` or `[B / group, R, L']`."""
    ref_mask: Tensor | None
    sample_mask: Tensor | None
    prompt: int | None
    group: int

    @property
    def width(self) -> int:
        return max(self.preds.shape[1] - (self.prompt or 0), self.refs.shape[-1])

    def to(self, device: torch.device) -> "PaddedIds":
        return PaddedIds(*(part.to(device) if isinstance(part, Tensor) else part for part in self))  # type: ignore[arg-type]

    def packed(
        self, rule: PackRule, pack: Callable[[RawRows, PackRule], tuple[Rows, Tensor]]
    ) -> tuple[Pairs, RowNotes]:
        """A leading EOS ends a row only behind a mask or a prompt, whatever `rule` says."""
        sides = []
        for ids, mask, skip, ndim in (
            (self.preds, self.pred_mask, self.prompt, 1),
            (self.refs, self.ref_mask, None, 2),
        ):
            ids, mask = _in_three_dimensions(ids, skip), None if mask is None else _in_three_dimensions(mask, skip)
            raw = RawRows(ids, tuple(ids.shape)[:ndim], ids.shape[2], mask)
            sides.append(pack(raw, PackRule(*rule[:3], mask is not None or skip is not None)))
        (preds, pred_marks), (refs, ref_marks) = sides
        ref_marks = ref_marks if self.group == 1 else ref_marks.repeat_interleave(self.group, 0)
        return Pairs(preds, refs.repeat(self.group)), RowNotes(pred_marks, ref_marks, self.sample_mask)


def _in_three_dimensions(rows: Tensor, skip: int | None) -> Tensor:
    rows = rows if rows.ndim == 3 else rows.unsqueeze(1)
    return rows[..., skip:] if skip else rows


def finish_padded(counts: overlap.Counts, notes: RowNotes, recipe: overlap.Recipe, out: Tensor) -> Tensor:
    scored = counts.ref_lengths.any(1)
    bits = {SCORED: scored, NO_REFERENCE: ~scored, PRED_CUT: notes.pred_marks, TARGET_CUT: notes.ref_marks.any(1)}
    flags = torch.stack([rows.long() << bit for bit, rows in bits.items()]).sum(0)
    table = torch.cat([flags.unsqueeze(1), overlap.finish_overlap(counts, recipe)], 1)
    if notes.sample_mask is not None:
        table *= notes.sample_mask.bool().unsqueeze(1)
    return out.copy_(table) if out.ndim == 2 else sums.add_up(out, table[:, 0], table[:, 1:])


def score_short(ids: PaddedIds, rule: PackRule, recipe: overlap.Recipe, out: Tensor) -> Tensor:
    """From start to finish, for up to `SHORT_WIDTH` columns, and as many keys and orders as `SHORT_KEYS`."""
    (pairs, notes), span = ids.packed(rule, pack), (recipe.first, recipe.last, recipe.mode != BLEU)
    matches = in_pieces(lambda piece: ngrams.match_ngrams(piece, *span), pairs) if recipe.last else None
    common = in_pieces(lcs.lcs, pairs) if LCS in recipe.orders else None
    counts = overlap.Counts(pairs.preds.lengths, pairs.refs.lengths, matches, common, None)
    return finish_padded(counts, notes, recipe, out)
