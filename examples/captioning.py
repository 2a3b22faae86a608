"""Trains a tiny GIT to caption pictures of a square, and validates it with CIDEr against three captions a picture.

python examples/captioning.py
"""

import random

import torch
import toy
from datasets import Dataset
from transformers import GitConfig, GitForCausalLM, Trainer, TrainingArguments

import tgmetrics_gpu as tg
from tgmetrics_gpu.integrations import TrainerMetrics

COLOURS, SIDES = ["red", "green", "blue"], ["left", "right"]
FORMS = ["a {} square on the {}", "one {} square at the {}", "a {} box on the {} side"]
tokenizer = toy.make_tokenizer([[form.format(c, s) for form in FORMS] for c in COLOURS for s in SIDES])


def pictures(count: int, seed: int) -> Dataset:
    rows, rng = [], random.Random(seed)
    for _ in range(count):
        colour, side, image = rng.randrange(3), rng.randrange(2), torch.zeros(3, 8, 8)
        image[colour, 2:6, 4 * side : 4 * side + 4] = 1
        captions = [form.format(COLOURS[colour], SIDES[side]) for form in FORMS]
        ids = [tokenizer.bos_token_id, *tokenizer.encode(rng.choice(captions))]
        rows.append({"pixel_values": image.tolist(), "input_ids": ids, "labels": ids, "captions": captions})
    return Dataset.from_list(rows)


torch.manual_seed(0)
sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
vision = {"image_size": 8, "patch_size": 4, **sizes}
trainer = Trainer(
    model=GitForCausalLM(GitConfig(vision_config=vision, vocab_size=len(tokenizer), **sizes, **toy.IDS)),
    args=TrainingArguments(
        output_dir="runs/captioning",
        max_steps=60,
        learning_rate=1e-2,
        save_strategy="no",
        use_cpu=not torch.cuda.is_available(),
        disable_tqdm=True,
    ),
    train_dataset=pictures(100, seed=0),
    eval_dataset=pictures(13, seed=1),
    data_collator=toy.collate,
    processing_class=tokenizer,
)
# A caption that is labelled throughout is generated from the picture and its first token.
metrics = TrainerMetrics(
    [tg.CIDErScore(tokenizer=tokenizer), tg.Perplexity(shift=True)], generate={}, reference_column="captions"
)
metrics.attach(trainer).train()
scores = trainer.evaluate()  # With eval_cider and eval_perplexity.
