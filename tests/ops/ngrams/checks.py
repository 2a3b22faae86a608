"""Seeded comparisons of the n-gram primitives with their textbook versions, for any back end and device."""

import random
from collections import Counter

import numpy as np
import torch

from tests import textbook
from tests.ops.random_pools import as_rows, each_pair, random_case
from tests.ops.random_rows import make_rows, pairs_of, rows_of
from tgmetrics_gpu import ops
from tgmetrics_gpu.kernels.constants import LIMB_BITS, TAG_BITS, UNLISTED
from tgmetrics_gpu.ops.ngrams.key_table import KeyTable
from tgmetrics_gpu.ops.ngrams.weighted import Scaling
from tgmetrics_gpu.ops.runtime.pools import Pools
from tgmetrics_gpu.ops.runtime.probes import plain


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


def check_cosines(engine, width, vocabulary, batch=6, orders=4, usual_width=None):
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
        assert (
            ops.weighted_cosines(engine.backend, pairs, orders, table, Scaling(on_device, 10), clip).tolist() == wanted
        )


def check_information(engine, width, vocabulary, batch=6, orders=4, usual_width=None):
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


def by_pair(function, preds, refs):
    return [[function(pred, ref) for ref in row] for pred, row in zip(preds, refs, strict=True)]


def check_classes(engine, width, vocabulary, batch=4, usual_width=None):
    """Each token's low bits serve as its tag, so some are in no class."""
    preds, refs = make_rows(width, vocabulary, batch)

    def counts(pred, ref):
        kinds = range(UNLISTED + 1)
        sides = [[[token for token in row if token % 2**TAG_BITS == kind] for row in (pred, ref)] for kind in kinds]
        return [[textbook.matches(a, [b], 1) for a, b in sides], *([len(both[n]) for both in sides] for n in (0, 1))]

    found = ops.match_classes(engine.backend, pairs_of(preds, refs, engine.device, usual_width))
    assert found.tolist() == by_pair(counts, preds, refs)


def check_all_pairs(engine, shape, width, vocabulary, first=1, last=3):
    pools, *sides = random_case(engine, shape, width, vocabulary)
    found = ops.match_all_pairs(engine.backend, pools, first, last)
    assert found.dtype == torch.int32
    for order, matches in zip(range(first, last + 1), found.tolist(), strict=True):
        counted = ([[textbook.ngrams(text, order) for text in pool] for pool in side] for side in sides)
        assert matches == each_pair(lambda a, b: (a & b).total(), *counted)


def check_equal_texts(engine, width):
    """Pools of two equal texts have the most shared features that there can be."""
    text = list(range(width))
    pairs, singles = (as_rows([[text] * size] * 2, engine.device) for size in (2, 1))
    for pools in (Pools(pairs), Pools(singles, pairs)):
        assert ops.match_all_pairs(engine.backend, pools, 1, 1).unique().tolist() == [width]


def check_others(engine, shape, width, vocabulary, last=3):
    pools, texts, _ = random_case(engine, shape, width, vocabulary)
    wanted = np.zeros((*shape, last), int)
    for source, at, nth in np.ndindex(wanted.shape):
        most = Counter()
        for other in texts[source][:at] + texts[source][at + 1 :]:
            most |= textbook.ngrams(other, nth + 1)
        wanted[source, at, nth] = (textbook.ngrams(texts[source][at], nth + 1) & most).total()
    assert ops.match_others(engine.backend, pools.candidates, last).tolist() == wanted.tolist()


def check_equality(engine, width, vocabulary, batch=4):
    """Among the references are the prediction itself, its reverse, and it with one token more or fewer."""
    preds, refs = make_rows(width, vocabulary, batch)
    refs = [[*row, pred, pred[::-1], pred[:-1], pred + pred[:1]] for pred, row in zip(preds, refs, strict=True)]
    wanted = by_pair(lambda pred, ref: [textbook.matches(pred, [ref], 1), int(pred == ref != [])], preds, refs)
    assert ops.match_with_equality(engine.backend, pairs_of(preds, refs, engine.device)).tolist() == wanted
