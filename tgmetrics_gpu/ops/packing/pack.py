"""Packing raw ids into rows."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from tgmetrics_gpu.kernels import constants as c
from tgmetrics_gpu.ops.runtime import probes
from tgmetrics_gpu.ops.runtime.dispatch import launcher, primitive
from tgmetrics_gpu.ops.runtime.rows import (
    PROGRAM_SIZES,
    FlaggedRows,
    Rows,
    last_where,
    program_size,
    running_sums,
    zeros,
)
from tgmetrics_gpu.ops.words.search import NO_SEARCH, PROBE_SEARCHES, Search

NO_PROMPT = (-1, -1)


class PackRule(NamedTuple):
    """Masks apply first, then the merging of repeats, the EOS cut and the drops. Negative ids are always dropped."""

    eos: tuple[int, ...] = ()
    drop: tuple[int, ...] = ()
    keep_eos: bool = False
    """Keep the EOS that ends the row, even if it is also an id to drop. No other EOS is ever kept."""
    leading_eos_ends: bool = False
    """Otherwise only an EOS that follows a kept token ends the row."""
    late_flag: int = 0
    """The flags of a row in which real tokens follow the EOS."""
    unknown_flag: int = 0
    """The flags of a row in which an UNKNOWN id comes before the EOS."""
    merge_repeats: bool = False
    """Leave out an id that equals the last unmasked one, as CTC does."""
    prompt: tuple[int, int] = NO_PROMPT
    """If a row begins with the first of these ids, drop everything before the second. Only with `token_status`."""
    answer_after: int | None = None
    """Keep only what follows the last kept id that equals this, if there is one. Not with `token_status`."""
    needs_marker: bool = False
    """Whether a row without `answer_after` is empty, and flagged NO_ANSWER."""
    search: Search = NO_SEARCH
    """For the row's text, once it is decoded."""


class FlatRule(NamedTuple):
    """A `PackRule` as kernels and compiled loops take it."""

    specials: Any
    """The EOS ids and then the ids to drop, as an int64 tensor or array."""
    eos_count: int
    drop_count: int
    keep_eos: bool
    leading_eos_ends: bool
    late_flag: int
    unknown_flag: int
    merge_repeats: bool
    prompt_start: int
    prompt_end: int
    answer_after: int
    """-1 for none."""
    needs_marker: bool


@functools.cache
def flat_rule(rule: PackRule, device: torch.device) -> FlatRule:
    """Never freed, so that updates upload nothing and CUDA graphs stay valid."""
    eos, drop, keep_eos, leading_eos_ends, late_flag, unknown_flag, merges, (start, end), marker, needed, _ = rule
    specials = torch.tensor(eos + drop, dtype=torch.int64, device=device)
    switches = keep_eos, leading_eos_ends, late_flag, unknown_flag, merges
    return FlatRule(specials, len(eos), len(drop), *switches, start, end, -1 if marker is None else marker, needed)


