"""Real launches of torchrun, over gloo on loopback."""

import contextlib
import json
import re
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from tests.helpers import data_file, python, succeeds
from tests.sweep.samples import REF, SYSTEMS, A, rows_of, save, shuffled
from tgmetrics_gpu import sweep
from tgmetrics_gpu.cli.console import UsageError
from tgmetrics_gpu.cli.devices import rank_device
from tgmetrics_gpu.sweep import run
from tgmetrics_gpu.sweep.ranks import Ranks

TORCHRUN = ("-m", "torch.distributed.run")
SCORE = ("-m", "tgmetrics_gpu", "score", "--device=cpu")
SETS = {"dev": 12, "test": 30}


def on_ranks(world, folder, *arguments):
    return python(*TORCHRUN, "--standalone", f"--nproc-per-node={world}", *SCORE, *arguments, cwd=folder, timeout=300)


def on_two_nodes(folders, arguments):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        meeting = "--nnodes=2", "--master-addr=127.0.0.1", f"--master-port={probe.getsockname()[1]}"

    def launch(node):
        place = *meeting, f"--node-rank={node}"
        return python(*TORCHRUN, *place, *SCORE, *arguments[node], cwd=folders[node], timeout=300)

    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(launch, range(2)))


@pytest.mark.parametrize("launch", ["3 ranks", "2 nodes"])
def test_wmt22_gets_its_published_scores_and_the_bits_of_one_process(launch, command, folder, scored):
    published = json.loads(data_file("mt/published.json").read_text())
    files = {str(data_file(f"mt/{name}")): facts["published"] for name, facts in published.items() if "de-en" in name}
    arguments = *files, "--metrics=bleu,chrf", f"--baseline={next(iter(files))}", "--format=json"
    # Small batches, so that the ranks share a file.
    shared = *arguments, "--out=saved", "--batch-size=300"
    if launch == "2 nodes":
        output, silent = map(succeeds, on_two_nodes([folder] * 2, [shared] * 2))
        assert silent == ""
    else:
        output = succeeds(on_ranks(int(launch[0]), folder, *shared))

    for entry, figures in zip(json.loads(output), files.values(), strict=True):
        assert entry["scores"] == pytest.approx({name: figures[f"{name}-all"] / 100 for name in ("bleu", "chrf")})
    assert command(*shared).out == output
    assert scored == []
    assert command(*arguments).out == output


def test_every_report_has_the_bits_of_one_process_and_bad_files_fail_alone(command, folder):
    def write_system(name, texts):
        log_probs = [[-0.1 * len(word) for word in text.split()[:20]] for text in texts]
        thoughts = [f"Hm.</think>{text}" for text in texts]
        return save(name, shuffled(rows_of(id=range(len(texts)), predict=thoughts, logprobs=log_probs)))

    references = rows_of(id=range(30), reference=REF, topic="abc" * 10)
    options = [f"--test-set={name}={save(f'{name}.csv', references[:rows])}" for name, rows in SETS.items()]
    options += "--metrics=bleu,cider,wer,perplexity", "--id-field=id", "--group-by=topic", "--answer-after=</think>"
    options += "--intervals", "--per-row=rows.csv", "--batch-size=10", "--format=json"
    good = [
        write_system(f"{system[0]}/{name}.{kind}", SYSTEMS[system][:rows])
        for system, kind in (("a.txt", "jsonl"), ("b.txt", "parquet"))
        for name, rows in SETS.items()
    ]
    # One is found wrong by the first pass, and one only by the rank that scores its last rows.
    bad = write_system("short/test.csv", A[:-1]), write_system("wide/test.json", [*A[:-1], "a " * 200_000])
    command(good[0], *options, "--out=saved")
    arguments = *good, *bad, *options, "--baseline=a"
    alone = command(*arguments).out, (folder / "rows.csv").read_bytes()
    (folder / "rows.csv").unlink()
    finished = on_ranks(2, folder, *arguments, "--out=saved")
    assert (finished.returncode, finished.stdout, (folder / "rows.csv").read_bytes()) == (1, *alone)
    for part, size in {"scores": 4, "p_values": 4, "groups": 3}.items():
        assert [len(entry.get(part, ())) for entry in json.loads(finished.stdout)][2:5] == [size, size, 0]
    assert "cannot be scored by bleu, cider, wer: in wide/test.json, record " in finished.stderr
    assert finished.stderr.count("short/test.csv lacks the `id` '29' of test.csv.") == 1
    assert "1 of 6 systems had saved results" in finished.stderr
    # torchrun reports any status but 0 with a traceback of its own.
    assert finished.stderr.count("Traceback") <= 1
    assert not re.search(r'File ".*tgmetrics_gpu', finished.stderr)


def test_nodes_with_other_settings_get_an_error(folder):
    arguments = "a.txt", "--ref=ref.txt"
    first, second = on_two_nodes([folder] * 2, [arguments, (*arguments, "--lowercase")])
    assert (first.returncode, second.returncode, first.stdout) == (1, 1, "")
    assert "Rank 1 has other files or settings than rank 0" in first.stderr


def test_each_rank_takes_its_own_gpu(monkeypatch):
    monkeypatch.setenv("LOCAL_RANK", "3"), monkeypatch.setenv("LOCAL_WORLD_SIZE", "4")
    assert rank_device(None, gpus=4) == rank_device("cuda", gpus=8) == "cuda:3"
    assert rank_device(None, gpus=0) == rank_device("cpu", gpus=4) == "cpu"
    with pytest.raises(UsageError, match="4 ranks but 2 GPUs"):
        rank_device(None, gpus=2)
    with pytest.raises(UsageError, match="every rank on one GPU"):
        rank_device("cuda:0", gpus=4)


def test_a_slurm_task_takes_the_one_gpu_that_it_sees(monkeypatch):
    monkeypatch.setenv("LOCAL_RANK", "3"), monkeypatch.setenv("LOCAL_WORLD_SIZE", "4")
    assert rank_device(None, gpus=1) == rank_device("cuda:0", gpus=1) == "cuda:0"
    # Under torchrun, the four ranks would all see the same one.
    monkeypatch.setenv("TORCHELASTIC_RUN_ID", "job")
    with pytest.raises(UsageError, match="4 ranks but 1 GPUs"):
        rank_device(None, gpus=1)


def test_the_gpu_is_selected_before_the_first_collective(folder, monkeypatch):
    current = []

    @contextlib.contextmanager
    def select(device):
        current.append(device)
        yield

    def first_collective(self):
        raise InterruptedError(current)

    monkeypatch.setattr(run, "working_device", lambda device, _: torch.device(device))
    monkeypatch.setattr(torch.cuda, "device", select), monkeypatch.setattr(Ranks, "meet", first_collective)
    with pytest.raises(InterruptedError, match="index=3"):
        sweep.score("a.txt", "ref.txt", device="cuda:3")
