"""The primitives for all pairs on every back end, around the sizes of their blocks."""

import pytest
import torch

from tests.ops.ngrams import checks
from tgmetrics_gpu.ops.ngrams import pools
from tgmetrics_gpu.ops.runtime.dispatch import PRIMITIVES

SMALL = [(1, 1), (1, 1, 1), (3, 5), (2, 3, 7), (2, 65), (1, 65, 64), (1, 2, 129)]


@pytest.mark.parametrize("vocabulary", [1, 3, 40])
def test_ngram_matches(engine, vocabulary):
    for shape in SMALL:
        checks.check_all_pairs(engine, shape, 9, vocabulary, last=2)
    for shape, width in [((2, 2), 1), ((2, 3), 64), ((3, 2, 3), 65), ((2, 4), 600)]:
        checks.check_all_pairs(engine, shape, width, vocabulary)
        checks.check_others(engine, shape[:2], width, vocabulary)
    checks.check_all_pairs(engine, (2, 4, 3), 12, vocabulary, first=5, last=14)
    checks.check_equal_texts(engine, 300 + vocabulary)
    checks.check_others(engine, (2, 20), 9, vocabulary, last=4)


def test_the_twins_blocks_change_nothing(engine, monkeypatch):
    monkeypatch.setattr(pools, "_BLOCK", 50)
    checks.check_all_pairs(engine._replace(backend="torch"), (2, 4, 3), 30, 5)


def test_autocast_rounds_no_count(engine):
    with torch.autocast(engine.device, torch.bfloat16):
        checks.check_all_pairs(engine, (1, 3), 700, 2, last=1)


@pytest.mark.parametrize("name", ["match_all_pairs", "match_others", "align_all_pairs", "row_scores"])
def test_each_has_a_numba_version(name):
    assert PRIMITIVES[name].kernel("numba", torch.device("cpu")) is not None
