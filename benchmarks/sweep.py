"""Sweeps as whole commands, start-up included.

`python -m benchmarks.run --suites sweep` times ours beside sacrebleu's. Each system is Online-A with 10% to 40% of its
words replaced, and a peak is the command's resident set.

`python -m benchmarks.sweep` shows how peak memory grows with the systems, the rows and the length of the predictions,
and fails if it grows by 20%. It also fails if a sweep of records takes 1.5 times the CPU time of reading the file by
hand and calling the metric's function.
"""

import argparse
import csv
import importlib
import json
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch

import tgmetrics_gpu as tg
from benchmarks import corpora, report
from benchmarks.contest import OURS, Contest
from benchmarks.run import machine

METRICS = ("bleu", "chrf")
TEXT, PARQUET, JOINED = "Text", "Parquet", "JSON Lines, shuffled, with `--id-field`"
_SUFFIXES = {PARQUET: "parquet", JOINED: "jsonl"}
_MOST_GROWTH, _MOST_OVERHEAD = 0.2, 1.5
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


class Size(NamedTuple):
    systems: int
    rows: int
    repeats: int = 1
    """How often each prediction repeats its sentence."""


def write_sweep(folder: Path, size: Size, quick: bool, form: str = TEXT) -> tuple[list[str], list[str]]:
    """The paths of the systems and of the references. Each system replaces its own share of one output's words."""
    _, hypotheses, references = corpora.translations(quick)
    rng, words = random.Random(0), " ".join(hypotheses).split()

    def write(name: str, field: str, texts: list[str]) -> str:
        if form == TEXT:
            (path := folder / f"{name}.txt").write_text("".join(f"{text}\n" for text in texts), encoding="utf-8")
            return str(path)
        records = [{"id": row, field: text} for row, text in enumerate(texts)]
        if form == JOINED:
            rng.shuffle(records)
        return _write_records(folder / f"{name}.{_SUFFIXES[form]}", records)

    def system(at: int) -> str:
        share = 0.1 + 0.3 * at / size.systems
        rows = (hypotheses[row].split() * size.repeats for row in picks)
        texts = [" ".join(rng.choice(words) if rng.random() < share else word for word in row) for row in rows]
        return write(str(at), "hypothesis", texts)

    picks = [row % len(hypotheses) for row in range(size.rows)]
    systems = list(map(system, range(size.systems)))
    return systems, [write(f"ref{slot}", "reference", [references[row][slot] for row in picks]) for slot in range(2)]


def _write_records(path: Path, records: list[dict[str, Any]]) -> str:
    if path.suffix == ".parquet":
        import pyarrow.parquet

        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), path)
    elif path.suffix == ".csv":
        with path.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([list(records[0]), *(record.values() for record in records)])
    else:
        path.write_text("".join(f"{json.dumps(record)}\n" for record in records), encoding="utf-8")
    return str(path)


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
        files = write_sweep(Path(folder), Size(systems, rows), quick)
        contest.entries = {
            OURS: partial(entry, OURS, "tgmetrics_gpu", partial(ours, *files, f"--device={device}")),
            "sacrebleu": partial(entry, "sacrebleu", "sacrebleu", partial(sacrebleu, *files)),
        }
        yield contest


def peak_memory(size: Size, form: str, with_extras: bool, arguments: argparse.Namespace) -> int:
    with tempfile.TemporaryDirectory() as folder:
        systems, references = write_sweep(Path(folder), size, arguments.quick, form)
        options = [f"--device={arguments.device}", *["--id-field=id"] * (form == JOINED)]
        if with_extras:
            options += f"--baseline={systems[0]}", f"--out={folder}/saved", f"--per-row={folder}/rows.csv"
        return ours(systems, references, *options)[1]


