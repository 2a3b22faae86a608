import pytest

from tests.ops.alignment import checks
from tests.ops.random_rows import VOCABULARIES, around


@pytest.mark.parametrize("vocabulary", VOCABULARIES)
def test_union_hits(engine, vocabulary):
    for odds in (0, 0.03, 0.3):
        for width in (1, 2, *around(32, 64)):
            checks.check_union(engine, width, vocabulary, odds)
    checks.check_union(engine, 30, vocabulary, 0.002, batch=2, ref_width=2100)
    checks.check_union(engine, 70, vocabulary, 0.05, usual_width=16)
