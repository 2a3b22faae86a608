import pytest

from tests.ops import properties
from tests.ops.properties import VOCABULARIES
from tgmetrics_gpu.kernels.runtime import launch as common

# Each block's widest row, and the narrowest of the next. Past 2,048 keys go through a hash table.
EDGES = [128, 129, 256, 257, 512, 513, 1024, 1025, 2048, 2049]
every_weighing = pytest.mark.parametrize(
    "check", [properties.check_cider, properties.check_nist, properties.check_repeats]
)


@pytest.mark.parametrize("vocabulary", VOCABULARIES)
@pytest.mark.parametrize("width", [1, 32, 33])
def test_short_rows(engine, width, vocabulary):
    properties.check_match(engine, width, vocabulary, batch=3, orders=(1, 2))


def test_high_orders(engine):
    properties.check_match(engine, 20, "two", batch=2, orders=(4, 6))


@pytest.mark.parametrize("width", EDGES)
def test_block_edges(engine, width):
    properties.check_match(engine, width, "huge", batch=1, orders=(2, 2))


@every_weighing
@pytest.mark.parametrize(("width", "vocabulary"), [(1, "one"), (9, "one"), (33, "two"), (130, "huge"), (514, "wide")])
def test_weighing(engine, check, width, vocabulary):
    check(engine, width, vocabulary, batch=3 if width < 100 else 1, orders=3 if width < 100 else 2)


def test_programs_that_take_several_rows(engine, monkeypatch):
    monkeypatch.setattr(common, "MAX_SCRATCH", 400)
    properties.check_match(engine, 20, "two", batch=3, orders=(2, 3), usual_width=20)
    properties.check_cider(engine, 20, "two", batch=3, orders=3, usual_width=20)
    properties.check_nist(engine, 20, "two", batch=3, orders=3, usual_width=20)
