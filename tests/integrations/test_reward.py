"""Rewards, alone and in real GRPO steps."""

import doctest
import pickle
import re

import numpy as np
import pytest
import torch

import tgmetrics_gpu as tg
from tests.helpers import need
from tests.integrations.common import bert_f1, rouge_l, run_example, saved_encoder, toy, trained
from tgmetrics_gpu import integrations
from tgmetrics_gpu.integrations import reward_function

TEMPLATE = "{% for message in messages %}{{ message['content'] }}</s>{% endfor %}"


def recall(**options):
    return reward_function(tg.ROUGEScore(output="rouge1_recall", **options), reference_column="to")


def said(content, role="assistant"):
    return {"role": role, "content": content}


@pytest.mark.parametrize("conversational", [False, True])
def test_a_grpo_step_trains_on_the_reward(conversational, tmp_path):
    trl, model, tokenizer = need("trl"), trained("decoder"), toy().make_tokenizer()
    tokenizer.chat_template, tokenizer.backend_tokenizer.post_processor = TEMPLATE, None
    pairs = [*toy().pairs(3, seed=1), ("cat sees dog", None)]
    rows = [
        {"prompt": [said(keywords, "user")], "to": text and [said(text)]}
        if conversational
        else {"prompt": keywords + "</s>", "to": text}
        for keywords, text in pairs
    ]
    seen = []

    def watch(completions, to, **_):
        texts = [
            [cell and cell[0]["content"] for cell in side] if conversational else side for side in (completions, to)
        ]
        seen.extend(zip(*texts, strict=True))
        return [0.0] * len(completions)

    rewards = [
        reward_function(tg.ROUGEScore(output="rougeL_fmeasure"), reference_column="to", name="overlap"),
        reward_function(tg.BLEUScore(), reference_column="to"),
    ]
    sizes = {"per_device_train_batch_size": 16, "num_generations": 4, "max_completion_length": 20, "max_steps": 1}
    args = trl.GRPOConfig(str(tmp_path), use_cpu=True, bf16=False, logging_steps=1, save_strategy="no", **sizes)
    data = need("datasets").Dataset.from_list(rows)
    before = torch.nn.utils.parameters_to_vector(model.parameters())
    trainer = trl.GRPOTrainer(model, [*rewards, watch], args, data, processing_class=tokenizer)
    trainer.train()

    scored = [pair for pair in seen if pair[1] is not None]
    assert (len(seen), len(scored)) == (16, 12)
    expected = {
        "overlap": [rouge_l(*pair) for pair in scored],
        "bleu": [need("sacrebleu").sentence_bleu(text, [reference]).score / 100 for text, reference in scored],
    }
    logged = trainer.state.log_history[0]
    for name, values in expected.items():
        assert np.mean(values) > 0.05
        assert logged[f"rewards/{name}/mean"] == pytest.approx(np.mean(values), rel=1e-6)
        assert logged[f"rewards/{name}/std"] == pytest.approx(np.std(values, ddof=1), rel=1e-5)
    # The third reward is constant and there is no KL term, so only ours can move the weights.
    assert args.beta == args.weight_decay == 0
    assert logged["grad_norm"] > 0
    assert not torch.equal(before, torch.nn.utils.parameters_to_vector(model.parameters()))


def test_the_grpo_example():
    need("trl")
    steps = [entry for entry in run_example("grpo")["trainer"].state.log_history if "reward" in entry]
    assert len(steps) == 4
    assert all(entry["rewards/answer_match/mean"] < 1 for entry in steps)
    assert sum(entry["rewards/answer_match/mean"] for entry in steps) > 0.3


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("a b c d", 0.5),
        (["a x y z", None, "a b"], 1.0),
        (np.array(["a b c d"]), 0.5),
        (said("a b c d"), 0.5),
        ([said("x y", "user"), said("a b c d")], 0.5),
        ([[said("x y")], [said("a b c d")]], 0.5),
        *((missing, None) for missing in (None, float("nan"), "", [], [None], "?!", [said(None)])),
    ],
)
def test_forms_of_references(cell, expected):
    assert recall()(completions=["a b", "a b"], to=[cell, "a x y z"]) == [expected, 0.25]
    assert recall()(completions=["a b"], to=[cell]) == [expected]


