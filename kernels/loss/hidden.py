"""Each token's cross-entropy from hidden states and the output matrix, with no logits in memory.

One program makes one tile of logits on the tensor cores, and keeps only each token's log-sum-exp over it. A second
kernel adds those up. Programs that run together share a few tiles of the weight, which stay in the cache while all
tokens pass by, so the weight comes from memory once.

Tensor cores need both factors in one 16-bit dtype. Any other pair is split into bfloat16 *parts* that add up to it
exactly: a float16 has two, and a float32 three. The products of those parts keep the precision of float32.
"""

from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from tgmetrics_gpu.kernels.loss.logits import LOWEST, online_logsumexp
from tgmetrics_gpu.kernels.runtime.launch import ceil_div, interpreted, is_nvidia, kernel, launch_options, new_buffer
from tgmetrics_gpu.kernels.runtime.structs import Pointer

# A tile's tokens and vocabulary entries, and how many tiles of the weight are in use at once.
_TOKENS, _ENTRIES, _SHARED_TILES = tl.constexpr(128), tl.constexpr(128), tl.constexpr(8)
# The most dimensions that the tensor cores add up by themselves.
_RUN = tl.constexpr(512)
# The most log-sum-exps in memory, and the most tiles of the vocabulary that one launch covers.
_MOST_PARTIALS, _MOST_TILES = 2**25, 2**16
_PARTS = {torch.bfloat16: 1, torch.float16: 2, torch.float32: 3}


class _Hidden(NamedTuple):
    """`[B, length]` hidden states. The strides count whole vectors."""

    vectors: Pointer
    length: tl.int64
    row_stride: tl.int64
    column_stride: tl.int64


class _Layer(NamedTuple):
    """`ops.loss.hidden.OutputLayer`, with a `softcap` of 0 for none."""

    weight: Pointer
    bias: Pointer
    scale: tl.float64
    softcap: tl.float64


class _Slice(NamedTuple):
    """The tiles of the vocabulary that one launch covers, and what the first kernel hands to the second."""

    partials: Pointer
    """`[tiles, tokens]` log-sum-exps."""
    chosen: Pointer
    """The logit of each token's target."""
    target: Pointer
    tokens: tl.int64
    vocabulary: tl.int32
    first_tile: tl.int32
    tiles: tl.int32


@triton.jit
def _parts(values: tl.tensor, COUNT: tl.constexpr) -> tl.tuple:
    """Largest first. One part is the values themselves, in either 16-bit dtype."""
    if COUNT == 1:
        parts = (values,)
    else:
        rest = values.to(tl.float32)
        parts = (rest.to(tl.bfloat16),)
        for index in tl.static_range(1, COUNT):
            rest -= parts[index - 1].to(tl.float32)
            parts = parts + (rest.to(tl.bfloat16),)  # type: ignore[assignment]
    return parts


@triton.jit
def _add_product(
    total: tl.tensor, a: tl.tensor, b: tl.tensor, A_PARTS: tl.constexpr, B_PARTS: tl.constexpr, UPCAST: tl.constexpr
) -> tl.tensor:
    """`total + a @ b`, with the small products first. Those that float32 could not hold are left out."""
    a_parts, b_parts = _parts(a, A_PARTS), _parts(b, B_PARTS)
    for order in tl.static_range(2, -1, -1):
        for index in tl.static_range(B_PARTS):
            if index <= order and order - index < A_PARTS:
                left, right = a_parts[order - index], b_parts[index]
                if UPCAST:
                    left, right = left.to(tl.float32), right.to(tl.float32)
                total = tl.dot(left, right, total)
    return total


@triton.jit
def _load_step(vectors_ptr: tl.tensor, first: tl.tensor, DIM: tl.constexpr, DEPTH: tl.constexpr) -> tl.tensor:
    """`DEPTH` dimensions of each vector, from the `first`."""
    depth = first + tl.arange(0, DEPTH)[None, :]
    if DIM % DEPTH == 0:
        values = tl.load(vectors_ptr[:, None] + depth)
    else:
        values = tl.load(vectors_ptr[:, None] + depth, mask=depth < DIM, other=0.0)
    return values


