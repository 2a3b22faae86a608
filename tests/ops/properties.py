"""Seeded comparisons of each primitive with its textbook version, for any back end and device."""

import random
from collections import Counter

import torch

from tests import textbook
from tgmetrics_gpu import ops
from tgmetrics_gpu.kernels.constants import LIMB_BITS
from tgmetrics_gpu.ops.ngrams.key_table import KeyTable
from tgmetrics_gpu.ops.ngrams.weighted import Scaling
from tgmetrics_gpu.ops.runtime.probes import plain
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


def check_match(engine, width, vocabulary, batch=6, orders=(1, 4), usual_width=None):
    preds, refs = make_rows(width, vocabulary, batch)
    pairs, span = pairs_of(preds, refs, engine.device, usual_width), range(orders[0], orders[1] + 1)
    rows = list(zip(preds, refs, strict=True))
    best = [[[textbook.matches(pred, row, n) for n in span]] for pred, row in rows]
    each = [[[textbook.matches(pred, [ref], n) for n in span] for ref in row] for pred, row in rows]
    assert ops.match_ngrams(engine.backend, pairs, *orders, False).tolist() == best
    assert ops.match_ngrams(engine.backend, pairs, *orders, True).tolist() == each


def make_weights(engine, preds, orders, default):
    """A random weight for many of the n-grams, but only where their parts have one. Also as a `KeyTable`."""
    rng, weights = random.Random(orders), {}
    for order in range(1, orders + 1):
        for gram in sorted({gram for pred in preds for gram in textbook.ngrams(pred, order)}):
            if (order == 1 or (gram[1:] in weights and gram[:-1] in weights)) and rng.random() < 0.85:
                weights[gram] = rng.randrange(default)
    entries = sorted((textbook.key(gram), weight) for gram, weight in weights.items())
    columns = torch.tensor(entries, dtype=torch.int64, device=engine.device).view(-1, 2).T.contiguous()
    return lambda gram: weights.get(gram, default), KeyTable.of(*columns, default)


def check_cider(engine, width, vocabulary, batch=6, orders=4, usual_width=None):
    preds, refs = make_rows(width, vocabulary, batch)
    weight, table = make_weights(engine, preds, orders, 4**LIMB_BITS - 1)
    pairs, penalties = pairs_of(preds, refs, engine.device, usual_width), [1.0, 0.9, 0.7, 0.3]
    on_device = torch.tensor(penalties, dtype=torch.float64, device=engine.device)

    def similarity(pred, ref, order, clip):
        cosine = textbook.weighted_cosine(pred, ref, order, weight, clip)
        return round(10 * cosine * penalties[min(abs(len(pred) - len(ref)), 3)] * 2**32)

    for clip in (True, False):
        wanted = [
            [sum(similarity(pred, ref, order, clip) for ref in row) for order in range(1, orders + 1)]
            for pred, row in zip(preds, refs, strict=True)
        ]
        assert ops.weighted_cosines(engine.backend, pairs, orders, table, Scaling(on_device, 10), clip).tolist() == wanted


def check_nist(engine, width, vocabulary, batch=6, orders=4, usual_width=None):
    preds, refs = make_rows(width, vocabulary, batch)
    (weight, table), root = make_weights(engine, preds, orders, 2**36), 2**37 + 1
    wanted = [
        [
            textbook.information(pred, row, order, lambda gram: weight(gram) if gram else root)
            for order in range(1, orders + 1)
        ]
        for pred, row in zip(preds, refs, strict=True)
    ]
    pairs = pairs_of(preds, refs, engine.device, usual_width)
    assert ops.match_information(engine.backend, pairs, orders, table, root).tolist() == wanted


def check_repeats(engine, width, vocabulary, batch=6, orders=3):
    _, refs = make_rows(width, vocabulary, batch)
    texts = rows_of([ref for row in refs for ref in row], [2 * batch], engine.device)
    texts, owners = (
        texts._replace(bounds=texts.lengths.cpu().numpy()),
        torch.arange(2 * batch, device=engine.device) // 2,
    )
    by_row = [
        [gram for ref in row for n in range(orders) for gram in textbook.ngrams(ref, n + 1).elements()] for row in refs
    ]
    for by_document, kind in ((True, set), (False, list)):
        counts = Counter(gram for grams in by_row for gram in kind(grams))
        wanted = sorted((textbook.key(gram), count) for gram, count in counts.items() if count > 1)
        found = ops.count_repeats(engine.backend, texts, owners, orders, by_document)
        assert list(zip(*found.tolist(), strict=True)) == wanted


def check_count(engine, width, vocabulary):
    preds, refs = make_rows(width, vocabulary, 6)
    documents, occurrences = Counter(), Counter()
    for row in refs:
        grams = sum((textbook.ngrams(ref, n) for ref in row for n in (1, 2, 3)), Counter())
        documents.update(grams.keys())
        occurrences.update(grams)
    wanted = sorted((textbook.key(gram), documents[gram], occurrences[gram]) for gram in documents)
    counts = ops.count_ngrams(engine.backend, pairs_of(preds, refs, engine.device).refs, 3)
    assert list(zip(*plain(counts), strict=True)) == wanted
