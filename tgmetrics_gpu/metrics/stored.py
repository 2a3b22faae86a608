"""How a metric's state is shown to torchmetrics and PyTorch: as attributes, in state dicts and in pickles."""

import functools
import operator
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
import torchmetrics
from torch import Tensor
from torchmetrics import Metric

from tgmetrics_gpu import _checks
from tgmetrics_gpu._eager import outside_compile
from tgmetrics_gpu._warnings import warn
from tgmetrics_gpu.core import Scorer
from tgmetrics_gpu.metrics import checkpoint
from tgmetrics_gpu.metrics.callers import caller, module_of, stack
from tgmetrics_gpu.metrics.loaded import TOTAL, UNKNOWN, Loaded, Share, fingerprint, own_share
from tgmetrics_gpu.metrics.state import FORMAT_VERSION, State, state_names

# A collection updates only the first member of a compute group. Older ones then pass its state on only when they are
# read, since they take the others to share its tensors.
_GROUPS_LAG = tuple(map(int, torchmetrics.__version__.split(".")[:2])) < (1, 9)


class _GroupRecords(list):
    """The kept rows that a collection passes from the first member of a compute group to the others."""

    def __init__(self, leader: "StoredMetric") -> None:
        super().__init__(leader._state.records)
        self.leader = leader

    def __deepcopy__(self, memo: dict) -> "_GroupRecords":
        return self  # Records never change.


