"""Extreme inputs, each in a process of its own under caps on memory and time: `python -m benchmarks.limits --help`.

It needs no network, models or shared data. Without WordNet, METEOR's synonyms are skipped.
"""

import argparse
import contextlib
import multiprocessing
import os
import sys
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NamedTuple

import torch

import tgmetrics_gpu as tg
from benchmarks.limits_cases import CASES, Setup, peak_memory
from benchmarks.limits_subjects import Subject
from tgmetrics_gpu.ops.runtime.backends import BACKENDS

_MIB = 2**20
_SIZES = ("updates", "length", "rows", "references")
_UPDATES_PER_CAP = 100_000


class Job(NamedTuple):
    case: str
    subject: Subject

    def __str__(self) -> str:
        return f"{self.case}/{self.subject}"

    def is_named(self, name: str) -> bool:
        return set(name.split("/")) <= {self.case, *self.subject}


class Outcome(NamedTuple):
    verdict: str
    seconds: float = 0.0
    host_bytes: int = 0
    device_bytes: int = 0


def _work(job: Job, setup: Setup, memory: int, results: Connection) -> None:
    warnings.simplefilter("ignore", tg.ScoreWarning)
    warnings.simplefilter("error", tg.BackendWarning)
    on_gpu, seconds = setup.device.type == "cuda", 0.0
    try:
        if on_gpu:
            torch.cuda.set_device(setup.device.index or 0)
            torch.cuda.set_per_process_memory_fraction(min(memory / torch.cuda.mem_get_info()[1], 1.0))
        seconds, verdict = CASES[job.case].run(job.subject, setup), "ok"
    except Exception as error:
        absent = job.subject.form == "synonyms" and isinstance(error, FileNotFoundError)
        verdict = "skipped: needs WordNet" if absent else f"FAILED: {type(error).__name__}: {error}"
    results.send(Outcome(verdict, seconds, peak_memory(), torch.cuda.max_memory_allocated() if on_gpu else 0))


def _resident(pid: int | None) -> int:
    """0 where there is no /proc. The cap is then only checked once the job is done."""
    with contextlib.suppress(OSError, IndexError):
        return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    return 0


def run(job: Job, setup: Setup, seconds: float, memory: int) -> Outcome:
    """Resident memory is watched from outside, since CUDA cannot start under a limit on address space."""
    context = multiprocessing.get_context("forkserver")
    results, sender = context.Pipe(duplex=False)
    process = context.Process(target=_work, args=(job, setup, memory, sender), daemon=True)
    process.start()
    sender.close()
    start, peak = time.monotonic(), 0
    seconds *= max(setup.updates / _UPDATES_PER_CAP, 1) if job.case == "updates" else 1
    try:
        while not results.poll(0.05):
            peak, spent = max(peak, _resident(process.pid)), time.monotonic() - start
            if peak > memory or spent > seconds:
                return Outcome(f"FAILED: out of {'memory' if peak > memory else 'time'}", spent, peak)
        outcome: Outcome = results.recv()
        return outcome._replace(verdict="FAILED: out of memory") if outcome.host_bytes > memory else outcome
    except EOFError:
        process.join()
        return Outcome(f"FAILED: the process ended with status {process.exitcode}", time.monotonic() - start, peak)
    finally:
        process.kill()
        process.join()
        results.close()


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.limits",
        description="Check every metric's value, time and memory on extreme inputs.",
        epilog="cases:\n" + "\n".join(f"  {name:12}{case.run.__doc__}" for name, case in CASES.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help="such as long, meteor or rows/nist/ids (default: all)")
    parser.add_argument("--without", nargs="+", default=[], metavar="NAME", help="leave these out")
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--backend", choices=BACKENDS, default="auto")
    parser.add_argument(
        "--seconds", type=float, default=300, help="cap for a job, or for 100,000 updates (default: 300)"
    )
    parser.add_argument("--memory", type=float, default=6, help="cap in GiB, on the host and on a GPU (default: 6)")
    parser.add_argument("--jobs", type=int, default=1, help="how many run at once (default: 1)")
    for size in _SIZES:
        parser.add_argument(f"--{size}", type=int, default=Setup._field_defaults[size], help="default: %(default)s")
    return parser


def main(argv: list[str] | None = None) -> int:
    parser = _parser()
    arguments = parser.parse_args(argv)
    jobs = [Job(name, subject) for name, case in CASES.items() for subject in case.subjects]
    for name in arguments.names + arguments.without:
        if not any(job.is_named(name) for job in jobs):
            parser.error(f"no job is named {name}")
    jobs = [job for job in jobs if not arguments.names or any(map(job.is_named, arguments.names))]
    jobs = [job for job in jobs if not any(map(job.is_named, arguments.without))]
    setup = Setup(arguments.device, arguments.backend, **{size: getattr(arguments, size) for size in _SIZES})
    if setup.device.type == "cuda" and not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU")

    # Jobs are forked from a process that has done the imports, and has not touched a GPU.
    preload = ["benchmarks.limits_cases"]
    if setup.device.type == "cpu" and setup.backend != "torch":
        preload.append("tgmetrics_gpu.ops.cpu")
    if setup.device.type == "cpu" and any(job.case in ("counts", "updates") for job in jobs):
        preload.append("tgmetrics_gpu.metrics")
    multiprocessing.set_forkserver_preload(preload)

    print(f"{'case/metric/input':32}{'seconds':>8}{'host MiB':>10}{'GPU MiB':>9}  result", flush=True)
    failed, memory = 0, int(arguments.memory * 2**30)
    with ThreadPoolExecutor(arguments.jobs) as pool:
        outcomes = pool.map(lambda job: run(job, setup, arguments.seconds, memory), jobs)
        for job, (verdict, seconds, host, device) in zip(jobs, outcomes, strict=True):
            print(f"{job!s:32}{seconds:8.2f}{host // _MIB:10,}{device // _MIB:9,}  {verdict}", flush=True)
            failed += verdict.startswith("FAILED")
    print(f"{failed} of {len(jobs)} failed")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
