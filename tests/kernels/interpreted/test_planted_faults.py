"""The interpreter check must fail on each kind of fault that it is there to find."""

import pytest
import torch
import triton
import triton.language as tl
from triton.runtime.errors import InterpreterError
from triton.runtime.interpreter import InterpreterBuilder

from tests.ops.alignment.checks import check_lcs
from tgmetrics_gpu.kernels.alignment import lcs


@triton.jit
def _copy_kernel(source_ptr, out_ptr, size, FAULT: tl.constexpr):
    at = tl.arange(0, 8)
    if FAULT == "load out of bounds":
        values = tl.load(source_ptr + at, mask=at <= size, other=0)
    elif FAULT == "masked load without `other`":
        values = tl.load(source_ptr + at, mask=at < size)
    else:
        values = tl.load(source_ptr + at, mask=at < size, other=0)
    tl.store(out_ptr + at, values, mask=at < size + (FAULT == "store out of bounds"))
    if FAULT != "load after a store with no barrier":
        tl.debug_barrier()
    tl.load(out_ptr + size - 1 - at, mask=at < size, other=0)


def _copy(fault):
    source, out = torch.arange(9)[:5], torch.zeros(9, dtype=torch.int64)[:5]
    _copy_kernel[(2 if "races" in fault else 1,)](source, out, 5, FAULT=fault)
    return out.tolist()


def test_the_sound_kernel_passes(engine):
    assert _copy("none") == [0, 1, 2, 3, 4]


@pytest.mark.parametrize(
    "fault",
    [
        "load out of bounds",
        "store out of bounds",
        "masked load without `other`",
        "load after a store with no barrier",
        "store races with another program",
    ],
)
def test_memory_faults_are_found(engine, fault):
    with pytest.raises(InterpreterError, match=fault):
        _copy(fault)


@triton.jit
def _low_halves_only(tokens, token):
    bits = tl.zeros(token.shape, tl.uint32)
    for bit in tl.static_range(32):
        bits |= (tokens[bit].to(tl.int32) == token.to(tl.int32)).to(tl.uint32) << bit
    return bits


def test_an_lcs_that_compares_32_bits_is_found(engine, monkeypatch):
    monkeypatch.setattr(lcs, "_equal_bits", _low_halves_only)
    check_lcs(engine, 20, "wide", batch=2, usual_width=1)
    with pytest.raises(AssertionError):
        check_lcs(engine, 20, "huge", batch=2, usual_width=1)


def test_a_table_that_is_filled_without_barriers_is_found(engine, monkeypatch):
    monkeypatch.setattr(InterpreterBuilder, "create_barrier", lambda self, *rest: None)
    with pytest.raises(InterpreterError, match="no barrier"):
        check_lcs(engine, 300, "wide", batch=1, ref_width=20)
