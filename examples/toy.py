"""A task, a tokenizer and models that are made on the spot, so that the examples run offline in seconds.

The task is to write a sentence from keywords: "cat chases dog garden" becomes "The cat chases a dog in the garden."
"""

import random

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
from transformers import (
    BartConfig,
    BartForConditionalGeneration,
    DataCollatorForSeq2Seq,
    GPT2Config,
    GPT2LMHeadModel,
    PreTrainedTokenizerFast,
)

ANIMALS = ["cat", "dog", "horse", "rabbit", "sparrow", "hedgehog"]
VERBS = ["sees", "chases", "follows", "greets"]
ENDINGS = {"": ".", "garden": " in the garden.", "river": " by the river, at night.", "again": " again!"}
IDS = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}


def pairs(rows: int, seed: int = 0) -> list[tuple[str, str]]:
    """Keywords and their sentences."""
    rng = random.Random(seed)
    drawn = [[rng.choice(words) for words in (ANIMALS, VERBS, ANIMALS, list(ENDINGS))] for _ in range(rows)]
    return [(f"{a} {verb} {b} {end}".strip(), f"The {a} {verb} a {b}{ENDINGS[end]}") for a, verb, b, end in drawn]


def make_tokenizer(texts: list | None = None) -> PreTrainedTokenizerFast:
    """Byte-level BPE that ends each text with EOS, trained on these rows of texts or on the task's."""
    bpe = Tokenizer(models.BPE())
    bpe.pre_tokenizer, bpe.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    trainer = trainers.BpeTrainer(vocab_size=90, special_tokens=["<pad>", "<s>", "</s>"], show_progress=False)
    bpe.train_from_iterator([text for pair in texts or pairs(200) for text in pair], trainer)
    bpe.post_processor = processors.TemplateProcessing(single="$A </s>", special_tokens=[("</s>", 2)])
    return PreTrainedTokenizerFast(tokenizer_object=bpe, pad_token="<pad>", bos_token="<s>", eos_token="</s>")


tokenizer = make_tokenizer()
collate = DataCollatorForSeq2Seq(tokenizer)


def dataset(rows: int, seed: int = 0) -> list[dict]:
    """Rows of `input_ids`, `attention_mask` and `labels`, with each one's `index`."""
    texts = pairs(rows, seed)
    return [{**tokenizer(source, text_target=target), "index": at} for at, (source, target) in enumerate(texts)]


def chat_tokenizer(texts: list | None = None) -> PreTrainedTokenizerFast:
    """With a chat template, whose turns end in a token other than the EOS."""
    chat = make_tokenizer(texts)
    chat.backend_tokenizer.post_processor = None
    chat.add_special_tokens({"additional_special_tokens": ["<user>", "<assistant>", "<end>"]})
    chat.chat_template = (
        "{% for message in messages %}<{{ message.role }}>{% if message.role == 'assistant' %}"
        "{% generation %}{{ message.content }}<end>{% endgeneration %}{% else %}{{ message.content }}<end>{% endif %}"
        "{% endfor %}{% if add_generation_prompt %}<assistant>{% endif %}"
    )
    return chat


def chats(rows: int, seed: int = 0) -> list[dict]:
    """Rows in TRL's conversational prompt-completion format."""
    return [
        {"prompt": [{"role": "user", "content": keywords}], "completion": [{"role": "assistant", "content": text}]}
        for keywords, text in pairs(rows, seed)
    ]


def encoder_decoder() -> BartForConditionalGeneration:
    torch.manual_seed(0)
    half = {"layers": 1, "attention_heads": 2, "ffn_dim": 64}
    sizes = {f"{side}_{name}": size for side in ("encoder", "decoder") for name, size in half.items()}
    config = BartConfig(vocab_size=len(tokenizer), d_model=32, max_position_embeddings=64, dropout=0.0, **sizes, **IDS)
    model = BartForConditionalGeneration(config)
    model.generation_config.max_length = 24
    return model


def decoder(tokenizer: PreTrainedTokenizerFast = tokenizer) -> GPT2LMHeadModel:
    torch.manual_seed(0)
    return GPT2LMHeadModel(GPT2Config(vocab_size=len(tokenizer), n_embd=32, n_layer=1, n_head=2, n_positions=64, **IDS))


def pretrained(model: torch.nn.Module, steps: int = 60, rows: list[dict] | None = None) -> torch.nn.Module:
    """Stands for a downloaded model: it writes fluent sentences, but often not the right ones."""
    names = ("input_ids", "attention_mask", "labels")
    rows = [{name: row[name] for name in names} for row in rows or dataset(16 * steps)]
    if not model.config.is_encoder_decoder:
        joined = [row["input_ids"] + row["labels"] for row in rows]
        rows = [{"input_ids": ids, "labels": ids} for ids in joined]
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
    for batch in torch.utils.data.DataLoader(rows, batch_size=16, collate_fn=collate):
        model(**batch).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
    return model.eval()
