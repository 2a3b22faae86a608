import pytest

from tests.ops.alignment import checks
from tests.ops.random_rows import VOCABULARIES, around, pairs_of
from tgmetrics_gpu import ops
from tgmetrics_gpu.ops.runtime import rows


@pytest.mark.parametrize("vocabulary", VOCABULARIES)
def test_lcs(engine, vocabulary):
    for width in [1, 2, *around(32, 64, 96, 128, 192, 256)]:
        checks.check_lcs(engine, width, vocabulary, batch=4)
    for width in around(512, 1024, 4096, 8192):
        checks.check_lcs(engine, width, vocabulary, batch=2, ref_width=25)
    checks.check_lcs(engine, 20, vocabulary, batch=3, ref_width=3000)


def test_lcs_carries_cross_every_strip(engine):
    # Distinct tokens, in blocks that the reference visits in another order: the LCS is the longest run.
    pred = list(range(17_000))
    ref = pred[16_300:16_500] + pred[8_000:8_400] + pred[100:300] + pred[16_383:16_390]
    assert ops.lcs_lengths(engine.backend, pairs_of([pred], [[ref]], engine.device)).tolist() == [[407]]


@pytest.mark.parametrize("vocabulary", VOCABULARIES)
def test_rows_whose_width_is_a_loose_bound(engine, vocabulary):
    for width, usual in ((1, 1), (40, 128), (129, 16), (700, 300)):
        checks.check_lcs(engine, width, vocabulary, batch=4, ref_width=min(width, 60), usual_width=usual)


def test_pieces_change_nothing(engine, monkeypatch):
    monkeypatch.setattr(rows, "CHUNK_POSITIONS", 256)
    checks.check_lcs(engine, 200, "wide", batch=12)
