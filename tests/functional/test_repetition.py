"""The repetition rate against TRL's repetition penalty."""

import random

import pytest
import torch

import tgmetrics_gpu as tg
from tests.helpers import corpus, need, numbered, pad, plain
from tests.text.word_properties import small_tokenizer
from tgmetrics_gpu.functional import repetition


def check(given, rows, n_gram=3, **options):
    wanted = [-penalty for penalty in need("trl.rewards").get_repetition_penalty_reward(n_gram, -1.0)(rows)]
    assert repetition(given, n_gram=n_gram, reduction="none", **options).tolist() == pytest.approx(wanted)
    assert repetition(given, n_gram=n_gram, **options).item() == pytest.approx(sum(wanted) / len(wanted))


def test_worked_values():
    found = repetition([[1, 2, 3] * 3, [7] * 5, [7, 7], []], reduction="none")
    assert found.tolist() == pytest.approx([4 / 7, 2 / 3, 0, 0])
    assert tg.RepetitionRate.higher_is_better is False


@pytest.mark.parametrize("n_gram", [1, 3, 9])
def test_random_ids(engine, n_gram):
    rng = random.Random(n_gram)
    rows = [rng.choices(range(1, rng.choice([2, 3, 50])), k=rng.randint(0, rng.choice([9, 300]))) for _ in range(60)]
    check(pad(rows, device=engine.device), rows, n_gram, pad_id=0, backend=engine.backend)


def test_wmt22():
    preds, _ = corpus("mt/wmt22.de-en.LT22.jsonl")
    check(preds, numbered(preds, [])[0], 2, tokenize="none")


def test_words_of_a_tokenizers_ids(engine):
    tokenizer, texts = small_tokenizer("byte-level"), ["do not, do not do not", "", "abab abab"]
    ids = pad([tokenizer.encode(text, add_special_tokens=False) for text in texts], -100, engine.device)
    check(ids, [[1, 2, 3, 1, 2, 1, 2], [], [4, 4]], 1, tokenizer=tokenizer, backend=engine.backend)


def test_references_are_ignored():
    preds, target = torch.tensor([[3, 3, 3, 3], [3, 4, 5, 6]]), torch.tensor([[3, 4, 5, 0]])
    members = {"repetition": tg.RepetitionRate(pad_id=None), "bleu": tg.BLEUScore(pad_id=None)}
    scores = tg.MetricCollection(members)(preds, target, target_mask=target > 0, num_return_sequences=2)
    assert plain(scores) == {"repetition": 0.25, "bleu": members["bleu"].compute().item()}
    assert tg.RepetitionRate(pad_id=None)(preds, num_return_sequences=2, sample_mask=[True]).item() == 0.25
    with pytest.raises(ValueError, match="2 rows, no multiple of `num_return_sequences=3`"):
        repetition(preds, pad_id=None, num_return_sequences=3)


def test_a_thought_counts_without_a_warning_unless_it_is_cut_off():
    preds = ["a a a </think> b B"]
    assert repetition(preds, n_gram=1, tokenize="none").item() == pytest.approx(2 / 6)
    assert repetition(preds, n_gram=1, answer_after="</think>", normalize=str.lower).item() == 0.5


def test_the_predictions_own_script_chooses_the_rule():
    preds = ["\u4eca\u5929\u597d" * 3, "abcabcabc"]
    assert repetition(preds, reduction="none").tolist() == pytest.approx([4 / 7, 0])


@pytest.mark.parametrize("n_gram", [0, 1025, 2.0])
def test_bad_orders(n_gram):
    with pytest.raises((TypeError, ValueError), match="n_gram"):
        tg.RepetitionRate(n_gram=n_gram)
