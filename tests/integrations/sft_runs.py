"""Runs in which `TrainerMetrics` generates, checked against generating each row alone, on any number of ranks."""

import functools

import pytest
import torch

import tgmetrics_gpu as tg
from tests.helpers import need
from tests.integrations import common
from tests.integrations.common import assert_logged, decode, perplexity_of, toy, trained
from tests.integrations.trainer_runs import Stream, conversations, make, text_metrics
from tgmetrics_gpu.integrations import TrainerMetrics

NEW_TOKENS = {"max_new_tokens": 16}


@functools.cache
def example():
    need("trl")
    return common.run_example("sft")


def chat_model():
    """The example's weights, in a model that no trainer has changed. It does not stop at the end of a turn."""
    model = toy().decoder(example()["tokenizer"])
    model.load_state_dict(example()["trainer"].model.state_dict())
    return model.eval()


def sft(folder, rows, model=None, own=None, **arguments):
    trl, data = need("trl"), need("datasets").Dataset.from_list(rows)
    usual = {"use_cpu": True, "bf16": False, "disable_tqdm": True, "pad_to_multiple_of": None, "max_length": 64}
    args = trl.SFTConfig(str(folder), **usual | {"per_device_eval_batch_size": 2} | arguments)
    own = {"train_dataset": data, "eval_dataset": data, "processing_class": example()["tokenizer"]} | (own or {})
    return trl.SFTTrainer(chat_model() if model is None else model, args, **own)


def chat_metrics():
    return text_metrics(tokenizer=example()["tokenizer"]) | {"perplexity": tg.Perplexity(shift=True)}


def chat_ids(messages, **options):
    tokenizer = example()["tokenizer"]
    return tokenizer.encode(tokenizer.apply_chat_template(messages, tokenize=False, **options))


def answers(model, chats, **options):
    """What the model answers to all but the last message of each chat, and those last messages."""
    prompts = [{"input_ids": chat_ids(chat[:-1], add_generation_prompt=True)} for chat in chats]
    stops = [2, example()["tokenizer"].convert_tokens_to_ids("<end>")]
    written = common.generate(model, prompts, **NEW_TOKENS | {"eos_token_id": stops} | options)
    texts = example()["tokenizer"].batch_decode(written, skip_special_tokens=True, clean_up_tokenization_spaces=False)
    return texts, [chat[-1]["content"] for chat in chats]


def labelled(chat, messages):
    """A chat as ids, in which the messages at these places are labelled, without the token that names their role."""
    labels = [
        id if at and place in messages else -100 for place, m in enumerate(chat) for at, id in enumerate(chat_ids([m]))
    ]
    return {"input_ids": chat_ids(chat), "labels": labels}


def chats(count):
    return [row["prompt"] + row["completion"] for row in toy().chats(count, seed=1)]


def evaluate(folder, metrics, generate, rows, model=None, **arguments):
    trainer = make(folder, trained("decoder") if model is None else model, kind="Trainer", **arguments)
    return TrainerMetrics(metrics, generate=generate).attach(trainer).evaluate(rows)


def by_hand(count, model=None, **options):
    return common.scores_of(trained("decoder") if model is None else model, toy().dataset(count, seed=1), **options)


def sft_example(folder):
    """The best checkpoint is the one with the best BLEU, and it scores what was logged for it."""
    state, model, rows = example()["trainer"].state, chat_model(), chats(21)
    history = [entry for entry in state.log_history if "eval_bleu" in entry][:-1]
    best = max(history, key=lambda entry: entry["eval_bleu"])
    assert len({entry["eval_bleu"] for entry in history}) == 2
    assert (state.best_metric, state.best_global_step) == (best["eval_bleu"], best["step"])
    expected = common.text_scores(*answers(model, rows))
    expected["perplexity"] = perplexity_of(model, [labelled(chat, [1]) for chat in rows])
    assert_logged(best, expected, "eval_")
    assert_logged(example()["scores"], expected, "eval_")


def conversations_packed_and_padding_free(folder):
    """Every other chat has two rounds. 11 chats fill neither their packs' last step nor their own."""
    short, model = chats(12), chat_model()
    rows = [short[at + 1] * (at % 2) + short[at] for at in range(11)]
    expected = common.text_scores(*answers(model, rows))
    messages = [{"messages": chat} for chat in rows]
    everything = [{"input_ids": chat_ids(chat), "labels": chat_ids(chat)} for chat in rows]
    for data, labels, arguments in [
        (messages, everything, {"packing": True, "pad_to_multiple_of": 16}),
        (
            messages,
            [labelled(chat, [1, 3]) for chat in rows],
            {"padding_free": True, "assistant_only_loss": True, "max_length": None},
        ),
        (
            [{"prompt": chat[:-1], "completion": chat[-1:]} for chat in rows],
            [labelled(chat, [len(chat) - 1]) for chat in rows],
            {"packing": True},
        ),
    ]:
        trainer = TrainerMetrics(chat_metrics(), generate=NEW_TOKENS).attach(sft(folder, data, **arguments))
        assert_logged(trainer.evaluate(), expected | {"perplexity": perplexity_of(model, labels)}, "eval_")


