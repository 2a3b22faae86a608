"""What a training loop pays at each step: many updates in a row, and one `compute`. Times are for one step.

A run is 200 updates (for perplexity, 20). The peer copies each batch to the host and makes strings of it, or decodes
it. A copy of the logits moves each byte twice, so perplexity's share of its bandwidth is the copy's time over twice
ours.
"""

import importlib.util
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

import tgmetrics_gpu as tg
from benchmarks import corpora, ids
from benchmarks.contest import OURS, Contest
from benchmarks.ids import Call
from benchmarks.words import after_decoding
from tests import made_up

COPY = "a copy of the logits"
_FIELDS: list[tuple[str, Any, str, Callable]] = [
    ("BLEU", tg.BLEUScore, "bleuscore", ids.bleuscore_bleu),
    ("ROUGE-1, 2 and L", tg.ROUGEScore, "rouge-score-rs", ids.rouge_score_rs_rouge),
]


def _through_strings(peer: Callable, steps: int, *batch: Tensor) -> Call:
    """At each step the ids go to the host, and are spelled as numbers."""
    peer(["a"], [["a"]])  # So that an absent peer is found now.

    def step() -> float:
        preds, refs = ([" ".join(map(str, row[: row.index(ids.EOS)])) for row in side.tolist()] for side in batch)
        return peer(preds, [[ref] for ref in refs])()

    return lambda: [step() for _ in range(steps)][-1]


def _copies(steps: int, logits: Tensor) -> Call:
    copy = torch.empty_like(logits)
    return lambda: float(len([copy.copy_(logits) for _ in range(steps)]))


def _decoding(peer: Callable, steps: int, tokenizer: Any, *batch: Tensor) -> Call:
    step = after_decoding(peer, tokenizer, *batch)
    return lambda: [step() for _ in range(steps)][-1]


def _with_tokenizer(device: torch.device, steps: int) -> Iterator[Contest]:
    if importlib.util.find_spec("transformers") is None:
        print("skipped: updates with a tokenizer, because transformers is not installed")
        return
    preds, refs = made_up.made_up_text(2000, references=1)
    texts = preds, [ref for (ref,) in refs]
    tokenizer = corpora.subword_tokenizer(texts[1], real=False)[1]
    pred_ids, ref_ids = (tokenizer(side[:32], padding=True, return_tensors="pt").input_ids for side in texts)
    batch = pred_ids.to(device), ref_ids[:, None].to(device)
    for name, metric, tool, peer in _FIELDS:
        entries = {
            OURS: partial(ids.ours, metric(tokenizer=tokenizer), *batch, steps=steps),
            f"decode + {tool}": partial(_decoding, peer, steps, tokenizer, *batch),
        }
        yield Contest(f"One update of {name} with a tokenizer", "32 made-up sentences", dict(entries), steps=steps)


def contests(device: torch.device, quick: bool) -> Iterator[Contest]:
    steps = 2 if quick else 200
    for name, metric, tool, peer in _FIELDS:
        for width in (32,) if quick else (32, 128):
            batch = [ids.padded(side, width, device) for side in ids.make_rows(32, width)]
            entries = {
                OURS: partial(ids.ours, metric(pad_id=ids.PAD, eos_id=ids.EOS), *batch, steps=steps),
                f"to strings + {tool}": partial(_through_strings, peer, steps, *batch),
            }
            yield Contest(f"One update of {name}", f"32x{width}", dict(entries), steps=steps)
    yield from _with_tokenizer(device, steps)

    if device.type == "cuda":
        steps = 2 if quick else 20
        for tokens, dtype in [(8, torch.float32)] if quick else [(4096, torch.float32), (16_384, torch.bfloat16)]:
            logits = torch.randn(4, tokens // 4, 50_257, dtype=dtype, device=device)
            labels = torch.randint(50_257, logits.shape[:2], device=device)
            entries = {
                OURS: partial(ids.ours, tg.Perplexity(shift=False), logits, labels, steps=steps),
                COPY: partial(_copies, steps, logits),
            }
            size = f"{tokens}x50,257 {str(dtype)[6:]}"
            yield Contest("One update of perplexity", size, dict(entries), other_values=(COPY,), steps=steps)
