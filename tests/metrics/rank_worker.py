"""What each rank does in `test_ranks.py`. Prints its results as JSON."""

import datetime
import json
import random
import sys
import warnings

import torch
import torch.distributed as dist
from torch.utils.data import DistributedSampler

import tgmetrics_gpu as tg
from tests.cases import CASES, tiny_encoder
from tests.helpers import plain

ROWS = 23


def data(case):
    return case.batch(random.Random(5), ROWS)


def feed(metric, batch, rows, with_ids=False):
    for at in range(0, len(rows), 4):
        index = rows[at : at + 4]
        sides = [side[index] if isinstance(side, torch.Tensor) else [side[row] for row in index] for side in batch]
        metric.update(*sides, sample_ids=index if with_ids else None)
    return metric


def behind(metric):
    """The numbers from `details`, `per_sample`, `by_group` and `interval`, in one list."""
    groups = metric.by_group([row % 3 for row in range(ROWS)])
    results = [metric.details(), *metric.per_sample(), *groups.values(), *metric.interval(resamples=40)]
    tensors = [each for result in results for each in (result.values() if isinstance(result, dict) else [result])]
    return [number for tensor in tensors for number in tensor.flatten().tolist()]


def compared(rows_of_a, rows_of_b):
    """`tg.compare` of two systems, of which this rank has these rows."""
    case = next(case for case in CASES if case.name == "cider")
    preds, target = data(case)
    sides = ((preds, target), rows_of_a), ((preds.roll(1, 0), target), rows_of_b)
    return tg.compare(*(feed(case.make(), batch, list(rows), with_ids=True) for batch, rows in sides), resamples=40)


def scenarios(rank, world):
    for case in CASES:
        batch = data(case)
        for name, edges in {"uneven": [0, 17, 20][:world], "empty rank": [0, 0, 9][:world]}.items():
            metric = feed(case.make(), batch, list(range(*[*edges, ROWS][rank : rank + 2])))
            yield f"{case} {name}", plain(metric.compute())
        yield f"{case} again", plain(metric.compute())
        sampled = list(DistributedSampler(range(ROWS), world, rank, seed=1))
        metric = feed(case.make(), batch, sampled, with_ids=True)
        yield f"{case} sampler", plain(metric.compute())
        yield f"{case} behind", behind(metric)

    yield "compared", compared(DistributedSampler(range(ROWS), world, rank), [] if rank else range(ROWS))
    try:
        compared([rank], [0])
    except ValueError as error:
        yield "compared with other ids", "that the other lacks (ids: 1" in str(error)

    def rouge(**options):
        return tg.ROUGEScore(output="rouge1_fmeasure", **options)

    own = [([[1], [2]], [[1], [2]]), ([[3]], [[4]]), ([], [])][rank]
    metric = rouge()
    yield "forward", metric(*own).item()
    yield "two right, one wrong", metric.compute().item()
    if rank == 1:  # A cached result would keep the other ranks out of the next collective.
        metric.update([[3]], [[4]])
    yield "one rank went on", metric.compute().item()
    yield "on step", rouge(dist_sync_on_step=True)(*own).item()

    metric = rouge()
    for row in DistributedSampler(range(3), world, rank, shuffle=False):
        metric.update([[row]], [[0]], sample_ids=[row])
    yield "sampler repeats", metric.compute().item()

    for name, options in {
        "local": {"sync_on_compute": False},
        "group": {"process_group": dist.new_group([1])},
    }.items():
        metric = rouge(**options)
        metric.update([[1, 2, 3, 4]], [list(range(1, rank + 2))])
        yield name, metric.compute().item()

    metric = rouge()
    metric.update([[1]], [[] if rank == 0 else [1]])
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        metric.compute()
    yield "warnings", [str(warning.message)[:22] for warning in caught]

    try:
        (tg.BLEUScore(n_gram=2) if rank else tg.BLEUScore()).compute()
    except ValueError as error:
        yield "other settings", "other settings" in str(error)

    metric = rouge()
    metric.update(*[[[1]] if rank else ["a"]] * 2)
    try:
        metric.compute()
    except ValueError as error:
        yield "other unit", "scored as words and the rest as ids" in str(error)

    metric = tg.Perplexity(shift=False)
    metric.update(torch.zeros(1, 1, 4), [[4 if rank == 1 else 0]])
    try:
        metric.compute()
    except ValueError as error:
        yield "bad label", "outside the vocabulary" in str(error)

    metric = tg.Perplexity(shift=False)
    metric.update_from_log_probs([[2.0 if rank == 1 else -2.0]])
    try:
        metric.compute()
    except ValueError as error:
        yield "losses for log-probabilities", "above 0" in str(error)

    metric = rouge()
    metric.update([[1]], [[1]], sample_ids=None if rank == 1 else [rank])
    try:
        metric.per_sample()
    except ValueError as error:
        yield "a rank without ids", "1 row came without one" in str(error)

    metric = tg.CIDErScore()
    metric.update(*(own if rank == 0 else ([], [])), sample_ids=[] if rank else [7, 5])
    yield "ranks without rows", metric.per_sample()[0].tolist()
    try:
        metric.compute() if rank else metric.interval()
    except ValueError as error:
        yield "other calls", "in the same order" in str(error)

    model = torch.nn.Linear(2, 1)
    model.metric, model.encoder_inside = rouge(), tg.BERTScore(**tiny_encoder())
    model.metric.update(*own)
    parallel = torch.nn.parallel.DistributedDataParallel(model)
    for _ in range(2):  # The second step would find parameters that got no gradient.
        parallel(torch.ones(2)).backward()
    yield "inside DDP", model.metric.compute().item()


if __name__ == "__main__":
    rank, world = map(int, sys.argv[1:3])
    torch.set_num_threads(1)
    limit = datetime.timedelta(seconds=240)
    dist.init_process_group("gloo", init_method=f"file://{sys.argv[3]}", rank=rank, world_size=world, timeout=limit)
    print(json.dumps(dict(scenarios(rank, world))))
    dist.barrier()
    dist.destroy_process_group()