def test_only_the_last_answer_of_a_conversation_counts():
    call = {"role": "assistant", "tool_calls": [{"function": {"name": "c"}}]}
    parts = [{"type": "text", "text": "a b "}, {"type": "image"}, {"type": "text", "text": "c"}]
    completions = [
        [said("c d"), said("c d", "tool"), {**said("a"), "reasoning_content": "b c d"}],
        [call, said("a b c d", "tool")],
        [said(parts)],
        "",
    ]
    assert recall()(completions=completions, to=["a b c d"] * 4) == [0.25, 0.0, 0.75, 0.0]
    assert recall()(completions=[], to=[]) == []


def test_references_of_ids_are_compared_with_the_completions_ids():
    batch = {"completions": ["x"] * 3, "completion_ids": [[5, 6, 2], [9], [5]]}
    assert recall(eos_id=2)(**batch, to=[[5, 6, 7, 8, 2], None, [[7], [5, 6]]]) == [0.5, None, 0.5]


@pytest.mark.parametrize(
    ("cell", "right"),
    [
        (42, "42"),
        (0, "0"),
        (np.int64(42), "42"),
        (torch.tensor(42), "42"),
        (42.0, "42"),
        (42.0, "42.0"),
        (np.float32(0.1), "0.1"),
        (1e-5, "0.00001"),
        ([42], "42"),
        (True, "true"),
        (np.False_, "no"),
        ("[1, 2]", "[1, 2]"),
        (['["a", "b"]'], '["a", "b"]'),
        ([1990, 1991], "1991"),
        (np.array([1990, 1991]), "1990"),
        ([7, "seven"], "seven"),
        ({"target": ["Rome", "Paris"]}, "Paris"),
        ({"target": np.array(["Paris"], object), "answer": None}, "Paris"),
        ({"text": "Paris", "answer": ["Paris"]}, "Paris"),
        ([{"answer": 41}, {"answer": 42}], "42"),
    ],
)
def test_gold_that_is_no_string(cell, right):
    batch = {"completion_ids": [[5], [42]], "to": [cell] * 2}
    assert exact_match()(completions=[right, "43"], **batch) == [1, 0]
    assert exact_match("is (.*)")(completions=[f"It is {right}", "It is 43"], **batch) == [1, 0]


def test_integers_are_ids_only_for_a_metric_that_knows_their_eos():
    batch = {"completions": ["5", ""], "completion_ids": [[9, 2], [5, 2]]}
    assert recall()(**batch, to=[[5, 2]] * 2) == recall(eos_id=2)(**batch, to=[{"answer": [5, 2]}] * 2) == [1, 0]
    assert recall(eos_id=2)(**batch, to=[[5, 2]] * 2) == [0, 1]
    assert reward_function(tg.WordErrorRate(), reference_column="to")(**batch, to=[5.0, 5]) == [0, -1]
    for reward, cell in ((recall(pad_id=0), [5, 2]), (recall(), list(range(11)))):
        with pytest.raises(ValueError, match="give the metric `eos_id` or `tokenizer`"):
            reward(**batch, to=[cell] * 2)
    with pytest.raises(ValueError, match="Write the references as strings"):
        exact_match("(.*)", tokenizer=toy().tokenizer)(**batch, to=[[42]] * 2)


def test_keep_eos_tells_a_completion_that_was_cut_off():
    tokenizer = toy().tokenizer
    ids = tokenizer("cat sees dog").input_ids
    batch = {"completions": ["cat sees dog"] * 2, "completion_ids": [ids, ids[:-1]], "to": ["cat sees dog"] * 2}
    assert recall(tokenizer=tokenizer, keep_eos=True)(**batch) == [1.0, 0.75]


