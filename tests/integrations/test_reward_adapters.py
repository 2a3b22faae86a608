"""Rewards as verl and OpenRLHF call them."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tgmetrics_gpu as tg
from tests.integrations.common import toy
from tgmetrics_gpu.integrations import openrlhf_reward, verl_reward


def test_verl_s_boolean_gold():
    score = verl_reward(tg.AnswerMatch())
    texts = ("The answer is True.", "Answer: yes", "The answer is false.")
    assert [score("boolq", text, gold) for gold in (True, False) for text in texts] == [1, 1, 0, 0, 0, 1]


def test_verl_s_reward_managers():
    """The calls are those of verl 0.9's reward loop, and of its `prime` and `batch` managers."""
    score = pickle.loads(pickle.dumps(verl_reward(tg.SQuADScore(output="f1"), extract="<a>(.*?)</a>")))
    row = {"data_source": "nq", "solution_str": "Rome? <a>Paris</a>", "extra_info": {}}
    added = {"reward_router_address": None, "reward_model_tokenizer": None}
    assert score(**row, ground_truth={"target": np.array(["paris", "Lutetia"], object)}, **added) == 1
    assert score(**row, ground_truth="Rome") == score(**row, ground_truth=None) == 0
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda gold: score("nq", "<a>7</a>", gold, {}), [7, 8] * 8)) == [1, 0] * 8
    errors = verl_reward(tg.WordErrorRate())
    batch = {"solution_strs": ["a b", "a x", "a b"], "ground_truths": ["a b", "a b", None]}
    assert errors(data_sources=["x"] * 3, extra_infos=[{}] * 3, **batch) == [0, -0.5, -1]


@pytest.mark.parametrize(
    ("prompt", "decoded"),
    [
        ("Is it Paris?", "Is it Paris?"),
        ("Is it Paris?", "<s> Is it Paris? "),
        ("A long story. Is it Paris?", "ry. Is it Paris?"),
        ("<s>[INST] Paris, cafe\u0301\uff1f[/INST]", "<s> [INST] Paris, caf\u00e9? [/INST]"),
        ("Paris <image> now<|im_end|>assistant\n", "Paris <image><image><image> now<|im_end|>assistant\n"),
    ],
)
def test_openrlhf_scores_the_response_alone(prompt, decoded):
    ends = ["", "</s>", "<|im_end|>\n<|endoftext|>", "<\uff5cend\u2581of\u2581sentence\uff5c>", "<end_of_turn>"]
    responses = ["No.</s>", "Paris", *(f"Paris{end}" for end in ends)]
    arguments = [decoded + each for each in responses], [prompt] * 7, ["Paris", None, *["Paris"] * 5]
    assert openrlhf_reward(tg.ROUGEScore(output="rouge1_fmeasure"))(*arguments)["rewards"].tolist() == [0, 0] + [1] * 5
    found = openrlhf_reward(tg.WordErrorRate())(*arguments)
    assert (found["rewards"].tolist(), found["scores"].tolist()) == ([-1, -1] + [0] * 5, [0, 0] + [1] * 5)


def test_openrlhf_s_special_tokens_and_thoughts():
    tokenizer = toy().make_tokenizer()
    tokenizer.add_special_tokens({"additional_special_tokens": ["[STOP]"]})
    reward = openrlhf_reward(tg.CharErrorRate(tokenizer=tokenizer))
    assert reward(["Q cat[STOP]"], ["Q "], ["cat"])["rewards"].tolist() == [0]
    with pytest.warns(tg.ScoreWarning, match="no answer"):
        found = reward(["Q<think>cat", "Q<think>dog</think>cat</s>"], ["Q<think>"] * 2, ["cat"] * 2)
    assert found["rewards"].tolist() == [-1, 0]
    reward = openrlhf_reward(tg.CharErrorRate(), extract=r"<\|a\|>(.*)<\|b\|>")
    assert reward(["Q<|a|>cat<|b|></s>"], ["Q"], ["cat"])["rewards"].tolist() == [0]
    with pytest.raises(tg.ScoreError, match="does not hold its prompt"):
        reward(["Paris?"], ["Where is it?"], ["Paris"])
