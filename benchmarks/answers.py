"""Answer match, on sentences that end in a boxed number.

The peer that is a regular expression handles nothing but such sentences.
"""

import random
import re
from collections.abc import Iterator
from functools import partial
from statistics import fmean

import torch

import tgmetrics_gpu as tg
from benchmarks import corpora
from benchmarks.contest import OURS, Contest
from benchmarks.ids import Call, ours

_BOXED = re.compile(r"\\boxed\{([^}]*)\}")


def _math_verify(preds: list[str], golds: list[str]) -> Call:
    from math_verify import parse, verify

    return lambda: fmean(verify(parse(gold), parse(pred)) for pred, gold in zip(preds, golds, strict=True))


def _by_regex(preds: list[str], golds: list[str]) -> Call:
    """What many training scripts do. It knows only boxed integers, and no thought."""
    pairs = list(zip(preds, golds, strict=True))
    return lambda: fmean(_BOXED.findall(pred)[-1].replace(",", "") == gold for pred, gold in pairs)


def contests(device: torch.device, quick: bool) -> Iterator[Contest]:
    rng, (_, sentences, _) = random.Random(0), corpora.translations(quick)
    for rows in (8,) if quick else (8, 1024):
        golds = [rng.randrange(100_000) for _ in range(rows)]
        preds = [
            f"{' '.join(rng.sample(sentences, 8))}\nSo $\\boxed{{{gold + rng.randrange(2):,}}}$." for gold in golds
        ]
        batch = preds, list(map(str, golds))
        entries = {
            OURS: partial(ours, tg.AnswerMatch().to(device), *batch),
            "math-verify": partial(_math_verify, *batch),
            "a regular expression in a loop": partial(_by_regex, *batch),
        }
        yield Contest("Answer match", f"{rows} responses of 8 sentences", dict(entries))
