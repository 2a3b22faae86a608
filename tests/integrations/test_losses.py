"""Perplexity and bits per byte under `SFTTrainer`, with packing, and with PEFT's virtual tokens."""

import math
import warnings

import pytest
import torch

import tgmetrics_gpu as tg
from tests.helpers import need
from tests.integrations.common import assert_logged, perplexity_of, toy, trained
from tests.integrations.sft_runs import NEW_TOKENS, by_hand, chat_ids, chat_model, chats, evaluate, example, sft
from tests.integrations.trainer_runs import conversations, make, text_metrics
from tgmetrics_gpu.integrations import TrainerMetrics


def has_fused_head():
    """TRL 1.14 has none."""
    return hasattr(need("trl.trainer.sft_trainer"), "add_fused_lm_head")


def test_sft_s_perplexity_and_bits_per_byte_take_no_second_pass(tmp_path):
    model, data, tokenizer = chat_model(), toy().chats(4, seed=1), example()["tokenizer"]
    loss = size = 0
    for chat in chats(4):
        ids, start = torch.tensor(chat_ids(chat)), len(chat_ids(chat[:1], add_generation_prompt=True))
        logits = model(ids[None]).logits[0, start - 1 : -2]  # The `<end>` has no bytes.
        loss += torch.nn.functional.cross_entropy(logits, ids[start:-1], reduction="sum").item()
        size += len(chat[-1]["content"].encode())
    metrics = [tg.Perplexity(shift=True), tg.BitsPerByte(tokenizer=tokenizer, shift=True)]
    trainer, passes = TrainerMetrics(metrics).attach(sft(tmp_path, data)), []
    trainer.model.transformer.register_forward_hook(lambda *_: passes.append(1))
    with warnings.catch_warnings():
        warnings.simplefilter("error", FutureWarning)
        returned = trainer.evaluate()
    assert len(passes) == (2 if has_fused_head() else 4), "one for each batch"
    assert returned["eval_bits_per_byte"] == pytest.approx(loss / size / math.log(2), rel=1e-5)
    from_logits = evaluate(tmp_path, metrics, None, trainer.eval_dataset, chat_model(), own={"processing_class": None})
    for name in ("eval_perplexity", "eval_bits_per_byte"):
        assert returned[name] == pytest.approx(from_logits[name], rel=1e-5)


def test_a_subclass_s_other_passes_do_not_count(tmp_path):
    if not has_fused_head():
        pytest.skip("this TRL has no fused head")

    class TwoPasses(need("trl").SFTTrainer):
        def compute_loss(self, model, inputs, **options):
            model(**inputs | {"input_ids": inputs["input_ids"].flip(1)}, fused_lm_head=True)
            return super().compute_loss(model, inputs, **options)

    trainer = sft(tmp_path, conversations(3), trained("decoder"), {"processing_class": toy().tokenizer})
    trainer.__class__ = TwoPasses
    returned = TrainerMetrics(tg.Perplexity(shift=True)).attach(trainer).evaluate()
    assert_logged(returned, {"perplexity": perplexity_of(trained("decoder"), conversations(3))}, "eval_")


def test_sentencepiece_s_first_space_is_no_byte_in_packed_rows(tmp_path):
    tokenizers, transformers, texts = need("tokenizers"), need("transformers"), ["né b", "b b né", "b"]
    pieces = tokenizers.Tokenizer(tokenizers.models.WordLevel({"<s>": 0, "▁né": 1, "▁b": 2, "▁a": 3}))
    pieces.pre_tokenizer, pieces.decoder = tokenizers.pre_tokenizers.Metaspace(), tokenizers.decoders.Metaspace()
    pieces.post_processor = tokenizers.processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 0)])
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=pieces, bos_token="<s>", pad_token="<s>")
    rows, model = [{"input_ids": ids, "labels": ids} for ids in tokenizer(texts).input_ids], toy().decoder()
    model.config.use_cache = False
    expected = 6 * math.log2(perplexity_of(model, rows)) / len("".join(texts).encode())
    own = {"processing_class": tokenizer}
    plain = make(
        tmp_path, model, kind="Trainer", own=own | {"data_collator": transformers.DataCollatorWithFlattening()}
    )
    for trainer in (plain, sft(tmp_path, rows, model, own, padding_free=True, max_length=None)):
        TrainerMetrics(tg.BitsPerByte(tokenizer=tokenizer, shift=True)).attach(trainer)
        returned = trainer.evaluate(need("datasets").Dataset.from_list(rows))
        assert returned["eval_bits_per_byte"] == pytest.approx(expected, rel=1e-5)


def test_virtual_tokens(tmp_path):
    """PEFT's prompt tuning, from logits and from log-probabilities. Its last virtual token predicts the first label."""
    peft, rows = need("peft"), conversations(5)
    torch.manual_seed(0)
    config = peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=1, prompt_tuning_init="SAMPLE_VOCAB")
    model = peft.get_peft_model(trained("decoder"), config)
    metrics = text_metrics() | {"perplexity": tg.Perplexity(shift=True)}
    expected = by_hand(5, model, **NEW_TOKENS) | {"perplexity": perplexity_of(model, rows)}
    assert_logged(evaluate(tmp_path, metrics, NEW_TOKENS, rows, model), expected, "eval_")

    ids = torch.tensor([rows[0]["input_ids"]])
    whole, expected = [{"input_ids": ids[0].tolist(), "labels": ids[0].tolist()}], model(ids, labels=ids).loss.exp()
    plain = make(tmp_path, model, kind="Trainer")
    for trainer in (plain, sft(tmp_path, whole, model, {"processing_class": toy().tokenizer})):
        returned = (
            TrainerMetrics(metrics["perplexity"]).attach(trainer).evaluate(need("datasets").Dataset.from_list(whole))
        )
        assert_logged(returned, {"perplexity": expected.item()}, "eval_")
