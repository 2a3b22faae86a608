"""Opening a device that a user has named."""

import torch


def working_device(device: str | torch.device | None, option: str) -> torch.device:
    """The device with its index, once a value has been read from it. By default the current GPU, if there is one.

    `option` is how an error spells the choice, such as `--device {}`.
    """
    device = device or ("cuda" if torch.cuda.is_available() else "cpu")
    try:
        probe = torch.zeros(1, device=device)
        probe.item()
    except Exception as error:  # Each kind of device has its own way of being absent.
        reason = str(error).partition("\n")[0].partition(". ")[0]
        raise ValueError(f"{option.format(device)} cannot be used ({reason}). Try {option.format('cpu')}.") from None
    return probe.device
