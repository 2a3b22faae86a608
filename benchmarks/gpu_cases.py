"""The cases that `benchmarks.gpu` compares with numba, and those that it times. It starts this module for each step.

Each result is a line of JSON, appended to a file as soon as it is known. The first failure ends the process, since a
fault leaves CUDA unusable.
"""

import argparse
import faulthandler
import functools
import itertools
import json
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

import tgmetrics_gpu as tg
from benchmarks import corpora, error_rates, ids, models, run
from benchmarks.contest import OURS, timed
from benchmarks.gpu import BEGINS
from benchmarks.targets import Target

Record = dict[str, Any]
_CPU = torch.device("cpu")
_ANSWER = 64  # Tokens, after a thought.
_TENSOR_BLEU, _COPY, _BMM = "TensorBLEU", "a copy of the logits", "bmm + max"


class Size(NamedTuple):
    rows: int
    width: int
    form: str = "subwords"
    """`ids` has no tokenizer. `subwords` has one, and so have the others: `strings` for references as strings,
    `thought` for those with predictions that mostly think, and `degenerate` for rows that repeat the longest token."""

    def __str__(self) -> str:
        return f"{self.rows}x{self.width} {self.form}"


@functools.cache
def _sentences() -> tuple[Any, list[list[list[int]]]]:
    """A tokenizer, and the ids of the predictions' sentences and of the references'."""
    name, preds, refs = corpora.translations(quick=False)
    sides = preds, [row[0] for row in refs]
    tokenizer = corpora.subword_tokenizer(sides[1], real=name.startswith("WMT"))[1]
    tokenizer.add_tokens(["ab " * 42 + "ab"])  # As long as GPT-2's longest, which sizes the buffers.
    return tokenizer, [tokenizer([" " + text for text in side]).input_ids for side in sides]