def text_completions_with_lora(folder):
    """Plain prompts and completions. The model is the trained one only together with its adapter."""
    tokenizer, pairs = toy().make_tokenizer(), toy().pairs(7, seed=1)
    tokenizer.backend_tokenizer.post_processor = None
    lora = need("peft").LoraConfig(task_type="CAUSAL_LM", init_lora_weights=False, fan_in_fan_out=True, lora_alpha=256)
    data = [{"prompt": keywords + "</s>", "completion": text} for keywords, text in pairs]
    own = {"peft_config": lora, "processing_class": tokenizer}
    trainer = sft(folder, data, trained("decoder"), own, packing=True)
    layer = trainer.model.transformer.h[0].attn.c_attn
    layer.base_layer.weight.data -= layer.get_delta_weight("default").detach()
    metrics = text_metrics() | {"perplexity": tg.Perplexity(shift=True)}
    returned = TrainerMetrics(metrics, generate=NEW_TOKENS).attach(trainer).evaluate()
    expected = by_hand(7, trainer.model, **NEW_TOKENS)
    assert_logged(returned, expected | {"perplexity": perplexity_of(trainer.model, conversations(7))}, "eval_")
    with trainer.model.disable_adapter():
        assert trainer.evaluate()["eval_bleu"] < expected["bleu"]


def first_rows_in_a_plain_trainer(folder):
    """With labels padded on the left, and from a stream. Perplexity takes all rows."""
    model, rows, tokenizer = trained("decoder"), conversations(11), toy().make_tokenizer()
    tokenizer.padding_side = "left"
    collate = need("transformers").DataCollatorForSeq2Seq(tokenizer)
    expected = by_hand(5, **NEW_TOKENS)
    trainer = make(folder, model, kind="Trainer", own={"data_collator": collate})
    TrainerMetrics(text_metrics(), generate=NEW_TOKENS, max_rows=5).attach(trainer)
    assert_logged(trainer.evaluate(rows), expected, "eval_")

    metrics = text_metrics() | {"perplexity": tg.Perplexity(shift=True)}
    trainer = make(folder, model, kind="Trainer", accelerator_config={"dispatch_batches": False})
    TrainerMetrics(metrics, generate=NEW_TOKENS, max_rows=5).attach(trainer)
    # Accelerate gives each rank its own files of the second stream.
    files = need("datasets").Dataset.from_list(rows[:8]).to_iterable_dataset(num_shards=4)
    for stream, count in ((Stream(rows), 11), (files, 8)):
        assert_logged(trainer.evaluate(stream), expected | {"perplexity": perplexity_of(model, rows[:count])}, "eval_")


def samples_are_the_same_on_any_number_of_ranks(folder):
    """Batch `i` of the prompts, from the longest, is drawn with the trainer's seed plus `i`."""
    model, rows = trained("decoder"), toy().dataset(3, seed=1)
    options = NEW_TOKENS | {"do_sample": True, "num_return_sequences": 2}
    rows.sort(key=lambda row: -len(row["input_ids"]))
    written = []
    for index, row in enumerate(rows):
        torch.manual_seed(7 + index)
        written += common.generate(model, [row], **options)
    expected = common.text_scores(decode(written), decode([row["labels"] for row in rows for _ in range(2)]))
    trainer = make(folder, model, kind="Trainer", per_device_eval_batch_size=1, seed=7)
    TrainerMetrics(text_metrics(), generate=options).attach(trainer)
    assert_logged(trainer.evaluate(conversations(3)), expected, "eval_")


def rows_without_a_span_are_counted(folder):
    model, rows = trained("decoder"), conversations(5)
    expected = by_hand(5, **NEW_TOKENS)
    ids = rows[0]["input_ids"]
    rows[2:2] = [{"input_ids": ids, "labels": [-100] * len(ids)}, {"input_ids": ids, "labels": ids}]
    metrics = TrainerMetrics(text_metrics(), generate=NEW_TOKENS)
    trainer = metrics.attach(make(folder, model, kind="Trainer"))
    with pytest.warns(tg.ScoreWarning, match="2 rows of 7 did not count"):
        assert_logged(trainer.evaluate(rows), expected, "eval_")

    # The other rows keep their places as their ids.
    scored = toy().dataset(5, seed=1)
    sides = decode(common.generate(model, scored, **NEW_TOKENS)), decode([row["labels"] for row in scored])
    ids, scores = metrics.latest["eval_rougeL"].per_sample()
    assert ids.tolist() == [0, 1, 4, 5, 6]
    assert scores.tolist() == pytest.approx(list(map(common.rouge_l, *sides)))
    assert metrics.latest["eval_bleu"].details()["rows"] == 5
    with pytest.raises(ValueError, match="must hold prompt and reference together"):  # On every rank.
        trainer.evaluate([{"input_ids": [5, 6, 7], "labels": [8, 9, 2]}])


RUNS = [
    sft_example,
    conversations_packed_and_padding_free,
    text_completions_with_lora,
    first_rows_in_a_plain_trainer,
    samples_are_the_same_on_any_number_of_ranks,
    rows_without_a_span_are_counted,
]
