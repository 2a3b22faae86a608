"""`TrainerMetrics(generate=...)` in one process: options, chat templates, side effects and refusals."""

import contextlib
import functools
import itertools
import random
import re
from pathlib import Path

import numpy as np
import pytest
import torch

import tgmetrics_gpu as tg
from tests.helpers import need
from tests.integrations import common
from tests.integrations.common import GPT_OSS, assert_logged, byte_tokenizer, decode, toy, trained, writes
from tests.integrations.sft_runs import (
    NEW_TOKENS,
    answers,
    by_hand,
    chat_ids,
    chat_metrics,
    chat_model,
    chats,
    evaluate,
    example,
    sft,
)
from tests.integrations.trainer_runs import Stream, conversations, make, text_metrics
from tgmetrics_gpu.integrations import TrainerMetrics
from tgmetrics_gpu.integrations.trainer import prompts
from tgmetrics_gpu.integrations.trainer.chat import chat_formats
from tgmetrics_gpu.text.answers import search_for
from tgmetrics_gpu.text.texts import cut


def test_options_give_what_they_give_for_each_row_alone(tmp_path):
    """Padding must not count towards `max_length` or a penalty. A word that stops generation stays in the text."""
    config = need("transformers").GenerationConfig(max_new_tokens=6)
    stop_word = toy().tokenizer.convert_tokens_to_ids("Ġa")
    for options in [
        {"max_length": 13},
        {"generation_config": config},
        NEW_TOKENS | {"repetition_penalty": 3.0},
        NEW_TOKENS | {"num_beams": 2, "return_dict_in_generate": False},
        NEW_TOKENS | {"eos_token_id": [2, stop_word]},
        NEW_TOKENS | {"stop_strings": [" in", " by"]},
    ]:
        rows = toy().dataset(6, seed=1)
        written = decode(common.generate(trained("decoder"), rows, tokenizer=toy().tokenizer, **options))
        each = [common.rouge_l(*pair) for pair in zip(written, decode([row["labels"] for row in rows]), strict=True)]
        returned = evaluate(tmp_path, text_metrics(), options, conversations(6))
        assert returned["eval_rougeL"] == pytest.approx(np.mean(each), rel=1e-6), options
    assert config.eos_token_id is None
    assert_logged(evaluate(tmp_path, text_metrics(), {}, conversations(6)), by_hand(6, **NEW_TOKENS), "eval_")


def test_generation_ends_with_the_model_s_positions(tmp_path):
    """The model has 64. It is kept from stopping, so each bare-id prediction is as long as its room."""
    rows = [{"input_ids": [5] * length + [6], "labels": [-100] * length + [6]} for length in (60, 57, 3)]
    metric, options = tg.WordErrorRate(pad_id=None), {"max_new_tokens": 8, "suppress_tokens": [0, 1, 2, 6]}
    returned = evaluate(tmp_path, metric, options, rows, own={"processing_class": None})
    assert returned["eval_wer"] == pytest.approx((4 + 7 + 8) / 3)
    with pytest.raises(tg.ScoreError, match="In 2 rows, the prompt fills"):
        evaluate(tmp_path, text_metrics(), {"max_length": 9}, rows)


def test_a_model_that_samples_is_evaluated_greedily(tmp_path):
    model, expected = trained("decoder"), by_hand(6, **NEW_TOKENS)
    model.generation_config.update(do_sample=True, temperature=5.0, num_return_sequences=2)
    config = need("transformers").GenerationConfig(**NEW_TOKENS)
    for size, options in ((1, NEW_TOKENS), (4, {"generation_config": config})):
        returned = evaluate(tmp_path, text_metrics(), options, conversations(6), model, per_device_eval_batch_size=size)
        assert_logged(returned, expected, "eval_")
    sampled = evaluate(tmp_path, text_metrics(), NEW_TOKENS | {"do_sample": True}, conversations(6), model)
    assert sampled["eval_rougeL"] < expected["rougeL"] / 2


def test_shifted_labels_and_prompts_of_one_token(tmp_path):
    shifted = [{"input_ids": row["input_ids"][:-1], "labels": row["labels"][1:]} for row in conversations(6)]
    assert_logged(evaluate(tmp_path, text_metrics(), NEW_TOKENS, shifted), by_hand(6, **NEW_TOKENS), "eval_")
    rows = [{"input_ids": [5, 6, 7], "labels": labels} for labels in ([-100, 6, 7], [5, 6, 7])]
    own = {"data_collator": need("transformers").DataCollatorWithFlattening()}
    metrics = TrainerMetrics(text_metrics(), generate=NEW_TOKENS)
    with pytest.warns(tg.ScoreWarning, match="1 row of 2 did not count"):
        metrics.attach(make(tmp_path, trained("decoder"), kind="Trainer", own=own)).evaluate(rows)
    (record,) = metrics.generations["eval"]
    assert [record["prompt"], *record["references"]] == decode([[5], [6, 7]])


