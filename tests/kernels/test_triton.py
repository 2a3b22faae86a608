"""Two of the checks that stand in for a GPU: compilation, and no transfers. The third is in `interpreted/`."""

import random
import re

import pytest
import torch
import triton
import triton.language as tl
from triton.compiler import CompiledKernel

import tgmetrics_gpu as tg
from tests.cases import CASES
from tests.helpers import ROOT
from tests.kernels.checks.compiler import (
    META,
    TARGETS,
    assert_no_spills,
    keys_to_compile,
    launch_probes,
    launches,
    triton_primitives,
)
from tests.kernels.checks.events import run_changing_steps
from tests.kernels.checks.replay import without_plans
from tests.kernels.checks.targets import for_target
from tests.kernels.checks.transfers import operations_without_transfers
from tests.routes import ROUTES
from tgmetrics_gpu import ops
from tgmetrics_gpu.kernels.runtime import launch as launching
from tgmetrics_gpu.kernels.runtime.launch import Kernel, launch_options
from tgmetrics_gpu.ops.packing.pack import PackRule, RawRows
from tgmetrics_gpu.ops.runtime import probes

TRITON_PRIMITIVES = triton_primitives()
EACH_TARGET = [for_target(target) for target in TARGETS]
pytestmark = pytest.mark.usefixtures("sizes_read")


@pytest.mark.parametrize("target", EACH_TARGET)
@pytest.mark.parametrize("name", TRITON_PRIMITIVES)
def test_compiles_without_spills(name, target):
    with launches(target) as seen:
        launch_probes(name, keys_to_compile(name, target))
    assert_no_spills(seen)


@pytest.mark.parametrize("target", EACH_TARGET)
def test_packing_compiles_for_every_dtype(target):
    with launches(target) as seen:
        for name in ("int8", "uint8", "int16", "uint16", "int32", "uint32", "uint64"):
            ids = torch.empty(1, 1, 1, dtype=getattr(torch, name), device=META)
            ops.pack_rows("triton", RawRows(ids, (1, 1), 1, ids, rule=PackRule((2,), (0,))), 1)
    assert_no_spills(seen)


@pytest.mark.parametrize("dtype", probes.FLOATS, ids=str)
@pytest.mark.parametrize("target", EACH_TARGET)
def test_tensor_cores_and_wide_loads(target, dtype):
    logits, vectors = (torch.empty(2, 9, size, dtype=dtype, device=META) for size in (50_257, 768))
    labels = torch.empty(2, 9, dtype=torch.int64, device=META)
    with launches(target) as seen, without_plans():  # A function would replay the launches of the last target.
        tg.functional.perplexity(logits, labels, shift=True, backend="triton")
        tg.functional.bert_score_from_embeddings(
            vectors, vectors, pred_mask=labels, target_mask=labels, backend="triton"
        )
    assert_no_spills(seen)
    code = {launch.name: launch.compiled.asm.get("amdgcn") or " ".join(launch.instructions()) for launch in seen}
    assert re.search(r"LDG\S*\.128|load_dwordx4", code["_loss_kernel"])
    assert re.search(r"\b(HMMA|HGMMA|UTCHMMA|v_mfma)", code["_cosine_kernel"])


@pytest.mark.parametrize("backend", ["triton", "torch"])
def test_embeddings_and_hidden_states_transfer_nothing(backend):
    vectors, labels = torch.empty(2, 9, 16, device=META), torch.empty(2, 9, dtype=torch.int64, device=META)
    metric = tg.Perplexity(shift=True, backend=backend).to(META)

    def step():
        tg.functional.bert_score_from_embeddings(
            vectors, vectors, pred_mask=labels, target_weights=labels, backend=backend
        )
        metric.update_from_hidden(vectors, vectors[0], labels, bias=vectors[0, :, 0], softcap=30.0)

    with launches():
        step()  # Constants go to the device once.
    with launches() as seen:
        assert operations_without_transfers(step)
    assert bool(seen) == (backend == "triton")


def test_the_probes_launch_every_kernel():
    with launches() as seen:
        for name in TRITON_PRIMITIVES:
            launch_probes(name)
    sources = "".join(path.read_text() for path in (ROOT / "kernels").rglob("*.py"))
    assert len({launch.name for launch in seen}) == len(re.findall(r"def _\w+_kernel\(", sources))


