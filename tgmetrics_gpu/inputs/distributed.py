"""Plain tensors from PyTorch's distributed ones, which have no memory of their own for a kernel to read."""

from typing import Any

from torch import Tensor


def is_dtensor(value: Any) -> bool:
    return type(value) is not Tensor and isinstance(value, Tensor) and hasattr(value, "placements")


def local_tensor(name: str, value: Tensor) -> Tensor:
    """This rank's copy of a replicated DTensor, the result of a pending collective, or else the value itself."""
    tensor: Any = value
    if is_dtensor(tensor):
        if not all(placement.is_replicate() for placement in tensor.placements):
            by_rows = all(placement.is_replicate() or placement.is_shard(0) for placement in tensor.placements)
            rows = f"`{name}.to_local()`, with this rank's rows of the other arguments; or " if by_rows else ""
            raise TypeError(
                f"`{name}` is a DTensor with the placements {tuple(tensor.placements)}, so this rank holds only a part "
                f"of it. Pass {rows}`{name}.full_tensor()`, which every rank must call."
            )
        tensor = tensor.to_local()
    return tensor.trigger_wait() if hasattr(tensor, "trigger_wait") else tensor


def is_sharded(value: Any) -> bool:
    """Whether it is a DTensor whose parts can be joined without adding them up, as FSDP2's parameters are."""
    placements = value.placements if is_dtensor(value) else ()
    return not all(each.is_replicate() for each in placements) and not any(each.is_partial() for each in placements)


def gathered(value: Any) -> Any:
    """The whole of a sharded parameter, by a collective over its mesh. Anything else is returned as it is."""
    return value.detach().full_tensor() if is_sharded(value) else value