@triton.jit
def _dot_products(
    a_ptr: tl.tensor,
    b_ptr: tl.tensor,
    A_PARTS: tl.constexpr,
    B_PARTS: tl.constexpr,
    DIM: tl.constexpr,
    DEPTH: tl.constexpr,
    UPCAST: tl.constexpr,
) -> tl.tensor:
    """Of each vector in `a_ptr` with each in `b_ptr`. `a` has more parts: an H100 takes only it from registers.

    Tensor cores round towards zero, so a long sum drifts. Here they make short sums, which are then added up.
    """
    total = tl.zeros([a_ptr.shape[0], b_ptr.shape[0]], tl.float32)
    if A_PARTS > 1:
        for k in range(0, DIM, DEPTH):
            a, b = _load_step(a_ptr, k, DIM, DEPTH), tl.trans(_load_step(b_ptr, k, DIM, DEPTH))
            total += _add_product(tl.zeros_like(total), a, b, A_PARTS, B_PARTS, UPCAST)
    else:
        for start in range(0, DIM, _RUN):
            run = tl.zeros_like(total)
            for k in range(start, min(start + _RUN, DIM), DEPTH):
                a, b = _load_step(a_ptr, k, DIM, DEPTH), tl.trans(_load_step(b_ptr, k, DIM, DEPTH))
                run = _add_product(run, a, b, A_PARTS, B_PARTS, UPCAST)
            total += run
    return total


@triton.jit
def _tanh(x: tl.tensor) -> tl.tensor:
    """Near 0, where the exponentials would cancel, by its Taylor series."""
    square, exp = x * x, tl.exp(-2 * tl.abs(x))
    series = 1 + square * (-1 / 3 + square * (2 / 15 + square * (-17 / 315 + square * (62 / 2835))))
    return tl.where(square < 1 / 16, x * series, tl.where(x < 0, exp - 1, 1 - exp) / (1 + exp))