def test_error_rates_answers_and_repetition(tmp_path):
    model, rows, options = trained("decoder"), toy().dataset(6, seed=1), {"tokenizer": toy().tokenizer}
    written, references = decode(common.generate(model, rows, **NEW_TOKENS)), decode([row["labels"] for row in rows])
    expected = {"wer": need("jiwer").wer(references, written), "cer": need("jiwer").cer(references, written)}
    squad = need("torchmetrics.functional.text").squad(
        [{"prediction_text": text, "id": at} for at, text in enumerate(written)],
        [{"answers": {"text": [text]}, "id": at} for at, text in enumerate(references)],
    )
    expected |= {name: value.item() / 100 for name, value in squad.items()}
    expected["repetition"] = np.mean([1 - len(set(text.split())) / len(text.split()) for text in written])
    assert all(expected[name] > 0 for name in ("wer", "f1", "repetition"))
    metrics = [kind(**options) for kind in (tg.WordErrorRate, tg.CharErrorRate, tg.SQuADScore)]
    metrics.append(tg.RepetitionRate(n_gram=1, tokenize="none", **options))
    assert_logged(evaluate(tmp_path, metrics, NEW_TOKENS, conversations(6)), expected, "eval_")


def test_the_thought_in_the_labels_is_cut_like_the_model_s(tmp_path):
    """Here a thought is all up to " a "."""
    model, rows = trained("decoder"), toy().dataset(6, seed=1)
    sides = common.generate(model, rows, **NEW_TOKENS), [row["labels"] for row in rows]
    written, references = ([text.rpartition(" a ")[2] for text in decode(side)] for side in sides)
    metric = tg.CharErrorRate(tokenizer=toy().tokenizer, answer_after=" a ")
    returned = evaluate(tmp_path, metric, NEW_TOKENS, conversations(6))
    assert_logged(returned, {"cer": need("jiwer").cer(references, written)}, "eval_")

    model = trained("encoder_decoder")
    written = [text.rpartition(" a ")[2] for text in decode(common.generate(model, rows))]
    returned = TrainerMetrics(metric).attach(make(tmp_path, model)).evaluate(rows)
    assert_logged(returned, {"cer": need("jiwer").cer(references, written)}, "eval_")


def test_a_plain_trainer_stops_at_the_end_of_a_turn(tmp_path):
    model, tokenizer = chat_model(), example()["tokenizer"]
    rows = [{"input_ids": chat_ids(chat), "labels": chat_ids(chat)} for chat in chats(6)]
    rows[0] = {name: ids + chat_ids(chats(1)[0][:1]) for name, ids in rows[0].items()}  # A last question has no answer.
    returned = evaluate(
        tmp_path, text_metrics(tokenizer=tokenizer), NEW_TOKENS, rows, model, own={"processing_class": tokenizer}
    )
    assert_logged(returned, common.text_scores(*answers(model, chats(6))), "eval_")


def test_it_is_no_callback(tmp_path):
    with pytest.raises(TypeError, match=r"attach\(trainer\)"):
        make(tmp_path, toy().decoder(), kind="Trainer", own={"callbacks": [TrainerMetrics(tg.BLEUScore())]})


@pytest.mark.parametrize("as_messages", [False, True])
def test_a_reference_that_max_length_cut_is_refused(as_messages, tmp_path):
    """Whether the cut is in the answer or before it, where the trainer drops the row or leaves an earlier turn."""
    short, long = chats(1)[0], chats(1)[0] * 2
    rows = [
        {"messages": chat} if as_messages else {"prompt": chat[:-1], "completion": chat[-1:]} for chat in (short, long)
    ]
    whole, metrics = len(chat_ids(long)), TrainerMetrics(chat_metrics(), generate=NEW_TOKENS)
    for max_length in (whole - 2, len(chat_ids(short)) + 2):
        with pytest.raises(tg.ScoreError, match=f"`max_length={max_length}` has cut off"):
            metrics.attach(trainer := sft(tmp_path, rows, max_length=max_length))
        TrainerMetrics(chat_metrics(), generate=NEW_TOKENS, max_rows=1).attach(trainer)
    returned = metrics.attach(sft(tmp_path, rows, max_length=whole)).evaluate()
    expected = np.mean(list(map(common.rouge_l, *answers(chat_model(), [short, long]))))
    assert returned["eval_rougeL"] == pytest.approx(expected)


