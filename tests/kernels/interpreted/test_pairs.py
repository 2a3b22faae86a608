"""What the probes of the primitives for all pairs leave out."""

from tests.ops import pair_properties as properties
from tgmetrics_gpu.kernels.runtime import launch as common


def test_pools_whose_every_feature_is_shared_fill_their_words(engine):
    properties.check_equal_texts(engine, 65)


def test_programs_take_several_texts_if_scratch_is_short(engine, monkeypatch):
    monkeypatch.setattr(common, "MAX_SCRATCH", 60)
    properties.check_matches(engine, (2, 2, 2), 9, 2, last=2)
    properties.check_others(engine, (2, 3), 9, 2, last=1)
