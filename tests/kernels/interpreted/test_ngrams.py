import pytest

from tests.ops import properties
from tests.ops.properties import VOCABULARIES

# Each block's widest row, and the narrowest of the next. Past 2,048 keys are sorted in memory.
EDGES = [128, 129, 256, 257, 512, 513, 1024, 1025, 2048, 2049, 2305]


@pytest.mark.parametrize("vocabulary", VOCABULARIES)
@pytest.mark.parametrize("width", [1, 32, 33])
def test_short_rows(engine, width, vocabulary):
    properties.check_match(engine, width, vocabulary, batch=3, orders=(1, 2))
    properties.check_weigh(engine, width, vocabulary, batch=3 if width < 33 else 1, orders=2 if width == 32 else 1)


def test_high_orders(engine):
    properties.check_match(engine, 20, "two", batch=2, orders=(4, 6))


@pytest.mark.parametrize("width", EDGES)
def test_block_edges(engine, width):
    properties.check_match(engine, width, "huge", batch=1, orders=(2, 2))
    properties.check_weigh(engine, width, "wide", batch=1, orders=1)


def test_several_rows_and_orders_in_memory(engine):
    properties.check_match(engine, 2049, "wide", batch=3, orders=(2, 3))
    properties.check_weigh(engine, 2049, "two", batch=2, orders=2)
