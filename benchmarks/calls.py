"""Rewards, other scripts, long rows and other inputs, beside the tool that suits each best. Run with `--one-thread`.

Every tool has one thread. A reward's time is for one call, and each call gets other rows, which its peer scores in a
loop. The plain Python function for answer match compares the last number's value. RapidFuzz's time includes splitting,
and its `score_hint` is just above the true distance. No stem is kept from one call to the next.
"""

import importlib.util
import random
import re
import string
from collections import Counter
from collections.abc import Callable, Iterator
from fractions import Fraction
from functools import partial
from statistics import fmean
from typing import Any

import torch
from torch.nn.functional import cross_entropy

import tgmetrics_gpu as tg
from benchmarks import corpora, ids
from benchmarks.contest import OURS, Contest
from benchmarks.ids import Call, ours
from tgmetrics_gpu import sweep
from tgmetrics_gpu.integrations import reward_function

RAPIDFUZZ, PYTHON, FROM_THE_END = "rapidfuzz in a loop", "plain Python", "decoding from the last marker on"
ONE_CALL = "the same rows in one call of ours"
RowScore = Callable[[Any, Any], float]
_NO_PUNCTUATION, _ARTICLES = str.maketrans("", "", string.punctuation), re.compile(r"\b(?:a|an|the)\b")
_NUMBER, _TAGGED = re.compile(r"-?\d[\d,]*(?:\.\d+)?"), re.compile("<answer>(.*?)</answer>")
# bleuscore smooths in another way.
UNSMOOTHED: dict[str, Any] = {"smooth_method": "none", "effective_order": False}


# Each peer is a function that imports its tool, and returns one that scores a prediction against a reference.


def bleuscore() -> RowScore:
    from bleuscore import compute

    return lambda pred, ref: compute([[ref]], [pred], max_order=4, smooth=False)["bleu"]


def rouge_score_rs(*keys: str, **options: Any) -> RowScore:
    from rouge_score_rs import RougeScorer

    score = RougeScorer(list(keys), **options).score
    return lambda pred, ref: score(ref, pred)[keys[-1]].fmeasure


def rapidfuzz_rouge_l(split: Callable[[Any], Any] | None = None) -> RowScore:
    from rapidfuzz.distance.LCSseq import similarity

    def score(pred: Any, ref: Any) -> float:
        return 2 * similarity(pred, ref) / (len(pred) + len(ref) or 1)

    return score if split is None else lambda pred, ref: score(split(pred), split(ref))


def plain_squad() -> RowScore:
    def score(pred: str, ref: str) -> float:
        words, gold = (_ARTICLES.sub(" ", text.lower().translate(_NO_PUNCTUATION)).split() for text in (pred, ref))
        return 2 * sum((Counter(words) & Counter(gold)).values()) / (len(words) + len(gold)) if gold else not words

    return score


def plain_answer_match() -> RowScore:
    """The last number in the response, by its value."""

    def score(pred: str, gold: str) -> float:
        numbers = _NUMBER.findall(pred)
        return bool(numbers) and Fraction(numbers[-1].replace(",", "")) == Fraction(gold)

    return score


def plain_repetition() -> RowScore:
    def score(pred: Any, _: Any) -> float:
        words = pred.split() if isinstance(pred, str) else pred
        return 1 - len(set(zip(words, words[1:], words[2:], strict=False))) / (len(words) - 2) if len(words) > 2 else 0

    return score


def mean_by(peer: Callable[[], RowScore], preds: list, refs: list) -> Call:
    score = peer()
    return lambda: sum(map(score, preds, refs)) / len(preds)


def rapidfuzz_rate(split: Callable[[Any], Any] | None, preds: list, refs: list, **options: Any) -> Call:
    from rapidfuzz.distance.Levenshtein import distance

    def call() -> float:
        edits = length = 0
        for pred, ref in zip(*(map(split, side) if split else side for side in (preds, refs)), strict=True):
            edits += distance(pred, ref, **options) if options else distance(pred, ref)
            length += len(ref)
        return edits / length

    return call


def without_spaces(text: str) -> str:
    return "".join(text.split())


def responses(sentences: list[str], rows: int, each: int) -> tuple[list[str], list[str]]:
    """Responses of so many sentences that end in a boxed number, which is right half of the time; and the answers."""
    rng = random.Random(0)
    golds = [rng.randrange(100_000) for _ in range(rows)]
    texts = (" ".join(rng.choices(sentences, k=each)) for _ in golds)
    boxed = [f"{text}\nSo $\\boxed{{{gold + rng.randrange(2):,}}}$." for text, gold in zip(texts, golds, strict=True)]
    return boxed, list(map(str, golds))


