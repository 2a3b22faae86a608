"""The line on standard error that explains a slow first call."""

import contextlib
import importlib
import io
import os
import subprocess
import sys
import threading
import time

import pytest
import torch

from tests.helpers import ROOT, need
from tgmetrics_gpu.cli import main
from tgmetrics_gpu.kernels.runtime import notice


@pytest.fixture(autouse=True)
def _new_process(monkeypatch):
    monkeypatch.delenv("TGMETRICS_QUIET")
    for name, value in (("_spent", 0.0), ("_silent", False), ("PATIENCE", 0.0)):
        monkeypatch.setattr(notice, name, value)


def wait_for_the_notice():
    """Stands for a compilation that lasts until then."""
    deadline = time.monotonic() + 60
    while not notice._silent and time.monotonic() < deadline:
        time.sleep(0.01)


def compile_briefly(*arguments):
    with notice.compiling("numba", *arguments):
        time.sleep(0.12)


def test_it_comes_once_and_leaves_no_thread(capsys):
    threads = threading.enumerate()
    with notice.compiling("numba"):
        wait_for_the_notice()
    compile_briefly()
    out, err = capsys.readouterr()
    (line,) = err.splitlines()
    assert line.startswith("tgmetrics: compiling kernels with numba.")
    assert "TGMETRICS_QUIET=1" in line
    assert (out, threading.enumerate()) == ("", threads)


def test_short_compilations_add_up_and_loading_does_not_count(capsys, monkeypatch):
    compile_briefly(lambda: False)
    assert notice._spent == 0
    monkeypatch.setattr(notice, "PATIENCE", 3600)
    compile_briefly()
    assert notice._spent >= 0.1
    assert not capsys.readouterr().err
    monkeypatch.setattr(notice, "_spent", 3600)
    with notice.compiling("numba"):
        wait_for_the_notice()
    assert "compiling" in capsys.readouterr().err


@pytest.mark.parametrize("way", ["variable", "flag"])
def test_it_can_be_silenced(way, capsys, monkeypatch, tmp_path):
    if way == "variable":
        monkeypatch.setenv("TGMETRICS_QUIET", "1")
    else:
        (text := tmp_path / "a.txt").write_text("a b c d\n")
        assert main(["score", str(text), f"--ref={text}", "--quiet", "--device=cpu"]) == 0
    compile_briefly()
    assert "compiling" not in capsys.readouterr().err


def test_an_absent_or_closed_standard_error_is_harmless(capsys, monkeypatch):
    (closed := io.StringIO()).close()
    for stream in (None, closed):
        monkeypatch.setattr(notice, "_silent", False)
        with contextlib.redirect_stderr(stream), notice.compiling("numba"):
            wait_for_the_notice()
        assert notice._silent
    assert capsys.readouterr() == ("", "")


def test_a_broken_pipe_leaves_the_exit_status_alone():
    program = "import notice, time\nnotice.PATIENCE = 0\nwith notice.compiling('numba'):\n"
    program += "    while not notice._silent: time.sleep(0.01)\nprint('scored')"
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer) as broken:
        command = [sys.executable, "-EBc", program]
        finished = subprocess.run(
            command, cwd=ROOT / "kernels/runtime", stdout=subprocess.PIPE, stderr=broken, timeout=120
        )
    assert (finished.returncode, finished.stdout.strip()) == (0, b"scored")


def test_numba_is_watched_when_it_compiles_and_not_when_it_loads(tmp_path, monkeypatch):
    monkeypatch.setattr(need("numba").config, "CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(notice, "PATIENCE", 3600)
    source = "from tgmetrics_gpu.ops.cpu.runtime import compiled\n@compiled\ndef double(x): return 2 * x\n"
    (tmp_path / "watched_loop.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    module = need("watched_loop")
    assert module.double(4) == 8
    assert (spent := notice._spent) > 0
    assert importlib.reload(module).double(4) == 8
    assert notice._spent == spent


class _OnGpu(torch.Tensor):
    is_cuda = True


@pytest.mark.parametrize("target", ["sm_90", "gfx942"])
def test_triton_is_watched_when_it_compiles_and_not_when_it_loads(target, tmp_path, monkeypatch):
    triton = need("triton")
    from tests.kernels.checks.compiler import launches
    from tgmetrics_gpu.kernels.runtime.launch import Kernel, launch_options

    def store_one(out_ptr: triton.language.tensor):
        triton.language.store(out_ptr, 1)

    def launch():
        with launches(target):
            Kernel(store_one)[(1,)](torch.zeros(1).as_subclass(_OnGpu), **launch_options(1))
        return notice._spent

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(notice, "PATIENCE", 3600)
    monkeypatch.setattr("tgmetrics_gpu.kernels.runtime.launch._launcher_of", lambda code: (lambda *args: None, ()))
    assert 0 < launch() == launch()
