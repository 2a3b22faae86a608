"""`generate` and perplexity with images and sound, against each row alone."""

import math

import numpy as np
import pytest
import torch

import tgmetrics_gpu as tg
from tests.helpers import need
from tests.integrations import common
from tests.integrations.common import assert_logged, decode, toy
from tests.integrations.sft_runs import sft
from tests.integrations.trainer_runs import Stream, make
from tgmetrics_gpu.integrations import TrainerMetrics

SIZES = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
VISION = SIZES | {"image_size": 8, "patch_size": 4}
TEXT = SIZES | {"num_key_value_heads": 2, "vocab_size": 96, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}


def lively(model):
    """With weights so large that what it writes depends on its picture or sound."""
    torch.manual_seed(0)
    for weight in model.parameters():
        weight.data.normal_(0, 0.5) if weight.ndim > 1 else None
    return model.eval()


def predictions(metrics):
    return [record["prediction"] for record in metrics.generations["eval"]]


def perplexity_of(model, batches):
    counts = [(batch["labels"][:, 1:] >= 0).sum().item() for batch in batches]
    return math.exp(np.average([model(**batch).loss.item() for batch in batches], weights=counts))


def test_the_captioning_example():
    program = common.run_example("captioning")
    model, rows = program["trainer"].model.eval(), program["trainer"].eval_dataset
    images = torch.tensor(rows[:]["pixel_values"]).split(1)
    ids = [model.generate(pixel_values=image, max_new_tokens=30)[0] for image in images]
    written = program["tokenizer"].batch_decode(ids, skip_special_tokens=True)
    assert predictions(program["metrics"]) == written
    assert len(set(written)) > 1
    sides = dict(enumerate(rows["captions"])), {at: [text] for at, text in enumerate(written)}
    cider, each = need("pycocoevalcap.cider.cider").Cider().compute_score(*sides)
    labels = [torch.tensor([row]) for row in rows["labels"]]
    batches = [
        {"pixel_values": image, "input_ids": ids, "labels": ids} for image, ids in zip(images, labels, strict=True)
    ]
    assert_logged(program["scores"], {"cider": cider, "perplexity": perplexity_of(model, batches)}, "eval_")
    assert [record["cider"] for record in program["metrics"].generations["eval"]] == pytest.approx(each, rel=1e-5)


def test_llava_under_sft_with_its_processor(tmp_path):
    transformers, tokenizer, images = need("transformers"), toy().chat_tokenizer(), need("PIL.Image")
    tokenizer.add_special_tokens({"additional_special_tokens": ["<image>"]})
    template = (
        "{% for m in messages %}<{{ m.role }}>{% for part in m.content %}{{ '<image>' if part.type == 'image' else "
        "part.text }}{% endfor %}<end>{% endfor %}{% if add_generation_prompt %}<assistant>{% endif %}"
    )
    pictures = transformers.CLIPImageProcessor(size={"shortest_edge": 8}, crop_size=8)
    options = {"vision_feature_select_strategy": "default", "num_additional_image_tokens": 1, "patch_size": 4}
    processor = transformers.LlavaProcessor(pictures, tokenizer, chat_template=template, **options)
    config = transformers.LlavaConfig(
        vision_config=transformers.CLIPVisionConfig(**VISION),
        text_config=transformers.LlamaConfig(**TEXT),
        image_token_index=tokenizer.convert_tokens_to_ids("<image>"),
        vision_feature_layer=-1,
    )
    model, rng = lively(transformers.LlavaForConditionalGeneration(config)), np.random.default_rng(0)
    generate, rows, written = {"max_new_tokens": 5, "suppress_tokens": [config.image_token_id]}, [], []
    for chat in toy().chats(5):
        image = images.fromarray(rng.integers(0, 255, (8, 8, 3), np.uint8))
        rows.append({"messages": chat["prompt"] + chat["completion"], "images": [image]})
        inputs = processor(image, f"<user><image>{chat['prompt'][0]['content']}<end><assistant>", return_tensors="pt")
        ids = model.generate(**inputs, **generate, eos_token_id=[2, tokenizer.convert_tokens_to_ids("<end>")])
        written.append(tokenizer.decode(ids[0, inputs.input_ids.shape[1] :], skip_special_tokens=True))
    batches = [need("trl.trainer.sft_trainer").DataCollatorForVisionLanguageModeling(processor)([row]) for row in rows]
    expected = {"perplexity": perplexity_of(model, batches)}
    metrics = TrainerMetrics([tg.BLEUScore(tokenizer=tokenizer), tg.Perplexity(shift=True)], generate=generate)
    assert_logged(
        metrics.attach(sft(tmp_path, rows, model, {"processing_class": processor})).evaluate(), expected, "eval_"
    )
    assert predictions(metrics) == written
    assert [each["references"] for each in metrics.generations["eval"]] == [[text] for _, text in toy().pairs(5)]


