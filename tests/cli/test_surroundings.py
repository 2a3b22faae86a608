"""The command inside a job: a launcher's variables, a standard error that cannot be written, and a quiet exit."""

import datetime
import os
import socket
import sys

import pytest

from tests.helpers import need, python, succeeds
from tests.sweep.samples import A, sacre_bleu
from tgmetrics_gpu.cli import devices
from tgmetrics_gpu.sweep import ranks


def broken_pipe():
    reader, writer = os.pipe()
    os.close(reader)
    return open(writer, "w")


def closed_file():
    with open(os.devnull, "w") as file:
        return file


STREAMS = {
    "full": lambda: open("/dev/full", "w") if os.path.exists("/dev/full") else pytest.skip("no /dev/full"),  # noqa: SIM115
    "broken pipe": broken_pipe,
    "closed": closed_file,
    "never opened": lambda: None,
}


@pytest.mark.parametrize("kind", STREAMS)
def test_scores_are_printed_and_saved_whatever_becomes_of_standard_error(kind, command, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stderr", stream := STREAMS[kind]())
        finished = command("a.txt", "gone.txt", "--ref=ref.txt", "--out=saved", "--format=json")
    if stream is not None:
        stream.close()  # Python flushes it at exit too, which must not fail.
    assert (finished.status, finished.entries["a.txt"]["scores"]) == (1, {"bleu": sacre_bleu(A)})
    assert len(os.listdir("saved")) == 1


# Stands for a sweep that loads transformers, and so Triton. Only the garbage collector can free the cycle.
LOADS_TRITON = """
import importlib, os
from tgmetrics_gpu import cli

class Cycle:
    def __del__(self, write=os.write):
        write(1, b"freed")

def add_cycle(arguments):
    importlib.import_module("triton")
    cycle = Cycle()
    cycle.itself = cycle

importlib.import_module("tgmetrics_gpu.cli.score").run = add_cycle
cli.main()
"""


def test_what_a_command_loads_is_freed_at_exit():
    """Triton 3.9 prints a line for each of its objects that is not."""
    need("triton")
    finished = python("-c", LOADS_TRITON, "score", "a.txt")
    assert (succeeds(finished), finished.stderr) == ("freed", "")


def test_a_rank_that_is_alone_says_what_it_waits_for(command, monkeypatch):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    for name, value in {"RANK": 0, "WORLD_SIZE": 2, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port}.items():
        monkeypatch.setenv(name, str(value))
    assert ranks.PATIENCE < 60
    monkeypatch.setattr(ranks, "PATIENCE", 0.1)
    monkeypatch.setattr(devices, "_START_TIMEOUT", datetime.timedelta(seconds=0.5))
    arguments = "a.txt", "--ref=ref.txt", "--format=json"
    finished = command(*arguments)
    waiting, given_up = finished.err.splitlines()
    assert "Waiting for the other ranks, since RANK=0, WORLD_SIZE=2" in waiting
    assert (finished.status, "--no-distributed" in waiting, "--no-distributed" in given_up) == (2, True, True)
    assert command(*arguments, "--no-distributed").entries["a.txt"]["scores"] == {"bleu": sacre_bleu(A)}
