"""Every back end against the textbook. `tests/kernels/interpreted` does the same for Triton without a GPU."""

import pytest

from tests.ops import per_pair_properties as properties
from tgmetrics_gpu.ops.runtime import rows


@pytest.mark.parametrize("vocabulary", ["one", "two", "wide"])
def test_metrics(engine, vocabulary):
    for width in (1, 5, 65, 128, 129):
        properties.check_metrics(engine, width, vocabulary, rows=6 if width < 65 else 3)


def test_pieces_change_nothing(engine, monkeypatch):
    monkeypatch.setattr(rows, "CHUNK_POSITIONS", 256)
    properties.check_metrics(engine, 140, "two", rows=4)
