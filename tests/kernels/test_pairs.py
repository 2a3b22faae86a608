"""What a call for all pairs asks of a GPU. Meta tensors refuse every wait but the one that is counted."""

import functools

import pytest
import torch

import tgmetrics_gpu as tg
from tests.cases import SUBWORDS
from tests.kernels.checks.compiler import launches
from tests.kernels.checks.events import count, empty, events
from tests.routes import META

IDS = {"pad_id": 0, "eos_id": 2}
KEEPING_EOS = {**SUBWORDS, "keep_eos": True}
METRICS = {
    "bleu": tg.BLEUScore,
    "rouge2": functools.partial(tg.ROUGEScore, output="rouge2_recall"),
    "rougeL": functools.partial(tg.ROUGEScore, output="rougeL_fmeasure"),
    "wer": tg.WordErrorRate,
    "cer": tg.CharErrorRate,
    "chrf": tg.CHRFScore,
    "chrf++": functools.partial(tg.CHRFScore, n_word_order=2),
}
ROUTES = [(name, SUBWORDS) for name in METRICS] + [(name, IDS) for name in list(METRICS)[:4]]


def events_of(function, size, separate):
    """With a mask and prompts of their own. A real call ends with one more, a wait for the counts of its warnings."""
    candidates, options = empty(4, size, 128), {"prompt_length": empty(4)}
    options["pred_mask"] = candidates > 0
    arguments = (candidates, empty(4, size // 2, 99))[: 1 + separate]
    return events(count(lambda: function(*arguments, **options))) + 1


@pytest.mark.parametrize("separate", [False, True])
@pytest.mark.parametrize(("name", "options"), [*ROUTES, ("bleu", KEEPING_EOS), ("wer", KEEPING_EOS)])
def test_events_are_few_and_do_not_grow_with_the_candidates(name, options, separate):
    function = functools.partial(tg.functional.pairwise, METRICS[name](backend="triton", **options))
    # A row without an answer keeps no EOS, and finding those rows takes three operations on each side.
    most = 40 + 6 * (options is KEEPING_EOS and separate)
    assert events_of(function, 4, separate) == events_of(function, 1024, separate) <= most


@pytest.mark.parametrize("options", [IDS, SUBWORDS])
def test_events_of_self_bleu(options):
    function = functools.partial(tg.functional.self_bleu, backend="triton", **options)
    assert events_of(function, 4, False) == events_of(function, 1024, False) <= 40


@pytest.mark.usefixtures("probed_binaries")
def test_the_probes_run_every_binary_that_a_call_runs():
    for name, options in ROUTES:
        for width in (9, 1025):
            for references in (None, empty(2, 1, 5)):
                tg.functional.pairwise(METRICS[name](backend="triton", **options), empty(2, 3, width), references)
    tg.functional.self_bleu(empty(2, 3, 9), backend="triton", **IDS)


def test_too_much_scratch_is_refused():
    metric, ids = METRICS["bleu"](backend="triton", **IDS), torch.empty(1, 2048, 8192, dtype=torch.int64, device=META)
    with launches(), pytest.raises(ValueError, match="limit is 4 GiB"):
        tg.functional.pairwise(metric, ids)
