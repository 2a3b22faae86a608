"""Reading predictions and references into a batch of packed rows."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from tgmetrics_gpu import _checks, ops
from tgmetrics_gpu.inputs import layout
from tgmetrics_gpu.inputs.layout import PREDS, TARGET, Side
from tgmetrics_gpu.inputs.notes import Note
from tgmetrics_gpu.inputs.options import InputOptions, SampleOptions, Unset, token_id, token_ids
from tgmetrics_gpu.inputs.samples import Selection, without_prompt
from tgmetrics_gpu.inputs.tensors import find_device
from tgmetrics_gpu.ops.backends import backend_name
from tgmetrics_gpu.ops.pack import PackRule, RawRows
from tgmetrics_gpu.ops.rows import Pairs, Rows


class Batch(NamedTuple):
    pairs: Pairs
    notes: dict[Note, Tensor]
    """For each note, the rows that have it: `[B]` booleans."""
    selection: Selection


class Reader:
    """One metric's input options, and the reading that they govern. Nothing is read back from the device."""

    def __init__(self, options: InputOptions) -> None:
        _checks.known_options(options, InputOptions.__annotations__)
        pad_id = options.get("pad_id", Unset.UNSET)
        self.padding_stated = pad_id is not Unset.UNSET
        self.pad = () if pad_id is None or pad_id is Unset.UNSET else (token_id("pad_id", pad_id),)
        self.eos = token_ids("eos_id", options.get("eos_id"), least=0)
        self.ignore = token_ids("ignore_ids", options.get("ignore_ids"))
        self.keep_eos = _checks.flag("keep_eos", options.get("keep_eos", False))
        self.backend = backend_name(options.get("backend"))
        if self.keep_eos and not self.eos:
            raise ValueError("`keep_eos=True` needs `eos_id`, got none. Pass `eos_id`, or leave `keep_eos` out.")

    def settings(self) -> dict[str, Any]:
        """What changes the value. Options at rest are left out, so that new ones rename no saved state."""
        given = {"pad": self.pad, "eos": self.eos, "keep_eos": self.keep_eos, "ignore": self.ignore}
        return {name: value for name, value in given.items() if value}

    def read(self, preds: Any, target: Any, options: SampleOptions, home: torch.device) -> Batch:
        """Lists and arrays go to the device of the tensors among the arguments, or else to `home`."""
        device = find_device(preds, target, *options.values()) or home
        group = _checks.integer("num_return_sequences", options.get("num_return_sequences", 1), least=1)
        raw_preds = self._raw(PREDS, preds, options.get("pred_mask"), device)
        raw_refs = self._raw(TARGET, target, options.get("target_mask"), device)
        rows = raw_preds.shape[0]
        _check_counts(rows, raw_refs.shape, group)
        selection = Selection.read(options.get("sample_mask"), options.get("sample_ids"), rows, group, device)

        notes = {}
        if (prompt_length := options.get("prompt_length")) is not None:
            raw_preds, bad_lengths = without_prompt(raw_preds, prompt_length, group)
            if bad_lengths is not None:
                notes[Note.BAD_PROMPT_LENGTH] = bad_lengths
        pred_rows, pred_cut = self._pack(PREDS, raw_preds, prompt_length is not None)
        ref_rows, ref_cut = self._pack(TARGET, raw_refs, False)
        if self.eos:
            notes[Note.PRED_CUT] = pred_cut
            notes[Note.TARGET_CUT] = ref_cut.any(1) if group == 1 else ref_cut.any(1).repeat_interleave(group)
        return Batch(Pairs(pred_rows, ref_rows.repeat(group)), notes, selection)

    def read_references(self, target: Any, mask: Any, home: torch.device) -> tuple[Rows, dict[Note, Tensor]]:
        raw = self._raw(TARGET, target, mask, find_device(target, mask) or home)
        rows, cut = self._pack(TARGET, raw, False)
        return rows, {Note.TARGET_CUT: cut.any(1)}

    def _raw(self, side: Side, value: Any, mask: Any, device: torch.device) -> RawRows:
        value, mask = layout.as_list(value), layout.as_list(mask)
        if isinstance(value, list | tuple):
            leaves = layout.leaves_of(side, side.name, value)
            raw, padded = layout.ragged_rows(side, leaves, mask, device), leaves.padded
        else:
            raw, padded = layout.dense_rows(side, value, mask, device), True
        if padded and mask is None and not self.padding_stated and raw.ids.numel():
            raise ValueError(
                f"`{side.name}` holds ids whose padding is not stated, and counted padding inflates scores. "
                f"Pass `pad_id` (None if there is no padding), or `{side.mask_name}`."
            )
        return raw

    def _pack(self, side: Side, raw: RawRows, after_prompt: bool) -> tuple[Rows, Tensor]:
        layout.check_width(side, raw.width)
        rule = PackRule(self.eos, self.pad + self.ignore, self.keep_eos, after_prompt or raw.mask is not None)
        return ops.pack_rows(raw, rule, self.backend)


def _check_counts(rows: int, target_shape: tuple[int, ...], group: int) -> None:
    count, slots = target_shape
    if rows == count * group:
        return
    if group > 1:
        hint = f"With `num_return_sequences={group}`, `preds` needs {count * group}."
    elif slots == rows > 1:
        hint = "`target[i]` holds the references of `preds[i]`: `target` looks transposed."
    elif count and rows > count and rows % count == 0:
        hint = f"For {rows // count} predictions a row of `target`, pass `num_return_sequences={rows // count}`."
    else:
        hint = "`target[i]` holds the reference or references of `preds[i]`."
    raise ValueError(f"`preds` has {rows} rows, but `target` has {count}. {hint}")
