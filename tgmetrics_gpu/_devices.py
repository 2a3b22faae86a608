"""Choosing devices: the one that a user has named, and the one that ranks exchange tensors on."""

from typing import Any

import torch
import torch.distributed as dist


def _bound_device(group: Any) -> torch.device | None:
    """The `device_id` of `init_process_group`. NCCL takes no other GPU, and it need not be the current one."""
    if not (dist.is_available() and dist.is_initialized()):
        return None
    return getattr(dist.group.WORLD if group is None else group, "bound_device_id", None)


def working_device(device: str | torch.device | None, option: str) -> torch.device:
    """The device with its index, after checking that it works. By default a GPU, if there is one.

    With no index, that is the GPU that the default process group is bound to, or else the current one.
    `option` is how an error spells the choice, such as `--device {}`.
    """
    device = device or ("cuda" if torch.cuda.is_available() else "cpu")
    bound = _bound_device(None)
    try:
        probe = torch.zeros(1, device=bound if bound is not None and str(device) == bound.type else device)
        probe.item()
    except Exception as error:  # Each kind of device has its own way of being absent.
        reason = str(error).partition("\n")[0].partition(". ")[0]
        raise ValueError(f"{option.format(device)} cannot be used ({reason}). Try {option.format('cpu')}.") from None
    return probe.device


def collective_device(group: Any, default_device: torch.device) -> torch.device:
    """The device on which ranks exchange tensors.

    The group's back end decides it, since a rank that has seen no data does not know where the others' state is.
    """
    if not (dist.is_available() and dist.is_initialized()):
        return default_device
    kinds = [entry.partition(":")[0] for entry in dist.get_backend_config(group).split(",")]
    if "cpu" in kinds:
        return torch.device("cpu")
    return _bound_device(group) or (default_device if default_device.type == kinds[0] else torch.device(kinds[0]))
