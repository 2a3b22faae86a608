"""`drop_separators` on every back end that runs here."""

import pytest

from tests.ops.random_rows import around
from tests.ops.words.checks import check_separators


@pytest.mark.parametrize("repeat", [1, 3])
def test_drop_separators(engine, repeat):
    for width in (1, 9, *around(256)):
        check_separators(engine, width, repeat)
