import random

import pytest

from tests.cases import CASES
from tests.helpers import plain


@pytest.mark.parametrize("case", CASES, ids=str)
def test_classes_give_the_twins_result(engine, case):
    batch = case.batch(random.Random(0), 3)
    results = [case.make(backend=backend)(*batch) for backend in ("triton", "torch")]
    assert plain(results[0]) == case.close_to(plain(results[1]))
