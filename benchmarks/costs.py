"""Costs that have no peer: kinds of call, the first call, growth, state and collections. See `--help`.

The kinds of call take 2,000 turns, and are compared by their medians. The time with added tokens is a mean over 400
updates. The host's time for a GPU is taken on meta tensors, with launches that do nothing.

For growth, rows are 64 ids wide, sentences of about twenty made-up words with two references, or 8 tokens of 1,000
logits. The row with 100 references comes in an update of its own. Times are medians of `reset`, `update` and `compute`.
State is what `state_dict` holds.

The first call is that of a new process on 32 rows, after `import`. It includes loading the back end and checking each
kernel against its twin. Cold, it also compiles.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import torch

import tgmetrics_gpu as tg
from benchmarks import contest, ids, report
from benchmarks.run import machine
from benchmarks.workloads import WORKLOADS, id_batch, text_batch
from tests import made_up

Row = dict[str, Any]
_FIRST_CALLS = ("BLEU on ids", "ROUGE on ids", "CIDEr on ids", "BLEU on strings", "Perplexity")


def _medians(calls: list[Callable[[], Any]], device: torch.device, turns: int) -> list[float]:
    """In ms. The calls take turns, and the first turn is a warm-up."""
    times = [[contest.timed(call, device)[0] * 1000 for call in calls] for _ in range(1 + turns)]
    return [median(column) for column in zip(*times[1:], strict=True)]


def time_first_call(name: str, device: torch.device) -> float:
    make, batch = WORKLOADS[name]
    inputs = batch(32, device)
    torch.zeros(1, device=device).sum().item()  # The device's own start is not ours.
    start = time.perf_counter()
    ids.ours(make().to(device), *inputs)()
    return time.perf_counter() - start


def first_calls(device: torch.device, quick: bool) -> Iterator[Row]:
    """Each is a new process. The first of two finds the compile caches empty."""

    def measure(name: str) -> Row:
        with tempfile.TemporaryDirectory() as cache:
            command = [sys.executable, "-m", "benchmarks.costs", f"--device={device}", f"--first-call={name}"]
            env = {**os.environ, "NUMBA_CACHE_DIR": cache, "TRITON_CACHE_DIR": cache}
            cold, warm = (float(subprocess.check_output(command, cwd=report.ROOT, env=env)) for _ in range(2))
        return {"first call": name, "cold, s": cold, "with the cache, s": warm}

    with ThreadPoolExecutor(max((os.cpu_count() or 1) // 3, 1)) as pool:
        yield from pool.map(measure, () if quick else _FIRST_CALLS)


def _state_bytes(metric: Any) -> int:
    metric.persistent(True)
    return sum(part.numel() * part.element_size() for part in metric.state_dict().values())


def growth(device: torch.device, quick: bool) -> Iterator[Row]:
    rows = 4 if quick else 4000
    for name, (make, batch) in list(WORKLOADS.items())[: 4 if quick else None]:
        batch = partial(id_batch, width=64) if batch is id_batch else batch
        batches = [batch(size, device) for size in (rows, 10 * rows)]
        small, large = _medians([ids.ours(make().to(device), *each) for each in batches], device, 1 if quick else 7)
        row = {"work": name, f"{rows:,} rows, ms": small, f"{10 * rows:,} rows, ms": large, "ratio": large / small}
        for column, options in (("state, bytes a row", {}), ("with `sample_ids`", {"sample_ids": range(rows)})):
            metric = make().to(device)
            empty = _state_bytes(metric)
            metric.update(*batches[0], **options)
            row[column] = (_state_bytes(metric) - empty) / rows
        yield row


def many_references(device: torch.device, quick: bool) -> Iterator[Row]:
    rows = 100 if quick else 20_000
    preds, target = id_batch(rows, device)

    def score(metric: Any, references: int) -> float:
        metric.reset()
        metric.update(preds[1:], target[1:])
        metric.update(preds[:1], target[None, :references])
        return float(metric.compute())

    for name in ("CIDEr on ids", "NIST on ids"):
        calls = [partial(score, WORKLOADS[name].make().to(device), references) for references in (1, 100)]
        even, uneven = _medians(calls, device, 1 if quick else 7)
        yield {f"{rows:,} rows": name, "one reference each, ms": even, "one row with 100, ms": uneven}


def kinds_of_call(device: torch.device, quick: bool) -> Iterator[Row]:
    batch, bare = id_batch(32, device, 32), {"pad_id": 0, "eos_id": 1}
    for name, make, function in (
        ("BLEU", tg.BLEUScore, tg.functional.bleu),
        ("ROUGE", tg.ROUGEScore, tg.functional.rouge),
    ):
        metric = make(**bare).to(device)
        ways = (metric.update, metric, partial(metric, reduction="none"), partial(function, **bare))
        update, *others = _medians([partial(way, *batch) for way in ways], device, 1 if quick else 2000)
        columns = ("a call, times that", 'with `reduction="none"`', "the function")
        ratios = {column: ms / update for column, ms in zip(columns, others, strict=True)}
        yield {"32x32 ids": name, "`update`, ms": update, **ratios}


def added_tokens(device: torch.device, quick: bool) -> Iterator[Row]:
    batch = [side % 300 for side in id_batch(32, device, 32)]
    counts, repeats, calls = (0, 6400), 1 if quick else 400, []
    for count in counts:
        tokenizer = made_up.train_tokenizer("byte-level", made_up.made_up_text(50)[0], 400)
        tokenizer.add_special_tokens([f"<{index}>" for index in range(count)])
        metric = tg.BLEUScore(tokenizer=tokenizer, pad_id=0, eos_id=1).to(device)
        # Many updates are timed as one, since a median would hide work that is done only now and then.
        calls.append(lambda metric=metric: [metric.update(*batch) for _ in range(repeats)])
    times = zip(counts, _medians(calls, device, 1 if quick else 7), strict=True)
    yield {"`update`": "BLEU with a tokenizer, 32x32"} | {f"{n:,} added tokens, ms": ms / repeats for n, ms in times}


def collections(device: torch.device, quick: bool) -> Iterator[Row]:
    batch = text_batch(4 if quick else 2000, device)
    members = {f"bleu{n}": partial(tg.BLEUScore, n_gram=n) for n in (1, 2, 3, 4)}
    together = tg.MetricCollection({name: make() for name, make in members.items()}).to(device)
    apart = [make().to(device) for make in members.values()]
    calls = [lambda: together.update(*batch), lambda: [metric.update(*batch) for metric in apart]]
    shared, separate = _medians(calls, device, 1 if quick else 15)
    yield {"`update`": "BLEU-1 to BLEU-4 on strings", "in one collection, ms": shared, "one by one, ms": separate}


def host_time(device: torch.device, quick: bool) -> Iterator[Row]:
    """Our own Python in a call for a GPU: on meta tensors, with launches that do nothing."""
    from tests.kernels.checks.replay import launches_that_do_nothing, without_plans

    ids, bare = torch.empty(32, 128, dtype=torch.int64, device="meta"), {"pad_id": 0, "eos_id": 1, "backend": "triton"}
    words = bare | {"tokenizer": made_up.train_tokenizer("byte-level", made_up.made_up_text(50)[0], 400)}
    three = tg.MetricCollection([make(**words) for make in (tg.BLEUScore, tg.ROUGEScore, tg.CHRFScore)])
    metrics = {"BLEU": tg.BLEUScore(**bare), "BLEU with a tokenizer": tg.BLEUScore(**words)}
    for name, metric in (metrics | {"BLEU, ROUGE and chrF": three}).items():
        call, turns = partial(metric, ids, ids), 1 if quick else 1000
        with launches_that_do_nothing():
            (replayed,) = _medians([call], torch.device("cpu"), turns)
            with without_plans():
                (usual,) = _medians([call], torch.device("cpu"), turns)
        times = {"replayed, ms": replayed, "by the usual path, ms": usual, "times that": usual / replayed}
        yield {"host's time for a call on 32x128 ids, without the launches": name, **times}


def main() -> None:
    parser = argparse.ArgumentParser(description="Measure kinds of call, growth, state and collections.")
    parser.add_argument("--device", default="cpu", help="where our inputs lie (default: cpu)")
    parser.add_argument("--out", type=Path, help="write the results to this JSON file")
    parser.add_argument("--quick", action="store_true", help="tiny inputs and no first calls, to see that it runs")
    parser.add_argument("--first-call", choices=WORKLOADS, metavar="WORK", help="print only this one's seconds")
    arguments = parser.parse_args()
    device = torch.empty(0, device=arguments.device).device
    if arguments.first_call:
        print(time_first_call(arguments.first_call, device))
        return
    measures = (kinds_of_call, host_time, added_tokens, growth, many_references, collections, first_calls)
    tables = [list(table(device, arguments.quick)) for table in measures]
    print(*report.tables(tables), sep="\n")
    if arguments.out:
        arguments.out.parent.mkdir(parents=True, exist_ok=True)
        arguments.out.write_text(json.dumps({"machine": machine(device), "tables": tables}, indent=1) + "\n")


if __name__ == "__main__":
    main()
