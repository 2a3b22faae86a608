"""Exact match and F1 against the official SQuAD script's functions, which torchmetrics carries."""

import functools
import random

import pytest
import torch
from torchmetrics.functional.text.squad import _compute_exact_match_score, _compute_f1_score, _normalize_text

import tgmetrics_gpu as tg
from tests.helpers import corpus, need, pad, pad_references, plain
from tests.text.word_properties import small_tokenizer
from tgmetrics_gpu.functional import squad
from tgmetrics_gpu.inputs.layout import PREDS, TARGET, prepare


def official(preds, answers):
    """As version 2.0 of the script, this drops answers without a word, unless all are."""
    answers = [[answer for answer in row if _normalize_text(answer)] or [""] for row in answers]
    return {
        key: [max(float(score(pred, answer)) for answer in row) for pred, row in zip(preds, answers, strict=True)]
        for key, score in (("exact_match", _compute_exact_match_score), ("f1", _compute_f1_score))
    }


def check(given, wanted, **options):
    for key, values in plain(squad(*given, reduction="none", **options)).items():
        assert values == pytest.approx(wanted[key], abs=1e-6)
    means = {key: sum(values) / len(values) for key, values in wanted.items()}
    assert plain(squad(*given, **options)) == pytest.approx(means)


def random_answers(rows):
    rng, words = random.Random(0), ["The", "a", "an", "do", "not", "Do,", "1.", "-1", "(ab)", "."]
    texts = [[" ".join(rng.choices(words, k=rng.randint(0, 4))) for _ in range(4)] for _ in range(rows)]
    return [row[0] for row in texts], [row[1 : rng.randint(1, 4)] for row in texts]


@pytest.mark.parametrize(
    ("pred", "answers", "options", "wanted"),
    [
        ("The Eiffel Tower, Paris.", "eiffel tower", {}, (0, 0.8)),
        ("the", "a", {"tokenize": "squad"}, (1, 1)),
        ("the", "a", {}, (0, 0)),
        ("", "A", {}, (0, 0)),
        ("(a)", "A", {}, (1, 1)),
        ("A", [], {}, (0, 0)),
        ("!!!", "!!!", {}, (1, 1)),
        ("?", "!!!", {}, (0, 0)),
        ("B", "A", {}, (0, 0)),
        ("-5", "5", {"tokenize": "squad"}, (1, 1)),
        ("-5", "5", {"tokenize": "none"}, (0, 0)),
        *((number, "12", {}, (0, 0)) for number in ("-12", "1.2", "1/2")),
        ("(-1.5).", "-1.5", {}, (1, 1)),
        ("1,000 in 1990-91", "1000 in 199091", {}, (1, 1)),
        ("b c", "c b", {}, (0, 1)),
        ("", ["the", "b"], {}, (0, 0)),
        ("", [], {}, (1, 1)),
        ("b", [], {}, (0, 0)),
        ("in Denver", ["Denver", "Denver", "Broncos"], {}, (0, 2 / 3)),
        ("Paris?</think> Rome", "ROME", {"answer_after": "</think>"}, (1, 1)),
        ("two", "2", {"normalize": lambda text: text.replace("two", "2")}, (1, 1)),
    ],
)
def test_worked_values(engine, pred, answers, options, wanted):
    with torch.device(engine.device):
        found = squad([pred], [answers], backend=engine.backend, **options)
    assert tuple(plain(found).values()) == pytest.approx(wanted)


def test_random_answers_as_strings_and_as_ids(engine):
    preds, answers = random_answers(200)
    wanted, tokenizer = official(preds, answers), small_tokenizer("byte-level")
    assert 0.1 < sum(wanted["exact_match"]) / 200 < sum(wanted["f1"]) / 200 < 0.9

    def encode(texts):
        return [tokenizer.encode(text, add_special_tokens=False) for text in texts]

    ids = pad(encode(preds), -100, engine.device), pad_references(list(map(encode, answers)), -100, engine.device)
    with torch.device(engine.device):
        check((preds, answers), wanted, tokenize="squad", backend=engine.backend)
        check(ids, wanted, tokenizer=tokenizer, tokenize="squad", backend=engine.backend)


def test_wmt22():
    preds, refs = corpus("mt/wmt22.de-en.Online-A.jsonl")
    check((preds, refs), official(preds, refs), tokenize="squad")


def test_the_answers_column_in_each_form():
    preds, answers = random_answers(30)
    column = [{"text": row, "answer_start": [0] * len(row)} for row in answers]
    data = need("datasets").Dataset.from_dict({"answers": column})
    as_in_the_json = [[{"text": text, "answer_start": 0} for text in row] for row in answers]
    wanted = plain(squad(preds, answers))
    for target in (column, data["answers"], data[:]["answers"], data.to_pandas()["answers"], as_in_the_json):
        assert plain(squad(preds, target)) == wanted
    assert plain(squad(prepare(PREDS, preds), prepare(TARGET, answers))) == wanted


def test_a_row_without_the_answers_text_is_refused():
    metric = tg.SQuADScore()
    with pytest.raises(ValueError, match=r"`target\[1\]` must have its answers under 'text', got \['answers', 'id'\]"):
        metric.update(["a", "b"], ["a", {"answers": {"text": ["b"]}, "id": "1"}])
    assert not metric.update_called


def test_other_metrics_say_how_to_take_the_answers_column():
    with pytest.raises(TypeError, match=r'row\["text"\] for row in target'):
        tg.functional.rouge(["a"], [{"text": ["a"], "answer_start": [0]}])


@pytest.mark.parametrize("backend", ["torch", "numba"])
def test_numbers_stay_whole_in_scripts_without_spaces(backend):
    preds, target = (
        ["-5\u5ea6", "\u662f-5\u5ea6", "3/5\u7c73", "5.3\u7c73", "3.5 \u7c73\u3002"],
        ["5\u5ea6", "\u662f5\u5ea6", *["3.5\u7c73"] * 3],
    )
    found = tg.functional.squad(preds, target, reduction="none", backend=backend)
    assert found["exact_match"].tolist() == [0, 0, 0, 0, 1]
    assert found["f1"].tolist() == pytest.approx([1 / 2, 2 / 3, 1 / 2, 1 / 2, 1])


@pytest.mark.parametrize("backend", ["torch", "numba"])
@pytest.mark.parametrize("make", [functools.partial(tg.SQuADScore, output="f1"), tg.WordErrorRate])
def test_a_reference_whose_thought_never_ends_does_not_reward_silence(make, backend):
    reward = tg.integrations.reward_function(make(backend=backend), reference_column="gold")
    with pytest.warns(tg.ScoreWarning, match="no answer"):
        found = reward(completions=["", "Paris", ""], gold=["<think>cut off"] * 2 + [""])
    assert found[:2] == [None, None]
    assert found[2] is not None
