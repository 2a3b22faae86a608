import math
import pickle

import numpy as np
import pytest
import torch

import tgmetrics_gpu as tg
from tests.helpers import pad, records
from tests.made_up import train_tokenizer
from tgmetrics_gpu.functional import answer_match

RIGHT = {
    "5,600": ["5600", "$5,600.00", "**5600**", "5,600 dollars", r"\boxed{\$5{,}600}", "(5,600)", "x = 5600.", "+5600"],
    "0.5": ["1/2", ".5", r"\frac{1}{2}", r"$\dfrac12$", r"\boxed{\frac{2}{4}}", "0.50", "1 / 2"],
    "-18": ["-18", "\u221218", "-$18", "$-18", r"-\frac{36}{2}", "\u7b54\u6848\u662f-18\u3002"],
    "-5": ["- 5", "\u20135", r"\boxed{- \frac{10}{2}}", "The answer is:\n\\[\n-5\n\\]"],
    "25": [r"25 \text{ cm}^2", r"25^\circ", "25m", "The answer is 25!", "x -> 25"],
    "x+1": ["x + 1"],
    "(3,4)": ["(3, 4)", r"\left(3,4\right)"],
    r"\frac{\sqrt{3}}{2}": [r"\dfrac{\sqrt{3}}{2}"],
    "Paris France": ["Paris, France"],
    "50%": ["50", r"50\%", "50 percent"],
    r"\frac{3}{4}": ["0.75", "3/4"],
    "B": ["(b)", "b.", "B)", "**B**", r"\boxed{\text{(B)}}", "'B'", "The answer is: B", "**Answer**: B\nIt is clear."],
    "A": ["a", "(A)", "<answer>\nA\n</answer>", "<answer>The answer is A</answer> indeed", "Final answer:\n\nA"],
    "Nile": ["the Nile.", "NILE!", "Answer: Congo\nNo, the answer is the Nile"],
    "C++": ["c++"],
    "Work.\n#### 7": ["#### 7", r"\boxed{3} or rather \boxed{7}", r"\boxed{7} \boxed{8", "<think>8</think>7"],
    r"\boxed{[0, 1)}": ["[0, 1)"],
    "caf\u00e9": ["cafe\u0301"],
}
WRONG = {
    "18": ["-18", "1.8", "12 or 18", "180", "", "18/0", r"\sqrt{18}", r"18\pi", "<think>The answer is 18", "1" * 5000],
    "2": ["2x", "x^2", "e^{2}", r"\ln 2", r"\frac{x}{2}", "2\u00bd", r"\pm 2", "x > 2", "x-2", "It is not 2", "- 2"],
    "(1,100)": ["[1,100]"],
    "(a,b]": ["[a,b)"],
    "C++": ["C"],
    "x+1": ["x-1"],
    "A": ["", "the", "B", "A or B", "The answer is", r"\boxed{}"],
    "B": ["A B", "A, B", "The answer isn't B"],
    "9007199254740993": ["9007199254740992"],
    "1/3": ["0.333"],
    "[0, 1)": ["(0, 1)"],
    "vitamin": ["Vitamin A"],
}


@pytest.mark.parametrize(("table", "wanted"), [(RIGHT, 1), (WRONG, 0)])
def test_worked_values(table, wanted):
    pairs = [(answer, gold) for gold, answers in table.items() for answer in answers]
    found = tg.AnswerMatch()(*map(list, zip(*pairs, strict=True)), reduction="none").tolist()
    assert [pair for pair, value in zip(pairs, found, strict=True) if value != wanted] == []


def test_it_agrees_with_every_label_of_gsm8k():
    rows = records("answers/gsm8k.solutions.jsonl")
    preds, target = [row["hypothesis"] for row in rows], [row["references"] for row in rows]
    labels = [float(row["published"]["is_correct"]) for row in rows]
    assert answer_match(preds, target, extract=r"A: (.*)", reduction="none").tolist() == labels
    marked = [[text.replace("\nA: ", "\n#### ") for text in texts] for texts in (preds, [row[0] for row in target])]
    assert answer_match(*marked, reduction="none").tolist() == labels


