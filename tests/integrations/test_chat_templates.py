"""Finding the prompt, the reference and the thought in a conversation, under real chat templates."""

import contextlib
import functools
import itertools
import re
from pathlib import Path

import numpy as np
import pytest
import torch

import tgmetrics_gpu as tg
from tests.helpers import need
from tests.integrations.common import GPT_OSS, byte_tokenizer, writes
from tests.integrations.sft_runs import (
    evaluate,
)
from tests.integrations.trainer_runs import make
from tgmetrics_gpu.integrations import TrainerMetrics
from tgmetrics_gpu.integrations.trainer import prompts
from tgmetrics_gpu.integrations.trainer.chat import chat_formats
from tgmetrics_gpu.text.answers import search_for
from tgmetrics_gpu.text.texts import cut


def last_turn(template, thought=None, expects_thought=True):
    """The prompt and the reference that are found in a chat of two rounds, and the prompt that the template makes."""
    tokenizer = byte_tokenizer(template)
    texts = ("Hi", "Hello!", "Say more", "Good day.")
    chat = [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(texts)]
    chat[-1] |= {"thinking": thought, "reasoning_content": thought} if thought else {}
    ids = tokenizer.encode(tokenizer.apply_chat_template(chat, tokenize=False))
    chats, ends = chat_formats(tokenizer, template, {}), frozenset([tokenizer.eos_token_id])
    found = prompts.last_turn(ids, np.ones(len(ids), bool), chats, tokenizer, ends, expects_thought)
    asked = tokenizer.apply_chat_template(chat[:-1], tokenize=False, add_generation_prompt=True)
    return tokenizer.decode(found.prompt), tokenizer.decode(found.reference.ids).strip(), asked


def real_template(name):
    path = Path(need("trl").__file__).parent / "chat_templates" / f"{name}.jinja"
    if not path.exists():
        pytest.skip(f"this TRL has no template of {name}")
    return path.read_text()


THOUGHT = {"thinking": "Be kind.", "reasoning_content": "Be kind.", "reasoning": "Be kind."}


def rendered(tokenizer, chat, needed, **options):
    """None if the template takes the chat neither with strings nor with parts as its contents."""
    for messages in (chat, [each | {"content": [{"type": "text", "text": each["content"]}]} for each in chat]):
        with contextlib.suppress(need("jinja2").TemplateError, TypeError):
            if needed in (text := tokenizer.apply_chat_template(messages, tokenize=False, **options)):
                return text
    return None


def with_formats(template):
    tokenizer = byte_tokenizer(template)
    return tokenizer, chat_formats(tokenizer, template, {}), frozenset([tokenizer.eos_token_id])


@functools.cache
def templates_of_trl():
    paths = sorted((Path(need("trl").__file__).parent / "chat_templates").glob("*.jinja"))
    return {path.stem: with_formats(path.read_text("utf-8")) for path in paths}


def test_the_last_turn_under_every_chat_template_of_trl():
    """With and without a tool's call and result before the answer, and a thought in it."""
    call = {"type": "function", "id": "call12345", "function": {"name": "look", "arguments": {"at": "sky"}}}
    result = {"role": "tool", "name": "look", "tool_call_id": "call12345", "content": "Sunny"}
    start = [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(["Hi", "Yes", "And?"])]
    with_tool, answer = [*start, {"role": "assistant", "content": "", "tool_calls": [call]}, result], "Good day."
    wrong, tried = [], 0
    for name, (tokenizer, formats, ends) in templates_of_trl().items():
        for before, thought in itertools.product((start, with_tool), ({}, THOUGHT)):
            if not (
                text := rendered(tokenizer, [*before, {"role": "assistant", "content": answer, **thought}], answer)
            ):
                assert before is with_tool, name
                continue
            ids, tried = tokenizer.encode(text), tried + 1
            found = prompts.last_turn(ids, np.ones(len(ids), bool), formats, tokenizer, ends, False)
            prompt, reference = map(tokenizer.decode, (found.prompt, found.reference.ids) if found else ([], []))
            (scored,), _ = cut([reference], search_for(True, False))
            asked = rendered(tokenizer, before, "And?", add_generation_prompt=True)
            is_asked = prompt.rstrip() == asked.rstrip() or text.startswith(prompt)
            has_all = ("Sunny" in prompt) == ("Sunny" in text) and "Be kind" not in prompt
            if not (scored.strip() == answer and is_asked and has_all):
                wrong.append((name, before is with_tool, bool(thought), prompt[-70:], reference))
    assert not wrong, "\n".join(map(str, wrong))
    assert tried > 3 * len(templates_of_trl())


