"""How many bytes of text each label stands for."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tgmetrics_gpu.kernels.constants import IGNORED_LABEL, OUTSIDE_LABEL, SPECIAL_SIZE, UNKNOWN_SIZE
from tgmetrics_gpu.ops.runtime import probes
from tgmetrics_gpu.ops.runtime.dispatch import launcher, primitive


class TokenSizes(NamedTuple):
    sizes: Tensor
    """`[2, V]` int32: each id's bytes within a text and at its start, or else SPECIAL_SIZE or UNKNOWN_SIZE."""
    adds_bos: bool
    """Whether the tokenizer puts a special token before each text."""


def _probe(dtypes: tuple) -> probes.Cases:
    rng = np.random.default_rng(0)
    labels = torch.from_numpy(rng.choice([-100, -100, *range(7)], (200, 3))).to(dtypes[0]).T
    selected = torch.from_numpy(rng.integers(IGNORED_LABEL, 7, labels.shape))
    sizes = torch.tensor([[SPECIAL_SIZE, UNKNOWN_SIZE, 1, 4, 6, 3], [SPECIAL_SIZE, UNKNOWN_SIZE, 0, 3, 5, 3]]).int()
    mask = probes.random_mask(rng, labels.shape, dtypes[1])
    return [(selected, labels, mask, shift, TokenSizes(sizes, shift)) for shift in (False, True)]


@primitive(
    empty=lambda selected, *_: None if selected.numel() else (selected, selected.int()),
    triton=launcher("loss.label_bytes.measure"),
    key=lambda selected, labels, mask, *_: (labels.dtype, probes.dtype_of(mask)),
    probe=_probe,
    sample_keys=[(torch.int64, None), (torch.int32, torch.bool)],
)
def measure_labels(
    selected: Tensor, labels: Tensor, mask: Tensor | None, shift: bool, table: TokenSizes
) -> tuple[Tensor, Tensor]:
    """What `select_labels` made of `labels`, without the special tokens; and each one's int32 size, or 0.

    SentencePiece puts a space before a text, so a token is shorter at a text's start. That is at the start of a row,
    after a special token, and after padding, which `mask` shows. If the tokenizer adds a BOS, a negative label at such
    a place is taken for it. The unknown token is left out too, but has UNKNOWN_SIZE. A label that the table lacks
    becomes at least OUTSIDE_LABEL.
    """
    vocabulary, labels = table.sizes.shape[1], labels.long()
    listed = (labels >= 0) & (labels < vocabulary)
    separates = listed & (table.sizes[0, labels * listed] == SPECIAL_SIZE)
    separates = separates if mask is None else separates | ~mask.bool()
    starts = torch.nn.functional.pad(separates, (1, 0), value=True)
    if table.adds_bos:
        starts = starts | torch.nn.functional.pad(starts[:, :-1] & (labels < 0), (1, 0))
    starts = starts[:, 1:] if shift else starts[:, :-1]
    counted = (selected != IGNORED_LABEL) & (selected < vocabulary)
    sizes = table.sizes[starts.long(), selected * counted] * counted
    selected = torch.where(selected >= vocabulary, selected.clamp(min=OUTSIDE_LABEL), selected)
    return selected.masked_fill(sizes < 0, IGNORED_LABEL), sizes.masked_fill(sizes == SPECIAL_SIZE, 0).contiguous()
