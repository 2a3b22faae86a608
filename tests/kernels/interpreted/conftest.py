import pytest


@pytest.fixture
def engine(interpreter):
    return interpreter