class RawRows(NamedTuple):
    """The user's ids, `[G, L]` or `[G, R, L]` with any strides or flat with `offsets`; and how to pack them."""

    ids: Tensor
    shape: tuple[int, ...]
    """The shape that the packed rows get: `[G]` or `[G, R]`."""
    width: int
    mask: Tensor | None = None
    """Shaped like `ids`. Zero where a position does not count."""
    skip: Tensor | None = None
    """Leading columns to leave out, for each row or each equal group of rows: contiguous int64."""
    offsets: Tensor | None = None
    bounds: np.ndarray | None = None
    token_status: Tensor | None = None
    """uint8: each id's status, as in `kernels/constants.py`. Only ORDINARY ids are kept; past its end is UNKNOWN."""
    rule: PackRule = PackRule()

    @property
    def device(self) -> torch.device:
        return self.ids.device

    @property
    def key(self) -> tuple:
        """The dtypes on which every kernel that reads raw rows is specialised. None for an absent tensor."""
        parts = self.ids, self.mask, self.skip, self.offsets, self.token_status
        return tuple([None if part is None else part.dtype for part in parts])

    @property
    def flat_rule(self) -> FlatRule:
        return flat_rule(self.rule, self.ids.device)

    def with_rule(self, rule: PackRule, token_status: Tensor | None) -> "RawRows":
        return tuple.__new__(RawRows, (*self[:-2], token_status, rule))  # `_replace` takes several times as long.

    def skip_of_each_row(self) -> Tensor | None:
        return None if self.skip is None else self.skip.repeat_interleave(math.prod(self.shape) // len(self.skip))

    def packed(self, tokens: Tensor, *per_row: Tensor) -> FlaggedRows:
        """The result of packing, from the flat tokens and each row's start, length and flags."""
        starts, lengths, flags = (part.view(self.shape) for part in per_row)
        return FlaggedRows(Rows(tokens, starts, lengths, self.width, self.bounds), flags)


def is_among(ids: Tensor, specials: tuple[int, ...]) -> Tensor:
    # `torch.isin` reads back when there are many specials.
    found = torch.zeros_like(ids, dtype=torch.bool)
    for special in specials:
        found |= ids == special
    return found


def _empty(raw: RawRows, repeat: int) -> FlaggedRows | None:
    if raw.ids.numel():
        return None
    flags = nothing = zeros(raw.device, *raw.shape)
    if raw.skip is not None and nothing.numel():
        flags = (raw.skip_of_each_row() != 0) * (1 << c.BAD_PROMPT_LENGTH)  # type: ignore[assignment]
    if raw.rule.needs_marker:
        flags = flags | 1 << c.NO_ANSWER
    return raw._replace(width=0).packed(zeros(raw.device, 0), nothing, nothing, flags).repeat(repeat)


def size_for(sides: Sequence[RawRows]) -> str:
    """The `program_size` for packing or decoding these sides."""
    return program_size(sum(math.prod(raw.shape) for raw in sides), sum(raw.width for raw in sides) // len(sides))


def _triton(sides: Sequence[RawRows], repeat: int) -> tuple[FlaggedRows, ...]:
    packed = []
    for raw, out in zip(sides, launcher("packing.pack.pack")(sides, repeat, size_for(sides)), strict=True):
        bounds = raw.bounds if raw.bounds is None or out.copies.repeat == 1 else raw.bounds.repeat(repeat, 0)
        packed.append(FlaggedRows(Rows(out.tokens, out.starts, out.lengths, raw.width, bounds), out.flags))
    return tuple(packed)


def probe_rows(key: tuple, shape: tuple[int, ...], width: int, choices: np.ndarray, variant: bool) -> RawRows:
    """At least four rows with this `RawRows.key`, drawn from `choices`. 2 is an EOS and 0 is padding.

    The `variant` turns on every switch of the rule. Its prompts run from 7 to 8, and its answers follow a 5.
    """
    ids_dtype, mask_dtype, skip_dtype, offsets_dtype, status_dtype = key
    rng, rows = np.random.default_rng([width, len(shape)]), math.prod(shape)
    values = rng.choice(choices, (rows, width))
    values[1, :2], values[1, -3], values[2, ::3], values[2, 1::5], values[3, width // 2] = 2, 2, -100, 0, 2
    values[0, :9] = 0, 0, 7, 5, 8, 5, 5, 0, 5
    ids = torch.from_numpy(values).to(ids_dtype).view(*shape, width)
    flags, prompt = (1 << c.PRED_CUT, 1 << c.UNKNOWN_IN_TARGET), (7, 8) if variant else NO_PROMPT
    marker = 5 if variant and not status_dtype else None
    needs_marker, search = marker is not None and len(shape) == 1, PROBE_SEARCHES[variant]
    rule = PackRule((2, 9), (0,), variant, variant, *flags, variant, prompt, marker, needs_marker, search)
    raw = RawRows(ids, shape, width, probes.random_mask(rng, ids.shape, mask_dtype), rule=rule)
    if skip_dtype:
        raw = raw._replace(skip=torch.tensor([1, 0, 3, width + 1]).repeat(rows)[:rows])
    if status_dtype:
        status = torch.full((int(choices[choices < 2**20].max()),), c.ORDINARY, dtype=torch.uint8)
        status[[1, 3, 6]] = status.new_tensor([c.SKIPPED, c.UNKNOWN, c.SKIPPED])
        raw = raw._replace(token_status=status)
    if offsets_dtype:
        offsets = (torch.arange(rows + 1) * width).clamp_(max=(rows - 1) * width - 3)
        mask = None if raw.mask is None else raw.mask.flatten()[: offsets[-1]]
        raw = raw._replace(ids=ids.flatten()[: offsets[-1]], mask=mask, offsets=offsets)
    return raw


PROBE_WIDTHS = {"narrow": 30, "wide": 1100}
_PROBE_IDS = np.r_[1, 3:60, probes.VOCABULARY[5:]]


def _probe(key: tuple) -> probes.Cases:
    size, dtypes = key
    cases = ((3, 2), False), ((3, 2), True), ((4,), True)
    return [(probe_rows(dtypes, shape, PROBE_WIDTHS[size], _PROBE_IDS, on), 1 + on) for shape, on in cases]


def probe_sides(size: str, dtypes: Sequence[tuple], choices: np.ndarray, variant: bool) -> tuple[RawRows, ...]:
    """`[4]` predictions and `[2, 2]` references, or only those. Their rules are each other's variant."""
    shapes, width = ((4,), (2, 2))[-len(dtypes) :], PROBE_WIDTHS[size]
    return tuple(probe_rows(key, shapes[at], width, choices, variant != at) for at, key in enumerate(dtypes))


PLAIN_IDS = (torch.int64, None, None, None, None)
MASKED_IDS = (torch.int32, torch.bool, torch.int64, None, None)
RAGGED_IDS = (torch.int64, torch.int64, torch.int64, torch.int64, None)
TOKENIZER_IDS = (torch.int64, None, None, None, torch.uint8)


@primitive(
    empty=_empty,
    triton=lambda raw, repeat: _triton([raw], repeat)[0],
    key=lambda raw, repeat: (size_for([raw]), raw.key),
    sizes=PROGRAM_SIZES,
    probe=_probe,
    sample_keys=[("narrow", PLAIN_IDS), ("wide", TOKENIZER_IDS)],
)
def pack_rows(raw: RawRows, repeat: int) -> FlaggedRows:
    """Each row's kept tokens and its flags, `repeat` times. A `skip` outside its row or a negative mask is flagged."""
    ids, rule = raw.ids.to(torch.int64).flatten(), raw.rule
    position = torch.arange(ids.numel(), device=ids.device)
    if raw.offsets is None:
        offsets = torch.arange(0, ids.numel() + 1, raw.ids.shape[-1], device=ids.device)
        row = position // raw.ids.shape[-1]
    else:
        offsets = raw.offsets
        row = torch.searchsorted(offsets, position, right=True) - 1
    start = offsets[row]

    def earlier(selected: Tensor) -> Tensor:
        """For each position, how many selected ones come before it in its row."""
        running = running_sums(selected)
        return running[:-1] - running[start]

    def per_row(selected: Tensor) -> Tensor:
        return running_sums(selected)[offsets].diff()

    live = torch.ones_like(ids, dtype=torch.bool) if raw.mask is None else raw.mask.flatten().bool()
    if (skip := raw.skip_of_each_row()) is not None:
        live = live & (position - start >= skip[row])
    if rule.merge_repeats:
        previous = last_where(torch.nn.functional.pad(live, (1, -1))) - 1
        live = live & ((previous < start) | (ids[previous.clamp(min=0)] != ids))
    eos = live & is_among(ids, rule.eos)
    real = live & ~eos & ~is_among(ids, rule.drop)
    if raw.ids.dtype.is_signed:
        real &= ids >= 0
    if raw.token_status is not None and rule.prompt != NO_PROMPT:
        prompt_start, prompt_end = rule.prompt
        opens, closes = real & (ids == prompt_start) & (earlier(real) == 0), real & (ids == prompt_end)
        real &= (per_row(opens)[row] == 0) | closes | (earlier(closes) > 0)
    if raw.token_status is not None:
        listed = real & (ids >= 0) & (ids < len(raw.token_status))
        status = raw.token_status[ids * listed] * listed + (real & (ids >= len(raw.token_status))) * c.UNKNOWN
        real = status == c.ORDINARY

    ends = eos if rule.leading_eos_ends else eos & (earlier(real) > 0)
    ended = earlier(ends) > 0
    keep = (real | ends if rule.keep_eos else real) & ~ended
    if rule.answer_after is not None:
        markers = per_row(is_marker := keep & (ids == rule.answer_after))
        keep &= earlier(is_marker) == markers.clamp(min=int(rule.needs_marker))[row]

    # What is not kept lands in one spare position at the end.
    tokens = ids.new_zeros(ids.numel() + 1).scatter_(0, torch.where(keep, start + earlier(keep), ids.numel()), ids)
    flags = (per_row(real & ended) > 0) * rule.late_flag
    if raw.token_status is not None:
        flags |= (per_row((status == c.UNKNOWN) & ~ended) > 0) * rule.unknown_flag
    if rule.needs_marker:
        flags |= (markers == 0) * (1 << c.NO_ANSWER)
    if skip is not None:
        flags |= ((skip < 0) | (skip > offsets.diff())) * (1 << c.BAD_PROMPT_LENGTH)
    if raw.mask is not None and raw.mask.dtype.is_signed:
        flags |= (per_row(raw.mask.flatten() < 0) > 0) * (1 << c.BAD_MASKS)
    return raw.packed(tokens[:-1], offsets[:-1], per_row(keep), flags).repeat(repeat)


@primitive(
    triton=_triton,
    key=lambda sides, repeat: (size_for(sides), tuple(raw.key for raw in sides)),
    sizes=PROGRAM_SIZES,
    probe=lambda key: [(probe_sides(key[0], key[1], _PROBE_IDS, on), 1 + on) for on in (False, True)],
    sample_keys=[(size, keys) for size in PROGRAM_SIZES for keys in ((PLAIN_IDS,) * 2, (MASKED_IDS, RAGGED_IDS))],
)
def pack_sides(sides: tuple[RawRows, RawRows], repeat: int) -> tuple[FlaggedRows, FlaggedRows]:
    """`pack_rows` of predictions and of references, which alone are repeated, in one launch. Both must have ids."""
    return pack_rows.twin(sides[0], 1), pack_rows.twin(sides[1], repeat)
