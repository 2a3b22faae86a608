"""Threads, forks, and machines that lack a writable folder, a network, a compiler or an optional package."""

import errno
import importlib
import json
import multiprocessing
import shutil
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numba
import pytest
import torch
import torch.distributed as dist

import tgmetrics_gpu as tg
from tests.cases import tiny_encoder
from tests.helpers import ROOT, need, need_wordnet, plain, python, python_without, succeeds
from tests.limits.cases import short_samples
from tests.limits.subjects import SUBJECTS, Trial
from tgmetrics_gpu._devices import collective_device, working_device
from tgmetrics_gpu.ops.cpu import runtime
from tgmetrics_gpu.text import lexicon, word_classes

CPU = torch.device("cpu")
pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded, use of fork")
forks = pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="there is no fork")


@pytest.fixture
def trials():
    """Every metric on every form of input."""
    need_wordnet()
    return [Trial(each, short_samples(2, 1 if each.takes_one_reference else 2), CPU, "auto") for each in SUBJECTS]


@pytest.fixture
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


def test_threads_share_empty_caches(trials):
    need_wordnet()
    for cache in (lexicon.stems(0), word_classes.ENGLISH_RULE, word_classes.TRAITS):
        cache.clear()
    calls, interval = [trial for trial in trials for _ in range(3)], sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(3) as pool:
            results = list(pool.map(Trial.call, calls))
    finally:
        sys.setswitchinterval(interval)
    for trial, result in zip(calls, results, strict=True):
        trial.check(result)


@forks
def test_data_loader_workers_forked_after_numba_has_run(trials, two_threads):
    # This one is large enough to start the threads of the numba back end.
    trials.append(Trial(SUBJECTS[0], short_samples(2000), CPU, "numba"))
    for trial in trials:
        trial.check(trial.call())
    options = {"batch_size": None, "num_workers": 2, "multiprocessing_context": "fork", "timeout": 300}
    loader = torch.utils.data.DataLoader(trials, collate_fn=lambda trial: plain(trial.call()), **options)
    assert list(loader) == [plain(trial.call()) for trial in trials]


@forks
def test_a_fork_while_another_thread_compiles():
    compiling, forked = threading.Event(), threading.Event()

    def compile_slowly():
        with runtime.global_compiler_lock:
            compiling.set()
            forked.wait(0.2)

    thread = threading.Thread(target=compile_slowly)
    child = multiprocessing.get_context("fork").Process(target=lambda: sys.exit(numba.njit(lambda: 7)()), daemon=True)
    thread.start(), compiling.wait(), child.start(), forked.set(), thread.join(), child.join(120)
    child.kill()
    assert child.exitcode == 7


@pytest.fixture
def new_loop(tmp_path, monkeypatch):
    """Defines a compiled function anew, as another process would. Its cache is in `tmp_path`."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    source = "from tgmetrics_gpu.ops.cpu.runtime import compiled\n@compiled\ndef double(x): return 2 * x\n"
    (tmp_path / "loop.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    module = need("loop")
    yield lambda: importlib.reload(module).double
    del sys.modules["loop"]


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_a_damaged_cache_of_compiled_code_is_replaced(suffix, new_loop, tmp_path):
    assert new_loop()(4) == 8
    (file,) = tmp_path.rglob(f"*.{suffix}")
    file.write_bytes(file.read_bytes()[:40])
    assert new_loop()(4) == 8
    loop = new_loop()
    assert (loop(4), loop.stats.cache_hits.total()) == (8, 1)


def test_a_full_disk_only_keeps_code_from_being_cached(new_loop, tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    loop = new_loop()
    monkeypatch.setattr("os.replace", full)
    assert loop(4) == 8
    assert not list(tmp_path.rglob("*.nb[ic]"))


TWO_LOOPS = """
import torch
from tgmetrics_gpu.core.formulas import Totals, mean_of
from tgmetrics_gpu.functional import _bleu
from tgmetrics_gpu.ops.cpu.rowwise import rows

def score(statistics, step, settings):
    return rows.row_scores(Totals(torch.tensor([statistics]), torch.tensor([1])), settings, step, (1, 1), None).item()