def test_where_lower_is_better_the_reward_is_minus_the_score():
    """An empty reference is a silent clip, and None is no reference."""
    batch = {"completions": ["a b", "a x", "x y", "", "a"], "to": ["a b", "a b", "", "", None]}
    assert str(reward_function(tg.WordErrorRate(), reference_column="to")(**batch)) == "[0.0, -0.5, -2.0, 0.0, None]"
    rewards = reward_function(tg.CharErrorRate(), reference_column="to")(**batch)
    assert rewards == pytest.approx([0, -1 / 3, -3, 0, None])


def test_repetition_needs_no_column_and_equals_trl_s_penalty():
    ids = [[1, 2, 3] * 3, [5] * 5, [4, 5], []]
    batch = {"completions": ["a a a a", "a b c d", "", ""], "completion_ids": ids}
    expected = need("trl.rewards").get_repetition_penalty_reward(3, -1.0)(ids)
    assert reward_function(tg.RepetitionRate())(**batch) == pytest.approx(expected)
    assert reward_function(tg.RepetitionRate(tokenize="none"), reference_column="unused")(**batch) == [-0.5, 0, 0, 0]
    assert reward_function(tg.RepetitionRate())(completions=batch["completions"]) == [-0.5, 0, 0, 0]


def test_squad_s_answers_column_as_it_comes():
    """The last two are unanswerable."""
    texts = [["Paris", "eiffel tower"], ["B"], [], []]
    as_lists = [{"text": each, "answer_start": [0] * len(each)} for each in texts]
    column = need("datasets").Dataset.from_dict({"answers": as_lists})["answers"]
    completions = ["The Eiffel Tower, Paris.", "b", "", "Paris"]
    reward = reward_function(tg.SQuADScore(output="f1"), reference_column="answers")
    for answers in (column, [[{"text": text} for text in each] for each in texts], texts):
        assert reward(completions=completions, answers=answers) == pytest.approx([0.8, 1, 1, 0])
    assert reward(completions=["", ""], answers=[as_lists[2], None]) == [1, None]
    assert recall()(completions=completions, to=as_lists) == [1, 1, None, None]


def exact_match(extract=None, **options):
    return reward_function(tg.SQuADScore(output="exact_match", **options), reference_column="to", extract=extract)


@pytest.mark.parametrize("options", [{}, {"answer_after": "</think>"}])
def test_a_thought_earns_nothing(options):
    right, wrong = "<answer>Paris</answer>", "<answer>Rome</answer>"
    pairs = [(right, "No idea."), (right, wrong), (wrong, right), ("", right)]
    written = [f"<think>{thought}</think>{answer}" for thought, answer in pairs]
    parsed = [[said(answer) | {"reasoning_content": thought}] for thought, answer in pairs]
    for completions in (written, parsed):
        for reference in ("Paris", f"<think>{wrong}</think>Paris", f"<think>{wrong}</think>{right}"):
            reward = exact_match("<answer>(.*?)</answer>", **options)
            assert reward(completions=completions, to=[reference] * 4) == [0, 0, 1, 1]
        assert recall(**options)(completions=completions, to=["<think>Rome</think>Paris"] * 4) == [0, 0, 1, 1]


@pytest.mark.parametrize("extract", [None, "(Paris)"])
def test_a_thought_that_never_ends_is_no_answer(extract):
    batch = {"completions": ["<think>Paris", "Paris", "Paris", "Hm.</think>Paris"], "to": ["Paris"] * 4}
    batch["prompts"] = ["Where?", "Where?<think>\n", "Use <think>. Where?", "Where?<think>\n"]
    with pytest.warns(tg.ScoreWarning, match="2 rows had a text that counted as empty"):
        assert exact_match(extract)(**batch) == [0, 0, 1, 1]
    assert exact_match("(Paris)", answer_after=False)(**batch) == [1] * 4


