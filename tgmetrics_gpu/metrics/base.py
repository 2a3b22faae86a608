"""The base of every metric class: its options, `update` and `forward`.

It keeps the interface of `torchmetrics.Metric` and replaces most of the machinery. `docs/distributed.md`
lists the behaviours that differ. The classes below it hold the state (`stored.py`), combine ranks (`synced.py`) and
give results (`computed.py`).
"""

from collections.abc import Callable, Mapping, Sized
from typing import Annotated, Any, ClassVar, get_args

import torch
from torch import Tensor
from torchmetrics.utilities.exceptions import TorchMetricsUserError
from typing_extensions import TypedDict

from tgmetrics_gpu import ops
from tgmetrics_gpu._eager import outside_compile
from tgmetrics_gpu._options import Default, declared
from tgmetrics_gpu.core import Reduction, RowStatistics, Scorer, evaluate
from tgmetrics_gpu.inputs.masks import convert_without_wait
from tgmetrics_gpu.kernels.constants import BAD_MASKS
from tgmetrics_gpu.metrics import bootstrap, sync
from tgmetrics_gpu.metrics.computed import ComputedMetric, ResultT, is_library_method
from tgmetrics_gpu.metrics.state import State
from tgmetrics_gpu.text.vocabulary import vocabulary_of


class MetricOptions(TypedDict, total=False):
    """The options of `torchmetrics.Metric`."""

    compute_on_cpu: Annotated[bool, Default(False)]
    compute_with_cache: Annotated[bool, Default(True)]
    dist_sync_fn: Annotated[Callable | None, Default(None)]
    dist_sync_on_step: Annotated[bool, Default(False)]
    distributed_available_fn: Annotated[Callable[[], bool] | None, Default(None)]
    process_group: Annotated[Any, Default(None)]
    sync_on_compute: Annotated[bool, Default(True)]


def _nan_if(bad_mask: Tensor | None, values: Tensor) -> Tensor:
    return values if bad_mask is None else values.masked_fill(bad_mask, torch.nan)


