"""Tagging tokens with their classes of words. A *tagged* token is its id above TAG_BITS bits that hold its class."""

import numpy as np
import torch
from torch import Tensor

from tgmetrics_gpu.kernels.constants import BY_RULE, DROPPED, FUNCTION, TAG, TAG_BITS, UNLISTED
from tgmetrics_gpu.ops.runtime import probes
from tgmetrics_gpu.ops.runtime.dispatch import launcher, primitive
from tgmetrics_gpu.ops.runtime.rows import Rows, locate


def _ids_probe(_: None) -> probes.Cases:
    return [(torch.arange(-3, 1100) % 12 - 2, torch.tensor([DROPPED, 0, 1, 2, 3, 1, 0]))]


@primitive(
    empty=lambda ids, _: None if ids.numel() else ids, triton=launcher("words.classes.tag_ids"), probe=_ids_probe
)
def tag_ids(ids: Tensor, classes: Tensor) -> Tensor:
    """Each id, tagged with its entry in the `[V]` table of classes."""
    listed = (ids >= 0) & (ids < len(classes))
    return ids << TAG_BITS | torch.where(listed, classes[ids * listed] & TAG, UNLISTED)


def _words_probe(_: None) -> probes.Cases:
    rng, (starts, lengths) = np.random.default_rng(0), torch.tensor([[0, 300, 301, 310], [290, 0, 1, 80]])
    words, ruled = torch.from_numpy(rng.integers(-(2**62), 2**62, (2, 400)))
    given = torch.from_numpy(rng.integers(BY_RULE, FUNCTION + 1, 400))
    ruled[:140] |= TAG  # The first word that is not dropped comes late.
    rows = Rows(words, starts, lengths, 0)
    return [(rows, ruled, None, True), (rows, ruled, given, False)]


@primitive(
    empty=lambda words, *_: None if words.tokens.numel() else words,
    triton=launcher("words.classes.tag_words"),
    probe=_words_probe,
)
def tag_words(words: Rows, ruled: Tensor, given: Tensor | None, lowercase: bool) -> Rows:
    """The words, tagged. `ruled` and `given` are laid out like `words.tokens`.

    `ruled` has three fields, from the high bits down: the id of the word in lower case, which is used if `lowercase`;
    the word's tag if it is its text's first word that is not DROPPED; and its tag anywhere else. A class in `given`
    overrides both tags, unless it is BY_RULE.
    """
    row, _, valid = locate(words)
    is_kept = valid & (ruled & TAG != DROPPED & TAG)
    classes = torch.where(is_kept & (words.marks(is_kept).earlier_in_row(row) == 0), ruled >> TAG_BITS, ruled)
    if given is not None:
        classes = torch.where(given == BY_RULE, classes, given)
    return words._replace(tokens=(ruled >> 2 * TAG_BITS if lowercase else words.tokens) << TAG_BITS | classes & TAG)
