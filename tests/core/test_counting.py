"""The short route on the CPU gives what the usual one does, and leaves to it whatever that would refuse."""

import random
import warnings

import pytest
import torch

import tgmetrics_gpu as tg
from tgmetrics_gpu.core import counting
from tgmetrics_gpu.core.scorer import ScoredBatch
from tgmetrics_gpu.kernels.constants import MAX_WIDTH

CPU = torch.device("cpu")
PIECES = [
    "the",
    "cats",
    "Running",
    "a",
    " ",
    " ",
    " ",
    "\n",
    ". ",
    "1,000",
    "-12",
    "\\boxed{7}",
    "7",
    "&amp;",
    "\u2019",
]
PIECES += ["кот ", "中文", "ไท", "ΟΣ", "\U0001f600", "\ud800", "<", "=", "　"]
RARE = ["<think>", "</think>", "[/THINK]", "<|return|>", "analysisWe", "assistantfinal", "İ", "\0", "x" * 600]
METRICS = {
    "bleu": tg.BLEUScore,
    "bleu after a marker": lambda **options: tg.BLEUScore(answer_after="7", lowercase=True, **options),
    "rouge": lambda **options: tg.ROUGEScore(accumulate="avg", **options),
    "stems and sentences": lambda **options: tg.ROUGEScore(
        rouge_keys=["rouge2", "rougeLsum"], use_stemmer=True, sentence_split="punctuation", **options
    ),
    "chrf": tg.CHRFScore,
    "cer": tg.CharErrorRate,
    "squad": tg.SQuADScore,
    "repetition": lambda **options: tg.RepetitionRate(n_gram=1, **options),
    "answer_match": tg.AnswerMatch,
}


def outcome(metric, preds, target, reduction, **options):
    """The call's values, the state's sums and the warnings."""
    metric.reset()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        values = metric(preds, target, reduction=reduction, **options)
        metric.compute()
    values = torch.stack(list(values.values())) if isinstance(values, dict) else values
    return values.nan_to_num(-1).tolist(), metric._state.sums.tolist(), [str(each.message) for each in caught]


@pytest.mark.parametrize("name", METRICS)
def test_both_routes_agree_on_strings(name, monkeypatch):
    monkeypatch.setattr(counting, "_BLOCK", 64)
    rng, metric, short = random.Random(0), METRICS[name](backend="numba"), 0

    def text():
        pieces = rng.choices(PIECES, k=rng.randrange(12)) + rng.choices(RARE, k=rng.choice([0] * 8 + [1, 3]))
        return "".join(rng.sample(pieces, len(pieces)))

    for _ in range(150):
        preds, references = [text() for _ in range(rng.choice([1, 2, 9]))], 1 if name == "cer" else rng.randrange(1, 4)
        target = [[text() for _ in range(rng.randint(1, references))] for _ in preds]
        reduction, everything = rng.choice(["corpus", "none"]), [True] * len(preds)
        assert outcome(metric, preds, target, reduction) == outcome(
            metric, preds, target, reduction, sample_mask=everything
        )
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            short += type(metric.scorer.read(preds, target, {}, CPU, True)) is ScoredBatch
    assert short > 75


@pytest.mark.parametrize("make", [tg.BLEUScore, tg.ROUGEScore, tg.RepetitionRate])
def test_both_routes_agree_on_ids(make):
    generator, metric = torch.Generator().manual_seed(0), make(pad_id=0, eos_id=1, backend="numba")
    preds, target = (torch.randint(-1, 9, shape, generator=generator) for shape in ((12, 7), (6, 2, 9)))
    options = {"num_return_sequences": 2, "prompt_length": 1}
    assert type(metric.scorer.read(preds, target, options, CPU, True)) is ScoredBatch
    for reduction in ("corpus", "none"):
        usual = outcome(metric, preds, target, reduction, sample_mask=[True] * 12, **options)
        assert outcome(metric, preds, target, reduction, **options) == usual


@pytest.mark.parametrize(
    ("preds", "target", "message"),
    [
        (["a", "b"], ["a"], "has 2 rows"),
        (["a", None], ["a", "b"], r"`preds\[1\]` must be"),
        (["a", "b"], ["a", b"b"], "Decode bytes"),
        (["a"], [["a", "b"]], "one reference"),
        (["a " * (MAX_WIDTH + 1)], ["a"], "the limit is"),
    ],
)
def test_what_the_usual_route_refuses_is_refused(preds, target, message):
    with pytest.raises((TypeError, ValueError), match=message):
        tg.functional.wer(preds, target, backend="numba")


def test_the_limit_of_sentence_unions_holds_over_all_rows():
    with pytest.raises(ValueError, match="widths multiply"):
        tg.functional.rouge(["a " * 40_000, "a"], ["a", "a " * 40_000], rouge_keys="rougeLsum", backend="numba")


def test_a_short_route_that_is_wrong_is_not_used(monkeypatch):
    sound = counting._Route._score_block

    def off_by_one(*arguments):
        flags, sums, values = sound(*arguments)
        return flags, sums, values + 1

    monkeypatch.setattr(counting, "_verdicts", {})
    monkeypatch.setattr(counting._Route, "_score_block", off_by_one)
    with pytest.warns(tg.BackendWarning, match="small batches of wer failed") as caught:
        assert [tg.functional.wer(["a b"], ["a c"], backend="auto").item() for _ in range(2)] == [0.5, 0.5]
    assert len(caught) == 1
