import json
from typing import NamedTuple

import pytest

from tests.sweep.samples import REFERENCES, SYSTEMS, write
from tgmetrics_gpu.cli import main
from tgmetrics_gpu.sweep.worker import Worker


class Finished(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def entries(self):
        return {entry["system"]: entry for entry in json.loads(self.out)}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The working folder, with a.txt, b.txt, c.txt, ref.txt and ref2.txt."""
    monkeypatch.chdir(tmp_path)
    for name, lines in {**SYSTEMS, **REFERENCES}.items():
        write(name, lines)
    return tmp_path


@pytest.fixture
def command(folder, capsys):
    """Runs `tgmetrics score` in this process."""

    def run(*arguments):
        try:
            status = main(["score", "--device=cpu", *map(str, arguments)])
        except SystemExit as stop:
            status = stop.code
        return Finished(status, *capsys.readouterr())

    return run


@pytest.fixture
def scored(monkeypatch):
    """Each system and metric that is really scored, in order."""
    calls, original = [], Worker.score

    def spy(self, jobs, *others):
        calls.extend((system.scan.name, name) for system, names in jobs.items() for name in names)
        return original(self, jobs, *others)

    monkeypatch.setattr(Worker, "score", spy)
    return calls
