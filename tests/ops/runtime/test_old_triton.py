"""A Triton that is too old for the kernels. The CPU stands in for a GPU, as the device on which `auto` tries Triton."""

import random
import warnings

import pytest
import torch

import tgmetrics_gpu as tg
from tests.cases import CASES
from tests.helpers import plain
from tgmetrics_gpu.cli import main
from tgmetrics_gpu.ops.runtime import backends

triton = pytest.importorskip("triton", reason="Triton has no wheel for this platform")
NEEDED = "The GPU kernels need Triton 3.4 or later (PyTorch 2.8 brings it), and this is Triton 3.2.0."


def forget_choices():
    for function in (backends.resolve, backends.load_backend, backends._warn_once):
        function.cache_clear()


@pytest.fixture(autouse=True)
def _old_triton(monkeypatch):
    monkeypatch.setattr(triton, "__version__", "3.2.0")
    monkeypatch.setitem(backends._FASTEST, "cpu", "triton")
    monkeypatch.delenv("TGMETRICS_BACKEND", raising=False)
    forget_choices()
    yield
    forget_choices()


def test_auto_warns_once_and_gives_pytorchs_values():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", tg.BackendWarning)
        for case in CASES:
            batch = case.batch(random.Random(0), 3)
            assert plain(case.make(backend="auto")(*batch)) == plain(case.make(backend="torch")(*batch)), case
        assert {backends.resolve("auto", torch.device("cuda", index)) for index in range(2)} == {"torch"}
    (warning,) = (each for each in caught if each.category is tg.BackendWarning)
    assert NEEDED in str(warning.message)
    assert warning.filename == __file__


def test_the_warnings_advice_silences_it(monkeypatch):
    assert tg.functional.chrf(["a cat"], ["a cat"], backend="torch") == 1
    monkeypatch.setenv("TGMETRICS_BACKEND", "torch")
    assert tg.functional.chrf(["a cat"], ["a cat"]) == 1


@pytest.mark.parametrize("case", CASES, ids=str)
def test_naming_triton_raises(case):
    with pytest.raises(ImportError) as caught:
        case.make(backend="triton")(*case.batch(random.Random(0), 3))
    assert NEEDED in str(caught.value)


def test_selfcheck_says_the_same(capsys, monkeypatch):
    assert main(["selfcheck", "--device", "cpu"]) == 0
    output = capsys.readouterr().out
    assert output.count(NEEDED) == 1
    assert "back end: torch" in output
    monkeypatch.setenv("TGMETRICS_BACKEND", "triton")
    assert main(["selfcheck", "--device", "cpu"]) == 2
    assert NEEDED in capsys.readouterr().err


@pytest.mark.parametrize(
    ("version", "outdated"),
    [("2.3.1", True), ("3.3.1+git0a1b2c", True), ("3.4.0", False), ("3.10.0rc1", False), ("4.0", False)],
)
def test_versions_compare_as_numbers(version, outdated, monkeypatch):
    monkeypatch.setattr(triton, "__version__", version)
    assert bool(backends.outdated_triton()) == outdated
