import pytest

from tests.conftest import Engine
from tests.kernels.checks.interpreter import checked_memory


@pytest.fixture
def engine():
    with checked_memory():
        yield Engine("triton", "cpu")
