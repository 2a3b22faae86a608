"""The search for an answer on every back end. The numba back end uses the host's version, as strings do."""

import pytest

from tests.ops.words.checks import check_search, check_search_across_blocks


@pytest.mark.parametrize(("count", "seeds"), [(1, 300), (5, 100), (70, 20)])
def test_random_marks(engine, count, seeds):
    for seed in range(seeds):
        check_search(engine, seed, count)


def test_marks_far_into_a_text(engine):
    check_search_across_blocks(engine)
