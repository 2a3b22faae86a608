"""Choosing a back end, and what happens when a kernel is wrong."""

import functools

import pytest
import torch
import torchmetrics

import tgmetrics_gpu as tg
from tests.conftest import NO_KERNELS
from tests.helpers import python, succeeds
from tgmetrics_gpu.cli import main
from tgmetrics_gpu.core import Scorer
from tgmetrics_gpu.core.counting import CountingScorer
from tgmetrics_gpu.ops import cpu
from tgmetrics_gpu.ops.runtime import dispatch

SOUND_LCS = cpu.lcs


@pytest.fixture(autouse=True)
def _first_use(monkeypatch):
    for name in ("_passed", "_failed", "_warned"):
        monkeypatch.setattr(dispatch, name, set())
    monkeypatch.delenv("TGMETRICS_BACKEND", raising=False)
    monkeypatch.setattr(CountingScorer, "read", Scorer.read)  # Small batches would not reach the primitives.


def recall(width=4, **options):
    options |= {"rouge_keys": "rougeL", "output": "rougeL_recall"}
    return tg.functional.rouge([list(range(width))], [[1, 0, 2, 3]], **options).item()


def off_by_one(pairs):
    return SOUND_LCS(pairs) + 1


def failing(error):
    def kernel(*args):
        raise error

    return kernel


def test_auto_checks_each_specialisation_once(monkeypatch):
    widths = []
    monkeypatch.setattr(cpu, "lcs", lambda pairs: widths.append(pairs.preds.width) or SOUND_LCS(pairs))
    state = torch.random.get_rng_state()
    assert [recall(4), recall(5), recall(2000)] == [0.75] * 3
    assert widths == [1134, 4, 5, 8302, 2000]  # A probe goes before the first short row, and the first long one.
    assert torch.random.get_rng_state().equal(state)


@pytest.mark.parametrize("kernel", [off_by_one, failing(RuntimeError("Failed to find C compiler"))])
def test_auto_warns_once_and_falls_back(monkeypatch, kernel):
    monkeypatch.setattr(cpu, "lcs", kernel)
    with pytest.warns(tg.BackendWarning, match="numba kernel `lcs` failed on cpu") as caught:
        assert [recall(), recall(), recall(2000)] == [0.75] * 3
    assert len(caught) == 1
    assert dispatch.backend_in_use("auto", torch.device("cpu")) == "numba (torch for lcs)"


@pytest.mark.parametrize("error", [torch.OutOfMemoryError("CUDA"), MemoryError(), RuntimeError("HIP: out of memory")])
def test_auto_does_not_hide_a_lack_of_memory(monkeypatch, error):
    with monkeypatch.context() as patch:
        patch.setattr(cpu, "lcs", failing(error))
        with pytest.raises(type(error)):
            recall()
    assert dispatch.backend_in_use("auto", torch.device("cpu")) == "numba"


def test_auto_runs_no_unchecked_kernel_during_graph_capture(monkeypatch):
    assert recall(4) == 0.75
    monkeypatch.setattr(dispatch, "capturing", lambda device: True)
    assert recall(5) == 0.75
    monkeypatch.setattr(cpu, "lcs", off_by_one)
    with pytest.warns(tg.BackendWarning, match="cannot be checked during a CUDA graph's capture"):
        assert recall(2000) == 0.75
    assert dispatch.backend_in_use("auto", torch.device("cpu")) == "numba"


def test_an_error_on_the_callers_input_leaves_the_kernel_on(monkeypatch):
    assert recall() == 0.75
    with monkeypatch.context() as patch:
        patch.setattr(cpu, "lcs", failing(RuntimeError("this input")))
        with pytest.raises(RuntimeError, match="this input"):
            recall()
    assert (recall(), dispatch.backend_in_use("auto", torch.device("cpu"))) == (0.75, "numba")


@pytest.mark.parametrize("step", ["upload", "launch", "read back"])
def test_a_forbidden_wait_during_the_check_leaves_the_kernel_on(monkeypatch, step):
    """This is the error of `torch.cuda.set_sync_debug_mode("error")`."""
    owner, name = {"upload": (dispatch, "copy_to"), "launch": (cpu, "lcs"), "read back": (dispatch, "agree")}[step]
    with monkeypatch.context() as patch:
        patch.setattr(owner, name, failing(RuntimeError("called a synchronizing CUDA operation")))
        with pytest.raises(RuntimeError, match="synchronizing"):
            recall()
    assert (recall(), dispatch.backend_in_use("auto", torch.device("cpu"))) == (0.75, "numba")


