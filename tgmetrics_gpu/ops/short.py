"""BLEU or ROUGE of short padded rows, from start to finish: the contract, and the PyTorch version."""

from typing import NamedTuple

import torch
from torch import Tensor

from tgmetrics_gpu.kernels.constants import BLEU, LCS, NO_REFERENCE, PRED_CUT, SCORED, TARGET_CUT
from tgmetrics_gpu.ops import lcs, ngrams, overlap, sums
from tgmetrics_gpu.ops.pack import PackRule, RawRows, pack
from tgmetrics_gpu.ops.rows import Pairs, in_pieces


class ShortIds(NamedTuple):
    """Tensors as the user gave them. Past the prompt, rows have from 1 to `SHORT_WIDTH` columns."""

    preds: Tensor
    pred_mask: Tensor | None
    refs: Tensor
    """`[B / group, L']` or `[B / group, R, L']`."""
    ref_mask: Tensor | None
    sample_mask: Tensor | None
    prompt: int | None
    group: int

    def to(self, device: torch.device) -> "ShortIds":
        return ShortIds(*(part.to(device) if isinstance(part, Tensor) else part for part in self))  # type: ignore[arg-type]


def _raw(ids: Tensor, mask: Tensor | None, skip: int | None, nested: bool) -> RawRows:
    shape = len(ids), -1, ids.shape[-1]
    ids, mask = ids.reshape(shape)[..., skip:], None if mask is None else mask.reshape(shape)[..., skip:]
    return RawRows(ids, tuple(ids.shape[: 1 + nested]), ids.shape[2], mask)


def score_short(ids: ShortIds, rule: PackRule, recipe: overlap.Recipe, out: Tensor) -> Tensor:
    """Fill `out`, which is `[B, 1 + size]`, with each row's flags and statistics; or add them to `out` as sums.

    Returns `out`. A leading EOS ends a row only behind a mask or a prompt, whatever `rule` says.
    """
    pred_rule = rule._replace(leading_eos_ends=ids.pred_mask is not None or ids.prompt is not None)
    preds, pred_marks = pack(_raw(ids.preds, ids.pred_mask, ids.prompt, False), pred_rule)
    ref_rule = rule._replace(leading_eos_ends=ids.ref_mask is not None)
    refs, ref_marks = pack(_raw(ids.refs, ids.ref_mask, None, True), ref_rule)
    pairs, span = Pairs(preds, refs.repeat(ids.group)), (recipe.first, recipe.last, recipe.mode != BLEU)
    matches = in_pieces(lambda piece: ngrams.match_ngrams(piece, *span), pairs) if recipe.last else None
    common = in_pieces(lcs.lcs, pairs) if LCS in recipe.orders else None
    statistics = overlap.finish_overlap(
        overlap.Counts(preds.lengths, pairs.refs.lengths, matches, common, None), recipe
    )

    scored, ref_cut = pairs.refs.lengths.any(1), ref_marks.any(1).repeat_interleave(ids.group)
    notes = {SCORED: scored, NO_REFERENCE: ~scored, PRED_CUT: pred_marks, TARGET_CUT: ref_cut}
    flags = torch.stack([rows.long() << bit for bit, rows in notes.items()]).sum(0)
    table = torch.cat([flags.unsqueeze(1), statistics], 1)
    if ids.sample_mask is not None:
        table *= ids.sample_mask.bool().unsqueeze(1)
    return out.copy_(table) if out.ndim == 2 else sums.add_up(out, table[:, 0], table[:, 1:])
