"""Small seeded inputs on which a kernel is compared with its PyTorch twin.

Kernels are specialised by row width, so a probe is made for a width. Each returns argument tuples on
the CPU, and touches no global random state.
"""

from typing import Any

import numpy as np
import torch

from tgmetrics_gpu.kernels import constants as c
from tgmetrics_gpu.ops import alignment, cosine, ngrams, overlap, padded, spelling, words
from tgmetrics_gpu.ops.pack import PackRule, RawRows
from tgmetrics_gpu.ops.rows import Pairs, Rows, running_sums

Cases = list[tuple[Any, ...]]

# The probes of floating-point kernels take a place in this list for their width. Long texts add 3.
FLOATS = (torch.float32, torch.float16, torch.bfloat16)

# Ids that differ only in their high or low half would be confused by 32-bit arithmetic.
_VOCABULARY = np.array([0, 1, 2, 3, 4, 2**32, 2**32 + 1, 2**63 - 1])


def _rows(rng: np.random.Generator, lengths: list[Any], spread: int = 1) -> Rows:
    sizes = np.array(lengths)
    total = int(sizes.sum())
    tokens = rng.choice(_VOCABULARY, total) ^ (rng.integers(0, spread, total) << 8)
    starts = sizes.cumsum().reshape(sizes.shape) - sizes
    return Rows(torch.from_numpy(tokens), torch.from_numpy(starts), torch.from_numpy(sizes), int(sizes.max()))


