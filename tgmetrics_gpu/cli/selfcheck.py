"""`tgmetrics selfcheck`."""

import argparse
from collections.abc import Callable, Iterator

import torch

import tgmetrics_gpu.functional  # noqa: F401 (Each metric adds its steps to the sample keys.)
from tgmetrics_gpu.cli.devices import describe, open_device
from tgmetrics_gpu.ops.runtime.backends import fastest, outdated_triton
from tgmetrics_gpu.ops.runtime.dispatch import PRIMITIVES, Primitive


def _kernels(backend: str, device: torch.device) -> Iterator[tuple[str, str, Callable]]:
    """What to check: the back end's kernels and, on an accelerator, their PyTorch reference implementations."""
    for name, primitive in PRIMITIVES.items():
        if (kernel := primitive.kernel(backend, device)) is not None:
            yield backend, name, kernel
        if device.type != "cpu":
            yield "torch", name, primitive.run_twin


def _first_failure(primitive: Primitive, kernel: Callable, device: torch.device) -> str | None:
    for key in primitive.sample_keys:
        try:
            primitive.check(kernel, device, key)
        except Exception as error:
            return f"FAILED{'' if key is None else f' for {key}'}  {type(error).__name__}: {error}"
    return None


def run(arguments: argparse.Namespace) -> int:
    device = open_device(arguments.device)
    backend = fastest(device)
    if backend == "triton" and (outdated := outdated_triton()):
        print(f"{outdated} PyTorch does their work: the same values, more slowly.")
        backend = "torch"
    print(f"device: {describe(device)}\nback end: {backend}", flush=True)
    try:
        kernels = list(_kernels(backend, device))
    except Exception as error:
        print(f"FAILED: {backend} cannot be loaded. {type(error).__name__}: {error}")
        return 1

    failures = 0
    for owner, name, kernel in kernels:
        failure = _first_failure(PRIMITIVES[name], kernel, device)
        failures += failure is not None
        print(f"  {owner:<7} {name:<21} {failure or 'ok'}", flush=True)
    if failures:
        print(f"{failures} of {len(kernels)} checks failed. `backend='auto'` uses PyTorch in place of a failed kernel.")
    else:
        print(f"All {len(kernels)} checks agree with PyTorch on the CPU.")
    return 1 if failures else 0
