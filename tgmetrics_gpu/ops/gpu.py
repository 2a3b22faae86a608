"""The Triton back end: the primitives' contracts, met by the launchers in `kernels/`."""

import contextlib
from collections.abc import Hashable

import torch
from torch import Tensor

from tgmetrics_gpu.kernels import cosine as cosine_kernels
from tgmetrics_gpu.kernels import lcs as lcs_kernels
from tgmetrics_gpu.kernels import loss as loss_kernels
from tgmetrics_gpu.kernels import ngrams as ngram_kernels
from tgmetrics_gpu.kernels import overlap as overlap_kernels
from tgmetrics_gpu.kernels import pack as pack_kernels
from tgmetrics_gpu.kernels import short as short_kernels
from tgmetrics_gpu.kernels import spelling as spelling_kernels
from tgmetrics_gpu.kernels import sums as sum_kernels
from tgmetrics_gpu.kernels import words as word_kernels
from tgmetrics_gpu.kernels.common import interpreted
from tgmetrics_gpu.kernels.constants import BLEU
from tgmetrics_gpu.ops import cosine
from tgmetrics_gpu.ops.ngrams import NgramWeights
from tgmetrics_gpu.ops.overlap import Counts, Recipe, plan_of
from tgmetrics_gpu.ops.pack import PackRule, RawRows, special_ids
from tgmetrics_gpu.ops.padded import PaddedIds
from tgmetrics_gpu.ops.rows import Pairs, Rows
from tgmetrics_gpu.ops.spelling import Spellings
from tgmetrics_gpu.ops.words import RuleTables, Split, Text

_INTERPRETED = interpreted()
_STAY = contextlib.nullcontext()


def refusal(device: torch.device) -> str | None:
    """Why this back end cannot work on the device, if it cannot."""
    if device.type in ("cuda", "meta") or (device.type == "cpu" and _INTERPRETED):
        return None
    return "it needs CUDA or ROCm tensors (or CPU tensors with TRITON_INTERPRET=1, for debugging)"


def _on(device: torch.device) -> contextlib.AbstractContextManager[Hashable]:
    """Triton launches on the current device, whichever holds the tensors."""
    if device.type == "cuda" and device.index != torch.cuda.current_device():
        return torch.cuda.device(device)
    return _STAY


def pack(raw: RawRows, rule: PackRule) -> tuple[Rows, Tensor]:
    specials = special_ids(rule, raw.ids.device)
    with _on(raw.ids.device):
        packed = pack_kernels.pack(
            *(raw.ids, raw.mask, raw.skip, raw.offsets, raw.vocabulary, raw.shape, raw.width),
            *(specials, len(rule.eos), rule.keep_eos, rule.leading_eos_ends),
        )
    return raw.packed(*packed)


def match_ngrams(pairs: Pairs, first: int, last: int, per_reference: bool) -> Tensor:
    with _on(pairs.device):
        return ngram_kernels.match(pairs.preds[:4], pairs.refs[:4], first, last - first + 1, per_reference)


def weigh_ngrams(pairs: Pairs, last: int, table: NgramWeights, clip: bool) -> Tensor:
    with _on(pairs.device):
        return ngram_kernels.weigh(pairs.preds[:4], pairs.refs[:4], last, table, clip)


def lcs(pairs: Pairs) -> Tensor:
    with _on(pairs.device):
        return lcs_kernels.lcs(pairs.preds[:4], pairs.refs[:4])


def finish_overlap(counts: Counts, recipe: Recipe) -> Tensor:
    out = counts.lengths.new_empty(len(counts.lengths), recipe.size)
    return finish_padded(counts, (None, None, None), recipe, out)


def finish_padded(counts: Counts, notes: tuple[Tensor | None, ...], recipe: Recipe, out: Tensor) -> Tensor:
    with _on(out.device):
        overlap_kernels.finish(counts, notes, plan_of(recipe, out.device), recipe.first, recipe.mode == BLEU, out)
    return out


def score_short(ids: PaddedIds, rule: PackRule, recipe: Recipe, out: Tensor) -> Tensor:
    device = out.device
    with _on(device):
        packing = special_ids(rule, device), len(rule.eos), rule.keep_eos
        short_kernels.score(ids, packing, plan_of(recipe, device), recipe.mode == BLEU, out)
    return out


def add_up(sums: Tensor, flags: Tensor, statistics: Tensor) -> Tensor:
    with _on(sums.device):
        sum_kernels.add_up(sums, flags, statistics)
    return sums


def tally_losses(losses: Tensor, target: Tensor, counted: Tensor, vocabulary: int) -> Tensor:
    with _on(losses.device):
        return sum_kernels.tally_losses(losses, target, counted, vocabulary)


def measure_spelling(rows: Rows, table: Spellings) -> Tensor:
    with _on(rows.tokens.device):
        return spelling_kernels.measure(rows[:4], table.costs)


def spell(rows: Rows, table: Spellings, offsets: Tensor, total: int) -> Tensor:
    with _on(rows.tokens.device):
        return spelling_kernels.spell(rows[:4], table.data, table.places, offsets, total)


def split_words(text: Text, rule: RuleTables, spelled: bool) -> Split:
    with _on(text.data.device):
        return Split(text.offsets[:-1], *word_kernels.split(*text, rule, spelled))


def token_losses(logits: Tensor, target: Tensor) -> Tensor:
    with _on(logits.device):
        return loss_kernels.token_losses(logits, target)


def best_cosines(preds: cosine.Embeddings, refs: cosine.Embeddings) -> tuple[Tensor, Tensor]:
    device = preds.vectors.device
    # Older NVIDIA cards have no tensor cores for TF32 or bfloat16.
    if device.type == "cuda" and torch.cuda.get_device_capability(device) < (8, 0):
        return cosine.best_cosines(preds, refs)
    with _on(device):
        return cosine_kernels.best_cosines(preds, refs)
