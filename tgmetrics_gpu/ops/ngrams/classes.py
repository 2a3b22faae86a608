"""The Q-score's classes of words: tagging tokens with theirs, and matching within each."""

import numpy as np
import torch
from torch import Tensor

from tgmetrics_gpu.kernels.constants import BY_RULE, DROPPED, FUNCTION, LAST_KEY, TAG_BITS, UNLISTED
from tgmetrics_gpu.ops.ngrams.match import SortedKeys
from tgmetrics_gpu.ops.runtime import probes
from tgmetrics_gpu.ops.runtime.dispatch import launcher, primitive
from tgmetrics_gpu.ops.runtime.rows import Pairs, Rows, locate, zeros
from tgmetrics_gpu.ops.words.split import Split

TAG = 2**TAG_BITS - 1


def _ids_probe(_: None) -> probes.Cases:
    return [(torch.arange(-3, 1100) % 12 - 2, torch.tensor([DROPPED, 0, 1, 2, 3, 1, 0]))]


@primitive(empty=lambda ids, _: None if len(ids) else ids, triton=launcher("ngrams.classes.tag_ids"), probe=_ids_probe)
def tag_ids(ids: Tensor, classes: Tensor) -> Tensor:
    """Each id, tagged with its entry in the `[V]` table of classes."""
    listed = (ids >= 0) & (ids < len(classes))
    return ids << TAG_BITS | torch.where(listed, classes[ids * listed] & TAG, UNLISTED)


def _words_probe(_: None) -> probes.Cases:
    rng, (starts, lengths) = np.random.default_rng(0), torch.tensor([[0, 300, 301, 310], [290, 0, 1, 80]])
    words, ruled = torch.from_numpy(rng.integers(-(2**62), 2**62, (2, 400)))
    given = torch.from_numpy(rng.integers(BY_RULE, FUNCTION + 1, 400))
    ruled[:140] |= TAG  # The first word that is not dropped comes late.
    split = Split(starts, words, lengths, lengths, words.int(), None)
    return [(split, ruled, None, True), (split, ruled, given, False)]


def _tag_on_triton(split: Split, *rest: object) -> Rows:
    return Rows(launcher("ngrams.classes.tag_words")(split[:3], *rest), split.starts, split.lengths, 0)


@primitive(
    empty=lambda split, *_: None if len(split.words) else Rows(split.words, split.starts, split.lengths, 0),
    triton=_tag_on_triton,
    probe=_words_probe,
)
def tag_words(split: Split, ruled: Tensor, given: Tensor | None, lowercase: bool) -> Rows:
    """The split's words, tagged. `ruled` and `given` are laid out like them.

    `ruled` has, from the high bits down: the id of the word in lower case, which is taken if `lowercase`; its tag if it
    is the first that is not dropped; and its tag elsewhere. A class in `given` overrides those, unless it is BY_RULE.
    """
    rows = Rows(split.words, split.starts, split.lengths, 0)
    row, _, valid = locate(rows)
    is_kept = valid & (ruled & TAG != DROPPED & TAG)
    classes = torch.where(is_kept & (rows.marks(is_kept).earlier_in_row(row) == 0), ruled >> TAG_BITS, ruled)
    if given is not None:
        classes = torch.where(given == BY_RULE, classes, given)
    return rows._replace(tokens=(ruled >> 2 * TAG_BITS if lowercase else split.words) << TAG_BITS | classes & TAG)


def _match_probe(_: None) -> probes.Cases:
    pairs, rng = probes.random_pairs(140), np.random.default_rng(0)
    tags = (torch.from_numpy(rng.choice([*range(FUNCTION + 1), UNLISTED, TAG], len(rows.tokens))) for rows in pairs)
    return [(pairs.with_tokens(*(rows.tokens << TAG_BITS | tag for rows, tag in zip(pairs, tags, strict=True))),)]


@primitive(
    empty=lambda pairs: zeros(pairs.device, *pairs.shape, 3, UNLISTED + 1) if pairs.blank else None,
    triton=lambda pairs: launcher("ngrams.classes.match")(pairs.preds[:4], pairs.refs[:4]),
    probe=_match_probe,
    chunked=False,
)
def match_classes(pairs: Pairs) -> Tensor:
    """`[B, R, 3, 5]` from tagged tokens: for each class, the clipped matches and the tokens of each side."""

    def in_order(rows: Rows) -> SortedKeys:
        tokens, size = rows.padded().view(pairs.shape[0], -1, rows.width), rows.lengths.view(pairs.shape[0], -1, 1)
        live = torch.arange(rows.width, device=pairs.device) < size
        return SortedKeys(torch.where(live, tokens, LAST_KEY).sort().values, size)  # LAST_KEY's tag is DROPPED.

    pred, ref = map(in_order, pairs)
    keys = pred.keys.expand(-1, pairs.shape[1], -1)
    matched = keys.masked_fill(pred.ranks()[0] >= ref.occurrences(keys), LAST_KEY)
    nothing = zeros(pairs.device, *pairs.shape, TAG + 1)
    by_class = [nothing.scatter_add(2, each & TAG, torch.ones_like(each)) for each in (matched, keys, ref.keys)]
    return torch.stack(by_class, 2)[..., : UNLISTED + 1]