def _rewards(metric: Any, batches: list[dict[str, list]], **options: Any) -> Call:
    reward = reward_function(metric, reference_column="answer", **options)
    return lambda: abs(fmean([sum(reward(**batch)) / len(batch["answer"]) for batch in batches]))  # type: ignore[arg-type]


def _reward_contests(quick: bool) -> Iterator[Contest]:
    """Each call gets other rows, so that the processor cannot learn their branches."""
    name, preds, refs = corpora.in_language("English", quick)
    rouge_l = tg.ROUGEScore(rouge_keys="rougeL", output="rougeL_fmeasure", tokenize="rouge")
    squad = tg.SQuADScore(output="f1", tokenize="squad")
    short = [[" ".join(text.split()[:3]) for text in side] for side in (preds, refs)]
    for work, rows, metric, tool, peer, texts in (
        ("BLEU", 1, tg.BLEUScore(**UNSMOOTHED), "bleuscore", bleuscore, (preds, refs)),
        ("BLEU", 8, tg.BLEUScore(**UNSMOOTHED), "bleuscore", bleuscore, (preds, refs)),
        ("ROUGE-L", 64, rouge_l, "rouge-score-rs", partial(rouge_score_rs, "rougeL"), (preds, refs)),
        ("SQuAD", 64, squad, PYTHON, plain_squad, short),
        ("Answer match", 64, tg.AnswerMatch(), PYTHON, plain_answer_match, responses(preds, len(preds), 4)),
        ("Repetition", 64, tg.RepetitionRate(tokenize="none"), PYTHON, plain_repetition, (preds, refs)),
    ):
        total = 16 if quick else 512
        sides, starts = [side[:total] for side in texts], range(0, total, rows)
        batches = [{"completions": sides[0][at : at + rows], "answer": sides[1][at : at + rows]} for at in starts]
        entries = {OURS: partial(_rewards, metric, batches), tool: partial(mean_by, peer, *sides)}
        yield Contest(f"{work} reward of {rows}", name, dict(entries), steps=len(batches))


def _after_thoughts(quick: bool) -> Contest:
    """The closing tag is a special token, so only the ids show it."""
    _, sentences, refs = corpora.in_language("English", quick)
    tokenizer = corpora.subword_tokenizer(sentences, real=not quick)[1]
    rows, tokens = (8, 200) if quick else (64, 12_000)
    tokenizer.add_special_tokens({"additional_special_tokens": ["<think>", "</think>"]})
    (opening, closing), thought = (
        tokenizer.encode("<think></think>"),
        tokenizer.encode(" ".join(sentences), verbose=False),
    )
    answers = (tokenizer.encode(f"{text}\n<answer>{text}</answer>") for text in sentences[:rows])
    rows_of_ids = [[opening, *thought[at : at + tokens], closing, *answer] for at, answer in enumerate(answers)]
    texts = tokenizer.batch_decode(rows_of_ids, skip_special_tokens=True)

    def from_the_end() -> RowScore:
        f1 = plain_squad()

        def score(row: list[int], ref: str) -> float:
            answer = tokenizer.decode(row[len(row) - row[::-1].index(closing) :])
            return f1(_TAGGED.findall(answer)[-1], ref)

        return score

    metric = tg.SQuADScore(output="f1", tokenize="squad", tokenizer=tokenizer)
    batch = {"completions": texts, "completion_ids": rows_of_ids, "answer": refs[:rows]}
    entries = {
        OURS: partial(_rewards, metric, [batch], extract=_TAGGED),
        FROM_THE_END: partial(mean_by, from_the_end, rows_of_ids, refs[:rows]),
    }
    return Contest("Reward with `extract`", f"{rows} thoughts of {tokens:,} tokens", dict(entries))


