"""What only a real GPU can show. Tests that take the `engine` fixture run there too."""

import concurrent.futures
import random

import pytest
import torch
import torch.distributed as dist

import tgmetrics_gpu as tg
from tests.cases import CASES, SUBWORDS
from tests.helpers import plain
from tests.routes import ROUTES

pytestmark = pytest.mark.gpu
NEVER_WAIT = [case for case in CASES if case.read_backs == 0 or case.name in ("bleu-subwords", "chrf++")]
on_device = pytest.mark.parametrize("case", NEVER_WAIT, ids=str)


def batches(case):
    batch = case.batch(random.Random(0), 16)
    return batch, [side.cuda() for side in batch]


@on_device
def test_update_never_waits_for_the_device(case):
    metric, (host, device) = case.make(), batches(case)
    metric.update(*device)
    metric.reset()
    torch.cuda.set_sync_debug_mode("error")
    try:
        metric.update(*device)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert plain(metric.compute()) == pytest.approx(plain(case.call(*host)), rel=max(case.tolerance, 2e-7))


@pytest.mark.parametrize("case", [case for case in NEVER_WAIT if not case.keeps_rows], ids=str)
def test_update_in_a_cuda_graph(case):
    metric, (_, device) = case.make(), batches(case)
    static = [side[:8].clone() for side in device]
    metric.update(*static)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        metric.update(*static)
    metric.reset()
    for rows in (slice(8), slice(8, None)):
        for buffer, side in zip(static, device, strict=True):
            buffer.copy_(side[rows])
        graph.replay()
    assert plain(metric.compute()) == case.close_to(plain(case.call(*device)))


def route_batch(route, seed):
    generator = torch.Generator().manual_seed(seed)
    target = torch.randint(3, 250, (8, min(route.shape[1], 2048)), generator=generator)
    if route.takes_logits:
        return torch.randn(*target.shape, 250, generator=generator), target
    return target.masked_fill(torch.rand(target.shape, generator=generator) < 0.2, 0), target


@pytest.mark.parametrize("reduction", ["corpus", "none"])
@pytest.mark.filterwarnings("ignore::tgmetrics_gpu.ScoreWarning")  # Random ids make odd text.
@pytest.mark.parametrize("name", [name for name, route in ROUTES.items() if not route.waits])
def test_a_call_in_a_cuda_graph(name, reduction):
    route = ROUTES[name]
    metric, wanted = (route.metric(**route.options()) for _ in range(2))
    static = [side.cuda() for side in route_batch(route, 0)]
    metric(*static, reduction=reduction)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = metric(*static, reduction=reduction)
    metric.reset()
    for seed in (1, 2):
        for buffer, side in zip(static, batch := route_batch(route, seed), strict=True):
            buffer.copy_(side)
        graph.replay()
        torch.testing.assert_close(result, wanted(*batch, reduction=reduction), rtol=2e-5, atol=0, check_device=False)
    torch.testing.assert_close(metric.compute(), wanted.compute(), rtol=2e-5, atol=0, check_device=False)


@on_device
def test_nccl_from_a_metric_on_the_cpu(case, tmp_path):
    metric, (host, _) = case.make(), batches(case)
    metric.update(*host, sample_ids=range(16))
    dist.init_process_group("nccl", init_method=f"file://{tmp_path}/store", rank=0, world_size=1)
    try:
        assert plain(metric.compute()) == plain(case.call(*host))
    finally:
        dist.destroy_process_group()


def id_batch(rows, width):
    """Each prediction is its reference with about a quarter of the ids changed."""
    target, noise = torch.randint(2, 500, (2, rows, width), generator=torch.Generator().manual_seed(0)).cuda()
    return torch.where(noise % 4 == 0, noise, target), target


@pytest.mark.parametrize("make", [tg.BLEUScore, tg.ROUGEScore])
def test_long_rows_in_a_cuda_graph(make):
    metric, wanted = (make(pad_id=0, eos_id=1) for _ in range(2))
    preds, target = id_batch(8, 700)
    metric.update(preds, target)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        metric.update(preds, target)
    wanted.update(preds.cpu(), target.cpu())
    wanted.update(preds.copy_(preds.flip(0)).cpu(), target.cpu())
    graph.replay()
    assert plain(metric.compute()) == plain(wanted.compute())


@pytest.mark.parametrize("case", [case for case in CASES if case.name in ("bleu", "rouge", "perplexity")], ids=str)
def test_update_in_a_compiled_step(case):
    metric, (host, device) = case.make(), batches(case)

    @torch.compile
    def step(preds, target):
        metric.update(preds * 1, target + 0)
        return preds.sum()

    for rows in (slice(8), slice(8, None)):
        step(*(side[rows] for side in device))
    assert plain(metric.compute()) == case.close_to(plain(case.call(*host)))


def test_kernels_run_on_the_current_stream():
    metric, (preds, target) = tg.BLEUScore(pad_id=0, eos_id=1).cuda(), id_batch(32, 32)
    wanted, late = metric(preds, target).item(), torch.zeros_like(preds)
    metric.reset()
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**8)
        metric.update(late.copy_(preds), target)
        assert metric.compute().item() == wanted


def test_threads_replay_on_their_own_streams():
    metric, wanted = tg.BLEUScore(pad_id=0, eos_id=1).cuda(), tg.BLEUScore(pad_id=0, eos_id=1)
    batches = [id_batch(30 + nth, 100 + nth) for nth in range(4)]
    metric(*batches[0], reduction="none")
    metric.reset()
    torch.cuda.synchronize()

    def score(batch):
        with torch.cuda.stream(torch.cuda.Stream()):
            return [metric(*batch, reduction="none").cpu() for _ in range(50)]

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        results = list(pool.map(score, batches))
    for batch, found in zip(batches, results, strict=True):
        for values in found:
            torch.testing.assert_close(values, wanted(*(side.cpu() for side in batch), reduction="none"))
    assert metric._state.sums.tolist() == wanted._state.sums.tolist()


def test_strings_and_lists_go_up_without_a_wait():
    metric = tg.BLEUScore(**SUBWORDS).cuda()
    preds, options = id_batch(2, 20)[0] % 200, {"sample_mask": [1, 1], "prompt_length": [1, 2]}
    for mode in ("default", "error"):
        torch.cuda.set_sync_debug_mode(mode)
        try:
            for target in (["a cat", "a dog"], [[5, 6, 7], [8]]):
                metric.update(preds, target, **options)
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert metric.update_count == 4