THINKING = TEMPLATE + "{% if add_generation_prompt and enable_thinking is not false %}<think>\n{% endif %}"


@pytest.mark.filterwarnings("ignore:.*counted as empty")
@pytest.mark.parametrize("extract", [None, "(cat)"])
def test_a_thought_that_the_chat_template_opens(extract):
    tokenizer = toy().make_tokenizer()
    tokenizer.add_tokens(["<think>", "</think>"])
    tokenizer.chat_template = THINKING
    cut_off, closed, ended = tokenizer.encode("cat")[:-1], *tokenizer(["</think>cat", "cat"]).input_ids
    batch = {"prompts": [[said("dog", "user")]] * 3, "completions": [[said("cat")]] * 3, "to": ["cat"] * 3}
    assert exact_match(extract, tokenizer=tokenizer)(**batch) == [0, 0, 0]
    batch["completion_ids"] = [cut_off, closed, ended]
    assert exact_match(extract, tokenizer=tokenizer)(**batch) == [0, 1, 1]
    tokenizer.chat_template = TEMPLATE + "<think>"
    assert exact_match(extract, tokenizer=tokenizer)(**batch) == [0, 1, 0]


@pytest.mark.filterwarnings("ignore:.*counted as empty")
def test_the_trainer_s_template_options_decide_whether_a_thought_is_open(tmp_path):
    trl, tokenizer = need("trl"), toy().make_tokenizer()
    tokenizer.chat_template, rows = THINKING, [{"prompt": [said("dog", "user")], "to": "cat"}]
    for options, expected in ((None, 0), ({"enable_thinking": False}, 1)):
        args = trl.GRPOConfig(str(tmp_path), use_cpu=True, bf16=False, chat_template_kwargs=options)
        data = need("datasets").Dataset.from_list(rows)
        trainer = trl.GRPOTrainer(toy().decoder(), [recall()], args, data, processing_class=tokenizer)
        rewards = trainer._calculate_rewards(rows, [rows[0]["prompt"]], [[said("cat")]], [tokenizer.encode("cat")])
        assert rewards.item() == expected


def test_a_class_label_is_its_name():
    class Trainer:
        train_dataset = need("datasets").Dataset.from_dict({"to": ["cat", "dog"]}).class_encode_column("to")

        def log_metric(self): ...

    assert exact_match()(completions=["dog"] * 3, to=[0, 1, -1], log_metric=Trainer().log_metric) == [0, 1, None]


def test_an_expression_that_spells_out_a_tag_sees_the_thought():
    batch = {"completions": ["<think>Rome</think> Paris", "Paris"], "to": ["Paris"] * 2}
    assert exact_match("</think>(.*)")(**batch) == [1, 0]


def test_repetition_takes_the_thought_too():
    completions = ["<think> a a </think> a", [said("a") | {"reasoning_content": "a a b"}]]
    reward = reward_function(tg.RepetitionRate(n_gram=1, tokenize="none"))
    assert reward(completions=completions) == pytest.approx([-2 / 5, -2 / 4])


