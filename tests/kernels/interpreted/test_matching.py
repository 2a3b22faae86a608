from tests.ops import matching_properties as properties
from tgmetrics_gpu.kernels.runtime import launch as common


def test_classes_and_separators(engine):
    properties.check_classes(engine, 129, "wide", batch=3)
    properties.check_separators(engine, 257, 2)


def test_programs_take_several_pairs_if_scratch_is_short(engine, monkeypatch):
    monkeypatch.setattr(common, "MAX_SCRATCH", 250)
    properties.check_classes(engine, 9, "wide", batch=3, usual_width=4)
