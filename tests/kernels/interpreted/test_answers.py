"""The kernels' search for an answer's marker and for reasoning tags."""

import pytest

from tests.inputs import answer_properties
from tests.inputs.answer_properties import thinking_tokenizer


@pytest.mark.parametrize("width", [20, 1100], ids=["fused", "in-blocks"])
def test_bare_ids(engine, width):
    answer_properties.check_bare_ids(engine, width, 3)


def test_a_marker_of_special_and_ordinary_tokens(engine):
    answer_properties.check_marker_in_text(engine, thinking_tokenizer("byte-level", "special"), "</think>\n\n", 3, 140)


@pytest.mark.parametrize("kind", ["special", "ordinary"])
def test_tags(engine, kind):
    answer_properties.check_tags_are_flagged(engine, thinking_tokenizer("byte-level", kind), 2, 4)