@kernel(aligned=("hidden_vectors", "layer_weight"))
def _logits_kernel(
    hidden: _Hidden,
    layer: _Layer,
    part: _Slice,
    DIM: tl.constexpr,
    DEPTH: tl.constexpr,
    HIDDEN_PARTS: tl.constexpr,
    WEIGHT_PARTS: tl.constexpr,
    UPCAST: tl.constexpr,
) -> None:
    tokens, vocabulary = part.tokens, part.vocabulary
    tile = tl.program_id(1) * _SHARED_TILES + tl.program_id(0) % _SHARED_TILES
    token = (tl.program_id(0) // _SHARED_TILES).to(tl.int64) * _TOKENS + tl.arange(0, _TOKENS)
    target = tl.load(part.target + token, mask=token < tokens, other=-1)
    live = (target >= 0) & (target < vocabulary)
    if (tile < part.tiles) & (tl.max(live.to(tl.int32), 0) != 0):
        # Places past either end repeat the last vector, so that the loop needs no masks.
        first = (part.first_tile + tile) * _ENTRIES
        entry, own = tl.minimum(first + tl.arange(0, _ENTRIES), vocabulary - 1), tl.minimum(token, tokens - 1)
        vector = own // hidden.length * hidden.row_stride + own % hidden.length * hidden.column_stride
        states_ptr = hidden.vectors + vector * DIM
        entries_ptr = layer.weight + entry.to(tl.int64) * DIM
        if WEIGHT_PARTS > HIDDEN_PARTS:
            logits = tl.trans(_dot_products(entries_ptr, states_ptr, WEIGHT_PARTS, HIDDEN_PARTS, DIM, DEPTH, UPCAST))
        else:
            logits = _dot_products(states_ptr, entries_ptr, HIDDEN_PARTS, WEIGHT_PARTS, DIM, DEPTH, UPCAST)

        if layer.bias is not None:
            logits += tl.load(layer.bias + entry).to(tl.float32)[None, :]
        logits *= layer.scale.to(tl.float32)
        softcap = layer.softcap.to(tl.float32)
        if softcap > 0:
            logits = _tanh(logits * (1 / softcap)) * softcap
        column = tl.arange(0, _ENTRIES)[None, :]
        logits = tl.where(column < vocabulary - first, logits, float("-inf"))
        # Loading the targets again takes fewer registers than keeping them through the loop.
        place = tl.load(part.target + own).to(tl.int32) - first
        chosen = tl.sum(tl.where(column == place[:, None], logits, 0.0), 1)
        tl.store(part.chosen + token, chosen, mask=live & (place >= 0) & (place < _ENTRIES))
        largest = tl.maximum(tl.max(logits, 1), LOWEST)
        total = tl.sum(tl.exp(logits - largest[:, None]), 1)
        tl.store(part.partials + tile * tokens + token, largest + tl.log(total), mask=token < tokens)


@kernel
def _merge_tiles_kernel(out_ptr: tl.tensor, part: _Slice, TOKENS: tl.constexpr, TILES: tl.constexpr) -> None:
    """`out` holds the log-sum-exp of the vocabulary so far, and after its last tile the loss."""
    tokens, vocabulary = part.tokens, part.vocabulary
    token = tl.program_id(0).to(tl.int64) * TOKENS + tl.arange(0, TOKENS)
    target = tl.load(part.target + token, mask=token < tokens, other=-1)
    live = (target >= 0) & (target < vocabulary)
    largest, total = tl.full([TOKENS], LOWEST, tl.float32), tl.zeros([TOKENS], tl.float32)
    if part.first_tile > 0:
        earlier = tl.load(out_ptr + token, mask=live, other=float("-inf"))
        largest, total = online_logsumexp(earlier[:, None], largest, total)
    base = 0
    while base < part.tiles:
        tile = base + tl.arange(0, TILES)[None, :]
        wanted = live[:, None] & (tile < part.tiles)
        partials = tl.load(part.partials + tile * tokens + token[:, None], mask=wanted, other=float("-inf"))
        largest, total = online_logsumexp(partials, largest, total)
        base += TILES
    if part.first_tile + part.tiles < tl.cdiv(vocabulary, _ENTRIES):
        result = largest + tl.log(total)
    else:
        loss = (largest - tl.load(part.chosen + token, mask=live, other=0.0)) + tl.log(total)
        result = tl.where(live & ((loss < 0) == 0), loss, 0.0)
    tl.debug_barrier()  # Several warps have read each of these places.
    tl.store(out_ptr + token, result, mask=token < tokens)


def _depth(*parts: int) -> int:
    """The dimensions in one step of the product: as many as fit in registers and shared memory."""
    depth = 64 if max(parts) == 1 else 32 if min(parts) < 3 else 16
    # NVIDIA's tensor cores read from shared memory only on sm_90 and sm_100. Others need both factors in registers.
    if is_nvidia() and triton.runtime.driver.active.get_current_target().arch // 10 not in (9, 10):
        return max(depth // 2, 16)
    return depth


def exceeds_tensor_memory(*dtypes: torch.dtype) -> bool:
    """On sm_100, Triton before 3.8 gives each product of parts its own tile of tensor memory, and five do not fit."""
    if not (is_nvidia() and triton.runtime.driver.active.get_current_target().arch // 10 == 10):
        return False
    is_old = tuple(map(int, triton.__version__.split(".")[:2])) < (3, 8)
    return is_old and torch.float32 in dtypes and torch.bfloat16 not in dtypes


def hidden_losses(hidden: Tensor, target: Tensor, layer: Any) -> Tensor:
    """As `ops/loss/hidden.py` defines it. The weight and bias are contiguous. `hidden` has strides of whole vectors."""
    (vocabulary, size), tokens = layer.weight.shape, target.numel()
    states = _Hidden(hidden, target.shape[1], hidden.stride(0) // size, hidden.stride(1) // size)
    layer = _Layer(layer.weight, layer.bias, layer.scale or 1.0, layer.softcap or 0.0)
    is_native = hidden.dtype == layer.weight.dtype != torch.float32
    hidden_parts, weight_parts = (1, 1) if is_native else (_PARTS[hidden.dtype], _PARTS[layer.weight.dtype])
    all_tiles = ceil_div(vocabulary, _ENTRIES.value)
    step = min(all_tiles, max(_MOST_PARTIALS // tokens, 1), _MOST_TILES)
    out, chosen = (new_buffer(target, *target.shape, dtype=torch.float32) for _ in range(2))
    partials, first = new_buffer(out, step, tokens, dtype=torch.float32), 0
    while first < all_tiles:
        part = _Slice(partials, chosen, target, tokens, vocabulary, first, min(step, all_tiles - first))
        grid = ceil_div(tokens, _TOKENS.value) * _SHARED_TILES.value, ceil_div(part.tiles, _SHARED_TILES.value)
        _logits_kernel[grid](
            *(states, layer, part),
            DIM=size,
            DEPTH=_depth(hidden_parts, weight_parts),
            HIDDEN_PARTS=hidden_parts,
            WEIGHT_PARTS=weight_parts,
            UPCAST=interpreted(),  # The interpreter gets bfloat16 products wrong.
            **launch_options(8, 255),
            **({"num_stages": 3} if is_nvidia() else {}),
        )
        _merge_tiles_kernel[(ceil_div(tokens, 32),)](out, part, TOKENS=32, TILES=64, **launch_options(4, 128))
        first += step
    return out
