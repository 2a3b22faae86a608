"""A probe vouches for a call only if it runs every binary that the call runs."""

import itertools
import re

import pytest
import torch

import tgmetrics_gpu as tg
from tests.cases import CASES
from tests.kernels.checks.events import empty
from tests.routes import META, ROUTES

WIDTHS = (1, 32, 33, 128, 129, 256, 257, 513, 1024, 1025, 2048, 2049, 4096, 4097, 8192, 8193, 20_000)


pytestmark = pytest.mark.usefixtures("probed_binaries")


@pytest.mark.parametrize("name", ["bleu", "rouge", "cider-table", "bleu-subwords", "chrf++", "lsum", "meteor", "q-ids"])
def test_widths(name):
    (case,) = (case for case in CASES if case.name == name)
    for width in WIDTHS:
        case.make(backend="triton")(empty(2, width), empty(2, 3, width // 2 + 1))


@pytest.mark.parametrize("metric", [tg.WordErrorRate, tg.SQuADScore, tg.RepetitionRate])
def test_widths_with_one_reference(metric):
    for width in WIDTHS[:10]:
        metric(pad_id=0, backend="triton")(empty(2, width), empty(2, width // 2 + 1))


def test_lists_with_a_few_long_rows():
    with META:
        tg.ROUGEScore(backend="triton").update(*[[[1] * 3] * 300 + [[1] * 200, [1] * 9000]] * 2)


@pytest.mark.parametrize("name", [name for name in ROUTES if not re.search("Perplexity|Bits|piece|METEOR with", name)])
def test_dtypes_and_masks(name):
    route = ROUTES[name]
    metric, (rows, width) = route.metric(backend="triton", **route.options()), route.shape
    for ids, mask in itertools.product((torch.int64, torch.int32, torch.uint16), (torch.bool, torch.int64)):
        preds, target = empty(rows, width, dtype=ids), empty(rows, width)
        options = {"pred_mask": preds.to(mask), "target_mask": preds.to(mask), "sample_mask": empty(rows, dtype=mask)}
        for chosen in ({}, *({option: value} for option, value in options.items()), options):
            metric.update(preds, target, **chosen)
        metric(preds, target, prompt_length=empty(rows, dtype=torch.int32), reduction="none")


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
def test_logits_and_embeddings(dtype):
    metric = tg.Perplexity(shift=True, backend="triton")
    for logits in (empty(2, 9, 50_257, dtype=dtype), empty(2, 64, 9, dtype=dtype).mT):
        metric(logits, empty(2, 9, dtype=torch.int32), attention_mask=empty(2, 9), sample_mask=empty(2) > 0)
    for other in (torch.float32, torch.bfloat16):
        hidden, weight = empty(2, 10, 72, dtype=dtype)[:, 1:], empty(50_257, 72, dtype=other)
        for bias in (None, weight[:, 0]):
            metric.update_from_hidden(hidden, weight, empty(2, 9), bias=bias, logit_scale=2, softcap=30)
    for size, length, masks in itertools.product((768, 1024), (9, 200), ((), ("pred",), ("pred", "target"))):
        vectors, options = empty(2, length, size, dtype=dtype), {f"{side}_mask": empty(2, length) for side in masks}
        tg.functional.bert_score_from_embeddings(vectors, vectors, backend="triton", **options)
        options |= {f"{side}_weights": vectors[..., 0] for side in masks} | {"sample_mask": empty(2)}
        tg.functional.bert_score_from_embeddings(
            vectors, vectors, baseline=(0, 0, 0), reduction="none", backend="triton", **options
        )
