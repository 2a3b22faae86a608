"""Count what a call asks of a GPU: its launches, PyTorch operations and waits, which are called its events."""

import random
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from tests.kernels.checks.compiler import META, launches
from tests.kernels.checks.transfers import operations_without_transfers, read_backs
from tests.routes import Route

Row = dict[str, Any]


def _python_calls(step: Callable[[], None]) -> int:
    """Of the package's own functions."""
    files = []
    sys.setprofile(lambda frame, event, _: files.append(frame.f_code.co_filename) if event == "call" else None)
    try:
        step()
    finally:
        sys.setprofile(None)
    return sum("tgmetrics_gpu" in Path(file).parts for file in files)


def count(step: Callable[[], Any]) -> Row:
    """What a step on meta tensors asks of the device. It raises if the step would upload, or wait unforeseen."""
    with launches(), read_backs():
        step()  # Constants go to the device once.
        calls = _python_calls(step)
    with launches() as seen, read_backs() as waits:
        operations = [operation for operation in operations_without_transfers(step) if not operation.is_view]
    allocations = [operation for operation in operations if not operation._schema.is_mutable]
    return {
        "Triton launches": len(seen),
        "PyTorch operations": sum("empty" not in str(operation) for operation in operations),
        "waits": len(waits),
        "allocations": len(allocations),
        "Python calls": calls,
    }


def count_calls(route: Route, *batch: Any, **options: Any) -> dict[str, Row]:
    settings = {**route.options(), "backend": "triton"}
    metric = route.metric(**settings)
    return {
        "`update`": count(lambda: metric.update(*batch, **options)),
        "a call": count(lambda: metric(*batch, **options)),
        "a call for each row": count(lambda: metric(*batch, reduction="none", **options)),
        "the function": count(lambda: route.function(*batch, **settings, **options)),
        "the function for each row": count(lambda: route.function(*batch, reduction="none", **settings, **options)),
    }


def events(counted: Row) -> int:
    return counted["Triton launches"] + counted["PyTorch operations"] + counted["waits"]


def run_changing_steps(route: Route, steps: int) -> None:
    """Batches of 1 to 64 rows and 1 to 1,024 columns, at any alignment."""
    rng, metric = random.Random(0), route.metric(backend="triton", **route.options())
    for _ in range(steps):
        rows, widths = rng.randint(1, 64), [rng.randint(1, 2 ** rng.randint(4, 10)) for _ in range(2)]
        batch = [
            torch.empty(rows, 1 + w, dtype=torch.int64, device=META)[:, rng.randint(0, 1) :][:, :w] for w in widths
        ]
        if route.takes_logits:
            batch[0] = torch.empty(rows, widths[1], 50_257, device=META)
        metric.update(*batch)


def empty(*shape: int, dtype: torch.dtype = torch.int64) -> torch.Tensor:
    return torch.empty(shape, dtype=dtype, device=META)