def test_a_distributed_tensor_turns_no_kernel_off(tmp_path):
    from torch.distributed.tensor import DTensor, Replicate, Shard, init_device_mesh

    torch.distributed.init_process_group("gloo", init_method=f"file://{tmp_path}/store", rank=0, world_size=1)
    try:
        ids, logits = torch.ones(1, 2, dtype=torch.int64), torch.zeros(1, 2, 3)
        mesh = init_device_mesh("cpu", (1,))
        for metric, preds, wanted in (tg.BLEUScore(pad_id=0, n_gram=1), ids, 1), (tg.Perplexity(shift=True), logits, 3):
            with pytest.raises(TypeError, match="`preds` is a DTensor.*full_tensor"):
                metric.update(DTensor.from_local(preds, mesh, [Shard(preds.ndim - 1)]), ids)
            assert metric(DTensor.from_local(preds, mesh, [Replicate()]), ids).item() == pytest.approx(wanted)
    finally:
        torch.distributed.destroy_process_group()
    assert dispatch.backend_in_use("auto", torch.device("cpu")) == "numba"


@pytest.mark.skipif(bool(NO_KERNELS), reason=str(NO_KERNELS))
@pytest.mark.parametrize("make", [tg.BLEUScore, tg.ROUGEScore])
def test_a_capture_at_width_1024_after_a_warm_up_at_32_records_the_kernel_or_warns(monkeypatch, make):
    """The real launchers on meta tensors, whose probes cannot be read and so are taken to pass."""
    from tests.kernels.checks.compiler import launches

    monkeypatch.setattr(dispatch, "resolve", lambda backend, device: "triton")
    monkeypatch.setattr(dispatch.Primitive, "check", lambda *args: None)
    metric = make(pad_id=0)

    def launched(width, is_capture):
        ids = torch.empty(4, width, dtype=torch.int64, device="meta")
        monkeypatch.setattr(dispatch, "capturing", lambda device: is_capture)
        with launches() as seen:
            metric.update(ids, ids)
        return len(seen)

    assert launched(32, False) == launched(32, True) > 0
    with pytest.warns(tg.BackendWarning, match="make the same call once with the same shapes"):
        launched(1024, True)
    assert launched(1024, False) == launched(1024, True) > 0


def test_a_kernel_that_is_wrong_for_one_dtype_is_caught_when_that_dtype_comes(monkeypatch):
    def ignores_int32_masks(raw, repeat):
        return sound(raw._replace(mask=None) if raw.key[1] == torch.int32 else raw, repeat)

    sound, ids = cpu.pack_rows, torch.tensor([[5, 6]])
    monkeypatch.setattr(cpu, "pack_rows", ignores_int32_masks)
    score = functools.partial(tg.functional.rouge, ids, ids, pad_id=0, output="rouge1_recall")
    assert score(pred_mask=ids == 5).item() == 0.5
    with pytest.warns(tg.BackendWarning, match="`pack_rows` failed"):
        assert score(pred_mask=(ids == 5).int()).item() == 0.5


def test_a_kernel_that_adds_wrongly_to_the_sums_is_caught(monkeypatch):
    sound = cpu.row_statistics
    monkeypatch.setattr(cpu, "row_statistics", lambda *arguments: sound(*arguments[:-1], None))
    metric = tg.NISTScore(n_gram=1, table=tg.NgramTable.fit([[1, 2]]))
    with pytest.warns(tg.BackendWarning, match="`row_statistics` failed"):
        metric.update([[1]], [[1]])
    assert metric.compute().item() == 1


@pytest.mark.parametrize("name", dispatch.PRIMITIVES)
def test_each_probe_has_the_key_that_it_was_made_for(name):
    primitive = dispatch.PRIMITIVES[name]
    for key in primitive.sample_keys:
        assert {(primitive.key(*args), primitive.empty(*args)) for args in primitive.probe(key)} == {(key, None)}


def test_a_named_back_end_runs_or_raises(monkeypatch):
    monkeypatch.setattr(cpu, "lcs", failing(RuntimeError("broken")))
    with pytest.raises(RuntimeError, match="broken"):
        recall(backend="numba")
    assert recall(backend="torch") == 0.75
    with pytest.raises((ValueError, ImportError), match="`backend='triton'` cannot"):
        recall(backend="triton")


