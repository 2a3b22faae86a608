"""Timing several tools on the same work, once they are known to agree.

All tools run in one process with the same cores, taking twelve turns. Nothing is carried from one call to the next.
Values must agree within 1e-6, unless a suite says otherwise. Each tool is warmed up, but one whose first call takes
over 4 s is timed by that call alone. Peak memory is how far one call raises the resident set or, for work on a GPU,
PyTorch's allocations there. `tgmetrics (torch)` is this library with `backend="torch"`.
"""

import contextlib
import ctypes
import gc
import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

OURS = "tgmetrics"
_LEAST_CALLS, _MOST_CALLS, _TURNS = 3, 400, 12
# A first call that takes longer than this is its own warm-up, and its only sample.
_SLOW_SECONDS = 4.0


@dataclass
class Contest:
    work: str
    size: str
    entries: dict[str, Callable[[], Callable[[], float]]]
    """For each tool, a function that imports it and returns the call to time. Ours comes first."""
    tolerance: float = 1e-6
    other_values: tuple[str, ...] = ()
    """Tools that are known to compute something else, and are timed all the same."""
    steps: int = 1
    """How often a call repeats the work. Times are divided by this."""


def timed(call: Callable[[], float], device: torch.device) -> tuple[float, float]:
    wait = torch.cuda.synchronize if device.type == "cuda" else lambda: None
    wait()
    start = time.perf_counter()
    value = call()
    wait()
    return time.perf_counter() - start, value


def _resident(field: str) -> int:
    found = re.search(rf"{field}:\s+(\d+) kB", Path("/proc/self/status").read_text())
    if found is None:
        raise OSError(f"no {field}")
    return int(found[1]) * 1024


def _with_peaks(call: Callable[[], float], device: torch.device) -> tuple[float, float, dict[str, int | None]]:
    """One call, and how far it raises the memory in use. The host's figure needs Linux and glibc."""
    gc.collect()
    peaks: dict[str, int | None] = {"host_peak_bytes": None}
    before = None
    with contextlib.suppress(OSError, AttributeError):
        ctypes.CDLL("libc.so.6").malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")
        before = _resident("VmHWM")
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
        allocated = torch.cuda.memory_allocated()
    seconds, value = timed(call, device)
    if before is not None:
        peaks["host_peak_bytes"] = max(_resident("VmHWM") - before, 0)
    if device.type == "cuda":
        peaks["device_peak_bytes"] = torch.cuda.max_memory_allocated() - allocated
    return seconds, value, peaks


def run(contest: Contest, device: torch.device, seconds: float) -> dict[str, Any]:
    """Each tool gets about `seconds`, in many turns, so that a drift in the machine's speed hits all alike."""
    calls, skipped = {}, {}
    for tool, prepare in contest.entries.items():
        try:
            calls[tool] = prepare()
        except ImportError as error:
            skipped[tool] = f"{error.name or error} is not installed"

    if OURS in skipped:
        calls = {}
    tools: dict[str, dict[str, Any]] = {}
    samples: dict[str, list[float]] = {}
    for tool, call in calls.items():
        first, value, peaks = _with_peaks(call, device)
        slow = first > _SLOW_SECONDS and not tool.startswith(OURS)
        samples[tool] = [first] if slow else []
        tools[tool] = {"value": value, **(peaks if slow else _with_peaks(call, device)[2])}
        ours = next(iter(tools.values()))["value"]
        if tool not in contest.other_values and not abs(value - ours) <= contest.tolerance * max(1, abs(ours)):
            raise AssertionError(f"{contest.work} at {contest.size}: {tool} gives {value}, and we give {ours}")

    repeated = [tool for tool in calls if not samples[tool]]
    for turn in range(1, _TURNS + 1):
        share = turn / _TURNS
        for tool in repeated:
            times = samples[tool]
            while len(times) < _LEAST_CALLS * share or (
                sum(times) < seconds * share and len(times) < _MOST_CALLS * share
            ):
                times.append(timed(calls[tool], device)[0])

    for tool, times in samples.items():
        quantiles = (np.quantile(times, [0.1, 0.5, 0.9]) / contest.steps).tolist()
        tools[tool] |= {"calls": len(times), "seconds": dict(zip(("p10", "p50", "p90"), quantiles, strict=True))}
    return {"work": contest.work, "size": contest.size, "tools": tools, "skipped": skipped}
