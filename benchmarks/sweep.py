"""Sweeps as whole commands, start-up included.

`python -m benchmarks.run --suites sweep` times ours beside sacrebleu's. `python -m benchmarks.sweep` shows how
peak memory grows with the rows and the systems.
"""

import argparse
import importlib
import json
import random
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import torch

from benchmarks import corpora
from benchmarks.contest import OURS, Contest

METRICS = ("bleu", "chrf")
_MOST_GROWTH = 0.2
# A child's peak starts from its parent's size, so a small process stands between this one and the command.
_LAUNCHER = """
import resource, subprocess, sys
status = subprocess.call(sys.argv[1:])
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1 if sys.platform == "darwin" else 1024))
sys.exit(status)
"""


@dataclass
class CommandContest(Contest):
    peaks: dict[str, int] = field(default_factory=dict)
    """Each tool's resident set at its largest, in its latest run."""


def write_sweep(folder: Path, systems: int, rows: int, quick: bool) -> tuple[list[str], list[str]]:
    """The paths of the systems and of the references. Each system replaces its own share of one output's words."""
    _, hypotheses, references = corpora.translations(quick)
    rng, words = random.Random(0), " ".join(hypotheses).split()

    def write(name: str, lines: list[str]) -> str:
        (folder / name).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
        return str(folder / name)

    def spoiled(text: str, share: float) -> str:
        return " ".join(rng.choice(words) if rng.random() < share else word for word in text.split())

    picks = [row % len(hypotheses) for row in range(rows)]
    shares = [0.1 + 0.3 * at / systems for at in range(systems)]
    return (
        [write(f"{at}.txt", [spoiled(hypotheses[row], share) for row in picks]) for at, share in enumerate(shares)],
        [write(f"ref{slot}.txt", [references[row][slot] for row in picks]) for slot in range(2)],
    )


def run_module(*arguments: str) -> tuple[list[dict], int]:
    """The JSON that a command prints, and its peak memory in bytes."""
    command = [sys.executable, "-S", "-c", _LAUNCHER, sys.executable, "-m", *arguments]
    finished = subprocess.run(command, capture_output=True, text=True)
    if finished.returncode:
        raise RuntimeError(f"{arguments[0]} failed:\n{finished.stderr}")
    output, _, peak = finished.stdout.rstrip().rpartition("\n")
    return json.loads(output), int(peak)


def ours(systems: list[str], references: list[str], *options: str) -> tuple[float, int]:
    """The mean of all scores, and the peak memory."""
    options += (*(f"--ref={path}" for path in references), "--metrics", ",".join(METRICS), "--format=json")
    entries, peak = run_module("tgmetrics_gpu", "score", *systems, *options)
    return sum(entry["scores"][name] for entry in entries for name in METRICS) / len(systems) / len(METRICS), peak


def sacrebleu(systems: list[str], references: list[str]) -> tuple[float, int]:
    entries, peak = run_module("sacrebleu", *references, "-i", *systems, "-m", *METRICS, "-w", "6", "-f", "json")
    scores = [float(value) for entry in entries for name, value in entry.items() if name != "system"]
    return sum(scores) / 100 / len(systems) / len(METRICS), peak


def contests(device: torch.device, quick: bool) -> Iterator[Contest]:
    systems, rows = (2, 16) if quick else (100, 2000)
    contest = CommandContest("A sweep with BLEU and chrF, as a command", f"{systems} systems of {rows:,} rows", {})

    def entry(tool: str, module: str, command: Callable[[], tuple[float, int]]) -> Callable[[], float]:
        importlib.import_module(module)

        def call() -> float:
            value, contest.peaks[tool] = command()
            return value

        return call

    with tempfile.TemporaryDirectory() as folder:
        files = write_sweep(Path(folder), systems, rows, quick)
        contest.entries = {
            OURS: partial(entry, OURS, "tgmetrics_gpu", partial(ours, *files, f"--device={device}")),
            "sacrebleu": partial(entry, "sacrebleu", "sacrebleu", partial(sacrebleu, *files)),
        }
        yield contest


def peak_memory(systems: int, rows: int, quick: bool, device: str) -> list[int]:
    """Of a plain sweep, and of one that also resamples and saves."""
    with tempfile.TemporaryDirectory() as folder:
        files = write_sweep(Path(folder), systems, rows, quick)
        extras = [], [f"--baseline={files[0][0]}", f"--out={folder}/saved"]
        return [ours(*files, f"--device={device}", *extra)[1] for extra in extras]


def main() -> int:
    parser = argparse.ArgumentParser(description="Peak memory of a sweep at ten times the rows, and the systems.")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--quick", action="store_true", help="tiny inputs, to see that everything runs")
    arguments = parser.parse_args()
    systems, rows = (2, 16) if arguments.quick else (10, 2000)

    with tempfile.TemporaryDirectory() as folder:  # Compiling takes memory too, but only on the first run.
        ours(*write_sweep(Path(folder), 1, rows, arguments.quick), f"--device={arguments.device}")
    print("| systems | rows | peak MiB | with `--baseline` and `--out` |\n|---|---|---|---|")
    first: list[int] = []
    worst = 0.0
    for size in ((systems, rows), (10 * systems, rows), (systems, 10 * rows)):
        peaks = peak_memory(*size, arguments.quick, arguments.device)
        first = first or peaks
        growths = [peak / base - 1 for peak, base in zip(peaks, first, strict=True)]
        cells = [f"{peak / 2**20:.0f} ({growth:+.0%})" for peak, growth in zip(peaks, growths, strict=True)]
        print(f"| {size[0]} | {size[1]:,} | {' | '.join(cells)} |", flush=True)
        worst = max(worst, *growths)
    return int(worst >= _MOST_GROWTH)


if __name__ == "__main__":
    sys.exit(main())