# Of two words, one matches, and the bigram does not.
bleu = score([2, 2, 1, 0, 2, 1], _bleu._formula, _bleu.BleuSettings(2, (0.5, 0.5), 1.0, _bleu.EXP))
loop = rows.loop_for(rows.scores_loop, _bleu._formula)
print(bleu, score([0, 2**32], *mean_of(1)), loop.stats.cache_hits.total())
"""


def test_an_upgrade_replaces_the_compiled_code_that_it_outdates(tmp_path):
    package = shutil.copytree(ROOT / "tgmetrics_gpu", tmp_path / "tgmetrics_gpu", ignore=lambda *_: ["__pycache__"])

    def after(name, old, new):
        source = (package / name).read_text()
        assert old in source
        (package / name).write_text(source.replace(old, new, 1))
        output = succeeds(python("-c", TWO_LOOPS, env={"NUMBA_CACHE_DIR": str(tmp_path / "cache")}, cwd=tmp_path))
        return [*map(float, output.split()), len(list((tmp_path / "cache").rglob("*.nb[ic]")))]

    # There are four files: an index and the code of each loop.
    assert after("functional/_bleu.py", "", "") == [0.5, 1, 0, 4]
    assert after("kernels/alignment/lcs.py", "\n", " No loop can use this file.\n") == [0.5, 1, 1, 4]
    assert after("functional/_bleu.py", "last_stand_in * 0.5", "last_stand_in * 0.125")[:3] == [0.25, 1, 0]
    assert after("kernels/constants.py", "LOW_BITS = 32,", "LOW_BITS = 30 + 1,") == [0.25, 2, 0, 4]


@pytest.fixture
def bound_group(monkeypatch):
    """Stands for `init_process_group("nccl", device_id=torch.device("cuda:1"))` with no `set_device`."""
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    dist.group.WORLD.bound_device_id = torch.device("cuda:1")
    monkeypatch.setattr(dist, "get_backend_config", lambda group: "cuda:nccl")
    yield dist.group.WORLD
    dist.destroy_process_group()


@pytest.mark.parametrize("state", ["cpu", "cuda:0"])
def test_ranks_exchange_tensors_on_the_gpu_that_their_group_is_bound_to(state, bound_group):
    state = torch.device(state)
    assert collective_device(None, state) == collective_device(bound_group, state) == torch.device("cuda:1")
    bound_group.bound_device_id = None
    assert str(collective_device(None, state)) == {"cpu": "cuda", "cuda:0": "cuda:0"}[str(state)]


def test_a_sweep_works_on_that_gpu_unless_another_is_named(bound_group, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "zeros", lambda _, device: mock.Mock(device=torch.device(device)))
    found = [str(working_device(name, "{}")) for name in (None, "cuda", "cuda:0", "cpu")]
    assert found == ["cuda:1", "cuda:1", "cuda:0", "cpu"]


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_no_writable_folder_and_no_compiler(device, tmp_path):
    # No user, not even root, can make a folder beneath a file.
    package = shutil.copytree(ROOT / "tgmetrics_gpu", tmp_path / "tgmetrics_gpu", ignore=lambda *_: ["__pycache__"])
    for folder in [tmp_path, package, *(path for path in package.rglob("*") if path.is_dir())]:
        (folder / "__pycache__").touch()
    names = ("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR", "TRITON_CACHE_DIR", "PATH", "CC", "CXX")
    environment = dict.fromkeys(names, str(tmp_path / "__pycache__" / "nothing")) | {"TGMETRICS_BACKEND": "auto"}
    program = f"""
import torch, tgmetrics_gpu as tg
ids = torch.tensor([[1, 2, 3, 4], [2, 1, 3, 4]], device={device!r})
print(tg.__file__, tg.functional.meteor(ids[:1], ids[1:], pad_id=0, gamma=1, beta=1).item(), sep="\\n")
"""
    before = set(tmp_path.rglob("*"))
    finished = python("-c", program, env=environment, cwd=tmp_path)
    assert succeeds(finished).splitlines() == [str(package / "__init__.py"), str(1 - 3 / 4)]
    # numba needs neither. Triton needs both, and gives way to PyTorch.
    assert finished.stderr.count("BackendWarning:") == (device == "cuda")
    assert set(tmp_path.rglob("*")) == before


def test_no_metric_reaches_for_the_network(trials, tmp_path, monkeypatch):
    attempts = []

    def refuse(*arguments, **_):
        attempts.append(arguments)
        raise OSError(errno.ENETUNREACH, "Network is unreachable")

    for owner, name in ((socket.socket, "connect"), (socket.socket, "connect_ex"), (socket, "getaddrinfo")):
        monkeypatch.setattr(owner, name, refuse)
    for trial in trials:
        trial.check(trial.call())
    for part in ("model", "model_tokenizer"):
        tiny_encoder()[part].save_pretrained(tmp_path)
    batch = ["the cat ran"], ["the cats ran home"]
    from_folder = tg.functional.bert_score(*batch, model_name_or_path=str(tmp_path), num_layers=2)
    assert plain(from_folder) == pytest.approx(plain(tg.functional.bert_score(*batch, **tiny_encoder())), rel=1e-5)
    assert not attempts


WITHOUT_EXTRAS = """
import json, pathlib, sys, torch, tgmetrics_gpu as tg
from tests.limits.cases import short_samples
from tests.limits.subjects import SUBJECTS, Trial, has_class
from tgmetrics_gpu import analysis, sweep

for subject in SUBJECTS:
    if subject.form != "synonyms":
        samples = short_samples(1, 1 if subject.takes_one_reference else 2)
        trial = Trial(subject, samples, torch.device("cpu"), "auto")
        trial.check(trial.make()(*trial.batch) if has_class(subject) else trial.call())

assert tg.functional.rouge(["cats"], ["cat"], use_stemmer=True, output="rouge1_recall") == 1

errors = {}
for call in json.loads(sys.argv[1]):
    try:
        eval(call)
    except ImportError as error:
        errors[call] = str(error)
print(json.dumps(errors))
"""
NEEDS = {
    "tg.functional.bleu(['a'], ['a'], backend='triton')": "`pip install triton`",
    "tg.BERTScore()": "`pip install transformers` (the `bertscore` extra)",
    "analysis.correlate({'mine': [1, 2, 3]}, [1, 3, 2])": "`pip install scipy` (the `analysis` extra)",
    "analysis.plot_correlations({'mine': analysis.Correlation(0)})": "`pip install matplotlib` (the `plot` extra)",
    "sweep.plot([], 'scores.png')": "`pip install matplotlib` (the `plot` extra)",
    "tg.BLEUScore().plot(torch.tensor(0.5))": "`pip install matplotlib`",
}


def test_without_optional_packages_scores_are_the_same_or_the_error_says_what_to_install(tmp_path):
    optional = ["triton", "nltk", "transformers", "tokenizers", "scipy", "matplotlib", "safetensors"]
    finished = python_without(optional, tmp_path, "-c", WITHOUT_EXTRAS, json.dumps(list(NEEDS)))
    errors = json.loads(succeeds(finished))
    for call, advice in NEEDS.items():
        assert advice in errors.get(call, "no error"), call
    assert "Warning" not in finished.stderr
