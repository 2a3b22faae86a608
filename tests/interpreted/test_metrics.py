import random

import pytest

from tests.cases import CASES
from tests.helpers import plain

# Between them, these launch every kernel in each way that a metric does.
NAMES = ("bleu", "rouge", "cider", "bleu-subwords", "rouge-stems", "chrf++", "q-ids", "perplexity", "bertscore")


@pytest.mark.parametrize("case", [case for case in CASES if case.name in NAMES], ids=str)
def test_classes_give_the_twins_result(engine, case):
    batch = case.batch(random.Random(0), 2)
    results = [case.make(backend=backend)(*batch) for backend in ("triton", "torch")]
    assert plain(results[0]) == case.close_to(plain(results[1]))