def _read_by_hand(path: str) -> tuple[list[str], list[str]]:
    if path.endswith(".parquet"):
        import pyarrow.parquet

        table = pyarrow.parquet.read_table(path, columns=["hypothesis", "reference"])
        return table["hypothesis"].to_pylist(), table["reference"].to_pylist()
    with open(path, encoding="utf-8", newline="") as file:
        records = list(csv.DictReader(file) if path.endswith(".csv") else map(json.loads, file))
    return [record["hypothesis"] for record in records], [record["reference"] for record in records]


def overhead(suffix: str, metric: str, rows: int, quick: bool) -> tuple[float, float]:
    """The CPU seconds of a sweep of one file, and of reading it and calling the function: the least of five turns."""
    _, hypotheses, references = corpora.translations(quick)
    picks = (row % len(hypotheses) for row in range(rows))
    records = [{"id": id, "hypothesis": hypotheses[at], "reference": references[at][0]} for id, at in enumerate(picks)]
    with tempfile.TemporaryDirectory() as folder:
        path = _write_records(Path(folder, f"system.{suffix}"), records)
        del records
        calls = [
            lambda: tg.sweep.score(path, metrics=metric, device="cpu")[0].scores[metric],
            lambda: getattr(tg.functional, metric)(*_read_by_hand(path)).item(),
        ]
        assert calls[0]() == calls[1]()
        times: list[list[float]] = [[], []]
        for call, own in 5 * list(zip(calls, times, strict=True)):
            start = time.process_time()
            call()
            own.append(time.process_time() - start)
    return min(times[0]), min(times[1])


def overheads(quick: bool) -> list[dict[str, Any]]:
    rows, table = 16 if quick else 50_000, []
    for name, suffix in {"JSON Lines": "jsonl", "CSV": "csv", "Parquet": "parquet"}.items():
        table.append({f"one file of {rows:,} rows": name})
        for metric in ("bleu", "wer"):
            sweep, by_hand = overhead(suffix, metric, rows, quick)
            table[-1] |= {
                f"{metric.upper()}: sweep, ms": 1000 * sweep,
                f"{metric.upper()}: over by hand": sweep / by_hand,
            }
    return table


def main() -> int:
    parser = argparse.ArgumentParser(description="A sweep's memory at ten times each size, and its overhead.")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--out", type=Path, help="write the results to this JSON file")
    parser.add_argument("--quick", action="store_true", help="tiny inputs, to see that everything runs")
    arguments = parser.parse_args()
    base = Size(2, 16) if arguments.quick else Size(10, 2000)
    larger = {
        "10x the systems": base._replace(systems=10 * base.systems),
        "10x the rows": base._replace(rows=10 * base.rows),
        "10x longer predictions": base._replace(repeats=10),
    }

    peak_memory(base._replace(systems=1), TEXT, True, arguments)  # Compiling takes memory, but only on the first run.
    rows, worst = [], 0.0
    for form, with_extras in ((TEXT, False), (TEXT, True), (PARQUET, False), (JOINED, False)):
        first = peak_memory(base, form, with_extras, arguments)
        growths = {name: peak_memory(size, form, with_extras, arguments) / first - 1 for name, size in larger.items()}
        files = form + ", with `--baseline`, `--out` and `--per-row`" * with_extras
        cells = {name: f"{growth:+.0%}" for name, growth in growths.items()}
        rows.append({"files": files, f"peak MiB, {base.systems} systems of {base.rows:,} rows": first / 2**20, **cells})
        worst = max(worst, *growths.values())
    times = overheads(arguments.quick)
    slowest = max(value for row in times for name, value in row.items() if name == "BLEU: over by hand")
    print(*report.tables([rows, times]), sep="\n")
    if arguments.out:
        run = {"machine": machine(torch.device(arguments.device)), "tables": [rows, times]}
        arguments.out.parent.mkdir(parents=True, exist_ok=True)
        arguments.out.write_text(json.dumps(run, indent=1) + "\n")
    return int(worst >= _MOST_GROWTH or (slowest > _MOST_OVERHEAD and not arguments.quick))


if __name__ == "__main__":
    sys.exit(main())