def test_training_goes_on_as_without_the_metrics(tmp_path):
    """Dropout draws from PyTorch's generator, and this collator from all three. The evaluation samples."""

    def collate(rows):
        return toy().collate(rows) | {"noise": torch.rand(1) + random.random() + np.random.rand()}

    def train(metrics):
        model, tokenizer = trained("decoder"), toy().make_tokenizer()
        model.config.use_cache = model.generation_config.use_cache = False
        own = {"train_dataset": conversations(8), "eval_dataset": conversations(3), "processing_class": tokenizer}
        steps = {"eval_strategy": "steps", "eval_steps": 1, "max_steps": 2, "save_strategy": "no"}
        trainer = make(tmp_path, model, kind="Trainer", own=own | {"data_collator": collate}, **steps)
        if metrics:
            state = torch.get_rng_state()
            metrics.attach(trainer)
            assert torch.equal(state, torch.get_rng_state())
        trainer.train()
        weights = torch.nn.utils.parameters_to_vector(model.parameters()).tolist()
        settings = model.config.to_dict(), model.generation_config.to_dict(), model.training, tokenizer.padding_side
        return weights, settings, tokenizer.backend_tokenizer.to_str(), torch.rand(1), random.random(), np.random.rand()

    assert train(TrainerMetrics(text_metrics(), generate={"do_sample": True, "max_new_tokens": 4})) == train(None)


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


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"generate": True}, TypeError, "must be a dict"),
        ({"generate": {}, "max_rows": 0}, ValueError, "`max_rows`"),
        ({"max_rows": 5}, ValueError, "Pass that too"),
    ],
)
def test_wrong_options(options, error, message):
    with pytest.raises(error, match=message):
        TrainerMetrics(tg.BLEUScore(), **options)


def test_what_would_fail_at_the_first_evaluation_is_refused_at_attach(tmp_path):
    model, rows, metrics = toy().decoder(), conversations(2), text_metrics()
    unlabelled = [{"input_ids": row["input_ids"], "labels": row["input_ids"]} for row in rows]
    asked = [{"input_ids": [5, 6, 7], "labels": [8, 9, 2]}]
    wer = tg.WordErrorRate(tokenizer=toy().tokenizer)
    other = {"bleu": tg.BLEUScore(tokenizer=byte_tokenizer(""))}

    def refused(message, model=model, metrics=metrics, generate=NEW_TOKENS, rows=rows, own=None, **arguments):
        trainer = make(tmp_path, model, own={"eval_dataset": rows} | (own or {}), **{"kind": "Trainer"} | arguments)
        with pytest.raises(ValueError, match=message):
            TrainerMetrics(metrics, generate=generate).attach(trainer)
        assert "evaluation_loop" not in vars(trainer)

    refused("Pass `generate=`", generate=None)
    refused("needs a decoder-only", toy().encoder_decoder())
    refused("answered twice", kind="Seq2SeqTrainer")
    refused(r"holds \['max_tokens'\]", generate={"max_tokens": 4})
    refused("must not hold 'input_ids'", generate={"input_ids": None})
    refused("num_return_sequences", generate={"num_return_sequences": 2})
    refused("the evaluation set 'b' have no labelled span", rows={"a": rows, "b": unlabelled})
    refused("prompt and reference together", rows=asked)
    refused("Pass their `tokenizer`", metrics=tg.BLEUScore(tokenize="13a"))
    refused("the trainer's, or `pad_id`", metrics=tg.BLEUScore())
    refused("would compare subword ids", metrics=tg.WordErrorRate(pad_id=0))
    refused("the prompt fills", generate={"max_length": 2})
    refused("prompted with its references", generate=None, kind="Seq2SeqTrainer")
    refused("other ids than the trainer's", metrics=other)
    refused(r"logged as \['eval_bleu', 'eval_rougeL'\]", metric_for_best_model="rouge")
    refused(r"logged as \['eval_a_bleu'", rows={"a": rows}, metric_for_best_model="bleu")
    refused("greater_is_better=False", metrics=wer, metric_for_best_model="wer")
    perplexity = tg.Perplexity(shift=True)
    refused("prompt's logits with the reference", metrics=perplexity, generate=None, rows=asked, kind="Seq2SeqTrainer")

    refused("`shift=True`.$", metrics=tg.Perplexity(shift=False))
    refused("leaves 2 of the 2 rows out", metrics=perplexity, dataloader_drop_last=True)

    stream = Stream(iter(rows))
    TrainerMetrics(metrics, generate=NEW_TOKENS).attach(
        make(tmp_path, model, kind="Trainer", own={"eval_dataset": stream})
    )
    assert list(stream) == rows, "a stream that can be read only once is left alone"


def test_what_sft_cannot_serve_is_refused_at_attach(tmp_path):
    trainer, generates = sft(tmp_path, toy().chats(2), packing=True), TrainerMetrics(chat_metrics(), generate={})
    with pytest.raises(ValueError, match="Pass `generate=`"):
        TrainerMetrics(chat_metrics()).attach(trainer)
    with pytest.raises(ValueError, match="Packing has reordered"):
        TrainerMetrics(chat_metrics(), generate={}, max_rows=1).attach(trainer)
    trainer.args.packing_strategy = "wrapped"
    with pytest.raises(ValueError, match="`eval_packing=False`"):
        generates.attach(trainer)
    trainer.args.eval_packing = False
    generates.attach(trainer)
