import pytest

from tests.conftest import OUTDATED_TRITON


class _Skipped(pytest.Module):
    def collect(self):
        pytest.skip(OUTDATED_TRITON)


def pytest_pycollect_makemodule(module_path, parent):
    """With too old a Triton these files cannot even be imported. `tests/test_old_triton.py` covers that case."""
    return _Skipped.from_parent(parent, path=module_path) if OUTDATED_TRITON else None
