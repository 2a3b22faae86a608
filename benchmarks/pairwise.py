"""All pairs of a pool of candidates, as minimum Bayes risk decoding scores them, and self-BLEU.

A size is sources by candidates by references. A pool is one WMT22 sentence's translations, with 5% of the words dropped
and 20% replaced. Peers get strings, as we do, and every cell must agree.
"""

import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch

import tgmetrics_gpu as tg
from benchmarks import corpora
from benchmarks.contest import OURS, Contest

Pools = list[list[str]]
Scores = Callable[[], Any]
ONE_BY_ONE = "our BLEU with the others as references"


def make_pools(sources: int, size: int, quick: bool = False) -> Pools:
    """Stand-ins for a model's samples: a source's translations, with words dropped or replaced by the corpus's."""
    _, preds, refs = corpora.translations(quick)
    rng, words, pools = np.random.default_rng(0), " ".join(preds).split(), []
    by_length = np.argsort([len(pred) for pred in preds], kind="stable")
    for row in by_length[(np.arange(1, sources + 1) * len(preds)) // (sources + 1)]:
        versions, pool = [text.split() for text in (preds[row], *refs[row])], []
        for at in range(size):
            version = versions[at % len(versions)]
            draws = zip(version, rng.random(len(version)), rng.integers(len(words), size=len(version)), strict=True)
            pool.append(" ".join(word if odds > 0.25 else words[other] for word, odds, other in draws if odds > 0.05))
        pools.append(pool)
    return pools


def fastchrf_chrf(pools: Pools) -> Scores:
    from fastchrf import pairwise_chrf

    return lambda: np.array(pairwise_chrf(pools, pools)) / 100


def rapidfuzz_rouge_l(pools: Pools) -> Scores:
    from rapidfuzz.distance import LCSseq
    from rapidfuzz.process import cdist

    split = re.compile("[a-z0-9]+").findall

    def scores(pool: list[str]) -> np.ndarray:
        words = [split(text.lower()) for text in pool]
        common = cdist(words, words, scorer=LCSseq.similarity, workers=torch.get_num_threads())
        lengths = np.array(list(map(len, words)), np.float32)
        return common.astype(np.float32) * 2 / np.maximum(lengths[:, None] + lengths, 1)

    return lambda: np.stack(list(map(scores, pools)))


def rapidfuzz_wer(pools: Pools) -> Scores:
    from rapidfuzz.distance import Levenshtein
    from rapidfuzz.process import cdist

    def scores(pool: list[str]) -> np.ndarray:
        words = [text.split() for text in pool]
        edits = cdist(words, words, scorer=Levenshtein.distance, workers=torch.get_num_threads())
        return edits.astype(np.float32) / np.array([len(row) or 1 for row in words], np.float32)

    return lambda: np.stack(list(map(scores, pools)))


PEERS = {
    "chrF": ("fastchrf", fastchrf_chrf),
    "ROUGE-L": ("rapidfuzz", rapidfuzz_rouge_l),
    "WER": ("rapidfuzz", rapidfuzz_wer),
}


def bleu_of_each(device: torch.device, pools: Pools) -> Scores:
    preds = [text for pool in pools for text in pool]
    refs = [pool[:at] + pool[at + 1 :] for pool in pools for at in range(len(pool))]
    metric = tg.BLEUScore().to(device)
    return lambda: metric(preds, refs, reduction="none").view(len(pools), -1).cpu().numpy()


def our_pairs(metric: torch.nn.Module, pools: Pools) -> Scores:
    return lambda: tg.functional.pairwise(metric, pools).cpu().numpy()


def our_self_bleu(device: torch.device, pools: Pools) -> Scores:
    def scores() -> np.ndarray:
        with device:
            return tg.functional.self_bleu(pools).cpu().numpy()

    return scores


def _one_value(scores: Scores) -> Callable[[], float]:
    return lambda: float(scores().flat[1])


def _contest(work: str, size: str, ours: Scores, peer: str, make_peer: Callable[[], Scores]) -> Contest:
    """The peer's whole result is compared with ours. A timed call then gives just one of its values."""

    def checked() -> Callable[[], float]:
        theirs = make_peer()
        np.testing.assert_allclose(ours(), theirs(), rtol=0, atol=1e-6, err_msg=f"{work} differs from {peer}")
        return _one_value(theirs)

    return Contest(work, size, {OURS: partial(_one_value, ours), peer: checked})


def contests(device: torch.device, quick: bool) -> Iterator[Contest]:
    # Like the peer, this rule drops letters outside ASCII.
    rouge_l = tg.ROUGEScore(output="rougeL_fmeasure", tokenize="rouge")
    metrics = {"chrF": tg.CHRFScore(), "ROUGE-L": rouge_l, "WER": tg.WordErrorRate()}
    sources, size = (2, 4) if quick else (4, 256)
    pools = make_pools(sources, size, quick)
    for name, (peer, make_peer) in PEERS.items():
        ours = our_pairs(metrics[name].to(device), pools)
        yield _contest(f"All pairs of {name}", f"{sources}x{size}x{size}", ours, peer, partial(make_peer, pools))
    ours = our_self_bleu(device, pools)
    yield _contest("Self-BLEU", f"{sources}x{size}", ours, ONE_BY_ONE, partial(bleu_of_each, device, pools))

    if not quick:  # For the peak memory of one large pool.
        pools = make_pools(1, 1024)
        for name, metric in (metrics | {"BLEU": tg.BLEUScore().to(device)}).items():
            yield Contest(f"All pairs of {name}", "1x1024x1024", {OURS: partial(_one_value, our_pairs(metric, pools))})
