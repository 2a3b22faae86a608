"""The error rates, TER, SQuAD's F1 and repetition on strings. Every tool splits the text itself.

The error rates use the first reference. SQuAD and repetition score the same sentences; SQuAD takes `tokenize="squad"`,
and must agree within 1e-5.
"""

from collections.abc import Iterator
from functools import partial
from statistics import fmean
from typing import Any

import torch

import tgmetrics_gpu as tg
from benchmarks import corpora
from benchmarks.contest import OURS, Contest
from benchmarks.ids import Call, ours


def _jiwer(name: str, preds: list[str], refs: list[str]) -> Call:
    import jiwer

    return partial(getattr(jiwer, name), refs, preds)


def rapidfuzz_rate(split: Any, preds: list[str], refs: list[str]) -> Call:
    from rapidfuzz.distance import Levenshtein

    def call() -> float:
        edits = length = 0
        for pred, ref in zip(map(split, preds), map(split, refs), strict=True):
            edits, length = edits + Levenshtein.distance(pred, ref), length + len(ref)
        return edits / length

    return call


def _sacrebleu_ter(preds: list[str], refs: list[list[str]]) -> Call:
    from sacrebleu import TER

    streams = list(zip(*refs, strict=True))
    return lambda: TER().corpus_score(preds, streams).score / 100


def _torchmetrics_squad(preds: list[str], refs: list[list[str]]) -> Call:
    from torchmetrics.functional.text import squad

    predictions = [{"prediction_text": text, "id": str(at)} for at, text in enumerate(preds)]
    answers = [{"answers": {"text": row}, "id": str(at)} for at, row in enumerate(refs)]
    return lambda: squad(predictions, answers)["f1"].item() / 100


def _trl(preds: list[str]) -> Call:
    from trl.rewards import get_repetition_penalty_reward

    penalty = get_repetition_penalty_reward(3, -1.0)
    return lambda: -fmean(penalty([text.split() for text in preds]))


def contests(device: torch.device, quick: bool) -> Iterator[Contest]:
    name, preds, refs = corpora.translations(quick)
    first = [row[0] for row in refs]
    for work, make, split in (("WER", tg.WordErrorRate, str.split), ("CER", tg.CharErrorRate, str.strip)):
        entries = {
            OURS: partial(ours, make().to(device), preds, first),
            "jiwer": partial(_jiwer, work.lower(), preds, first),
            "rapidfuzz in a loop": partial(rapidfuzz_rate, split, preds, first),
        }
        yield Contest(work, f"{name}, one reference", dict(entries))
    entries = {
        OURS: partial(ours, tg.TranslationEditRate().to(device), preds, refs),
        "sacrebleu": partial(_sacrebleu_ter, preds, refs),
    }
    yield Contest("TER", name, dict(entries))
    entries = {
        # The default rule keeps numbers apart that the SQuAD script would confuse.
        OURS: partial(ours, tg.SQuADScore(output="f1", tokenize="squad").to(device), preds, refs),
        "torchmetrics' squad": partial(_torchmetrics_squad, preds, refs),
    }
    yield Contest("SQuAD", name, dict(entries), tolerance=1e-5)  # torchmetrics adds rows up in float32.
    entries = {OURS: partial(ours, tg.RepetitionRate(tokenize="none").to(device), preds), "TRL": partial(_trl, preds)}
    yield Contest("Repetition", name, dict(entries))
