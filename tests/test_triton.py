"""The three checks that stand in for a GPU: interpretation, compilation, and no transfers."""

import random
from pathlib import Path

import pytest
import torch

from tests.cases import CASES
from tests.helpers import ROOT, python, succeeds
from tests.triton_checks.transfers import operations_without_transfers
from tgmetrics_gpu import ops
from tgmetrics_gpu.inputs import texts
from tgmetrics_gpu.ops import backends
from tgmetrics_gpu.ops.pack import PackRule, RawRows

triton = pytest.importorskip("triton", reason="Triton has no wheel for this platform")
import triton.language as tl  # noqa: E402

from tests.triton_checks.compiler import TARGETS, assert_no_spills, launches  # noqa: E402
from tgmetrics_gpu.kernels.common import launch_options  # noqa: E402

META = torch.device("meta")
TRITON_PRIMITIVES = [name for name in backends.PRIMITIVES if backends.kernel_of(name, "triton", META)]


@pytest.mark.parametrize("name", sorted(path.name for path in (ROOT / "tests/interpreted").glob("test_*.py")))
def test_interpreted(name):
    path = Path("tests/interpreted", name)
    output = succeeds(python("-m", "pytest", "-q", "-p", "no:cacheprovider", path, env={"TRITON_INTERPRET": "1"}))
    assert "passed" in output
    assert "skipped" not in output


def launch_probes(name, widths):
    kernel = backends.kernel_of(name, "triton", META)
    for width in widths:
        for args in backends.PRIMITIVES[name].probe(width):
            kernel(*(arg.to(META) if hasattr(arg, "to") else arg for arg in args))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", TRITON_PRIMITIVES)
def test_compiles_without_spills(name, target):
    with launches(target) as seen:
        launch_probes(name, backends.PRIMITIVES[name].widths)
    assert_no_spills(seen)


@pytest.mark.parametrize("target", TARGETS)
def test_packing_compiles_for_every_dtype(target):
    with launches(target) as seen:
        for name in ("int8", "uint8", "int16", "uint16", "int32", "uint32", "uint64"):
            ids = torch.empty(1, 1, 1, dtype=getattr(torch, name), device=META)
            ops.pack_rows(RawRows(ids, (1,), 1, ids), PackRule((2,), (0,), False, False), "triton")
    assert_no_spills(seen)


@pytest.mark.parametrize("name", TRITON_PRIMITIVES)
def test_the_probes_run_the_specialisation_that_they_vouch_for(name):
    def specialisations(width):
        with launches() as seen:
            launch_probes(name, [width])
        return [(launch.name, launch.constants, launch.absent) for launch in seen]

    primitive = backends.PRIMITIVES[name]
    for width in {12, 20_000, *primitive.widths, *(width + 1 for width in primitive.widths)}:
        assert specialisations(width) == specialisations(primitive.width_class(width)), width


def test_the_probes_launch_every_kernel():
    with launches() as seen:
        for name in TRITON_PRIMITIVES:
            launch_probes(name, backends.PRIMITIVES[name].widths)
    sources = "".join(path.read_text() for path in (ROOT / "kernels").glob("*.py"))
    assert len({launch.name for launch in seen}) == sources.count("_kernel(\n")


@triton.jit
def _hoarding_kernel(values_ptr, size, BLOCK: tl.constexpr):
    values = tl.load(values_ptr + tl.arange(0, BLOCK))
    for _ in range(size):
        values = values * values + tl.sum(values, 0)
    tl.store(values_ptr + tl.arange(0, BLOCK), values)


@triton.jit
def _retyping_kernel(values_ptr, size):
    total = 0
    for at in range(size):
        total += tl.load(values_ptr + at)
    tl.store(values_ptr, total)


@pytest.mark.parametrize(("target", "block"), [("sm_90", 2**13), ("gfx942", 2**15)])
def test_a_planted_spill_is_found(target, block):
    with launches(target) as seen:
        _hoarding_kernel[(1,)](torch.empty(block, dtype=torch.int64, device=META), 9, block, **launch_options(1))
    with pytest.raises(AssertionError, match="spills"):
        assert_no_spills(seen)


def test_a_planted_fault_that_only_the_compiler_sees_is_found():
    with launches("sm_90"), pytest.raises(triton.CompilationError, match="total"):
        _retyping_kernel[(1,)](torch.empty(9, dtype=torch.int64, device=META), 9, **launch_options(1))


@pytest.fixture(autouse=True)
def sizes_read(monkeypatch):
    """Stands in for the one read-back that words are allowed, and lists its uses."""
    real, uses = texts.read_back, []

    def read_back(sizes):
        if not sizes.is_meta:
            return real(sizes)
        uses.append(sizes.shape)
        return [[50_000, 60, 20 << 32]] * len(sizes)

    monkeypatch.setattr(texts, "read_back", read_back)
    return uses


def on_meta(case, backend, extras):
    """One step of a metric, on a device from which nothing can be read."""
    metric = case.make(backend=backend)
    preds, target = (part.to(META) for part in case.batch(random.Random(0), 4))
    options = {}
    if extras:
        rows = torch.empty(4, dtype=torch.int64, device=META)
        options = {"sample_mask": rows, "sample_ids": rows, **case.batch_options(preds, target)}

    def step():
        metric.update(preds, target, **options)
        if not case.keeps_rows:
            metric(preds, target, **options)

    with launches():
        step()  # Constants go to the device once.
    return step


@pytest.mark.parametrize("extras", [False, True], ids=["plain", "every-option"])
@pytest.mark.parametrize("backend", ["triton", "torch"])
@pytest.mark.parametrize("case", [case for case in CASES if case.read_backs is not None], ids=str)
def test_updates_transfer_nothing(case, backend, extras, sizes_read):
    step = on_meta(case, backend, extras)
    sizes_read.clear()
    with launches() as seen:
        assert operations_without_transfers(step)
    assert bool(seen) == (backend == "triton")
    assert len(sizes_read) == case.read_backs * (1 if case.keeps_rows else 2)


@pytest.mark.parametrize(
    ("fault", "error"),
    [
        (lambda lengths: int(lengths.max()), "meta"),
        (lambda lengths: lengths[lengths > 0], "nonzero|meta|Meta"),
        (lambda lengths: lengths.cpu(), "meta"),
        (lambda lengths: torch.arange(3).to(lengths.device), "uploads"),
        (lambda lengths: torch.tensor([1, 2], device=lengths.device), "uploads"),
    ],
)
def test_a_planted_transfer_is_found(monkeypatch, fault, error):
    step, sound = on_meta(CASES[0], "triton", False), ops.match_ngrams

    def faulty(pairs, *rest):
        fault(pairs.preds.lengths)
        return sound(pairs, *rest)

    monkeypatch.setattr(ops, "match_ngrams", faulty)
    with launches(), pytest.raises((AssertionError, RuntimeError), match=error):
        operations_without_transfers(step)


@pytest.mark.parametrize("case", [case for case in CASES if case.read_backs is not None], ids=str)
def test_the_work_on_the_host_does_not_grow_with_the_rows(case):
    def work(rows):
        metric = case.make(backend="triton")
        batch = [part.to(META) for part in case.batch(random.Random(0), 4)]
        batch = [part.repeat(rows // 4, *[1] * (part.ndim - 1)) for part in batch]
        with launches() as seen:
            metric.update(*batch)
            return operations_without_transfers(lambda: metric.update(*batch)), len(seen)

    assert work(4) == work(4000)
