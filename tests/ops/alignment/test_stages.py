import pytest

from tests.ops.alignment import checks
from tests.ops.random_rows import VOCABULARIES, around


@pytest.mark.parametrize("vocabulary", VOCABULARIES)
def test_align(engine, vocabulary):
    for width in (1, 2, 9, *around(64), 130):
        checks.check_align(engine, width, vocabulary)
    checks.check_align(engine, 40, vocabulary, usual_width=16)
