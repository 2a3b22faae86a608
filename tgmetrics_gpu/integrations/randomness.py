"""Sampling, and reading data sets, without changing the random numbers that training goes on to draw."""

import contextlib
import random
from collections.abc import Iterator

import numpy as np
import torch


@contextlib.contextmanager
def keeping_random_state(device: torch.device) -> Iterator[None]:
    """Restores the generators of Python, NumPy, and PyTorch on the CPU and on this device."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    is_cpu = device.type == "cpu"
    try:
        with torch.random.fork_rng([] if is_cpu else [device], device_type="cuda" if is_cpu else device.type):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def seed_torch(seed: int, device: torch.device) -> None:
    """Seeds only the generators that `keeping_random_state` restores, where `torch.manual_seed` seeds every GPU's."""
    torch.default_generator.manual_seed(seed)
    if device.type != "cpu":
        torch.get_device_module(device).set_rng_state(torch.Generator(device).manual_seed(seed).get_state(), device)
