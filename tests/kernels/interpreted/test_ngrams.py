import pytest
import triton.language as tl

from tests.ops.ngrams import checks
from tests.ops.random_rows import VOCABULARIES
from tgmetrics_gpu.kernels.ngrams import hash_table
from tgmetrics_gpu.kernels.runtime import jobs

every_weighing = pytest.mark.parametrize(
    "check", [checks.check_cosines, checks.check_information, checks.check_repeats]
)


@pytest.mark.parametrize("vocabulary", VOCABULARIES)
@pytest.mark.parametrize("width", [1, 32, 33])
def test_short_rows(engine, width, vocabulary):
    checks.check_match(engine, width, vocabulary, batch=3, orders=(1, 2))


@pytest.mark.parametrize(("width", "orders"), [(32, (1, 4)), (32, (30, 32)), (32, (31, 33)), (33, (2, 3))])
@pytest.mark.parametrize("vocabulary", ["one", "two"])
def test_many_short_rows_are_matched_in_registers(engine, width, orders, vocabulary):
    checks.check_match(engine, width, vocabulary, batch=3, orders=orders, usual_width=1)


def test_different_ngrams_with_the_same_mark(engine, monkeypatch):
    monkeypatch.setattr(hash_table, "_MARK", tl.constexpr(0))
    checks.check_match(engine, 200, "wide", batch=2, orders=(1, 2))


def test_high_orders(engine):
    checks.check_match(engine, 20, "two", batch=2, orders=(4, 6))


@pytest.mark.parametrize(("width", "usual_width"), [(65, 1), (66, 1), (1025, None), (1026, None)])
def test_block_edges(engine, width, usual_width):
    """The interpreter's warps have 64 lanes."""
    checks.check_match(engine, width, "huge", batch=2, orders=(2, 2), usual_width=usual_width)


@every_weighing
@pytest.mark.parametrize(("width", "vocabulary"), [(1, "one"), (9, "one"), (33, "two"), (130, "huge"), (514, "wide")])
def test_weighing(engine, check, width, vocabulary):
    check(engine, width, vocabulary, batch=3 if width < 100 else 1, orders=3 if width < 100 else 2)


def test_programs_that_take_several_rows(engine, monkeypatch):
    monkeypatch.setattr(jobs, "MAX_SCRATCH", 700)
    checks.check_match(engine, 20, "two", batch=3, orders=(2, 3), usual_width=20)
    checks.check_cosines(engine, 20, "two", batch=3, orders=3, usual_width=20)
    checks.check_information(engine, 20, "two", batch=3, orders=3, usual_width=20)


def test_pools_whose_every_feature_is_shared_fill_their_words(engine):
    checks.check_equal_texts(engine, 65)


def test_programs_take_several_texts_if_scratch_is_short(engine, monkeypatch):
    monkeypatch.setattr(jobs, "MAX_SCRATCH", 60)
    checks.check_all_pairs(engine, (2, 2, 2), 9, 2, last=2)
    checks.check_others(engine, (2, 3), 9, 2, last=1)


def test_programs_take_several_pairs_if_scratch_is_short(engine, monkeypatch):
    monkeypatch.setattr(jobs, "MAX_SCRATCH", 100)
    checks.check_classes(engine, 9, "wide", batch=3, usual_width=4)


def test_classes(engine):
    checks.check_classes(engine, 129, "wide", batch=3)


@pytest.mark.parametrize(("width", "vocabulary"), [(1, "one"), (9, "huge"), (130, "two")])
def test_equality(engine, width, vocabulary):
    checks.check_equality(engine, width, vocabulary, batch=3)


@pytest.mark.parametrize("vocabulary", VOCABULARIES)
def test_rows_whose_width_is_a_loose_bound(engine, vocabulary):
    for width, usual in ((1, 1), (140, 16), (520, 300)):
        checks.check_match(engine, width, vocabulary, batch=3, orders=(1, 2), usual_width=usual)
