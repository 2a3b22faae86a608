"""The option `extract`, through rewards."""

import re

import pytest

import tgmetrics_gpu as tg
from tgmetrics_gpu.integrations import reward_function


def exact_match(extract=None, **options):
    return reward_function(tg.SQuADScore(output="exact_match", **options), reference_column="to", extract=extract)


def test_extract():
    completions = ["<a>x</a> or <a>a b</a>", "a b", [{"role": "assistant", "content": "<a>a</a>"}], "<a></a>"]

    def rewards(extract, **options):
        metric = tg.ROUGEScore(output="rouge1_recall", **options)
        reward = reward_function(metric, reference_column="to", extract=extract)
        return reward(completions=completions, to=["a b"] * 4)

    assert rewards("<a>(.*?)</a>") == rewards(re.compile("(?<=<a>)[^<]*")) == [1, 0, 0.5, 0]
    assert rewards("<a>(.*?)</a>|^(a b)$") == [1, 1, 0.5, 0]
    assert rewards(lambda text: None if "<" in text else text) == [0, 1, 0, 0]
    with pytest.raises(TypeError, match="must return a string or None"):
        rewards(len)
    with pytest.warns(tg.ScoreWarning, match="3 rows had a text that counted as empty"):
        assert rewards("<a>(.*?)</a>", answer_after=" or ") == [1, 0, 0, 0]


@pytest.mark.parametrize(
    ("extract", "completion", "answer"),
    [
        ("<answer>(.*?)</answer>", "<answer>\nParis\n</answer>", "Paris"),
        ("<answer>(.*?)</answer>", "<answer>Rome</answer>\n<answer>\r\nOld\nParis\r\n</answer>\n", "Old\nParis"),
        ("<answer>(.*?)</answer>", "<answer>\nRome\n</answer> <answer>Paris</answer>", "Paris"),
        ("<answer>(.*?)</answer>", "I use <answer> tags.\n<answer>\nParis\n</answer>", "Paris"),
        ("<answer>(.*)</answer>", "<answer>Rome</answer>\n<answer>Paris</answer>", "Paris"),
        ("<answer>(.+)</answer>", "<answer>\nRome\n</answer>\n<answer>\nParis\n</answer>", "Paris"),
        (re.compile("(?<=<A>).*?(?=</A>)", re.IGNORECASE), "<a>\nParis\n</a>", "Paris"),
        (r"\\boxed\{(.*?)\}", "\\boxed{\nParis\n}", "Paris"),
        ("Answer: (.*)", "Answer: Paris\nThat is all.", "Paris"),
        ("(?m)^Answer: (.*)$", "Answer: Paris\nThat is all.\n", "Paris"),
        (r"Answer: (.*)\.", "Answer: Paris.\nThat is all.", "Paris"),
        ("Answer: (.+)", "Answer: Paris\nAnswer: \nThat is all.", "Paris"),
        ("(?s)Answer: (.*)", "Answer: Old\nParis", "Old\nParis"),
    ],
)
def test_an_answer_goes_past_its_line_only_to_what_closes_it(extract, completion, answer):
    reward = reward_function(tg.CharErrorRate(), reference_column="to", extract=extract)
    assert reward(completions=[completion], to=[answer]) == [0]


def test_an_expression_that_never_matches_gets_one_warning():
    reward, batch = exact_match("<b>(.*)</b>"), {"completions": ["<a>x</a>"] * 200, "to": ["<b>x</b>"] * 200}
    assert reward(**batch) == [0] * 200
    with pytest.warns(tg.ScoreWarning, match="no answer in the first 256"):
        reward(**batch)
    assert reward(**batch) == [0] * 200


@pytest.mark.parametrize("extract", ["#### (.*)", lambda text: text.partition("####")[2] or None])
def test_extract_finds_the_answer_of_a_reference_too(extract):
    for reference in ("3 + 4 = 7\n#### 7", "7"):
        completions = ["So:\n#### 7", "3 + 4 = 7\n#### 8", "7"]
        assert exact_match(extract)(completions=completions, to=[reference] * 3) == [1, 0, 0]


def test_extract_takes_no_part_of_a_number_for_the_reference():
    reward = exact_match(r"(\d+)")
    assert reward(completions=["It is 5", "It is 5", "It is 5"], to=[3.5, "1/5", "2 + 3 = 5"]) == [0, 0, 1]
