from tests.ops import per_pair_properties as properties
from tests.text.word_properties import check_rules_of_squad_and_cer
from tgmetrics_gpu.kernels.runtime import launch as common


def test_short_rows(engine):
    properties.check_metrics(engine, 7, "two", rows=3)


def test_programs_take_several_rows_if_scratch_is_short(engine, monkeypatch):
    monkeypatch.setattr(common, "MAX_SCRATCH", 40)
    properties.check_metrics(engine, 7, "two", rows=3)


def test_word_rules(engine):
    check_rules_of_squad_and_cer(engine, 3, 30)
