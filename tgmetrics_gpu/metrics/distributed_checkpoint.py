"""Workarounds for `torch.distributed.checkpoint`, which has no hook for state that changes size or is no buffer.

They inspect the calling function in PyTorch's internals, so `check_pytorch` raises if those have changed.
"""

import functools
import sys
import traceback
from collections.abc import Iterable, Iterator
from types import CodeType
from typing import Any

import torch
from torch import Tensor

_PACKAGE = "torch.distributed.checkpoint"
_SIZE_CHECK = "create_default_local_load_plan"


class Resizable(Tensor):
    """Kept rows, which take the saved length when a checkpoint is loaded into them.

    PyTorch loads in place, and fails the whole checkpoint over one tensor of another size. So `size` reads the saved
    size from the function that is about to compare the two. In all else this is a plain tensor, and is pickled as one.
    """

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    def size(self, *args: Any, **kwargs: Any) -> Any:
        caller = sys._getframe(1)
        if caller.f_code.co_name == _SIZE_CHECK and (saved := caller.f_locals["md"].size) != self.shape:
            self.set_(self.new_zeros(saved))  # type: ignore[call-overload]
        return super().size(*args, **kwargs)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.as_subclass(Tensor).__reduce_ex__(protocol)

    def __deepcopy__(self, memo: dict) -> Tensor:
        return self.clone().as_subclass(Resizable)


def stand_in_buffers(keys: Iterable[str]) -> Iterator[tuple[str, Tensor]]:
    """For `named_buffers` to yield: a 0-d tensor for each key if `set_model_state_dict` is asking, and else nothing.

    That function broadcasts only buffers, and gives only them the prefix of DDP or `torch.compile`. But the state must
    be no buffer to anyone else, since DDP would overwrite it with rank 0's.
    """
    if sys._getframe(2).f_globals.get("__name__") == f"{_PACKAGE}.state_dict":
        yield from ((key, torch.zeros((), dtype=torch.bool, device="cpu")) for key in keys)


def is_stand_in(value: Any) -> bool:
    return isinstance(value, Tensor) and (value.ndim, value.dtype) == (0, torch.bool)


@functools.cache
def _has_known_internals() -> bool:
    from torch.distributed.checkpoint import default_planner, state_dict

    size_check = getattr(default_planner, _SIZE_CHECK, None)
    functions = (getattr(value, "__code__", None) for value in vars(state_dict).values())
    codes = [each for code in functions if code for each in (code, *code.co_consts) if isinstance(each, CodeType)]
    asks_for_buffers = any("named_buffers" in code.co_names for code in codes)
    return asks_for_buffers and size_check is not None and "md" in size_check.__code__.co_varnames


def check_pytorch() -> None:
    """Raise if `torch.distributed.checkpoint` is asking for a metric's state, and would not load it back."""
    callers = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(sys._getframe()))
    if any(module.startswith(_PACKAGE) for module in callers) and not _has_known_internals():
        raise RuntimeError(
            f"`{_PACKAGE}` of PyTorch {torch.__version__} cannot load a metric's state. Upgrade tgmetrics-gpu; or "
            "call `metric.persistent(False)` here, and save the metric's own `state_dict()` with `torch.save`."
        )
