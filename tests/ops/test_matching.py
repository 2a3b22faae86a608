"""Lsum's, METEOR's and the Q-score's primitives against the textbook, on every back end that runs here."""

import pytest

from tests.ops import matching_properties as properties
from tests.ops.properties import VOCABULARIES, around

every_vocabulary = pytest.mark.parametrize("vocabulary", VOCABULARIES)


@every_vocabulary
def test_match_classes(engine, vocabulary):
    for width in (1, 9, *around(128), 300):
        properties.check_classes(engine, width, vocabulary)
    properties.check_classes(engine, 40, vocabulary, usual_width=16)


@pytest.mark.parametrize("repeat", [1, 3])
def test_drop_separators(engine, repeat):
    for width in (1, 9, *around(256)):
        properties.check_separators(engine, width, repeat)
