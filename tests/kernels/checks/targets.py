"""Compiling is slow, so by default the tests do it for one GPU. `pytest -m other_targets` does the rest."""

import pytest

USUAL_TARGET = "sm_90"


def for_target(target, *others):
    """The parameters of a test that compiles for this target."""
    return pytest.param(target, *others, marks=() if target == USUAL_TARGET else pytest.mark.other_targets)