class StoredMetric(Metric):
    """The part of every metric class that holds its state.

    torchmetrics sees two states, `sums_v1_<digest>` and `kept_v1_<digest>`. The digest hashes the settings,
    so a collection never merges metrics that differ. Reading or setting either one copies it: collections
    and wrappers pass states around, and the real one changes in place.
    """

    scorer: Scorer
    _leader: "StoredMetric | None" = None
    """The first member of this metric's compute group, if the collection may leave this one behind it."""
    _saves_total = False
    """True within `sync_context`, which in a single process has nothing to sync."""
    _was_reset = False

    def _add_states(self) -> None:
        self._state = State.empty(self.scorer, self._device)
        self._unsynced: State | None = None
        self._names = state_names(self.scorer.digest())
        self.add_state(self._names[0], self._state.sums.clone(), "sum")
        self.add_state(self._names[1], [], "cat")
        if self.scorer.opaque is not None:
            # Always empty. It keeps a collection from merging metrics whose digests cannot tell them apart.
            self.add_state(f"with_{id(self.scorer.opaque)}", [], "cat")

    @property
    def signature(self) -> str:
        """The unit, every setting that changes the value, and the version. Report it with the score."""
        state = self._current_state()
        return self.scorer.signature(state.unit, list(map(operator.add, state.counts(), state.computed_counts)))

    @outside_compile
    def reset(self) -> None:
        self.unsync(self._is_synced)
        self._state.clear()
        self.__dict__.update(_update_count=0, _forward_cache=None, _leader=None, _was_reset=True)

    # As attributes

    def _current_state(self) -> State:
        leader = self._leader
        if leader is not None and leader._update_count > self._update_count and not self._is_synced:
            self._take(leader._unsynced or leader._state, leader.device)
            self._update_count = leader._update_count
        return self._state

    def _take(self, state: State, device: torch.device) -> None:
        self._move(device)
        self._state.sums.copy_(state.sums)
        self._state.records, self._state.unit, self._state.loaded = list(state.records), state.unit, state.loaded

    def __getattr__(self, name: str) -> Any:
        return self._get_state(name) if name.startswith(("sums_v", "kept_v")) else super().__getattr__(name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self.__dict__.get("_names", ()):
            self._set_state(name, value)
        else:
            super().__setattr__(name, value)

    @outside_compile
    def _get_state(self, name: str) -> Any:
        if name not in self._names and name not in self._saved_names:
            return super().__getattr__(name)
        state = self._current_state()
        if name.startswith("sums"):
            return state.sums.clone()
        return _GroupRecords(self) if module_of(next(stack())) == "torchmetrics.collections" else list(state.records)

    @outside_compile
    def _set_state(self, name: str, value: Any) -> None:
        if name == self._names[0]:
            self._move(checkpoint.parse(self.scorer, value, []).sums.device)
            self._state.sums.copy_(value)
        elif isinstance(value, _GroupRecords):
            state, source = self._state, value.leader._state
            state.records, state.unit, state.loaded = list(value), source.unit, source.loaded
            self.__dict__["_leader"] = value.leader if _GROUPS_LAG else None
        else:
            self._state.records = [value] if isinstance(value, Tensor) else list(value)
            self._state.unit = None if self._state.sums.is_meta else self._state.unit_in_counts()

    def __hash__(self) -> int:
        return id(self)

    def _move(self, device: torch.device) -> None:
        self.__dict__.update(_state=self._state.to(device), _device=device)

    def _apply(self, fn: Callable, *args: Any, **kwargs: Any) -> "StoredMetric":
        """Follow moves and ignore casts."""
        device = fn(torch.zeros(1, device=self._device)).device
        if device != self._device:
            self._move(device)
            self._state.records = [record.to("cpu") for record in self._state.records if not record.is_meta]
        return self

    # In pickles and copies

    def __getstate__(self) -> dict[str, Any]:
        self._current_state()
        return super().__getstate__() | {"_leader": None, "_saves_total": False, "_share": own_share(None)}

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        super().__setstate__(attributes)
        share, state = self.__dict__.pop("_share", UNKNOWN), self._state
        if self._is_synced and self.sync_on_compute and self.process_group is None:
            self._restore_total(state)
            return
        loaded = state.loaded
        if not loaded.fingerprint:
            loaded = loaded._replace(fingerprint=fingerprint(share, state.sums, state.records))
        if share not in (UNKNOWN, own_share(None)) and self.sync_on_compute and self.process_group is None:
            loaded = Loaded(share, max(loaded.fingerprint, 0))
        self._state = State(self.scorer, state.sums, state.records, state.unit, loaded)
        self._device = self._state.sums.device

    def _restore_total(self, total: State) -> None:
        """A metric that was pickled while synced has the rows of all ranks. After `unsync`, rank 0 alone has them."""
        self._state = State(self.scorer, total.sums, total.records, total.unit)
        self._device = total.sums.device
        self._unsynced = self._from_saved(*checkpoint.save(total, TOTAL, self._label_digest))

    # In state dicts

    @functools.cached_property
    def _saved_names(self) -> tuple[str, str]:
        """The first release's keys, since `torch.distributed.checkpoint` loads only the keys that it is given."""
        return state_names(self.scorer.digest(released=True))

    @property
    def _label_digest(self) -> int:
        """0 for a metric that the first release pickled."""
        is_old = self._names == self._saved_names != state_names(self.scorer.digest())
        return 0 if is_old else int(self._names[0].rpartition("_")[2], 16)

    def _names_in(self, saved: Mapping[str, Any], prefix: str = "") -> tuple[str, str]:
        known = self._names, self._saved_names, state_names(self.scorer.digest())
        return next((names for names in known if prefix + names[0] in saved), self._names)

    def _from_saved(self, sums: Any, records: Any) -> State:
        takes_total = not self.sync_on_compute or own_share(self.process_group).rank == 0
        return checkpoint.load(self.scorer, sums, records, takes_total)

    def state_dict(self, destination: Any = None, prefix: str = "", keep_vars: bool = False) -> dict[str, Any]:  # type: ignore[override]
        """Two tensors, once `persistent(True)` has been called: this rank's state, or all ranks' while synced."""
        destination = torch.nn.Module.state_dict(self, destination=destination, prefix=prefix, keep_vars=keep_vars)
        if self._persistent[self._names[0]]:
            is_reset = self._was_reset and not self._update_count
            tensors = checkpoint.save(self._current_state(), self._share_to_save(), self._label_digest, is_reset)
            destination.update(zip((prefix + name for name in self._saved_names), tensors, strict=True))
        return destination

    def _share_to_save(self) -> Share:
        own, loaded = own_share(self.process_group), self._current_state().loaded.share
        if own == UNKNOWN and loaded.ranks > 1:
            return loaded  # A single process that resumed from one rank's state still lacks the others' rows.
        return TOTAL if self._is_synced or self._saves_total else own

    def named_buffers(self, *args: Any, **kwargs: Any) -> Iterator[tuple[str, Tensor]]:
        """`set_model_state_dict` broadcasts only buffers, and gives only them the prefix of DDP or `torch.compile`.

        So it is shown a 0-d stand-in for each tensor. To anyone else they are no buffers: DDP would overwrite them.
        """
        yield from super().named_buffers(*args, **kwargs)
        if self._persistent[self._names[0]] and module_of(caller()) == "torch.distributed.checkpoint.state_dict":
            yield from ((name, torch.zeros((), dtype=torch.bool, device="cpu")) for name in self._saved_names)

    def _load_from_state_dict(
        self,
        state_dict: dict,
        prefix: str,
        local_metadata: dict,
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        for key in (prefix + name for name in self._saved_names):
            if isinstance(value := state_dict.get(key), Tensor) and (value.ndim, value.dtype) == (0, torch.bool):
                del state_dict[key]  # A stand-in from `named_buffers`, for which the checkpoint had nothing.
        sums_key, records_key = (prefix + name for name in self._names_in(state_dict, prefix))
        if sums_key in state_dict:
            saved = {key: state_dict.pop(key, None) for key in (sums_key, records_key)}
            try:
                loaded = self._from_saved(*saved.values())
            except checkpoint.OtherSettingsError:
                state_dict.update(saved)
            except ValueError as error:
                error_msgs.append(f"{sums_key}: {error}")
            else:
                leader = self._leader
                self.reset()
                self._take(loaded, loaded.sums.device if self._device.type == "meta" else self._device)
                self.__dict__.update(_update_count=int(bool(loaded.loaded.fingerprint)), _leader=leader)

        for key in state_dict:
            found = re.fullmatch(re.escape(prefix) + r"sums_v(\d+)_[0-9a-f]+", key)
            if found and int(found[1]) > FORMAT_VERSION:
                error_msgs.append(f"{key} was saved by a newer release of tgmetrics-gpu. Upgrade to load it.")
            elif found:
                warn(f"{key} was saved by a metric with other settings than {self.signature}, and is not loaded.")
        torch.nn.Module._load_from_state_dict(
            self, state_dict, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs
        )

    # Merging

    def merge_state(self, incoming_state: dict[str, Any] | Metric) -> None:
        """Add the state of another metric with the same settings, or its `metric_state` or `state_dict()`."""
        state: Any = incoming_state.metric_state if isinstance(incoming_state, Metric) else incoming_state
        if isinstance(incoming_state, StoredMetric) and self._has_settings_of(incoming_state):
            other = incoming_state._state.check()
        elif isinstance(state, Mapping) and set(names := self._names_in(state)) <= set(state):
            sums, records = (state[name] for name in names)
            is_saved = isinstance(records, Tensor)
            other = (
                self._from_saved(sums, records) if is_saved else checkpoint.parse(self.scorer, sums, records).check()
            )
        else:
            raise ValueError(
                f"`incoming_state` must be a metric with the settings {self.signature}, or its own "
                f"`metric_state` or `state_dict()`, got {_checks.show(incoming_state)}. Load a whole model's state "
                "dict into a copy of the model, and pass that copy's metric."
            )
        ours = self._current_state()
        ours.merge(other)
        ours.loaded = ours.loaded.merge(other.loaded)
        self._update_count += getattr(incoming_state, "update_count", 1)

    def _has_settings_of(self, other: "StoredMetric") -> bool:
        """A metric that the first release pickled still has that release's names."""
        return self._names in (other._names, other._saved_names) or other._names == self._saved_names

    def _reduce_states(self, incoming_state: Mapping[str, Any]) -> None:
        self._state.merge(checkpoint.parse(self.scorer, *(incoming_state[name] for name in self._names)).check())
