"""Everything that needs a GPU, in one command and under ten minutes: `python -m benchmarks.gpu --help`.

It needs no network, models or shared data. The most important steps come first, and each saves its results as they
come. Steps that are timed run alone.
"""

import argparse
import contextlib
import importlib.util
import json
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]
BEGINS = "Next case:"
"""A step that prints this before each of its cases is started again after a failure, with `--skip`."""


class Step(NamedTuple):
    name: str
    command: list[str]
    missing: str | None = None
    """The tool that it needs, if that is absent."""
    environment: dict[str, str] | None = None


def _absent(module: str) -> str | None:
    return None if importlib.util.find_spec(module) else module


def stages(device: str, out: Path, quick: bool) -> list[tuple[float, list[Step]]]:
    """Steps that run side by side, and the share of the time by which they must be done."""
    workers, options = min(max((os.cpu_count() or 2) // 2, 1), 8), ["--device", device, *["--quick"] * quick]
    cases = [sys.executable, "-m", "benchmarks.gpu_cases", "--out", str(out / "results.jsonl"), *options]
    # Side by side, these also fill the compilers' caches for the steps that follow.
    compare = [
        Step(f"compare-{part}", [*cases, "compare", "--part", str(part), str(workers)], None, {"OMP_NUM_THREADS": "2"})
        for part in range(workers)
    ]
    selfcheck = [sys.executable, "-m", "tgmetrics_gpu", "selfcheck", "--device", device]
    tests = [sys.executable, "-m", "pytest", "-q", "-m", "gpu", f"--junitxml={out / 'tests.xml'}"]
    tests += [] if _absent("xdist") else ["-n", str(workers)]
    benchmarks = [sys.executable, "-m", "benchmarks.run", "--out", str(out / "benchmarks.json"), *options]
    benchmarks += ["--seconds", "0.3", "--suites", "ids", "steps", "models"]
    benchmarks += ["--without", "torchmetrics", "sacrebleu", "rouge_score", "pycocoevalcap"]  # These take minutes.

    sanitizer = shutil.which("compute-sanitizer") or shutil.which("compute-sanitizer", path="/usr/local/cuda/bin")
    sanitized = [
        Step(
            f"compute-sanitizer-{tool}",
            [str(sanitizer), "--tool", tool, "--error-exitcode", "1", *only, *selfcheck],
            None if sanitizer else "compute-sanitizer",
            {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"},  # Or an overrun would land in PyTorch's own pool, unseen.
        )
        # Filters match the mangled names, which for PyTorch's own kernels begin with _Z.
        for tool, only in (("memcheck", []), ("racecheck", ["--kernel-name-exclude", "kns=_Z"]))
    ]
    checks = [Step("selfcheck", selfcheck), Step("tests", tests, _absent("pytest") if device != "cpu" else "a GPU")]
    return [
        (0.3, compare),
        (0.48, [Step("times", [*cases, "times"])]),
        (0.56, [Step("kernels", [*cases, "kernels"])]),  # The profiler slows launches, so it has its own process.
        (0.87, checks + sanitized),
        (1.0, [Step("benchmarks", benchmarks)]),
    ]


def _attempt(step: Step, command: list[str], log_path: Path, deadline: float) -> tuple[int, int]:
    """The exit status, and how many cases began."""
    environment = {**os.environ, "HF_HUB_OFFLINE": "1", "PYTHONUNBUFFERED": "1", **(step.environment or {})}
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "errors": "replace"}
    process, begun = subprocess.Popen(command, cwd=ROOT, env=environment, start_new_session=True, **output), 0

    def stop() -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)

    timer = threading.Timer(deadline - time.monotonic(), stop)
    timer.daemon = True
    timer.start()
    with process, log_path.open("a", buffering=1) as log:
        for line in process.stdout or ():
            log.write(f"{step.name}: {line}")
            begun += line.startswith(BEGINS)
    timer.cancel()
    return process.returncode, begun


def run(step: Step, out: Path, deadline: float) -> str:
    if step.missing:
        return f"skipped: {step.missing} is absent"
    start, done, failures = time.monotonic(), 0, 0
    while True:
        status, begun = _attempt(step, step.command + ["--skip", str(done)] * (done > 0), out / "log.txt", deadline)
        if status and time.monotonic() >= deadline:
            return "FAILED: out of time"
        done, failures = done + begun, failures + bool(status)
        if not (status and begun):
            return (
                f"{f'FAILED ({failures}, see log.txt)' if failures else 'passed'} in {time.monotonic() - start:.0f} s"
            )


def main() -> int:
    parser = argparse.ArgumentParser(
        description="Compare the kernels with numba, time them, and run every check on a GPU."
    )
    parser.add_argument("--out", type=Path, default=Path("gpu-results"), help="folder (default: gpu-results)")
    parser.add_argument("--device", default="cuda", help="cpu tries this command without a GPU")
    parser.add_argument("--seconds", type=float, default=570, help="limit for all steps (default: 570)")
    parser.add_argument("--steps", nargs="+", metavar="NAME", help="run the steps whose names begin like this")
    parser.add_argument("--quick", action="store_true", help="tiny inputs")
    arguments = parser.parse_args()
    start, out = time.monotonic(), arguments.out.resolve()

    import torch

    if arguments.device != "cpu" and not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU")
    out.mkdir(parents=True, exist_ok=True)
    summary: dict[str, str] = {}
    for share, steps in stages(arguments.device, out, arguments.quick):
        deadline = start + arguments.seconds * (1 if arguments.steps else share)
        chosen = [step for step in steps if step.name.startswith(tuple(arguments.steps or [""]))]
        with ThreadPoolExecutor(len(steps)) as pool:
            for step, outcome in [(step, pool.submit(run, step, out, deadline)) for step in chosen]:
                summary[step.name] = outcome.result()
                print(f"{step.name}: {summary[step.name]}", flush=True)
                (out / "summary.json").write_text(json.dumps(summary, indent=1) + "\n")
    return int(any(outcome.startswith("FAILED") for outcome in summary.values()))


if __name__ == "__main__":
    sys.exit(main())
