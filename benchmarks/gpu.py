"""Everything that needs a GPU, in one command and under ten minutes: `python -m benchmarks.gpu --help`.

It needs no network, models or shared data.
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
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]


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
    selfcheck = [sys.executable, "-m", "tgmetrics_gpu", "selfcheck", "--device", device]
    tests = [sys.executable, "-m", "pytest", "-q", "-m", "gpu", f"--junitxml={out / 'tests.xml'}"]
    tests += [] if _absent("xdist") else ["-n", str(min(max((os.cpu_count() or 2) // 2, 1), 6))]
    benchmarks = [sys.executable, "-m", "benchmarks.run", "--device", device, "--out", str(out / "benchmarks.json")]
    # The tools in pure Python take minutes, and the CPU table has them.
    benchmarks += [
        "--seconds",
        "0.5",
        "--without",
        "torchmetrics",
        "rouge_score",
        "pycocoevalcap",
        *["--quick"] * quick,
    ]
    # A sweep's time is mostly that of reading files and starting up.
    benchmarks += ["--suites", "models", "ids", "steps", "words", "overlap", "error_rates", "pairwise"]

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
    return [
        (0.45, [Step("selfcheck", selfcheck), Step("tests", tests, _absent("pytest") if device != "cpu" else "a GPU")]),
        (0.85, [Step("benchmarks", benchmarks)]),
        (1.0, sanitized),
    ]


def run(step: Step, out: Path, deadline: float) -> str:
    if step.missing:
        return f"skipped: {step.missing} is absent"
    start = time.monotonic()
    with (out / f"{step.name}.log").open("w") as log:
        environment = {**os.environ, "HF_HUB_OFFLINE": "1", **(step.environment or {})}
        process = subprocess.Popen(
            step.command, cwd=ROOT, env=environment, stdout=log, stderr=subprocess.STDOUT, start_new_session=True
        )
        try:
            status = process.wait(max(deadline - start, 0))
        except subprocess.TimeoutExpired:
            return "FAILED: out of time"
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
    return f"{f'FAILED with status {status}' if status else 'passed'} in {time.monotonic() - start:.0f} s"


def main() -> int:
    parser = argparse.ArgumentParser(description="Run selfcheck, the GPU tests, the benchmarks and compute-sanitizer.")
    parser.add_argument("--out", type=Path, default=Path("gpu-results"), help="folder (default: gpu-results)")
    parser.add_argument("--device", default="cuda", help="cpu tries this command without a GPU")
    parser.add_argument("--seconds", type=float, default=570, help="limit for all steps (default: 570)")
    parser.add_argument("--steps", nargs="+", metavar="NAME", help="run the steps whose names begin like this")
    parser.add_argument("--quick", action="store_true", help="benchmark tiny inputs")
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
        with ThreadPoolExecutor() as pool:
            for step, outcome in [(step, pool.submit(run, step, out, deadline)) for step in chosen]:
                summary[step.name] = outcome.result()
                print(f"{step.name}: {summary[step.name]}", flush=True)
        (out / "summary.json").write_text(json.dumps(summary, indent=1) + "\n")
    return int(any(outcome.startswith("FAILED") for outcome in summary.values()))


if __name__ == "__main__":
    sys.exit(main())
