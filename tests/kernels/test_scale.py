"""What a call asks of a GPU at the sizes that language models write, with GPT-2's tokenizer."""

import os
import sys
from unittest import mock

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import tgmetrics_gpu as tg
from tests.helpers import pretrained_tokenizer
from tests.kernels.checks.compiler import META, launches
from tests.kernels.checks.events import empty
from tests.routes import ROUTES
from tgmetrics_gpu.ops.runtime import backends, dispatch, transfers

BYTES_PER_ID = 3  # English news has about 4.5 bytes in a token, and a third of a batch is padding.


def three(**options):
    return tg.MetricCollection([make(**options) for make in (tg.BLEUScore, tg.ROUGEScore, tg.CHRFScore)])


def rouge_l(**options):
    return tg.ROUGEScore(rouge_keys="rougeL", **options)


# The metric; the predictions' shape; the references; and the most events, waits, MiB and lines of Python.
BUDGETS = {
    "BLEU, bare ids": (tg.BLEUScore, (32, 256), "bare", 4, 0, 1, 130),
    "BLEU": (tg.BLEUScore, (32, 128), "ids", 4, 0, 24, 160),
    "BLEU, strings": (tg.BLEUScore, (32, 128), "strings", 5, 0, 24, 220),
    "BLEU, ROUGE and chrF": (three, (32, 128), "ids", 12, 0, 40, 350),
    "CER": (tg.CharErrorRate, (8, 256), "ids", 4, 0, 6, 160),
    "BLEU, long": (tg.BLEUScore, (32, 1024), "ids", 4, 0, 80, 160),
    "BLEU, large": (tg.BLEUScore, (40, 2048), "ids", 7, 1, 20, 300),
    "BLEU, large, strings": (tg.BLEUScore, (40, 2048), "strings", 8, 1, 20, 350),
    "ROUGE-L, long": (rouge_l, (2, 8192), "ids", 7, 1, 4, 300),
    "ROUGE-L, after a thought": (rouge_l, (4, 16384), "answers", 8, 1, 4, 350),
}


class Operations(TorchDispatchMode):
    """Counts uploads and PyTorch's operations on the device, and all memory that is allocated there."""

    events = bytes = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor) and result.is_meta and not function.is_view:
            self.events += "empty" not in str(function)
            self.bytes += result.nbytes
        return result


def lines_run_by(call):
    """Of the package's source. A plan's own lines are not among them, and `benchmarks.costs` times the whole."""
    lines, package = [], os.path.dirname(tg.__file__)

    def trace(frame, event, _):
        lines.extend([frame] * (event == "line"))
        return trace if frame.f_code.co_filename.startswith(package) else None

    sys.settrace(trace)
    try:
        call()
    finally:
        sys.settrace(None)
    return len(lines)


@pytest.mark.parametrize("name", BUDGETS)
def test_a_call_keeps_to_its_budget(name):
    make, (rows, width), references, *budget = BUDGETS[name]
    options = {} if references == "bare" else {"tokenizer": pretrained_tokenizer("openai-community/gpt2")}
    metric, waits, read_back = make(pad_id=50256, backend="triton", **options), [], transfers.read_back

    def call(width):
        words = {"strings": width, "answers": 64}.get(references)
        return metric(empty(rows, width), ["word " * words] * rows if words else empty(rows, width), reduction="none")

    def sizes_of_rows(running):
        if not running.is_meta:
            return read_back(running)
        waits.append(running)
        return torch.arange(1, len(running) + 1) * width * BYTES_PER_ID

    with launches() as seen, mock.patch.object(transfers, "read_back", sizes_of_rows):
        call(width)
        lines = lines_run_by(lambda: call(width - 3))
        seen.clear(), waits.clear()
        with Operations() as counted:
            call(width - 3)
    found = len(seen) + len(waits) + counted.events, len(waits), counted.bytes / 2**20, lines
    assert all(each <= most for each, most in zip(found, budget, strict=True)), found


@pytest.mark.parametrize("name", [name for name in ROUTES if name.endswith("32x128")])
def test_after_the_first_call_new_sizes_compile_at_most_once_more(name, monkeypatch, sizes_read):
    """The gate is told that meta tensors are a GPU's, and its checks only launch their kernels."""
    route = ROUTES[name]
    monkeypatch.setitem(backends._FASTEST, "meta", "triton")
    monkeypatch.setattr(dispatch, "_passed", set())
    monkeypatch.setattr(dispatch, "_other_sizes", {})
    monkeypatch.setattr(dispatch.Primitive, "check", launch_probe)
    backends.resolve.cache_clear()
    metric, binaries, stalls = route.metric(backend="auto", **route.options()), set(), 0
    try:
        for shape in (
            (2, 9),
            (32, 20),
            (32, 128),
            (4096, 16),
            (8, 700),
            (300, 300),
            (2, 9000),
            (64, 4000),
            (1, 30_000),
        ):
            with launches() as seen:
                metric(*route._replace(shape=shape).batch())
            stalls += not binaries.issuperset(launch.binary for launch in seen)
            binaries.update(launch.binary for launch in seen)
    finally:
        backends.resolve.cache_clear()
    assert binaries
    assert stalls <= 2


def launch_probe(primitive, kernel, device, key):
    for args in primitive.probe(key) if device == META else ():
        kernel(*dispatch.copy_to(META, args))