def test_markers_that_are_special_tokens_are_found_in_the_ids():
    tokenizer = toy().make_tokenizer()
    tokenizer.add_special_tokens({"additional_special_tokens": ["<think>", "</think>", "<|answer|>"]})
    ids = tokenizer(["<think><|answer|>cat</think> dog", "<think>dog</think> <|answer|>cat"]).input_ids
    texts = tokenizer.batch_decode(ids, skip_special_tokens=True)
    batch = {"completions": texts, "completion_ids": ids, "to": ["cat"] * 2}
    plain = {"tokenizer": tokenizer}
    thinks = plain | {"answer_after": "</think>"}
    assert recall(**thinks)(**batch) == recall(**plain)(**batch) == [0, 1]
    assert recall(**plain, keep_eos=True)(**batch) == [0.5, 1], "the EOS is a word of both sides"
    assert exact_match("(cat)", **plain)(**batch) == [0, 1]
    for options, expected in ((thinks, [0, 1]), (plain, [0, 1]), (plain | {"answer_after": False}, [0.5, 1])):
        metric = tg.ROUGEScore(output="rouge1_precision", **options)
        reward = reward_function(metric, reference_column="to", extract=r"<\|answer\|>(.*)")
        assert pickle.loads(pickle.dumps(reward))(**batch) == expected

    # A tool call's message, with its own thought and EOS, comes first.
    conversation = [said("dog"), said("horse", "tool"), said("cat")]
    several = {"completions": [conversation], "completion_ids": [ids[0] + ids[1]], "to": ["cat"]}
    assert recall(**thinks)(**several) == recall(**plain)(**several) == [1]
    with pytest.raises(tg.ScoreError, match="hold several messages"):
        recall(**plain, keep_eos=True)(**several)

    # The template has opened a thought, which never ends. Only TRL's parsing shows that.
    unfinished = {"completions": [[said("") | {"reasoning_content": "cat"}]], "to": ["cat"]}
    for options in (plain, plain | {"keep_eos": True}):
        assert recall(**options)(**unfinished, completion_ids=[tokenizer.encode("cat")[:-1]]) == [0]
    marker = tokenizer.convert_tokens_to_ids("</think>")
    assert recall(eos_id=2, answer_after=marker)(**batch | {"to": [tokenizer.encode("cat")] * 2}) == [0, 1]


@pytest.mark.parametrize(
    "form",
    [
        "<|channel>thought\n{}<channel|>{}",
        "<|channel|>analysis<|message|>{}<|end|><|start|>assistant<|channel|>final<|message|>{}<|return|>",
        "[THINK]{}[/THINK]{}",
    ],
)
@pytest.mark.parametrize("are_special", [True, False])
@pytest.mark.parametrize("thought", ["", "a dog " * 300], ids=["short", "long"])
def test_tags_that_trl_s_strings_have_lost_or_kept(form, are_special, thought):
    tokenizer = toy().make_tokenizer()
    tokenizer.add_tokens(["thought\n", "analysis", "assistant", "final"])
    tokenizer.add_tokens(re.findall(r"<.*?>|\[.*?\]", form), special_tokens=are_special)
    unfinished = form.partition("{}")[0] + thought + "a cat"
    ids = tokenizer([form.format(thought + "a cat", "dog"), form.format(thought, "a cat"), unfinished]).input_ids
    texts = tokenizer.batch_decode(ids, skip_special_tokens=True)
    for extract in (None, "a (cat|dog)"):
        with pytest.warns(tg.ScoreWarning, match="1 row had a text that counted as empty"):
            rewards = exact_match(extract, tokenizer=tokenizer)(completions=texts, completion_ids=ids, to=["cat"] * 3)
        assert rewards == [0, 1, 0]


def test_cider_with_a_table_equals_pycocoevalcap_in_any_batch():
    references = [text.lower().strip(".!").replace(",", "") for _, text in toy().pairs(6)]
    completions = references[1:] + references[:1]
    by_row = ({at: [text] for at, text in enumerate(texts)} for texts in (references, completions))
    _, expected = need("pycocoevalcap.cider.cider").Cider().compute_score(*by_row)
    reward = reward_function(tg.CIDErScore(table=tg.NgramTable.fit(references)), reference_column="to")
    assert expected.max() > 0.1
    for completion, reference, value in zip(completions, references, expected, strict=True):
        assert reward(completions=[completion] * 2, to=[reference] * 2) == pytest.approx([value] * 2, rel=1e-6)


