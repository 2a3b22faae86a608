"""A warning is given once, and not for ordinary text."""

import warnings

import pytest

import tgmetrics_gpu as tg
from tests.text.scripts import SEGMENTED


def reward_loop(action):
    reward = tg.integrations.reward_function(tg.ROUGEScore(output="rouge1_recall"), reference_column="answer")
    messages = []
    for rows in (1, 2, 3, 1):
        # Each block makes Python forget what it has shown, as those within a trainer's step do.
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter(action, tg.ScoreWarning)
            assert reward(completions=["<think>Paris"] * rows, answer=["Paris"] * rows) == [0] * rows
        messages += [str(each.message).partition(" had a text that counted as empty")[0] for each in caught]
    return messages


def test_a_reward_loop_warns_once_of_rows_without_an_answer_unless_asked_for_more():
    assert reward_loop("ignore") == []
    assert reward_loop("default") == ["1 row"]
    assert reward_loop("always") == ["1 row", "2 rows", "3 rows", "1 row"]
    with pytest.raises(tg.ScoreWarning):
        reward_loop("error")


@pytest.mark.parametrize("language", ["Chinese", "Japanese", "Thai"])
def test_sentences_without_spaces_are_not_taken_for_the_words_of_one_reference(language):
    sentence = SEGMENTED[language].replace(" ", "")
    references = [[sentence, sentence[1:], sentence[:-1]]]
    assert tg.functional.chrf([SEGMENTED[language]], references).item() == 1


@pytest.mark.parametrize("text", ["the cat sat down", "καλή σας μέρα"])
def test_the_words_of_one_reference_are_warned_of(text):
    with pytest.warns(tg.ScoreWarning, match="single word"):
        tg.functional.chrf([text], [text.split()])
