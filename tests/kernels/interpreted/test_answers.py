"""The kernels' search for an answer's marker and for thoughts."""

import pytest

from tests.inputs import answer_properties
from tests.inputs.answer_properties import thinking_tokenizer
from tests.ops.words.checks import check_search, check_search_across_blocks


@pytest.mark.parametrize("width", [20, 1100], ids=["fused", "in-blocks"])
def test_bare_ids(engine, width):
    answer_properties.check_bare_ids(engine, width, 3)


def test_a_marker_of_special_and_ordinary_tokens(engine):
    answer_properties.check_marker_in_text(engine, thinking_tokenizer("byte-level", "special"), "</think>\n\n", 3, 140)


@pytest.mark.parametrize("kind", ["special", "ordinary"])
def test_thoughts(engine, kind):
    answer_properties.check_thoughts_are_cut(engine, thinking_tokenizer("byte-level", kind), 2, 4)


def test_formats_with_wrappers_and_prefixes(engine):
    answer_properties.check_formats(engine, ["gpt-oss", "gpt-oss without special tokens"], True)


@pytest.mark.parametrize("seed", range(6))
def test_random_marks(engine, seed):
    check_search(engine, seed, 8)


def test_marks_across_the_edge_of_a_block(engine):
    check_search_across_blocks(engine)
