"""`TrainerMetrics(generate=...)` in one process: options, side effects and refusals."""

import random

import numpy as np
import pytest
import torch

import tgmetrics_gpu as tg
from tests.helpers import need
from tests.integrations import common
from tests.integrations.common import assert_logged, byte_tokenizer, decode, toy, trained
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