def test_an_unanswered_conversation_under_every_chat_template_of_trl():
    """It gets the generation prompt once, and one that ends in an answer is not taken for it."""
    chat = [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(["Hi", "Yes", "And?"])]
    call = {"type": "function", "id": "call12345", "function": {"name": "look", "arguments": {"at": "sky"}}}
    result = {"role": "tool", "name": "look", "tool_call_id": "call12345", "content": "Sunny"}
    with_tool = [chat[0], {"role": "assistant", "content": "", "tool_calls": [call]}, result]
    words = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}"
    templates = {"words": words + "{% if add_generation_prompt %}assistant:{% endif %}", "open": words + "assistant:"}
    templates, wrong = {name: with_formats(template) for name, template in templates.items()}, []
    for name, (tokenizer, formats, ends) in (templates | templates_of_trl()).items():
        for messages, add in itertools.product((chat[:1], chat[:2], chat, with_tool), (False, True)):
            is_answered, last = messages == chat[:2], messages[-1]["content"]
            text = rendered(tokenizer, messages, last, add_generation_prompt=add and not is_answered)
            if text and not (messages is with_tool and name in templates):
                expected = None if is_answered else rendered(tokenizer, messages, last, add_generation_prompt=True)
                found = prompts.unanswered(tokenizer.encode(text), formats, tokenizer, ends)
                found = found and tokenizer.decode(found).rstrip()
                # One template opens the answer to a tool's result, but has no generation prompt for it.
                answered = expected and rendered(tokenizer, [*messages, chat[1]], last)
                is_opened = found and expected and found.startswith(expected) and answered.startswith(found)
                if found != (expected and expected.rstrip()) and not is_opened:
                    wrong.append((name, last, add, found and found[-60:], (expected or "")[-60:]))
    assert not wrong, "\n".join(map(str, wrong))


@pytest.mark.parametrize(
    ("name", "thinks", "written"),
    [("qwen3_5_think", False, "Good day."), ("qwen3_5_nothink", True, "Hm.</think>Good day.")],
)
@pytest.mark.parametrize("marker", [None, "</think>"])
def test_a_row_s_template_options_make_its_prompt(name, thinks, written, marker, tmp_path):
    tokenizer, options = byte_tokenizer(real_template(name)), {"enable_thinking": thinks}
    chat = [
        {"role": "user", "content": "Hi"},
        {"role": "assistant", "content": "Good day."} | (THOUGHT if thinks else {}),
    ]
    ids = tokenizer.encode(tokenizer.apply_chat_template(chat, tokenize=False, **options))
    rows = need("datasets").Dataset.from_list([{"input_ids": ids, "labels": ids, "chat_template_kwargs": options}])
    metrics = TrainerMetrics(tg.CharErrorRate(tokenizer=tokenizer, answer_after=marker), generate={})
    trainer = make(tmp_path, writes(written, tokenizer), kind="Trainer", own={"processing_class": tokenizer})
    assert metrics.attach(trainer).evaluate(rows)["eval_cer"] == 0
    assert metrics.generations["eval"][0]["prompt"].endswith("<think>\n" if thinks else "</think>\n\n")


@pytest.mark.parametrize("expects_thought", [False, True])
@pytest.mark.parametrize("name", ["qwen3", "gptoss"])
def test_the_thought_of_the_labels_is_never_in_the_prompt(name, expects_thought):
    """gpt-oss writes it as a message of its own."""
    prompt, reference, asked = last_turn(real_template(name), "Be kind.", expects_thought)
    assert prompt == asked
    assert re.search(r"(?s)Be kind\..*Good day\.$", reference)


@pytest.mark.parametrize(
    ("name", "no_thought"), [("qwen3", "<think>\n\n</think>\n\n"), ("gptoss", "<|channel|>final<|message|>")]
)
def test_without_answer_after_an_empty_thought_stays_in_the_prompt(name, no_thought):
    prompt, reference, asked = last_turn(real_template(name), expects_thought=False)
    assert (prompt, reference) == (asked + no_thought, "Good day.")


