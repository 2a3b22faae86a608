"""Seeded texts, and packing them as the primitives take them."""

import random

import torch

from tgmetrics_gpu.ops.runtime.rows import Pairs, Rows

VOCABULARIES = {
    "one": [7],
    "two": [0, 1],
    "huge": [0, 2**31, 2**32, 2**32 + 1, 2**53 + 1, 2**53, 2**63 - 1, -1, -(2**63)],
    "wide": list(range(300)),
}


def around(*boundaries):
    return [boundary + step for boundary in boundaries for step in (-1, 0, 1)]


def rows_of(texts, shape, device):
    """Rows with junk between them, which no primitive may count."""
    tokens, starts = [], []
    for text in texts:
        starts.append(len(tokens))
        tokens += [*text, *text[:2]]
    columns = (tokens or [0], starts, [len(text) for text in texts])
    tokens, starts, lengths = (torch.tensor(column, dtype=torch.int64, device=device) for column in columns)
    return Rows(tokens, starts.view(shape), lengths.view(shape), max(map(len, texts)))


def pairs_of(preds, refs, device, usual_width=None):
    """With `usual_width`, the widths are only loose bounds, as for words from a tokenizer's ids."""
    flat = [ref for row in refs for ref in row]
    sides = rows_of(preds, [len(preds)], device), rows_of(flat, [len(refs), -1], device)
    return Pairs(
        *(rows._replace(width=rows.width + 9, usual_width=usual_width) if usual_width else rows for rows in sides)
    )


def make_rows(width, vocabulary, batch, ref_width=None):
    """The first row has the full width on both sides. References are noisy copies, so long n-grams match."""
    rng = random.Random(f"{width} {vocabulary}")
    words, ref_width = VOCABULARIES[vocabulary], ref_width or width

    def like(pred, length):
        source = (pred or words) * (length + 1 if len(pred) < 8 else length // len(pred) + 2)
        start = rng.randrange(len(pred) or 1)
        return [word if rng.random() < 0.8 else rng.choice(words) for word in source[start : start + length]]

    sizes = [(width, ref_width, rng.randint(1, ref_width)), (rng.randint(1, width), 0, ref_width), (0, 1, 0)]
    sizes += [tuple(rng.randint(0, most) for most in (width, ref_width, ref_width)) for _ in range(batch)]
    preds = [rng.choices(words, k=size[0]) for size in sizes[:batch]]
    return preds, [[like(pred, length) for length in size[1:]] for pred, size in zip(preds, sizes, strict=False)]