def test_bert_score_as_a_reward(tmp_path):
    texts, encoder = [text for _, text in toy().pairs(4)], saved_encoder(tmp_path)
    options = {"model_name_or_path": encoder, "num_layers": 2, "output": "bertscore_f1"}
    reward = reward_function(tg.BERTScore(**options), reference_column="to")
    *scored, missing = reward(completions=texts, to=[*texts[1:], " "])
    assert scored == pytest.approx(bert_f1(encoder, texts[:3], texts[1:]), abs=1e-5)
    assert missing is None
    with pytest.raises(ValueError, match="`idf=references`"):
        reward_function(tg.BERTScore(idf=True, **options), reference_column="to")


def test_it_is_a_plain_callable_that_leaves_the_metric_alone():
    metric = tg.ROUGEScore(output="rouge1_recall")
    metric.update(["a"], ["a b c d"])
    reward = reward_function(metric, reference_column="to")
    assert not isinstance(reward, torch.nn.Module)
    for each in (reward, pickle.loads(pickle.dumps(reward))):
        assert each.__name__ == "rouge1_recall"
        assert each(completions=["a"], to=["a"]) == [1.0]
    assert metric.compute() == 0.25
    assert reward(completions=["a"], to=["a καλή"]) == [0.5]


@pytest.mark.parametrize(
    ("metric", "options", "error", "message"),
    [
        (lambda: tg.functional.bleu, {}, TypeError, "must be a text metric"),
        (lambda: tg.Perplexity(shift=True), {}, TypeError, "must be a text metric"),
        (lambda: tg.ROUGEScore(), {}, ValueError, "output='rougeL_fmeasure'"),
        (lambda: tg.CIDErScore(), {}, ValueError, "NgramTable.fit"),
        (lambda: tg.BLEUScore(), {"reference_column": "completion"}, ValueError, "another name"),
        (lambda: tg.BLEUScore(), {"reference_column": ["a"]}, TypeError, "`reference_column` must be a string"),
        (lambda: tg.BLEUScore(), {"reference_column": None}, TypeError, "bleu needs references"),
        (lambda: tg.BLEUScore(), {"extract": "(a"}, ValueError, "not a valid regular expression"),
        (lambda: tg.BLEUScore(), {"extract": 1}, TypeError, "regular expression or a function"),
        (lambda: tg.BLEUScore(answer_after=7), {"extract": "(a)"}, ValueError, "is a token id"),
        (lambda: tg.BLEUScore(), {"name": ""}, TypeError, "`name` must be a string"),
    ],
)
def test_wrong_options(metric, options, error, message):
    with pytest.raises(error, match=message):
        reward_function(metric(), **{"reference_column": "to"} | options)


@pytest.mark.parametrize(
    ("batch", "error", "message"),
    [
        ({"answer": ["a"]}, ValueError, r"has the columns \['answer'\]"),
        ({"to": ["a", "b"]}, ValueError, "one entry for each of 1 completions"),
        ({"to": [b"a"]}, TypeError, r"`to\[0\]` must be a string"),
        ({"to": ['["a", "b"]']}, ValueError, "prints a list"),
        ({"to": ["['a' 'b']"]}, ValueError, "prints a list"),
        ({"to": [{"gold": "a"}]}, TypeError, "must have 'target', 'text', 'answer'"),
        ({"to": [{"text": "Who?", "answer": "a"}]}, ValueError, r"\['text', 'answer'\] of `to\[0\]` differ"),
        ({"to": [[said("a", "user")]]}, ValueError, "role is 'assistant'"),
        ({"to": [said(3)]}, TypeError, r"content of `to\[0\]`"),
        ({"to": [[1, 2]]}, ValueError, "`completion_ids` must have 1 rows"),
        ({"to": ["a"], "completions": [None]}, TypeError, r"`completions\[0\]`"),
    ],
)
def test_wrong_batches(batch, error, message):
    with pytest.raises(error, match=message):
        recall(eos_id=2)(**{"completions": ["a"]} | batch)


def test_docstrings():
    outcome = doctest.testmod(integrations)
    assert outcome.attempted >= 5
    assert not outcome.failed
