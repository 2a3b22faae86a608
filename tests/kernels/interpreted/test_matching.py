import pytest

from tests.ops import matching_properties as properties
from tgmetrics_gpu.kernels.alignment import union
from tgmetrics_gpu.kernels.runtime import launch as common


@pytest.mark.parametrize(("width", "vocabulary", "odds"), [(1, "one", 0), (33, "two", 0.1), (20, "huge", 0.3)])
def test_union(engine, width, vocabulary, odds):
    properties.check_union(engine, width, vocabulary, odds, batch=2)


def test_one_sentence_through_three_strips(engine):
    properties.check_union(engine, 9, "wide", 0, batch=1, ref_width=2049)


@pytest.mark.parametrize(("width", "vocabulary"), [(1, "one"), (65, "two"), (20, "wide")])
def test_align(engine, width, vocabulary):
    properties.check_align(engine, width, vocabulary, batch=1 + (width < 65))


def test_classes_and_separators(engine):
    properties.check_classes(engine, 129, "wide", batch=3)
    properties.check_separators(engine, 257, 2)


def test_programs_take_several_pairs_if_scratch_is_short(engine, monkeypatch):
    monkeypatch.setattr(common, "MAX_SCRATCH", 250)
    monkeypatch.setattr(union, "MAX_SCRATCH", 250)
    properties.check_union(engine, 6, "two", 0.3, batch=3, usual_width=4)
    properties.check_align(engine, 5, "two", batch=3, usual_width=4)
    properties.check_classes(engine, 9, "wide", batch=3, usual_width=4)
