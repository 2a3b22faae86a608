"""Matching n-grams in pairs of texts, on every back end."""

import pytest
import torch

from tests.ops.ngrams import checks
from tests.ops.random_rows import VOCABULARIES, around, pairs_of
from tgmetrics_gpu import ops
from tgmetrics_gpu.kernels.constants import MAX_WIDTH
from tgmetrics_gpu.ops.runtime import rows

every_vocabulary = pytest.mark.parametrize("vocabulary", VOCABULARIES)
SORT_WIDTHS = [1, 2, 3, 5, *around(32, 128, 256, 512, 1024, 2048), 2304, 2305]


@every_vocabulary
def test_match_ngrams(engine, vocabulary):
    for width in SORT_WIDTHS:
        checks.check_match(engine, width, vocabulary, batch=6 if width < 300 else 2)


@every_vocabulary
def test_rows_whose_width_is_a_loose_bound(engine, vocabulary):
    for width, usual in ((1, 1), (40, 128), (129, 16), (700, 300)):
        checks.check_match(engine, width, vocabulary, batch=4, usual_width=usual)
        checks.check_cosines(engine, width, vocabulary, batch=2, orders=2, usual_width=usual)
        checks.check_information(engine, width, vocabulary, batch=2, orders=2, usual_width=usual)


@pytest.mark.parametrize("orders", [(2, 2), (3, 9), (12, 12), (40, 41)])
def test_high_orders(engine, orders):
    for vocabulary in ("one", "two", "wide"):
        checks.check_match(engine, 40, vocabulary, orders=orders)


@every_vocabulary
@pytest.mark.parametrize("check", [checks.check_cosines, checks.check_information])
def test_weighed_ngrams(engine, check, vocabulary):
    for width in (1, 2, 3, 5, 30, *around(128), 257, 513, 2305):
        check(engine, width, vocabulary, *((6, 5) if width < 200 else (2, 3)))
    check(engine, 12, vocabulary, orders=14)


def test_the_longest_rows(engine):
    if engine == ("torch", "cpu"):
        width = 2**16
        ref = list(range(0, width, 128))  # The twin's LCS takes a step for each of these.
    else:
        width = MAX_WIDTH
        ref = list(range(0, width, 2))
    pairs = pairs_of([list(range(width)), [5] * width], [[ref], [[5] * len(ref)]], engine.device)
    size = len(ref)
    assert ops.match_ngrams(engine.backend, pairs, 1, 2, True).tolist() == [[[size, 0]], [[size, size - 1]]]
    assert ops.lcs_lengths(engine.backend, pairs).tolist() == [[size], [size]]


def test_pieces_change_nothing(engine, monkeypatch):
    monkeypatch.setattr(rows, "CHUNK_POSITIONS", 256)
    checks.check_match(engine, 200, "wide", batch=12)
    checks.check_cosines(engine, 200, "wide", batch=12)
    checks.check_information(engine, 200, "wide", batch=12)


def test_threads_change_nothing():
    generator = torch.Generator().manual_seed(0)
    preds, refs = (torch.randint(50, (3001, 60), generator=generator).tolist() for _ in range(2))
    pairs = pairs_of(preds, [[ref] for ref in refs], "cpu")
    before = torch.get_num_threads()
    try:
        torch.set_num_threads(4)
        assert ops.match_ngrams("numba", pairs, 1, 4, False).equal(ops.match_ngrams("torch", pairs, 1, 4, False))
        assert ops.lcs_lengths("numba", pairs).equal(ops.lcs_lengths("torch", pairs))
    finally:
        torch.set_num_threads(before)


@every_vocabulary
def test_match_classes(engine, vocabulary):
    for width in (1, 9, *around(128), 300):
        checks.check_classes(engine, width, vocabulary)
    checks.check_classes(engine, 40, vocabulary, usual_width=16)


@every_vocabulary
def test_match_with_equality(engine, vocabulary):
    for width in (1, 2, 9, *around(128), 600):
        checks.check_equality(engine, width, vocabulary)