class ScoreMetric(ComputedMetric[ResultT]):
    """A `Scorer` with a running state."""

    scorer_type: ClassVar[type[Scorer]]
    is_differentiable = False
    higher_is_better: bool | None = True
    full_state_update = False
    plot_lower_bound: float | None = 0.0
    _step_rows: list[Tensor] | None = None
    """While a subclass's own `update` runs for `reduction="none"`, this collects each row's values."""
    _in_bootstrapper = False

    @outside_compile
    def __init__(self, options: Any, output: str | None = None) -> None:
        """`options` are the scorer's own, its input options, and those of `torchmetrics.Metric`."""
        for name in options.keys() & declared(self.scorer_type.batch_options):
            raise TypeError(f"`{name}` comes with each batch: pass it to `update`, not to the constructor.")
        super().__init__(**{name: options.pop(name) for name in options.keys() & declared(MetricOptions)})
        if options.get("tokenizer") is not None:
            vocabulary_of(options["tokenizer"], thorough=True)
        self.scorer = scorer = self.scorer_type.create(options, type(self))
        self.output = evaluate.check_output(scorer, output)
        self._add_states()
        self._site = sync.register(self)

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        super().__setstate__(attributes)
        self._in_bootstrapper = self._in_bootstrapper or bootstrap.is_copying()
        self._site, self._steps = sync.register(self), 0

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "scorer_type" in vars(cls):
            cls.higher_is_better = cls.scorer_type.higher_is_better
        if is_library_method(cls.forward) and not (is_library_method(cls.update) and is_library_method(cls.compute)):
            cls.forward = ScoreMetric._forward_through_overrides  # type: ignore[method-assign,assignment]

    def extra_repr(self) -> str:
        state = self._state  # The counts of its own rows would need a wait for the device.
        return "|".join(self.scorer.signature(state.unit, state.computed_counts).split("|")[1:-1])

    # Scoring

    def _default_device(self) -> torch.device:
        """For a batch that holds no tensor."""
        return torch.get_default_device() if self._device.type == "meta" else self._device

    def _prepare(self, preds: Any, target: Any, options: dict[str, Any]) -> Tensor | None:
        """What comes before a batch is read. Returns whether a float mask is bad, if only the device knows that."""
        if self._in_bootstrapper:
            bootstrap.check_batch(self.scorer, preds, target, options)
        return convert_without_wait(options) if options else None

    def _read_and_update(self, preds: Any, target: Any, options: Any) -> None:
        bad_mask = self._prepare(preds, target, options) if options or self._in_bootstrapper else None
        self._update(self.scorer.read(preds, target, options, self._default_device()), bad_mask)

    def _read_and_forward(self, preds: Any, target: Any, options: Any, reduction: Reduction) -> Any:
        self._begin_step(reduction)
        bad_mask = self._prepare(preds, target, options)
        return self._forward(self.scorer.read(preds, target, options, self._default_device()), reduction, bad_mask)

    def _state_for(self, batch: Any) -> State:
        """The state on the batch's device, if it can take the batch. `_commit` makes it the metric's."""
        state = self._state
        if self._is_synced:
            raise TorchMetricsUserError("The metric is synced, so an update would be lost. Call `unsync()` first.")
        if state.unit and batch.unit and state.unit != batch.unit:
            raise ValueError(
                f"This metric has scored {state.unit}, and this batch holds {batch.unit}. "
                "Pass strings every time, ids every time, or a `tokenizer`; or call `reset()` first."
            )
        if batch.device.type == "meta" and not state.sums.is_meta and self._update_count:
            raise ValueError("The inputs are on the meta device, where the metric's state would be lost.")
        return state.to(batch.device)

    def _commit(self, state: State, batch: Any, bad_mask: Tensor | None) -> None:
        if bad_mask is not None:
            state.sums[BAD_MASKS].add_(bad_mask)
        state.unit = state.unit or batch.unit
        # Bypasses `Module.__setattr__`, which costs microseconds.
        self.__dict__.update(_state=state, _device=state.sums.device, _update_count=self._update_count + 1)

    def _update(self, batch: Any, bad_mask: Tensor | None = None) -> None:
        state = self._state_for(batch)
        if self._step_rows is not None:
            self._step_rows.append(_nan_if(bad_mask, self._add_for_row_values(state, batch)))
        elif evaluate.is_deferred(self.scorer, batch):
            state.add(self.scorer.score_rows(batch), self.compute_on_cpu)
        else:
            self.scorer.score(batch, state.sums)
        self._commit(state, batch, bad_mask)

    def _forward(self, batch: Any, reduction: Reduction, bad_mask: Tensor | None = None) -> Any:
        add = self._add_for_row_values if evaluate.is_per_sample(reduction) else self._add_for_corpus_values
        state = self._state_for(batch)
        value = self.scorer.result(_nan_if(bad_mask, add(state, batch)), self.output)
        self._commit(state, batch, bad_mask)
        self.__dict__["_forward_cache"] = value  # Lightning logs this.
        return value

    def _add_for_row_values(self, state: State, batch: Any) -> Tensor:
        rows = self.scorer.score_rows(batch)
        evaluate.warn_if_batch_is_corpus(self.scorer, rows)
        if evaluate.is_deferred(self.scorer, rows):
            values = evaluate.kept_row_values(self.scorer, rows)
            state.add(rows, self.compute_on_cpu)
            return values
        sums = ops.add_up(self.scorer.backend, rows.flags, rows.statistics, state.sums)
        try:
            return evaluate.row_values(self.scorer, rows.flags, rows.statistics, sums)
        except BaseException:
            state.sums.sub_(sums)  # A call that raises leaves the state as it was.
            raise

    def _add_for_corpus_values(self, state: State, batch: Any) -> Tensor:
        scorer, syncs = self.scorer, self.dist_sync_on_step and self.distributed_available_fn()
        if syncs or evaluate.is_deferred(scorer, batch):
            rows = scorer.score_rows(batch)
            sums = self._sums_of_all_ranks(rows) if syncs else evaluate.sum_batch(scorer, rows)[0]
            values = evaluate.corpus_values(scorer, sums)
            state.add(rows, self.compute_on_cpu)
            return values
        sums = ops.add_up(scorer.backend, *scorer.score_rows(batch)[:2], state.sums)
        try:
            return evaluate.corpus_values(scorer, sums)
        except BaseException:
            state.sums.sub_(sums)  # A call that raises leaves the state as it was.
            raise

    def _sums_of_all_ranks(self, rows: RowStatistics) -> Tensor:
        step = State.empty(self.scorer, device := rows.flags.device)
        step.add(rows, False)
        return self._gathered(step, self._step_call(not len(rows.flags)))[0].all_sums(device).to(device)

    @outside_compile
    def _forward_through_overrides(self, *args: Any, **options: Any) -> Any:
        """The `forward` of a subclass with its own `update` or `compute`, which the usual one would bypass."""
        reduction = "corpus" if "reduction" in self._update_signature.parameters else options.pop("reduction", "corpus")
        rows: list[Tensor] | None = [] if evaluate.is_per_sample(reduction) else None
        if rows is not None and not is_library_method(type(self).compute):
            raise ValueError(
                f"{type(self).__name__} has its own `compute`, which `reduction='none'` cannot apply to each row. "
                "Call the class that it derives from, and change the values yourself."
            )
        self._begin_step(reduction)
        running, count, to_sync, leader = self._current_state(), self._update_count, self._to_sync, self._leader
        step = State(self.scorer, torch.zeros_like(running.sums), [], running.unit)
        self.__dict__.update(_state=step, _to_sync=self.dist_sync_on_step, _step_rows=rows, _in_step=True, _leader=None)
        try:
            self.update(*args, **options)
            value = self.compute() if rows is None else self._joined(rows, (*args, options.get("preds"))[0])
            running = running.to(self._state.sums.device)
            running.merge(self._state)
            count += 1
        finally:
            self.__dict__.update(_state=running, _device=running.sums.device, _update_count=count, _to_sync=to_sync)
            self.__dict__.update(_step_rows=None, _in_step=False, _leader=leader)
        self.__dict__["_forward_cache"] = value
        return value

    def _joined(self, rows: list[Tensor], preds: Any) -> Any:
        """The values that a subclass's `update` collected, if they line up with the rows that it was given."""
        scored = sum(values.shape[1] for values in rows)
        if not rows or (isinstance(preds, Sized) and not isinstance(preds, str | Mapping) and scored != len(preds)):
            raise ValueError(
                f"The `update` of {type(self).__name__} scored {scored} rows, so `reduction='none'` has no value for "
                "each row that it was given. To leave rows out, have it pass `sample_mask`."
            )
        return self.scorer.result(torch.cat(rows, 1), self.output)

    @outside_compile
    def _filter_kwargs(self, **kwargs: Any) -> dict[str, Any]:
        """A collection passes on only what `update` names, and would drop `reduction` in silence."""
        is_ours = kwargs.get("reduction") in get_args(Reduction)  # Any other value is meant for another member.
        return super()._filter_kwargs(**kwargs) | ({"reduction": kwargs["reduction"]} if is_ours else {})

    def _wrap_update(self, update: Callable) -> Callable:
        # torchmetrics' wrapper counts an update that then fails.
        return update
