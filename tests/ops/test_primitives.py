"""Every back end against the textbook. `tests/kernels/interpreted` does the same for Triton without a GPU."""

from collections import Counter

import pytest
import torch

from tests.ops import properties
from tests.ops.properties import VOCABULARIES, around
from tgmetrics_gpu import ops
from tgmetrics_gpu.kernels.constants import MAX_WIDTH, SEED
from tgmetrics_gpu.ops.ngrams.match import mix
from tgmetrics_gpu.ops.runtime import rows

every_vocabulary = pytest.mark.parametrize("vocabulary", VOCABULARIES)
SORT_WIDTHS = [1, 2, 3, 5, *around(32, 128, 256, 512, 1024, 2048), 2304, 2305]


@every_vocabulary
def test_match_ngrams(engine, vocabulary):
    for width in SORT_WIDTHS:
        properties.check_match(engine, width, vocabulary, batch=6 if width < 300 else 2)


@every_vocabulary
def test_rows_whose_width_is_a_loose_bound(engine, vocabulary):
    for width, usual in ((1, 1), (40, 128), (129, 16), (700, 300)):
        properties.check_match(engine, width, vocabulary, batch=4, usual_width=usual)
        properties.check_cider(engine, width, vocabulary, batch=2, orders=2, usual_width=usual)
        properties.check_nist(engine, width, vocabulary, batch=2, orders=2, usual_width=usual)


@pytest.mark.parametrize("orders", [(2, 2), (3, 9), (12, 12), (40, 41)])
def test_high_orders(engine, orders):
    for vocabulary in ("one", "two", "wide"):
        properties.check_match(engine, 40, vocabulary, orders=orders)


@every_vocabulary
@pytest.mark.parametrize("check", [properties.check_cider, properties.check_nist, properties.check_repeats])
def test_weighed_ngrams(engine, check, vocabulary):
    for width in (1, 2, 3, 5, 30, *around(128), 257, 513, 2305):
        check(engine, width, vocabulary, *((6, 5) if width < 200 else (2, 3)))
    check(engine, 12, vocabulary, orders=14)


def test_repeats_of_a_corpus_in_many_parts(engine):
    properties.check_repeats(engine, 100, "wide", batch=400)


@every_vocabulary
def test_count_ngrams(engine, vocabulary):
    for width in (1, 2, 9, 200):
        properties.check_count(engine, width, vocabulary)


def test_the_longest_rows(engine):
    if engine == ("torch", "cpu"):
        width = 2**16
        ref = list(range(0, width, 128))  # The twin's LCS takes a step for each of these.
    else:
        width = MAX_WIDTH
        ref = list(range(0, width, 2))
    pairs = properties.pairs_of([list(range(width)), [5] * width], [[ref], [[5] * len(ref)]], engine.device)
    size = len(ref)
    assert ops.match_ngrams(engine.backend, pairs, 1, 2, True).tolist() == [[[size, 0]], [[size, size - 1]]]
    assert ops.lcs_lengths(engine.backend, pairs).tolist() == [[size], [size]]


def test_pieces_change_nothing(engine, monkeypatch):
    monkeypatch.setattr(rows, "CHUNK_POSITIONS", 256)
    properties.check_match(engine, 200, "wide", batch=12)
    properties.check_cider(engine, 200, "wide", batch=12)
    properties.check_nist(engine, 200, "wide", batch=12)


def test_threads_change_nothing():
    generator = torch.Generator().manual_seed(0)
    preds, refs = (torch.randint(50, (3001, 60), generator=generator).tolist() for _ in range(2))
    pairs = properties.pairs_of(preds, [[ref] for ref in refs], "cpu")
    before = torch.get_num_threads()
    try:
        torch.set_num_threads(4)
        assert ops.match_ngrams("numba", pairs, 1, 4, False).equal(ops.match_ngrams("torch", pairs, 1, 4, False))
        assert ops.lcs_lengths("numba", pairs).equal(ops.lcs_lengths("torch", pairs))
    finally:
        torch.set_num_threads(before)


@pytest.mark.parametrize(("vocabulary", "length"), [(1, 50), (7, 50), (10**6, 50), (7, 0)])
def test_count_ngrams_of_a_corpus_in_many_parts(engine, vocabulary, length):
    ids = torch.randint(vocabulary, (1000, 50), generator=torch.Generator().manual_seed(0))
    starts = torch.arange(0, 50_000, 50).unsqueeze(1)
    refs = rows.Rows(ids.flatten(), starts, torch.full_like(starts, length), 50).to(torch.device(engine.device))
    counts = ops.count_ngrams(engine.backend, refs, 1)
    keys = mix(ids + SEED)[:, :length].tolist()
    documents, occurrences = (Counter(key for row in keys for key in kind(row)) for kind in (set, list))
    wanted = [(key, documents[key], occurrences[key]) for key in sorted(documents)]
    assert list(zip(*(column.tolist() for column in counts), strict=True)) == wanted