def make_batch(size: Size) -> tuple[Record, list[Any]]:
    """The input options, and predictions and references on the CPU. Rows are half full or more."""
    if size.form == "ids":
        sides = [ids.padded(side, size.width, _CPU) for side in ids.make_rows(size.rows, size.width)]
        return {"pad_id": ids.PAD, "eos_id": ids.EOS}, sides
    (tokenizer, sentences), rows = _sentences(), range(size.rows)
    options, lengths = {"tokenizer": tokenizer}, [size.width - row * 7919 % (size.width // 2) for row in rows]

    def text(side: list[list[int]], row: int, length: int) -> list[int]:
        following = itertools.islice(itertools.cycle(side), 37 * row % len(side), None)
        return list(itertools.islice(itertools.chain.from_iterable(following), length))

    preds, refs = ([text(side, row, lengths[row]) for row in rows] for side in sentences)
    if size.form == "thought":
        options["answer_after"], marker = "</think>", tokenizer("</think>").input_ids
        preds, refs = [[*row[_ANSWER:], *marker, *row[:_ANSWER]] for row in preds], [row[:_ANSWER] for row in refs]
    if size.form == "degenerate":
        preds[0], refs[0], preds[-1] = ([len(tokenizer) - 1] * size.width for _ in range(3))
    pred_ids, ref_ids = (tokenizer.pad({"input_ids": side}, return_tensors="pt").input_ids for side in (preds, refs))
    return options, [pred_ids, tokenizer.batch_decode(refs) if size.form in ("strings", "thought") else ref_ids]


def _on(device: torch.device, batch: list[Any]) -> list[Any]:
    return [side.to(device) if isinstance(side, Tensor) else side for side in batch]


def _rows(metric: Any, *batch: Any) -> Any:
    return metric(*batch, reduction="none")


def _pairs(metric: Any, preds: Tensor, _refs: Any) -> Tensor:
    return tg.functional.pairwise(metric, preds.view(2, -1, preds.shape[1]))


def _three(**options: Any) -> Any:
    return tg.MetricCollection([tg.BLEUScore(**options), tg.ROUGEScore(**options), tg.CHRFScore(**options)])


def _lsum(**options: Any) -> Any:
    split = {"sentence_split": "punctuation"} if "tokenizer" in options else {"sentence_sep_ids": 5}
    return tg.ROUGEScore(rouge_keys="rougeLsum", **split, **options)


def _meteor(**options: Any) -> Any:
    return tg.METEORScore(stages=("exact", "stem") if "tokenizer" in options else None, **options)


_rouge_l = partial(tg.ROUGEScore, rouge_keys="rougeL")
# Many programs of one warp, wide ones that take several jobs each, and strips of several groups.
_OF_IDS = Size(8192, 32, "ids"), Size(512, 1024, "ids"), Size(4, 20_000, "ids")
_OF_TEXT = Size(512, 32), Size(32, 1024), Size(40, 2048, "strings"), Size(8, 256, "degenerate")
_COMPARED: list[tuple[str, Callable[..., Any], tuple[Size, ...], Callable[..., Any]]] = [
    ("BLEU", tg.BLEUScore, _OF_IDS + _OF_TEXT, _rows),
    ("ROUGE", tg.ROUGEScore, (*_OF_IDS, *_OF_TEXT, Size(4, 4096, "thought")), _rows),
    ("CER", tg.CharErrorRate, _OF_TEXT, _rows),
    ("BLEU, ROUGE and chrF", _three, _OF_TEXT, _rows),
    ("WER", tg.WordErrorRate, _OF_IDS, _rows),
    ("ROUGE-Lsum", _lsum, _OF_IDS + _OF_TEXT[:2], _rows),
    ("METEOR", _meteor, _OF_IDS + _OF_TEXT[:2], _rows),
    ("CIDEr", tg.CIDErScore, _OF_IDS, _rows),
    ("NIST", tg.NISTScore, _OF_IDS, _rows),
    ("SQuAD", tg.SQuADScore, _OF_IDS, _rows),
    ("Repetition", tg.RepetitionRate, _OF_IDS, _rows),
    ("Q-score", tg.QScore, _OF_TEXT[:2], _rows),
    ("All pairs of BLEU", tg.BLEUScore, (Size(512, 128, "ids"),), _pairs),
    (
        "All pairs of ROUGE-L",
        partial(_rouge_l, output="rougeL_fmeasure"),
        (Size(512, 128, "ids"), Size(64, 1500, "ids")),
        _pairs,
    ),
]


def _flat(scores: Any) -> Tensor:
    parts = scores.values() if isinstance(scores, dict) else [scores]
    return torch.cat([part.flatten() for part in parts]).cpu()


def compare(make: Callable[..., Any], size: Size, score: Callable[..., Any], device: torch.device) -> Record:
    """No tool sees a race in global memory, so the same batch is scored again and again."""
    options, batch = make_batch(size)
    wanted = _flat(score(make(backend="numba", **options), *batch))
    metric, batch = make(backend="torch" if device == _CPU else "auto", **options).to(device), _on(device, batch)
    first, repeats, start = _flat(score(metric, *batch)), 0, time.monotonic()
    torch.testing.assert_close(first, wanted, rtol=2e-6, atol=2e-6, equal_nan=True)
    while repeats < 2 or (device != _CPU and repeats < 200 and time.monotonic() < start + 1):
        metric.reset()
        torch.testing.assert_close(_flat(score(metric, *batch)), first, rtol=0, atol=0, equal_nan=True)
        repeats += 1
    return {"values": len(wanted), "equal_repeats": repeats}


class Tools(NamedTuple):
    """Calls that do the same work. A peer's function imports it, and returns its call."""

    ours: Callable[[], Any]
    peers: dict[str, Callable[[], Callable[[], Any]]]
    value: Callable[[], float] | None = None
    """Our score, which a peer that returns a float must give too."""


def _three_peers(preds: list[str], refs: list[list[str]]) -> ids.Call:
    """Gives ROUGE's value, as `ids.ours` does for the collection."""
    from fastchrf import pairwise_chrf

    bleu, rouge = ids.bleuscore_bleu(preds, refs), ids.rouge_score_rs_rouge(preds, refs)
    return lambda: (bleu(), pairwise_chrf([[pred] for pred in preds], refs), rouge())[-1]


_BLEU_PEER = "bleuscore", ids.bleuscore_bleu
_ROUGE_L_PEER = "rouge-score-rs", partial(ids.rouge_score_rs_rouge, keys=("rougeL",))
_CER_PEER = "rapidfuzz", lambda preds, refs: error_rates.rapidfuzz_rate(str.strip, preds, [ref for (ref,) in refs])


def _text_tools(make: Callable[..., Any], peer: tuple[str, Callable], size: Size, device: torch.device) -> Tools:
    options, batch = make_batch(size)
    metric, batch = make(**options).to(device), _on(device, batch)

    def strings(side: Any) -> list[str]:
        if size.form == "ids":
            return [" ".join(map(str, row[: row.index(ids.EOS)])) for row in side.tolist()]
        if isinstance(side, Tensor):
            side = options["tokenizer"].batch_decode(side.tolist(), skip_special_tokens=True)
        return [text.rpartition("</think>")[2] for text in side]

    def after_decoding(tool: Callable) -> Callable[[], Any]:
        tool(["a"], [["a"]])  # So that an absent peer is found now.
        return lambda: tool(strings(batch[0]), [[ref] for ref in strings(batch[1])])()

    def tensor_bleu() -> Callable[[], Any]:
        from rxlm.metrics.tensorbleu import tensor_sentence_bleu

        preds, refs = (side.masked_fill(side == ids.EOS, ids.PAD) for side in batch)
        return partial(tensor_sentence_bleu, preds, refs.unsqueeze(1), ids.PAD)

    on_cpu = make(backend="numba")
    peers = {
        f"decode + {peer[0]}": partial(after_decoding, peer[1]),
        f"decode + {OURS} on the CPU": partial(after_decoding, partial(ids.ours, on_cpu)),
    }
    if make is tg.BLEUScore and size.form == "ids":
        peers[_TENSOR_BLEU] = tensor_bleu
    return Tools(partial(_rows, metric, *batch), peers, ids.ours(metric, *batch))


def _perplexity_tools(size: Size, device: torch.device) -> Tools:
    logits = torch.randn(size.rows, size.width, 50_257, dtype=torch.bfloat16, device=device)
    labels, metric = torch.randint(50_257, logits.shape[:2], device=device), tg.Perplexity(shift=False).to(device)
    return Tools(
        partial(metric.update, logits, labels), {_COPY: lambda: partial(torch.empty_like(logits).copy_, logits)}
    )


def _matching_tools(size: Size, device: torch.device) -> Tools:
    preds, refs = (torch.randn(size.rows, size.width, 1024, dtype=torch.bfloat16, device=device) + 1 for _ in range(2))
    mask = (torch.arange(size.width) <= torch.linspace(size.width / 2, size.width, size.rows)[:, None]).to(device)
    return Tools(models.our_matching(preds, refs, mask), {_BMM: partial(models.bmm_and_max, preds, refs, mask)})


_bleu, _rouge_l_tools = partial(_text_tools, tg.BLEUScore, _BLEU_PEER), partial(_text_tools, _rouge_l, _ROUGE_L_PEER)
# Each with its target for an H100: the peer, the figure and its unit.
_TIMED: list[tuple[str, Callable[..., Tools], Size, tuple[str, float, str] | None]] = [
    ("BLEU", _bleu, Size(32, 128, "ids"), (OURS, 0.05, "ms")),
    ("BLEU", _bleu, Size(32, 128), (OURS, 0.12, "ms")),
    ("BLEU", _bleu, Size(256, 1024, "ids"), (_TENSOR_BLEU, 50, "x")),
    ("ROUGE-L", _rouge_l_tools, Size(256, 1024, "ids"), (OURS, 0.3, "ms")),
    ("Perplexity", _perplexity_tools, Size(4, 4096, "logits"), (_COPY, 90, "%")),
    ("BERTScore matching", _matching_tools, Size(512, 512, "embeddings"), (_BMM, 3, "x")),
    ("BLEU", _bleu, Size(32, 256, "ids"), None),
    ("BLEU", _bleu, Size(32, 128, "strings"), None),
    ("BLEU, ROUGE and chrF", partial(_text_tools, _three, ("three tools", _three_peers)), Size(32, 128), None),
    ("CER", partial(_text_tools, tg.CharErrorRate, _CER_PEER), Size(8, 256), None),
    ("BLEU", _bleu, Size(32, 1024), None),
    ("BLEU", _bleu, Size(40, 2048), None),
    ("BLEU", _bleu, Size(40, 2048, "strings"), None),
    ("ROUGE-L", _rouge_l_tools, Size(2, 8192), None),
    ("ROUGE-L", _rouge_l_tools, Size(4, 16_384, "thought"), None),
    ("BLEU", _bleu, Size(4096, 32, "ids"), None),
]


def _times(call: Callable[[], Any], device: torch.device, seconds: float) -> Record:
    """`seconds` is for a call among many in a row, as in training. `alone` is for one on an idle device."""
    call()
    alone = float(np.median([timed(call, device)[0] for _ in range(5)]))
    steps = int(np.clip(seconds / 10 / alone, 1, 200))
    turns = [timed(lambda: [call() is None for _ in range(steps)], device)[0] for _ in range(10 if steps > 1 else 3)]
    quantiles = (np.quantile(turns, [0.1, 0.5, 0.9]) / steps).tolist()
    return {"seconds": dict(zip(("p10", "p50", "p90"), quantiles, strict=True)), "alone": alone}


def time_calls(tools: Tools, target: Target | None, device: torch.device, seconds: float) -> Iterator[Record]:
    """A record for each tool, ours first. Then the target, if its peer ran."""
    times, value = {OURS: _times(tools.ours, device, seconds)}, tools.value and tools.value()
    yield {"tool": OURS, **times[OURS]}
    for tool, prepare in tools.peers.items():
        try:
            call = prepare()
            found, times[tool] = call(), _times(call, device, seconds)
        except Exception as error:  # A peer that is absent or broken must not cost the others.
            yield {"tool": tool, "skipped": repr(error)}
            continue
        agrees = abs(found - value) < 1e-5 if value is not None and isinstance(found, float) else None
        yield {"tool": tool, **times[tool], "agrees": agrees}
    if target and target.peer in times:
        result = {"tools": times}
        yield {"goal": target.goal, "unit": target.unit, "figure": target.figure(result), "met": target.is_met(result)}


def time_kernels(call: Callable[[], Any], device: torch.device, calls: int = 20) -> Record:
    """Each kernel's seconds in a call, and the device memory that a call takes. On the CPU, PyTorch's operations."""
    on_gpu = device.type == "cuda"
    activity, kind = (
        getattr(each, device.type.upper()) for each in (torch.profiler.ProfilerActivity, torch.autograd.DeviceType)
    )
    for _ in range(3):
        call()
    if on_gpu:
        torch.cuda.reset_peak_memory_stats()
    before, kernels = torch.cuda.memory_allocated() if on_gpu else 0, {}
    with torch.profiler.profile(activities=[activity]) as profile:
        timed(lambda: [call() is None for _ in range(calls)], device)
    for event in profile.events():
        if event.device_type == kind:
            kernels[event.name] = kernels.get(event.name, 0) + event.time_range.elapsed_us() / 1e6 / calls
    return {"kernels": kernels, "peak_bytes": torch.cuda.max_memory_allocated() - before if on_gpu else None}


def cases(kind: str, device: torch.device, quick: bool) -> Iterator[tuple[str, Size, Callable[[], Any]]]:
    """Each case's work and size, and a function that gives its records."""

    def sized(size: Size) -> Size:
        return size._replace(rows=4, width=96 if size.form == "thought" else 12) if quick else size

    if kind == "compare":
        for work, make, sizes, score in _COMPARED:
            for size in dict.fromkeys(map(sized, sizes)):
                yield work, size, lambda args=(make, size, score): [compare(*args, device)]
        return

    def records(tools: Callable[..., Tools], size: Size, target: Target | None) -> Any:
        if kind == "kernels":
            return [time_kernels(tools(size, device).ours, device, 1 if quick else 20)]
        return time_calls(tools(size, device), target, device, 0 if quick else 0.3)

    for work, tools, size, goal in _TIMED:
        yield work, sized(size), partial(records, tools, sized(size), goal and Target(work, *goal))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=["compare", "times", "kernels"])
    parser.add_argument("--device", type=torch.device, default="cuda")
    parser.add_argument("--out", type=Path, required=True, help="append the results to this file")
    parser.add_argument("--part", type=int, nargs=2, default=(0, 1), metavar=("I", "N"), help="every Nth metric")
    parser.add_argument("--skip", type=int, default=0, help="leave out this many cases at the start")
    parser.add_argument("--quick", action="store_true", help="tiny inputs")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", tg.ScoreWarning)
    warnings.simplefilter("error", tg.BackendWarning)  # PyTorch must not stand in for a kernel.

    def save(record: Record) -> None:
        print(line := json.dumps(record), flush=True)
        with arguments.out.open("a") as file:
            file.write(line + "\n")

    if arguments.kind == "times" and not arguments.skip:
        save({"machine": run.machine(arguments.device)})
    listed, (part, parts) = list(cases(arguments.kind, arguments.device, arguments.quick)), arguments.part
    works = list(dict.fromkeys(work for work, *_ in listed))[part::parts]
    for work, size, records in [case for case in listed if case[0] in works][arguments.skip :]:
        label = {"kind": arguments.kind, "work": work, "size": str(size)}
        print(BEGINS, work, size, flush=True)
        faulthandler.dump_traceback_later(120 if arguments.kind == "compare" else 45, exit=True)  # For a hung kernel.
        try:
            for record in records():
                save(label | record)
        except Exception as error:
            save(label | {"error": repr(error)})
            raise
    faulthandler.cancel_dump_traceback_later()


if __name__ == "__main__":
    main()
