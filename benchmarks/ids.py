"""BLEU, ROUGE and CIDEr on padded ids. Peers get the same rows as ready strings.

A size is rows by padded width. References have Zipf-distributed ids from a vocabulary of 32,000, and fill half to all
of the width. Predictions differ from them in about three tokens of ten. CIDEr must agree within 1e-5.
"""

from collections.abc import Callable, Iterator
from functools import partial
from statistics import fmean
from typing import Any

import numpy as np
import torch
from torch import Tensor

import tgmetrics_gpu as tg
from benchmarks.contest import OURS, Contest

Call = Callable[[], float]
SIZES = ((4096, 32), (512, 256), (128, 1024))
_GPU_SIZE = (256, 1024)
PAD, EOS = 0, 1
_ROUGE_KEYS = ("rouge1", "rouge2", "rougeL")


def make_rows(batch: int, width: int, vocabulary: int = 32_000) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Zipf-distributed references of half to full width, and predictions that differ in about 3 tokens of 10."""
    rng = np.random.default_rng(width)
    odds = 1 / np.arange(1, vocabulary - 1)
    words = rng.choice(np.arange(2, vocabulary), (2, batch, width), p=odds / odds.sum())
    refs = [row[:length] for row, length in zip(words[0], rng.integers(width // 2, width, batch), strict=True)]
    preds = []
    for ref, noise in zip(refs, words[1], strict=True):
        fate = rng.random(len(ref))
        preds.append(np.where(fate < 0.25, noise[: len(ref)], ref)[fate < 0.95])
    return preds, refs


def padded(rows: list[np.ndarray], width: int, device: torch.device) -> Tensor:
    ids = np.full((len(rows), width), PAD)
    for line, row in zip(ids, rows, strict=True):
        line[: len(row) + 1] = [*row, EOS]
    return torch.from_numpy(ids).to(device)


def ours(metric: Any, *batch: Any, steps: int = 1) -> Call:
    def call() -> float:
        metric.reset()
        for _ in range(steps):
            metric.update(*batch)
        result = metric.compute()
        if isinstance(result, dict):
            return fmean(float(value) for key, value in result.items() if key.endswith(("_fmeasure", "_f1", "q_score")))
        return float(result)

    return call


def sacrebleu_bleu(preds: list[str], refs: list[list[str]], tokenize: str = "none") -> Call:
    from sacrebleu import BLEU

    streams = list(zip(*refs, strict=True))
    # A new scorer each time, since its tokenizer remembers the lines that it has seen.
    return lambda: BLEU(tokenize=tokenize, force=True).corpus_score(preds, streams).score / 100


def bleuscore_bleu(preds: list[str], refs: list[list[str]]) -> Call:
    import bleuscore

    return lambda: bleuscore.compute(refs, preds, max_order=4, smooth=False, ref_len_method="closest")["bleu"]


def torchmetrics_bleu(preds: list[str], refs: list[list[str]]) -> Call:
    from torchmetrics.text import BLEUScore

    return ours(BLEUScore(), preds, refs)


def torchmetrics_rouge(preds: list[str], refs: list[list[str]]) -> Call:
    from torchmetrics.text import ROUGEScore

    return ours(ROUGEScore(rouge_keys=_ROUGE_KEYS), preds, refs)


def _mean_f(scores: list[dict[str, Any]]) -> float:
    return fmean(each.fmeasure for score in scores for each in score.values())


def rouge_score_rouge(preds: list[str], refs: list[list[str]]) -> Call:
    from rouge_score.rouge_scorer import RougeScorer

    scorer = RougeScorer(_ROUGE_KEYS)
    return lambda: _mean_f([scorer.score_multi(row, pred) for pred, row in zip(preds, refs, strict=True)])


def rouge_score_rs_rouge(preds: list[str], refs: list[list[str]], keys: tuple[str, ...] = _ROUGE_KEYS) -> Call:
    from rouge_score_rs import RougeScorer

    scorer, only = RougeScorer(list(keys)), [ref for (ref,) in refs]
    return lambda: _mean_f(scorer.score_batch(only, preds))


def pycocoevalcap_cider(preds: list[str], refs: list[list[str]]) -> Call:
    from pycocoevalcap.cider.cider import Cider

    truths, results = dict(enumerate(refs)), {index: [pred] for index, pred in enumerate(preds)}
    return lambda: float(Cider().compute_score(truths, results)[0])


_FIELDS: list[tuple[str, Callable, dict[str, Callable], float]] = [
    (
        "BLEU on ids",
        tg.BLEUScore,
        {"bleuscore": bleuscore_bleu, "sacrebleu": sacrebleu_bleu, "torchmetrics": torchmetrics_bleu},
        1e-6,
    ),
    (
        "ROUGE-1, 2 and L on ids",
        tg.ROUGEScore,
        {"rouge-score-rs": rouge_score_rs_rouge, "rouge_score": rouge_score_rouge, "torchmetrics": torchmetrics_rouge},
        1e-6,
    ),
    (
        "ROUGE-L on ids",
        partial(tg.ROUGEScore, rouge_keys="rougeL"),
        {"rouge-score-rs": partial(rouge_score_rs_rouge, keys=("rougeL",))},
        1e-6,
    ),
    ("CIDEr-D on ids", tg.CIDErScore, {"pycocoevalcap": pycocoevalcap_cider}, 1e-5),
]


def contests(device: torch.device, quick: bool) -> Iterator[Contest]:
    for work, metric, peers, tolerance in _FIELDS:
        sizes = [*(() if work.startswith("ROUGE-L") else SIZES), *[_GPU_SIZE] * (device.type == "cuda")]
        for batch, width in [(16, 24)] if quick else sizes:
            rows = make_rows(batch, width)
            tensors = [padded(side, width, device) for side in rows]
            preds, refs = ([" ".join(map(str, row)) for row in side] for side in rows)
            entries = {
                OURS: partial(ours, metric(pad_id=PAD, eos_id=EOS), *tensors),
                f"{OURS} (torch)": partial(ours, metric(pad_id=PAD, eos_id=EOS, backend="torch"), *tensors),
                **{name: partial(peer, preds, [[ref] for ref in refs]) for name, peer in peers.items()},
            }
            yield Contest(work, f"{batch}x{width}", dict(entries), tolerance)
