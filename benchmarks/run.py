"""Run the benchmarks: `python -m benchmarks.run --help`."""

import argparse
import contextlib
import importlib
import json
import os
import platform
import re
from importlib import metadata
from pathlib import Path
from typing import Any

import torch

import tgmetrics_gpu as tg
from benchmarks import contest, report
from tgmetrics_gpu.ops.runtime.dispatch import backend_in_use

SUITES = ("ids", "steps", "words", "overlap", "error_rates", "answers", "pairwise", "models", "sweep")
_PACKAGES = "torch triton numba numpy torchmetrics sacrebleu bleuscore rouge-score rouge-score-rs pycocoevalcap"
_PACKAGES += " transformers tokenizers nltk bert-score fastchrf jiwer rapidfuzz trl math-verify"


def machine(device: torch.device) -> dict[str, Any]:
    processor, versions = platform.processor() or platform.machine(), {"tgmetrics-gpu": tg.__version__}
    with contextlib.suppress(OSError, IndexError):
        processor = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[0]
    for package in _PACKAGES.split():
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return {
        "cpu": processor,
        "cores": len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count(),
        "torch_threads": torch.get_num_threads(),
        "gpu": torch.cuda.get_device_name(device) if device.type == "cuda" else None,
        "backend": backend_in_use(None, device),
        "python": platform.python_version(),
        "versions": versions,
    }


def use_one_thread() -> None:
    """For us, and for the peers that are written in Rust, which read this at their first call."""
    os.environ.update(RAYON_NUM_THREADS="1", OMP_NUM_THREADS="1")
    torch.set_num_threads(1)


def main() -> None:
    parser = argparse.ArgumentParser(description="Time `update` plus `compute` beside other tools.")
    parser.add_argument("--device", default="cpu", help="where our inputs lie (default: cpu)")
    parser.add_argument("--out", type=Path, help="write the results to this JSON file")
    parser.add_argument("--suites", nargs="+", choices=(*SUITES, "calls"), default=SUITES)
    parser.add_argument("--only", default="", metavar="REGEX", help="run the contests whose work and size match")
    parser.add_argument("--without", nargs="+", default=[], metavar="TOOL", help="leave these tools out")
    parser.add_argument("--seconds", type=float, default=1.5, help="timing for each tool (default: 1.5)")
    parser.add_argument("--quick", action="store_true", help="tiny inputs, to see that everything runs")
    parser.add_argument("--one-thread", action="store_true", help="for every tool, as the suite `calls` is meant")
    arguments = parser.parse_args()
    if arguments.one_thread:
        use_one_thread()

    device = torch.empty(0, device=arguments.device).device
    results: list[dict[str, Any]] = []
    for suite in arguments.suites:
        for each in importlib.import_module(f"benchmarks.{suite}").contests(device, arguments.quick):
            if not re.search(arguments.only, f"{each.work} {each.size}"):
                continue
            each.entries = {tool: entry for tool, entry in each.entries.items() if tool not in arguments.without}
            results.append(contest.run(each, device, 0 if arguments.quick else arguments.seconds))
            for tool, peak in getattr(each, "peaks", {}).items():  # A command's memory is not this process's.
                results[-1]["tools"][tool]["host_peak_bytes"] = peak
            print(*report.detail_rows(results[-1]), sep="\n", flush=True)
            if arguments.out:  # After each contest, so that a run that is cut short leaves what it has.
                arguments.out.parent.mkdir(parents=True, exist_ok=True)
                saved = {"machine": machine(device), "one_thread": arguments.one_thread, "results": results}
                arguments.out.write_text(json.dumps(saved, indent=1) + "\n")


if __name__ == "__main__":
    main()
