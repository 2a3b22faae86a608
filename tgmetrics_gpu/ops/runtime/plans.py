"""Recording a call once, and replaying it.

On a GPU, a call's time is that of its Python: reading and checking the batch, choosing kernels and sizing buffers.
So after a call has taken that usual path, it runs once more on stand-ins, which change nothing and write down a *plan*:
a flat function that makes one allocation and the same launches. Every decision that the usual path took from a size, a
dtype, a device or an option is a condition of the plan, so a replay can skip no check. If a condition fails, the call
takes the usual path, and gets a plan of its own.

`_recording.py` marks what must run in every call. A call that needs PyTorch's operations elsewhere gets no plan.
A plan keeps no memory between calls, so threads, streams and CUDA graphs may share it.
"""

import dataclasses
from collections.abc import Callable, Hashable
from typing import Any

import torch

from tgmetrics_gpu._recording import NotRecordable
from tgmetrics_gpu.ops.runtime.backends import capturing, resolve
from tgmetrics_gpu.ops.runtime.dispatch import failed_kernels
from tgmetrics_gpu.ops.runtime.recorder import Recorder

_MOST_PLANS = 16
# Recording takes as long as about five usual calls. So after one that fails or displaces a plan, the next call is not
# recorded; then the next two, and so on up to this many.
_LONGEST_PAUSE = 64


@dataclasses.dataclass
class _Kind:
    plans: tuple[Callable[..., tuple | None], ...] = ()
    """The one that was last used comes first. The tuple is replaced whole, so that threads need no lock."""
    calls_to_skip: int = 0
    next_pause: int = 1


class Plans:
    """The plans of one metric or collection. A `key` must hold all that the call depends on but its arguments."""

    def __init__(self) -> None:
        self._kinds: dict[Hashable, _Kind] = {}

    def replay(self, key: Hashable, arguments: tuple) -> Any:
        """What the recorded function would return, or None if no plan fits."""
        if (kind := self._kinds.get(key)) is not None:
            for plan in (plans := kind.plans):
                if (result := plan(*arguments)) is not None:
                    if plan is not plans[0]:
                        kind.plans = (plan, *(other for other in plans if other is not plan))
                    return result
        return None

    def record(
        self, key: Hashable, function: Callable[..., tuple], arguments: tuple, backend: str, device: torch.device
    ) -> None:
        """Call this after `function(*arguments)` has run, so that its kernels are checked and its tables uploaded."""
        if resolve(backend, device) != "triton" or capturing(device):
            return
        kind = self._kinds.setdefault(key, _Kind())
        if kind.calls_to_skip > 0:
            kind.calls_to_skip -= 1
            return
        plan = plan_of(function, arguments, device)
        if plan is None or len(kind.plans) == _MOST_PLANS:
            kind.calls_to_skip, kind.next_pause = kind.next_pause, min(2 * kind.next_pause, _LONGEST_PAUSE)
        if plan is not None:
            kind.plans = (plan, *kind.plans[: _MOST_PLANS - 1])


def plan_of(function: Callable[..., tuple], arguments: tuple, device: torch.device) -> Callable[..., Any] | None:
    def checked(*stand_ins: Any) -> tuple:
        failed_kernels()  # A kernel that is turned off later must not be replayed.
        return function(*stand_ins)

    try:
        with torch.cuda.device(device.index if device.type == "cuda" else -1):
            return Recorder(device).record(checked, arguments)
    except (NotRecordable, Exception):  # The call itself has succeeded, so only a stand-in can be at fault.
        return None