def _edit_contests(quick: bool) -> Iterator[Contest]:
    for work, language, metric, split in (
        ("CER", "Russian", tg.CharErrorRate, str.strip),
        ("CER", "Chinese", tg.CharErrorRate, without_spaces),
        ("WER", "Russian", tg.WordErrorRate, str.split),
    ):
        name, *texts = corpora.in_language(language, quick)
        entries = {OURS: partial(ours, metric(), *texts), RAPIDFUZZ: partial(rapidfuzz_rate, split, *texts)}
        yield Contest(f"{work} of {language}", name, dict(entries))

    rng, ref = random.Random(0), " ".join(corpora.in_language("English", quick)[2])[:55_000].strip()
    pred = "".join(rng.choice(["", "x", char + "e"]) if rng.random() < 0.05 else char for char in ref)
    entries = {
        OURS: partial(ours, tg.CharErrorRate(), [pred], [ref]),
        "rapidfuzz with `score_hint`": partial(
            rapidfuzz_rate, str.strip, [pred], [ref], score_hint=len(ref) * 6 // 100
        ),
    }
    yield Contest("CER of a transcript", f"{len(ref):,} characters, 5% errors", dict(entries))

    for batch, width in [(16, 24)] if quick else [(2000, 32), (500, 256)]:
        rows, size = [[row.tolist() for row in side] for side in ids.make_rows(batch, width)], f"{batch}x{width}"
        entries = {OURS: partial(ours, tg.WordErrorRate(), *rows), RAPIDFUZZ: partial(rapidfuzz_rate, None, *rows)}
        yield Contest("WER of lists of ints", size, dict(entries))
        metric = tg.ROUGEScore(rouge_keys="rougeL")
        entries = {OURS: partial(ours, metric, *rows), RAPIDFUZZ: partial(mean_by, rapidfuzz_rouge_l, *rows)}
        yield Contest("ROUGE-L of lists of ints", size, dict(entries))


def _rouge_contests(quick: bool) -> Iterator[Contest]:
    """On the CPU, no stem is remembered from one call to the next."""
    name, *texts = corpora.in_language("English", quick)
    metric = tg.ROUGEScore(use_stemmer=True, tokenize="rouge", output="rougeL_fmeasure")
    peer = partial(rouge_score_rs, "rouge1", "rouge2", "rougeL", use_stemmer=True)
    entries = {OURS: partial(ours, metric, *texts), "rouge-score-rs": partial(mean_by, peer, *texts)}
    yield Contest("Stemmed ROUGE", name, dict(entries))
    texts = [["\n".join(side[at : at + 4]) for at in range(0, len(side), 4)] for side in texts]
    metric, peer = tg.ROUGEScore(rouge_keys="rougeLsum", tokenize="rouge"), partial(rouge_score_rs, "rougeLsum")
    entries = {OURS: partial(ours, metric, *texts), "rouge-score-rs": partial(mean_by, peer, *texts)}
    yield Contest("ROUGE-Lsum", f"{len(texts[0])} texts of 4 sentences", dict(entries))


def _half_perplexity(quick: bool) -> Contest:
    generator, tokens = torch.Generator().manual_seed(0), 4 if quick else 256
    logits, labels = (
        torch.randn(tokens, 50_257, generator=generator).half(),
        torch.randint(50_257, (tokens,), generator=generator),
    )
    entries = {
        OURS: partial(ours, tg.Perplexity(shift=False), logits[None], labels[None]),
        "cross_entropy": lambda: lambda: float(cross_entropy(logits, labels, reduction="none").float().mean().exp()),
    }
    return Contest("Perplexity of float16", f"{tokens}x50,257", dict(entries), 1e-2)  # The peer rounds each loss.


def _bert_sweep() -> Contest:
    _, preds, refs = corpora.in_language("English")
    rng, refs = random.Random(0), refs[:16]
    systems = {
        name: [" ".join(rng.sample(words := text.split(), len(words))) for text in preds[:16]] for name in "abcde"
    }

    def swept() -> Call:
        metric = tg.BERTScore(model_name_or_path="distilbert-base-uncased")
        run = partial(sweep.score, systems, reference_rows=refs, metrics=[metric], device="cpu")
        return lambda: fmean(entry.scores["bertscore_f1"] for entry in run())

    def at_once() -> Call:
        rows = [text for texts in systems.values() for text in texts]
        return ours(tg.BERTScore(model_name_or_path="distilbert-base-uncased"), rows, refs * len(systems))

    return Contest("BERTScore in a sweep", "5 systems of 16 rows", {OURS: swept, ONE_CALL: at_once}, 1e-5)


def contests(device: torch.device, quick: bool) -> Iterator[Contest]:
    """All work is on the CPU."""
    yield from _reward_contests(quick)
    yield from _edit_contests(quick)
    yield from _rouge_contests(quick)
    yield _half_perplexity(quick)
    if importlib.util.find_spec("transformers"):
        yield _after_thoughts(quick)
        yield from () if quick else [_bert_sweep()]
