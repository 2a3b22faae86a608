import pytest

from tests.conftest import Engine
from tests.kernels.checks.interpreter import checked_memory
from tests.kernels.checks.shortcuts import shortcuts


@pytest.fixture
def engine():
    with shortcuts(), checked_memory():
        yield Engine("triton", "cpu")