def qwen2_audio(transformers):
    sound = {"num_mel_bins": 4, "d_model": 16, "encoder_layers": 1, "encoder_attention_heads": 2, "encoder_ffn_dim": 16}
    sound |= {"max_source_positions": 8}
    config = transformers.Qwen2AudioConfig(audio_config=sound, text_config=TEXT, audio_token_index=95)

    def row(at):
        frames = 8 + 4 * (at % 3)
        inputs = {"input_features": torch.randn(4, 16), "feature_attention_mask": (torch.arange(16) < frames).long()}
        return [95] * (frames // 4) + [5], inputs

    return transformers.Qwen2AudioForConditionalGeneration(config), row


def gemma3(transformers):
    """Its `token_type_ids` let the image's tokens see each other."""
    ids = {"image_token_index": 95, "boi_token_index": 94, "eoi_token_index": 93, "mm_tokens_per_image": 4}
    config = transformers.Gemma3Config(text_config=TEXT | {"head_dim": 8}, vision_config=VISION, **ids)

    def row(at):
        return [5] * (at % 3) + [94, 95, 95, 95, 95, 93], {"pixel_values": torch.randn(3, 8, 8)}

    return transformers.Gemma3ForConditionalGeneration(config), row


def blip(transformers):
    config = transformers.BlipConfig(
        text_config=TEXT | {"sep_token_id": 2, "encoder_hidden_size": 16}, vision_config=VISION
    )
    return transformers.BlipForConditionalGeneration(config), lambda at: ([1], {"pixel_values": torch.randn(3, 8, 8)})


@pytest.mark.parametrize("build", [qwen2_audio, gemma3, blip])
def test_other_models_on_a_stream(build, tmp_path):
    model, row_at = build(need("transformers"))
    model, generate, rows, written = lively(model), {"max_new_tokens": 5, "suppress_tokens": [93, 94, 95]}, [], []

    def collate(rows):
        batch = toy().collate([{name: row[name] for name in ("input_ids", "labels")} for row in rows])
        batch |= {"token_type_ids": (batch["input_ids"] == 95).long()} if build is gemma3 else {}
        return batch | {name: torch.stack([row[name] for row in rows]) for name in rows[0].keys() - batch.keys()}

    for at in range(5):
        prompt, inputs = row_at(at)
        rows.append({"input_ids": [*prompt, 7, 8, 2], "labels": [-100] * len(prompt) + [7, 8, 2], **inputs})
        alone = collate([{"input_ids": prompt, "labels": prompt, **inputs}])
        alone = inputs and {name: alone[name] for name in (inputs if build is blip else alone.keys() - {"labels"})}
        written.append(model.generate(**alone, **generate)[0, len(prompt) :])
    assert len(set(decode(written))) > 1
    metrics = TrainerMetrics(tg.BLEUScore(tokenizer=toy().tokenizer), generate=generate)
    metrics.attach(make(tmp_path, model, kind="Trainer", own={"data_collator": collate})).evaluate(Stream(rows))
    assert predictions(metrics) == decode(written)
