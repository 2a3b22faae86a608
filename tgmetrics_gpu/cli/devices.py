"""The `--device` option."""

import torch

from tgmetrics_gpu.cli import UsageError
from tgmetrics_gpu.ops.backends import backend_name, load_backend


def open_device(name: str | None) -> torch.device:
    """The device, with its index, once it is known to work with the chosen back end."""
    name = name or ("cuda" if torch.cuda.is_available() else "cpu")
    try:
        probe = torch.zeros(1, device=name)
        probe.item()
    except Exception as error:  # Each kind of device has its own way of being absent.
        reason = str(error).partition("\n")[0].partition(". ")[0]
        raise UsageError(f"--device {name} cannot be used ({reason}). Try --device cpu.") from None
    try:
        if (backend := backend_name(None)) != "auto":
            load_backend(backend, probe.device)
    except (ImportError, ValueError) as error:
        raise UsageError(f"{error} The back end was chosen by TGMETRICS_BACKEND.") from None
    return probe.device


def describe(device: torch.device) -> str:
    return f"{device} ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else str(device)
