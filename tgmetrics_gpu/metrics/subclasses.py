"""The `forward` of a user's subclass with its own `update` or `compute`, which the usual one would bypass."""

from collections.abc import Mapping, Sized
from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric

from tgmetrics_gpu._eager import outside_compile
from tgmetrics_gpu._overrides import built_in, overrides
from tgmetrics_gpu.core import evaluate
from tgmetrics_gpu.core.scorer import as_result
from tgmetrics_gpu.metrics.state import State


@built_in
@outside_compile
def forward(self: Any, *args: Any, **options: Any) -> Any:
    """Run them on a state of this batch alone, and then merge that into the running one."""
    reduction = "corpus" if "reduction" in self._update_signature.parameters else options.pop("reduction", "corpus")
    rows: list[Tensor] | None = [] if evaluate.is_per_sample(reduction) else None
    if rows is not None and overrides(self, "compute"):
        raise ValueError(
            f"{type(self).__name__} has its own `compute`, which `reduction='none'` cannot apply to each row. "
            "Call the class that it derives from, and change the values yourself."
        )
    self._count_step(reduction)
    running, count, to_sync = self._state, self._update_count, self._to_sync
    step = State(self.scorer, torch.zeros_like(running.sums), (), running.unit)
    # Only a subclass's own `compute` reads its added states. For this batch's value they must start empty.
    starts_empty = self._has_added_states() and overrides(self, "compute")
    with self._added_states_only():
        added = self._copy_state_dict()
        if starts_empty:
            Metric.reset(self)
    self.__dict__.update(_state=step, _to_sync=self.dist_sync_on_step, _step_rows=rows, _in_step=True)
    try:
        self.update(*args, **options)
        value = self.compute() if rows is None else _row_results(self, rows, (*args, options.get("preds"))[0])
        if starts_empty:  # Not every kind of state can be merged, so the batch goes through `update` again.
            self._set_states(added)
            self._state.clear()
            self.update(*args, **options)
        running = running.to(self._state.sums.device)
        running.merge(self._state)
        count += 1
    except BaseException:
        self._set_states(added)
        raise
    finally:
        self.__dict__.update(_state=running, _device=running.sums.device, _update_count=count)
        self.__dict__.update(_to_sync=to_sync, _step_rows=None, _in_step=False)
    self.__dict__["_forward_cache"] = value
    return value


def _row_results(self: Any, rows: list[Tensor], preds: Any) -> Any:
    """The values that a subclass's `update` collected, if they line up with the rows that it was given."""
    scored = sum(values.shape[1] for values in rows)
    if not rows or (isinstance(preds, Sized) and not isinstance(preds, str | Mapping) and scored != len(preds)):
        raise ValueError(
            f"The `update` of {type(self).__name__} scored {scored} rows, so `reduction='none'` has no value for "
            "each row that it was given. To leave rows out, have it pass `sample_mask`."
        )
    return as_result(self.scorer, torch.cat(rows, 1), self.output)
