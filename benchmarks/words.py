"""Word-level scores from strings and from subword ids. From ids, a peer's time includes decoding."""

import importlib.util
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

import tgmetrics_gpu as tg
from benchmarks import corpora
from benchmarks.contest import OURS, Contest
from benchmarks.ids import Call, bleuscore_bleu, ours, sacrebleu_bleu

_BLEU_PEERS: dict[str, Callable] = {"bleuscore": bleuscore_bleu, "sacrebleu": partial(sacrebleu_bleu, tokenize="13a")}


def after_decoding(peer: Callable, tokenizer: Any, preds: Tensor, refs: Tensor) -> Call:
    decode = partial(tokenizer.batch_decode, skip_special_tokens=True, clean_up_tokenization_spaces=False)
    peer(["a"], [["a"]])  # So that an absent peer is found now.

    def call() -> float:
        flat, slots = decode(refs.flatten(0, 1)), refs.shape[1]
        return peer(decode(preds), [flat[at : at + slots] for at in range(0, len(flat), slots)])()

    return call


def contests(device: torch.device, quick: bool) -> Iterator[Contest]:
    name, preds, refs = corpora.translations(quick)
    entries = {OURS: partial(ours, tg.BLEUScore().to(device), preds, refs)}
    peers = {tool: partial(peer, preds, refs) for tool, peer in _BLEU_PEERS.items()}
    yield Contest("BLEU on strings", name, {**entries, **peers})

    if importlib.util.find_spec("transformers") is None:
        print("skipped: BLEU from subword ids, because transformers is not installed")
        return
    flat = [ref for row in refs for ref in row]
    kind, tokenizer = corpora.subword_tokenizer(flat, real=name.startswith("WMT"))
    pred_ids, ref_ids = (tokenizer(side, padding=True, return_tensors="pt").input_ids for side in (preds, flat))
    batch = pred_ids.to(device), ref_ids.view(len(refs), -1, ref_ids.shape[1]).to(device)
    entries = {OURS: partial(ours, tg.BLEUScore(tokenizer=tokenizer), *batch)}
    peers = {f"decode + {tool}": partial(after_decoding, peer, tokenizer, *batch) for tool, peer in _BLEU_PEERS.items()}
    yield Contest(f"BLEU from {kind} ids", name, {**entries, **peers})
