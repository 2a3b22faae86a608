"""The `--device` option."""

import torch

from tgmetrics_gpu._devices import working_device
from tgmetrics_gpu.cli.console import UsageError
from tgmetrics_gpu.ops.runtime.backends import backend_name, load_backend


def open_device(name: str | None) -> torch.device:
    """Resolve the device, with its index. Raises UsageError unless it works with the chosen back end."""
    try:
        device = working_device(name, "--device {}")
    except ValueError as error:
        raise UsageError(str(error)) from None
    try:
        if (backend := backend_name(None)) != "auto":
            load_backend(backend, device)
    except (ImportError, ValueError) as error:
        raise UsageError(f"{error} The back end was chosen by TGMETRICS_BACKEND.") from None
    return device


def describe(device: torch.device) -> str:
    return f"{device} ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else str(device)
