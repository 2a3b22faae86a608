"""The primitives for all pairs on every back end, around the sizes of their blocks."""

import pytest
import torch

from tests.ops import pair_properties as properties
from tgmetrics_gpu.ops.ngrams import pools as pair_ngrams
from tgmetrics_gpu.ops.runtime.dispatch import PRIMITIVES

SMALL = [(1, 1), (1, 1, 1), (3, 5), (2, 3, 7), (2, 65), (1, 65, 64), (1, 2, 129)]


@pytest.mark.parametrize("vocabulary", [1, 3, 40])
def test_ngram_matches(engine, vocabulary):
    for shape in SMALL:
        properties.check_matches(engine, shape, 9, vocabulary, last=2)
    for shape, width in [((2, 2), 1), ((2, 3), 64), ((3, 2, 3), 65), ((2, 4), 600)]:
        properties.check_matches(engine, shape, width, vocabulary)
        properties.check_others(engine, shape[:2], width, vocabulary)
    properties.check_matches(engine, (2, 4, 3), 12, vocabulary, first=5, last=14)
    properties.check_equal_texts(engine, 300 + vocabulary)
    properties.check_others(engine, (2, 20), 9, vocabulary, last=4)


def test_the_twins_blocks_change_nothing(engine, monkeypatch):
    monkeypatch.setattr(pair_ngrams, "_BLOCK", 50)
    properties.check_matches(engine._replace(backend="torch"), (2, 4, 3), 30, 5)


def test_autocast_rounds_no_count(engine):
    with torch.autocast(engine.device, torch.bfloat16):
        properties.check_matches(engine, (1, 3), 700, 2, last=1)


@pytest.mark.parametrize("name", ["match_all_pairs", "match_others", "align_all_pairs", "pair_f_scores"])
def test_each_has_a_numba_version(name):
    assert PRIMITIVES[name].kernel("numba", torch.device("cpu")) is not None
