"""A test that runs in the interpreter's process is reported under its own name."""

import re

from tests.helpers import python

TESTS = """
import os, pytest

def test_crashes():
    os._exit(3)

def test_fails():
    assert 1 + 1 == 3

def test_passes():
    assert os.environ["TRITON_INTERPRET"] == "1"

def test_skips():
    pytest.skip("no data")

def test_lacks_a_fixture(absent):
    pass
"""
CONFTEST = """
import os
from tests import interpreter_process

def pytest_configure(config):
    if interpreter_process.CONNECTION in os.environ:
        config.pluginmanager.register(interpreter_process.Server())

def pytest_collection_modifyitems(config, items):
    if "TRITON_INTERPRET" not in os.environ:
        items[:] = interpreter_process.stand_ins(config, items)
"""


def test_each_outcome_is_reported_under_its_own_name(tmp_path):
    (tmp_path / "test_some.py").write_text(TESTS)
    (tmp_path / "conftest.py").write_text(CONFTEST)
    output = python("-m", "pytest", "-v", cwd=tmp_path, env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}).stdout
    assert dict(re.findall(r"(?m)^test_some.py::test_(\w+) ([A-Z]+)", output)) == {
        "crashes": "FAILED",
        "fails": "FAILED",
        "passes": "PASSED",
        "skips": "SKIPPED",
        "lacks_a_fixture": "FAILED",
    }
    assert "ended with status 3" in output
    assert "assert (1 + 1) == 3" in output