def test_the_environment_sets_the_default(monkeypatch):
    monkeypatch.setattr(cpu, "lcs", off_by_one)
    monkeypatch.setenv("TGMETRICS_BACKEND", "numba")
    assert (recall(), recall(backend="torch")) == (1, 0.75)
    monkeypatch.setenv("TGMETRICS_BACKEND", "fast")
    with pytest.raises(ValueError, match="`TGMETRICS_BACKEND` must be one of"):
        recall()


def test_selfcheck(monkeypatch, capsys):
    assert main(["selfcheck", "--device", "cpu"]) == 0
    assert "FAILED" not in capsys.readouterr().out
    monkeypatch.setattr(cpu, "lcs", off_by_one)
    assert main(["selfcheck", "--device", "cpu"]) == 1
    assert [line.split()[1] for line in capsys.readouterr().out.splitlines() if "FAILED" in line] == ["lcs"]


def test_selfcheck_names_the_step_that_fails_though_no_metric_was_imported():
    program = """
from tgmetrics_gpu.cli import main
from tgmetrics_gpu.ops import cpu
from tgmetrics_gpu.ops.runtime.dispatch import PRIMITIVES
for name in PRIMITIVES.keys() - {"row_scores"}:
    PRIMITIVES[name].sample_keys = []
cpu.row_scores = lambda *args: PRIMITIVES["row_scores"].twin(*args) + ("nist" in args[2].name)
assert main(["selfcheck", "--device", "cpu"]) == 1
"""
    assert "FAILED for functional._nist._formula " in succeeds(python("-c", program))


def test_inside_a_compiled_step():
    metric = tg.ROUGEScore(pad_id=0, output="rougeL_recall")

    @torch.compile(backend="eager")
    def step(preds, target):
        metric.update(preds + 1, target)
        return tg.functional.bleu(preds + 1, target, pad_id=0, n_gram=1) + metric(preds + 1, target)

    assert step(torch.tensor([[0, 1]]), torch.tensor([[1, 3]])).item() == 1
    assert (metric.update_count, dispatch.backend_in_use("auto", torch.device("cpu"))) == (2, "numba")


def test_under_fullgraph_the_error_says_to_move_the_call_out():
    metric, ids = tg.BLEUScore(pad_id=0, n_gram=1), torch.tensor([[1, 2]])
    collection = torchmetrics.MetricCollection([metric.clone()])
    functions = (
        functools.partial(tg.functional.bleu, pad_id=0),
        lambda ids, _: tg.NgramTable.fit(ids, pad_id=0),
        lambda ids, _: tg.functional.bert_score_from_embeddings(ids[None].float(), ids[None].float()),
    )
    for call in (metric, metric.update, collection.update, *functions):
        torch.compiler.reset()
        with pytest.raises(RuntimeError, match="Return the ids or logits from the compiled function"):
            torch.compile(lambda ids, call=call: call(ids + 0, ids), backend="eager", fullgraph=True)(ids)
    assert not metric.update_count

    model = torch.nn.Embedding(3, 1)
    model.metric = metric
    compiled = torch.compile(model, backend="eager", fullgraph=True)
    assert compiled.metric(compiled(ids).isfinite()[..., 0].long(), ids).item() == 0.5


def test_the_compiler_traces_nothing_of_a_collection():
    collection, graphs = torchmetrics.MetricCollection({name: tg.BLEUScore(pad_id=0, n_gram=1) for name in "ab"}), []

    @torch.compile(backend=lambda graph, inputs: graphs.append(graph) or graph.forward)
    def step(preds, target):
        collection.reset()
        for ids in (preds, target):
            collection.update(ids, target)
        return collection.compute()

    assert step(torch.tensor([[1, 2]]), torch.tensor([[1, 3]])) == {"a": 0.75, "b": 0.75}
    assert not any("clone" in graph.code or "copy_" in graph.code for graph in graphs)


def test_threads_and_forked_children_get_the_same_score():
    program = """
import multiprocessing, torch, tgmetrics_gpu as tg
from concurrent.futures import ThreadPoolExecutor
torch.set_num_threads(2)
ids = torch.randint(20, (2, 512, 256), generator=torch.Generator().manual_seed(0))
def score(_):
    return tg.functional.bleu(*ids, pad_id=0, backend="numba").item()
first = score(0)
assert set(ThreadPoolExecutor(4).map(score, range(16))) == {first}
with multiprocessing.get_context("fork").Pool(2) as pool:
    assert pool.map_async(score, range(2)).get(120) == [first] * 2
"""
    succeeds(python("-c", program))
