import pytest

from tests.ops import per_pair_properties as properties
from tests.text.word_properties import check_rules_of_squad_and_cer
from tgmetrics_gpu.kernels.runtime import launch as common


@pytest.mark.parametrize(("width", "vocabulary"), [(1, "one"), (33, "huge"), (65, "two")])
def test_edits(engine, width, vocabulary):
    properties.check_edits(engine, width, vocabulary, ref_width=min(width + 2, 20))


@pytest.mark.parametrize(("border", "usual_width"), [(64, 64), (1024, None)])
def test_carries_of_edits_cross_strips(engine, border, usual_width):
    properties.check_carries_of_edits(engine, border + 40, border, usual_width)


def test_short_rows(engine):
    properties.check_metrics(engine, 7, "two", rows=3)


def test_programs_take_several_rows_if_scratch_is_short(engine, monkeypatch):
    monkeypatch.setattr(common, "MAX_SCRATCH", 40)
    properties.check_metrics(engine, 7, "two", rows=3)


def test_word_rules(engine):
    check_rules_of_squad_and_cer(engine, 3, 30)
