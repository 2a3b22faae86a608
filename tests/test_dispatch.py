"""Choosing a back end, and what happens when a kernel is wrong."""

import pytest
import torch

import tgmetrics_gpu as tg
from tests.helpers import python, succeeds
from tgmetrics_gpu.cli import main
from tgmetrics_gpu.ops import backends

cpu = pytest.importorskip("tgmetrics_gpu.ops.cpu", reason="numba is not installed", exc_type=ImportError)
SOUND_LCS = cpu.lcs


@pytest.fixture(autouse=True)
def _first_use(monkeypatch):
    for name in ("_passed", "_failed", "_warned"):
        monkeypatch.setattr(backends, name, set())
    monkeypatch.delenv("TGMETRICS_BACKEND", raising=False)


def recall(width=4, **options):
    return tg.functional.rouge([list(range(width))], [[1, 0, 2, 3]], output="rougeL_recall", **options).item()


def off_by_one(pairs):
    return SOUND_LCS(pairs) + 1


def failing(error):
    def kernel(*args):
        raise error

    return kernel


def test_auto_checks_each_specialisation_once(monkeypatch):
    widths = []
    monkeypatch.setattr(cpu, "lcs", lambda pairs: widths.append(pairs.preds.width) or SOUND_LCS(pairs))
    state = torch.random.get_rng_state()
    assert [recall(4), recall(5), recall(2000)] == [0.75] * 3
    assert widths == [1024, 4, 5, 4096, 2000]
    assert torch.random.get_rng_state().equal(state)


@pytest.mark.parametrize("kernel", [off_by_one, failing(RuntimeError("Failed to find C compiler"))])
def test_auto_warns_once_and_falls_back(monkeypatch, kernel):
    monkeypatch.setattr(cpu, "lcs", kernel)
    with pytest.warns(tg.BackendWarning, match="numba kernel `lcs` failed on cpu") as caught:
        assert [recall(), recall(), recall(2000)] == [0.75] * 3
    assert len(caught) == 1
    assert backends.backend_in_use("auto", torch.device("cpu")) == "numba (torch for lcs)"


@pytest.mark.parametrize("error", [torch.OutOfMemoryError("CUDA"), MemoryError(), RuntimeError("HIP: out of memory")])
def test_auto_does_not_hide_a_lack_of_memory(monkeypatch, error):
    with monkeypatch.context() as patch:
        patch.setattr(cpu, "lcs", failing(error))
        with pytest.raises(type(error)):
            recall()
    assert backends.backend_in_use("auto", torch.device("cpu")) == "numba"


def test_auto_runs_no_unchecked_kernel_during_graph_capture(monkeypatch):
    monkeypatch.setattr(backends, "capturing", lambda device: True)
    monkeypatch.setattr(cpu, "lcs", off_by_one)
    assert recall() == 0.75


def test_a_named_back_end_runs_or_raises(monkeypatch):
    monkeypatch.setattr(cpu, "lcs", failing(RuntimeError("broken")))
    with pytest.raises(RuntimeError, match="broken"):
        recall(backend="numba")
    assert recall(backend="torch") == 0.75
    with pytest.raises((ValueError, ImportError), match="`backend='triton'` cannot"):
        recall(backend="triton")


def test_the_environment_sets_the_default(monkeypatch):
    monkeypatch.setattr(cpu, "lcs", off_by_one)
    monkeypatch.setenv("TGMETRICS_BACKEND", "numba")
    assert (recall(), recall(backend="torch")) == (1, 0.75)
    monkeypatch.setenv("TGMETRICS_BACKEND", "fast")
    with pytest.raises(ValueError, match="`TGMETRICS_BACKEND` must be one of"):
        recall()


def test_selfcheck(monkeypatch, capsys):
    assert main(["selfcheck", "--device", "cpu"]) == 0
    assert "FAILED" not in capsys.readouterr().out
    monkeypatch.setattr(cpu, "lcs", off_by_one)
    assert main(["selfcheck", "--device", "cpu"]) == 1
    assert [line.split()[1] for line in capsys.readouterr().out.splitlines() if "FAILED" in line] == ["lcs"]


def test_inside_a_compiled_step():
    metric = tg.ROUGEScore(pad_id=0, output="rougeL_recall")

    @torch.compile(backend="eager")
    def step(preds, target):
        metric.update(preds + 1, target)
        return tg.functional.bleu(preds + 1, target, pad_id=0, n_gram=1) + metric(preds + 1, target)

    assert step(torch.tensor([[0, 1]]), torch.tensor([[1, 3]])).item() == 1
    assert (metric.update_count, backends.backend_in_use("auto", torch.device("cpu"))) == (2, "numba")


def test_threads_and_forked_children_get_the_same_score():
    program = """
import multiprocessing, torch, tgmetrics_gpu as tg
from concurrent.futures import ThreadPoolExecutor
torch.set_num_threads(2)
ids = torch.randint(20, (2, 512, 256), generator=torch.Generator().manual_seed(0))
def score(_):
    return tg.functional.bleu(*ids, pad_id=0, backend="numba").item()
first = score(0)
assert set(ThreadPoolExecutor(4).map(score, range(16))) == {first}
with multiprocessing.get_context("fork").Pool(2) as pool:
    assert pool.map_async(score, range(2)).get(120) == [first] * 2
"""
    succeeds(python("-c", program))