def scores_of_a_chat(folder, name, thought, written, **options):
    """The row's last answer is "Good day.", with this thought before it."""
    tokenizer = byte_tokenizer(real_template(name))
    tokenizer.pad_token = "<s>"
    answer = {"thinking": thought, "reasoning_content": thought} if thought else {}
    chat = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello!"}]
    chat += [{"role": "user", "content": "<think>"}, {"role": "assistant", "content": "Good day.", **answer}]
    ids = tokenizer.encode(tokenizer.apply_chat_template(chat, tokenize=False))
    metrics = [
        tg.ROUGEScore(tokenizer=tokenizer, output="rouge1_fmeasure", **options),
        tg.RepetitionRate(tokenizer=tokenizer, n_gram=1, tokenize="none"),
    ]
    rows, own = [{"input_ids": ids, "labels": ids}], {"processing_class": tokenizer}
    returned = evaluate(folder, metrics, {}, rows, writes(written, tokenizer), own=own)
    return returned["eval_rouge1_fmeasure"], returned["eval_repetition"]


@pytest.mark.parametrize(
    ("name", "thought", "written", "expected"),
    [
        ("qwen3", "Be kind.", "<think>Hm.</think>Good day.", 1),
        ("qwen3", "Be kind.", "<think>Be kind.</think>Good night.", 0.5),
        ("qwen3_5_think", "Be kind.", "Good day.</think>Bye.", 0),
        ("qwen3_5_nothink", "Be kind.", "Good day.", 1),
        ("gptoss", "Be kind.", GPT_OSS.format("Hm.", "Good day."), 1),
        # The row has an empty thought, so the model answers at once.
        ("qwen3_5_think", None, "Good day.", 1),
        ("glm4_7", None, "Good day.", 1),
        # This template always opens a thought, which may be far longer than the reference.
        ("deepseek_r1_distill", None, "Hm. " * 50 + "</think>Good day.", 1),
        # What begins like a prompt is an answer all the same.
        ("qwen3", None, "user\nGood day.", 0.8),
    ],
    ids=lambda value: str(value)[:20],
)
def test_only_the_answers_are_scored(name, thought, written, expected, tmp_path):
    assert scores_of_a_chat(tmp_path, name, thought, written)[0] == pytest.approx(expected)


def test_a_thought_that_the_prompt_opens_and_the_model_never_closes_is_no_answer(tmp_path):
    """The repetition rate takes it whole."""
    arguments = tmp_path, "qwen3_5_think", "Be kind.", "Good day. Good day."
    with pytest.warns(tg.ScoreWarning, match="its thought never ends"):
        assert scores_of_a_chat(*arguments) == (0, 0.5)
    # Uncut, the reference has 4 words, of which the prediction has 2.
    assert scores_of_a_chat(*arguments[:3], "Good day.", answer_after=False)[0] == pytest.approx(2 / 3)


def test_thoughts_in_the_trainer_s_own_steps(tmp_path):
    tokenizer = byte_tokenizer("<think></think>")
    metrics = TrainerMetrics(tg.ROUGEScore(tokenizer=tokenizer, output="rouge1_fmeasure"))
    own = {"processing_class": tokenizer, "data_collator": None}

    # Only the first prompt opens a thought, and the model closes none.
    labels = tokenizer.encode("a</think>b")
    rows = [{"input_ids": tokenizer.encode(prompt), "labels": labels} for prompt in ("Q<think>\n", "Q:\n")]
    trainer = metrics.attach(make(tmp_path, writes("b", tokenizer), own=own | {"processing_class": None}))
    trainer.model.config.pad_token_id = tokenizer.eos_token_id
    with pytest.warns(tg.ScoreWarning, match="1 row had a text that counted as empty"):
        assert trainer.evaluate(rows)["eval_rouge1_fmeasure"] == 0.5

    # Teacher-forced guesses miss the thought and its end, and get one of the answer's two words.
    ids, guesses = tokenizer.encode("Q<think>a b</think>c d"), torch.tensor([tokenizer.encode("x y zc e.")])
    own = {"processing_class": tokenizer, "preprocess_logits_for_metrics": lambda logits, labels: guesses}
    trainer = metrics.attach(make(tmp_path, writes("", tokenizer), kind="Trainer", own=own))
    assert trainer.evaluate([{"input_ids": ids, "labels": ids}])["eval_rouge1_fmeasure"] == 0.5


def test_a_template_of_ordinary_words():
    template = "{% for m in messages %}### {{ m.role }}:\n{{ m.content }}\n(over)\n{% endfor %}"
    prompt, reference, asked = last_turn(template + "{% if add_generation_prompt %}### assistant:\n{% endif %}")
    assert (prompt, reference) == (asked, "Good day.")