@triton.jit
def _hoarding_kernel(values_ptr: tl.tensor, size: tl.int32, BLOCK: tl.constexpr):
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


@pytest.mark.parametrize(("target", "block"), [for_target("sm_90", 2**13), for_target("gfx942", 2**14)])
def test_a_planted_spill_is_found(target, block):
    with launches(target) as seen:
        _hoarding_kernel[(1,)](torch.empty(block, dtype=torch.int64, device=META), 9, block, **launch_options(1))
    with pytest.raises(AssertionError, match="spills"):
        assert_no_spills(seen)


def test_a_planted_fault_that_only_the_compiler_sees_is_found():
    with launches("sm_90"), pytest.raises(triton.CompilationError, match="total"):
        _retyping_kernel[(1,)](torch.empty(9, dtype=torch.int64, device=META), 9, **launch_options(1))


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
            metric(preds, target, reduction="none", **options)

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
    fused = backend == "triton" and not case.keeps_rows
    waits = case.read_backs
    if backend == "torch" and waits:  # It also reads each side's numbers of words, by each rule.
        waits += 2 * (1 + (case.name == "chrf++"))
    assert len(sizes_read) == (0 if fused else waits * (1 if case.keeps_rows else 3))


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
    step, sound = on_meta(CASES[0], "triton", True), ops.row_statistics.triton

    def faulty(counts, *rest):
        fault(counts.lengths)
        return sound(counts, *rest)

    monkeypatch.setattr(ops.row_statistics, "triton", faulty)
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


@pytest.mark.parametrize(("name", "most"), [("BLEU on ids", 12), ("ROUGE on ids", 12), ("Perplexity", 3)])
def test_changing_shapes_need_few_specialisations(name, most):
    with launches() as seen:
        run_changing_steps(ROUTES[f"{name}, 32x128"], 300)
    assert len({(launch.name, str(launch.constants), launch.types) for launch in seen}) <= most


def test_sizes_and_alignment_cause_no_compilation():
    with launches("sm_90") as seen:
        run_changing_steps(ROUTES["Perplexity, 32x128"], 50)
    assert len({id(launch.compiled) for launch in seen}) == 3


class _OnGpu(torch.Tensor):
    is_cuda = True


@pytest.mark.parametrize("is_known", [True, False], ids=["this-triton", "a-later-triton"])
def test_a_direct_launch_runs_what_triton_would_choose(monkeypatch, is_known):
    """Triton compiles for each launch, and the launch is recorded at the point where it would reach the driver."""
    direct = []

    def load(code):
        code.function = id(code)

    def note(x, y, z, stream, function, metadata, launch_metadata, enter_hook, exit_hook, *args):
        direct.append((function, (x, y, z), args))

    monkeypatch.setattr(launching, "_NEWEST_KNOWN", (99, 0) if is_known else (0, 0))
    monkeypatch.setattr(CompiledKernel, "_init_handles", load)
    monkeypatch.setattr(CompiledKernel, "run", staticmethod(note), raising=False)
    kernel = Kernel(_hoarding_kernel.fn, aligned=("values_ptr",))
    data = torch.zeros(9, dtype=torch.int64).as_subclass(_OnGpu)
    calls = [(data, 1, 64), (data, 2**20, 64), (data[1:], 16, 64), (data.int(), 1, 64), (data, 1, 32), (data, 3, 64)]
    with launches("sm_90") as seen:
        monkeypatch.setattr(kernel.jit, "warmup", lambda *args, grid, **options: chosen(*args, **options))

        def chosen(*args, **options):
            kernel.jit[(1,)](*args, **options)
            return seen[-1].compiled

        for values, size, block in calls:
            kernel[(5, 2)](values, size, BLOCK=block, **launch_options(4))
            function, grid, passed = direct[-1]
            assert function == id(chosen(values, size, BLOCK=block, **launch_options(4)))
            assert (grid, list(map(id, passed))) == ((5, 2, 1), list(map(id, (values, size, block))))
    assert len(kernel.ready) == 4
