"""Real launches of torchrun, over gloo on loopback."""

import json
import re
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.helpers import data_file, python, succeeds
from tests.sweep.samples import SYSTEMS, A, write
from tgmetrics_gpu.cli.console import UsageError
from tgmetrics_gpu.cli.score_launch import rank_device
from tgmetrics_gpu.sweep import schedule

TORCHRUN = ("-m", "torch.distributed.run")
SCORE = ("-m", "tgmetrics_gpu", "score", "--device=cpu")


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


@pytest.mark.parametrize("launch", ["2 ranks", "3 ranks", "2 nodes"])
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


def test_bad_files_fail_alone_and_saved_results_are_used(command, folder):
    # One is found wrong by the first pass, and one only by the rank that scores its last rows.
    bad = write("short.txt", A[:-1]), write("wide.txt", [*A[:-1], "a " * 200_000])
    arguments = *SYSTEMS, *bad, "--ref=ref.txt", "--metrics=bleu,cider", "--batch-size=10", "--format=json"
    command("a.txt", "--ref=ref.txt", "--metrics=bleu,cider", "--out=saved")
    finished = on_ranks(2, folder, *arguments, "--out=saved")
    assert (finished.returncode, finished.stdout) == (1, command(*arguments).out)
    assert [len(entry.get("scores", ())) for entry in json.loads(finished.stdout)] == [2, 2, 2, 0, 0]
    assert finished.stderr.count("short.txt has 29 rows, but the references have 30.") == 1
    assert "1 of 5 systems had saved results" in finished.stderr
    # torchrun reports any status but 0 with a traceback of its own.
    assert finished.stderr.count("Traceback") <= 1
    assert not re.search(r'File ".*tgmetrics_gpu', finished.stderr)


def test_nodes_with_other_settings_get_an_error(folder):
    arguments = "a.txt", "--ref=ref.txt"
    first, second = on_two_nodes([folder] * 2, [arguments, (*arguments, "--lowercase")])
    assert (first.returncode, second.returncode, first.stdout) == (1, 1, "")
    assert "Rank 1 has other files or settings than rank 0" in first.stderr


@pytest.mark.parametrize("world", [1, 2, 3, 8])
@pytest.mark.parametrize(("costs", "systems"), [([5] * 100, 1), ([9] * 30 + [1] * 200, 1), ([7, 2], 8), ([3], 2)])
def test_every_batch_is_scored_once_and_work_is_balanced(costs, systems, world):
    shards = [schedule.shard(costs, systems, rank, world) for rank in range(world)]
    tasks = [[(batch, system) for batch, found in shard.items() for system in found] for shard in shards]
    assert [task for own in tasks for task in own] == [(b, s) for b in range(len(costs)) for s in range(systems)]
    for own in tasks:
        assert abs(sum(costs[batch] for batch, _ in own) - sum(costs) * systems / world) <= max(costs)


def test_each_rank_takes_its_own_gpu(monkeypatch):
    monkeypatch.setenv("LOCAL_RANK", "3"), monkeypatch.setenv("LOCAL_WORLD_SIZE", "4")
    assert rank_device(None, gpus=4) == rank_device("cuda", gpus=8) == "cuda:3"
    assert rank_device(None, gpus=0) == rank_device("cpu", gpus=4) == "cpu"
    with pytest.raises(UsageError, match="4 ranks but 2 GPUs"):
        rank_device(None, gpus=2)
    with pytest.raises(UsageError, match="every rank on one GPU"):
        rank_device("cuda:0", gpus=4)