def _pairs(width: int) -> Pairs:
    rng = np.random.default_rng(width)
    return Pairs(_rows(rng, [width, 0, 3]), _rows(rng, [[width - 1, width // 2], [2, 0], [0, width]]))


def pack(width: int) -> Cases:
    rng = np.random.default_rng(width)
    ids = torch.from_numpy(rng.integers(-1, width, (2, 2, width)))
    ids[0, 0, :2] = ids[0, 1, -3] = ids[1, 0, 5] = 2
    mask = torch.from_numpy(rng.random(ids.shape) < 0.9)
    offsets = torch.tensor([0, width, width, 2 * width - 3], device="cpu")
    skip = torch.tensor([0, 1, 7, 2], device="cpu")
    vocabulary = torch.from_numpy(rng.choice(3, width - 9, p=[0.1, 0.85, 0.05]).astype(np.uint8))
    return [
        (RawRows(ids, (2, 2), width, vocabulary=vocabulary), PackRule((2,), (0,), True, False)),
        (RawRows(ids, (2, 2), width), PackRule((2,), (0,), False, False)),
        (RawRows(ids, (2, 2), width, mask, skip), PackRule((2, 3), (0, 2), True, True)),
        (
            RawRows(ids.flatten()[: 2 * width - 3], (3,), width, offsets=offsets),
            PackRule((), (1,), False, False),
        ),
    ]


def match_ngrams(width: int) -> Cases:
    pairs = _pairs(width)
    return [(pairs, 1, 2, False), (pairs, 4, 4, True)]


def weigh_ngrams(width: int) -> Cases:
    pairs = _pairs(width)
    keys = ngrams.count_ngrams(pairs.refs, 2).keys[::2].contiguous()
    weights = torch.from_numpy(np.random.default_rng(0).integers(0, 4**c.LIMB_BITS, len(keys)))
    table = ngrams.NgramWeights.of(keys, weights, 4**c.LIMB_BITS - 1)
    return [(pairs, 2, table, True), (pairs, 1, table, False)]


def inform_ngrams(width: int) -> Cases:
    pairs = _pairs(width)
    keys, _, occurrences = ngrams.count_ngrams(pairs.refs, 2)
    return [(pairs, 3, ngrams.NgramWeights.of(keys, occurrences, 1), 1000)]


def union_hits(width: int) -> Cases:
    pairs, rng = _pairs(width), np.random.default_rng(width)
    return [(pairs, *(torch.from_numpy((rng.random(len(rows.tokens)) < 0.2).cumsum()) for rows in pairs))]


def align(width: int) -> Cases:
    rng = np.random.default_rng(width)
    pairs = Pairs(_rows(rng, [width, 0, 9], 8), _rows(rng, [[width - 1, 5], [2, 0], [0, width]], 8))
    equal = tuple((pairs.preds.tokens & bits, pairs.refs.tokens & bits) for bits in (-1, ~256))
    accepted = _rows(rng, rng.integers(0, 9, len(pairs.preds.tokens)).tolist(), 8)

    def synonyms(slots: torch.Tensor) -> Rows:
        return accepted.select(slots.cpu().numpy()).to(slots.device)

    return [(pairs, alignment.Stages(*each)) for each in ((equal, synonyms), ((), synonyms), (equal[:1], None))]


def count_ngrams(width: int) -> Cases:
    return [(_pairs(width).refs, 3)]


def lcs(width: int) -> Cases:
    # References stay short, since the twin takes a step for each of their tokens. The vocabulary grows
    # with the width, or they would simply be subsequences of the prediction.
    rng = np.random.default_rng(width)
    spread = max(width // 64, 1)
    return [(Pairs(_rows(rng, [width, 0, width // 2 + 1], spread), _rows(rng, [[40, 0], [5, 1], [33, 9]], spread)),)]


def _recipes(*orders: int) -> list[overlap.Recipe]:
    rouges = [overlap.Recipe.of(mode, orders, 1.2) for mode in (c.BEST, c.AVG, c.POOLED, c.COCO)]
    return [overlap.Recipe.of(c.BLEU, (1, 2, 3)), *rouges]


def finish_overlap(width: int) -> Cases:
    rng = np.random.default_rng(width)
    lengths, ref_lengths = rng.integers(0, width, 12), rng.integers(0, width, (12, 3)) * (rng.random((12, 3)) < 0.7)
    lengths[0] = ref_lengths[1] = 0
    most = np.minimum(lengths[:, None], ref_lengths)[..., None] - np.array([0, 1, 2, 0, 0])
    hits = torch.from_numpy(rng.integers(0, most.clip(0) + 1))
    cases: Cases = []
    for recipe in _recipes(3, c.LCS, 2, c.UNION):
        parts = [hits[:, :1, :3]] if recipe.mode == c.BLEU else [hits[..., 1:3], hits[..., 3], hits[..., 4]]
        found = [*(part.contiguous() for part in parts), None, None][:3]
        cases.append((overlap.Counts(torch.from_numpy(lengths), torch.from_numpy(ref_lengths), *found), recipe))
    return cases


def finish_padded(width: int) -> Cases:
    rng = np.random.default_rng(width)
    *marks, mask = (torch.from_numpy(rng.integers(0, 2, shape, np.uint8)) for shape in (12, (12, 3), 12))
    bleu, rouge = finish_overlap(width)[:2]
    return [
        (counts, padded.RowNotes(marks[0], marks[1], rows), recipe, torch.ones(shape, dtype=torch.int64, device="cpu"))
        for (counts, recipe), rows, shape in (
            (bleu, None, (c.COUNTERS + bleu[1].size,)),
            (rouge, mask.bool(), (12, 1 + rouge[1].size)),
        )
    ]


def score_short(width: int) -> Cases:
    rng = np.random.default_rng(width)
    preds, refs = (torch.from_numpy(rng.choice(_VOCABULARY[4:], (2, size, width))) for size in (2, 3))
    preds = preds.view(4, width)
    preds[1, :2], preds[1, -3], preds[2, ::3], refs[0, 1, 9], refs[0, 2], refs[1, 0, ::2] = 2, 2, -100, 2, 0, 0
    masks = [torch.from_numpy(rng.random(shape) < 0.8) for shape in (preds.shape, refs.shape, (4,))]
    plain = padded.PaddedIds(preds, None, refs, None, None, None, 2)
    masked = padded.PaddedIds(preds, masks[0], refs, masks[1], masks[2], 1, 2)
    bleu, rouge = _recipes(3, c.LCS, 1)[:2]
    return [
        (ids, PackRule((2,), (0,), ids is masked, False), recipe, torch.ones(shape, dtype=torch.int64, device="cpu"))
        for ids, recipe, shape in (
            (plain, bleu, (c.COUNTERS + bleu.size,)),
            (plain, rouge, (4, 1 + rouge.size)),
            (masked, rouge, (c.COUNTERS + rouge.size,)),
        )
    ]


def add_up(width: int) -> Cases:
    rng = np.random.default_rng(width)
    sums, table = (torch.from_numpy(rng.integers(-(2**50), 2**50, shape)) for shape in (c.COUNTERS + 40, (width, 41)))
    return [(sums, table[:, 0], table[:, 1:])]


def measure_spelling(width: int) -> Cases:
    rng = np.random.default_rng(width)
    sizes = rng.integers(0, 21, 2 * 8)
    places = np.r_[0, sizes.cumsum()].astype(np.int32)
    table = spelling.Spellings(*map(torch.from_numpy, (rng.integers(1, 256, places[-1], np.uint8), places, sizes)))
    rows = _rows(rng, [[width, 0], [1, 40]])
    return [(rows._replace(tokens=torch.from_numpy(rng.integers(0, 8, len(rows.tokens)))), table)]


def spell(width: int) -> Cases:
    ((rows, table),) = measure_spelling(width)
    offsets = running_sums(spelling.measure_spelling(rows, table) + 1)
    return [(rows, table, offsets, int(offsets[-1]))]


def split_words(width: int) -> Cases:
    """A made-up rule with random actions, on text with ill-formed bytes, sigmas and things to rewrite."""
    rng = np.random.default_rng(width)
    points = np.arange(0x110000, dtype=np.int32)
    characters = points | (points % 5 + 1) << c.CLASS_SHIFT
    for members, flag in ((" ", c.WHITE_SPACE), ("ab\u03a3", c.CASED), (".\u0307", c.CASE_IGNORABLE)):
        characters[list(map(ord, members))] |= flag
    choices = np.array([0, c.REPORT, c.KEEP, c.KEEP | c.JOIN_RIGHT, c.KEEP | c.JOIN_LEFT | c.JOIN_RIGHT], np.uint8)
    actions = rng.choice(choices, (c.CLASSES, c.CLASSES, c.CLASSES, 3), p=[0.1, 0.02, 0.1, 0.1, 0.68])

    a, b, x, y = characters[list(b"abxy")]
    rewrites = np.full((2, 2 + 2 * c.REWRITE_LENGTH), c.DELETED, np.int32)
    rewrites[:, :5] = [[3, c.SHORTENS, a, b, x], [2, c.AT_WORD_START | c.AT_WORD_END, y, b, c.DELETED]]
    rewrites[:, 2 + c.REWRITE_LENGTH :][:, :2] = [[y, c.DELETED], [y, b | c.STARTS_WORD]]

    pieces = [piece.encode() for piece in ("abx", "yb", "aaa", *"abde. \0\u03a3\u0130\u4e2d\U0001f600")]
    pieces += [b"\xed\xa0\x80", b"\xe4\xb8", b"\xf0\x9f\x98", b"\x80", b"\xc0", b"\xf4\x90", b"\xe0\x80"]
    texts = [b"".join(pieces[at] for at in rng.integers(0, len(pieces), size)) for size in (width // 2, 0, 9, 1)]
    texts += [b"  ", b"  .a  ", b"a" * 300]
    data = np.frombuffer(bytearray(b"\0".join([*texts, b""])), np.uint8)
    offsets = torch.from_numpy(np.cumsum([0, *(len(text) + 1 for text in texts)]))
    tables = [torch.from_numpy(table) for table in (characters, actions, rewrites)]
    return [
        (words.Text(torch.from_numpy(data), offsets, on), words.RuleTables(tables[0], tables[1], tables[2], on, on), on)
        for on in (True, False)
    ]


def number_sentences(width: int) -> Cases:
    """Words of one character, with two more between them."""
    rng = np.random.default_rng(width)
    chars = rng.choice(np.array([*map(ord, 'aaa."\n\u3002'), ord(" ") | c.WHITE_SPACE], np.int32), 3 * width)
    rows = np.array([0, 40, 41, 50]), np.zeros(width, np.int64), np.array([30, 0, 1, width - 51]), np.zeros(4, bool)
    split = words.Split(*map(torch.from_numpy, (*rows, chars, 3 * np.arange(width)[:, None] + [0, 1])))
    return [(split, False), (split, True)]


def token_losses(kind: int) -> Cases:
    rng = np.random.default_rng(kind)
    logits = torch.from_numpy(rng.normal(0, 5, (2, 4, 4099)))
    logits[0, 1, :4000] = -torch.inf
    target = torch.from_numpy(np.array([[0, 4098, -1, 4099], [2000, 3, 4097, 7]]))
    logits = logits.to(FLOATS[kind])
    return [(logits, target), (logits.mT.contiguous().mT, target)]


def tally_losses(width: int) -> Cases:
    rng = np.random.default_rng(width)
    losses, counted = np.exp(rng.normal(0, 9, (3, width))).astype(np.float32), rng.random((3, width)) < 0.8
    losses[0, :4], counted[0, :4], counted[1] = [np.nan, np.inf, c.LARGEST_LOSS, 2.0**-33], True, False
    parts = np.where(counted, losses, np.float32(0)), rng.integers(-1, 12, (3, width)), counted
    return [(*map(torch.from_numpy, parts), 10)]


def best_cosines(kind: int) -> Cases:
    rng = np.random.default_rng(kind)
    width = 70 if kind < 3 else c.LONG_TEXT + 6
    vectors = torch.from_numpy(rng.normal(0, 5, (240, 160))).to(FLOATS[kind % 3])
    spans = [
        [torch.from_numpy(np.array(part)) for part in side]
        for side in (([3, 90], [width, 5]), ([[100, 0], [7, 120]], [[width - 4, 0], [1, 30]]))
    ]
    return [
        tuple(cosine.Embeddings(vectors, mask, starts, lengths, width) for starts, lengths in spans)
        for mask in (None, torch.from_numpy(rng.random(240) < 0.8))
    ]