@pytest.mark.parametrize(
    "target",
    [
        [18, 0.5],
        (np.int64(18), np.float32(0.5)),
        np.array([18, 0.5]),
        torch.tensor([18, 0.5]),
        [[3, 18], ["1/2", None]],
        [{"target": "18"}, {"answer": 0.5}],
        [{"text": ["17", "18"], "answer_start": [0, 1]}, [{"text": "0.5"}]],
    ],
    ids=str,
)
def test_references_may_be_numbers_and_dicts(target):
    assert answer_match(["18", "1/2"], target).item() == 1
    assert answer_match(["1/2", "18"], target).item() == 0


def test_a_float32_is_the_number_that_it_shows_and_other_values_are_refused():
    assert answer_match(["0.1"], torch.tensor([0.1])).item() == answer_match(["0.1"], [np.float32(0.1)]).item() == 1
    for gold in (True, {"value": 5}):
        with pytest.raises(TypeError, match="a string, a number, a dict"):
            answer_match(["5"], [gold])


def test_ids_are_read_through_the_tokenizer():
    texts = ["<think>3</think> the answer is 18", "the answer is 3", "#### 3", "18"]
    tokenizer = train_tokenizer("byte-fallback", texts, 290)
    preds = pad([tokenizer.encode(text).ids for text in texts])
    metric = tg.AnswerMatch(tokenizer=tokenizer, pad_id=0)
    for target in ([18, 3], pad([tokenizer.encode(text).ids for text in ("18", "3")])):
        assert metric(preds, target, num_return_sequences=2, reduction="none").tolist() == [1, 0, 1, 0]
    with pytest.raises(ValueError, match="tokenizer"):
        answer_match(preds, ["18"] * 4, pad_id=0)


def test_extract_replaces_the_search_in_references_that_it_matches():
    preds = ["A: 5\n#### 6", "A: 5", "#### 5", "<think>A: 5</think>"]
    found = answer_match(preds, ["1 + 4\nA: 5", "1 + 4\n#### 5", "5", "5"], extract="A: (.*)", reduction="none")
    assert found.tolist() == [1, 1, 0, 0]
    assert answer_match(["<think>4</think> 5"], [5], extract="</think>(.*)").item() == 1


def test_equivalent_gets_the_two_answers_and_no_empty_one():
    seen = []
    metric = tg.AnswerMatch(equivalent=lambda *pair: seen.append(pair) or pair[0] == r"\frac{x}{2}")
    assert metric([r"So \boxed{\frac{x}{2}}.", "x/2", ""], ["#### x/2"] * 3, reduction="none").tolist() == [1, 0, 0]
    assert seen == [(r"\frac{x}{2}", "x/2"), ("x/2", "x/2")]
    metric.update([r"\boxed{\sin\,x}"], [r"(-\infty,\infty)"])
    assert seen[-1] == (r"\sin\,x", r"(-\infty,\infty)")


def test_as_a_reward():
    reward = tg.integrations.reward_function(tg.AnswerMatch(), reference_column="gold")
    completions = ["<think>7</think>42", "42.5", "<think>42", [{"role": "assistant", "content": "(a)"}], "1"]
    gold = [42.0, 42, "42", {"target": "A"}, math.nan]
    with pytest.warns(tg.ScoreWarning, match="no answer"):
        assert pickle.loads(pickle.dumps(reward))(completions=completions, gold=gold) == [1, 0, 0, 1, None]


def test_in_a_sweep(tmp_path):
    (path := tmp_path / "run.jsonl").write_text('{"prediction": "#### 1,000", "reference": 1000}\n' * 2)
    (entry,) = tg.sweep.score([path], metrics="answer_match")
    assert (entry.error, entry.scores) == (None, {"answer_match": 1})
