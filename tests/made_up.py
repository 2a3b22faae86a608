"""Made-up text, and tokenizers that are trained on the spot. The benchmarks use them too."""

import json
from collections.abc import Iterable
from typing import Any

import numpy as np

FAMILIES = ("byte-level", "metaspace", "byte-fallback", "wordpiece")


def made_up_text(rows: int, references: int = 2) -> tuple[list[str], list[list[str]]]:
    """Sentences of about twenty invented words. Each version of one has a third of its words changed."""
    rng = np.random.default_rng(0)
    syllables = [
        onset + vowel
        for onset in ["b", "d", "f", "g", "k", "l", "m", "n", "p", "r", "s", "t", "st", "tr"]
        for vowel in "aeiou"
    ]
    words = ["".join(rng.choice(syllables, rng.integers(1, 5))) + rng.choice(["", "s", "ing"]) for _ in range(20_000)]
    words[3:6] = ["1,000", "to,", "(so)"]
    odds = 1 / np.arange(1, len(words) + 1)
    draws = rng.choice(len(words), (rows, references + 2, 35), p=odds / odds.sum())
    versions = np.where(rng.random(draws[:, 1:].shape) < 0.3, draws[:, 1:], draws[:, :1])
    texts = [
        [" ".join(words[at] for at in version[: size + rng.integers(3)]).capitalize() + "." for version in row]
        for row, size in zip(versions, rng.integers(5, 32, rows), strict=True)
    ]
    return [row[0] for row in texts], [row[1:] for row in texts]


def train_tokenizer(family: str, texts: Iterable[str], size: int) -> Any:
    """A `tokenizers.Tokenizer` whose ids 0 to 3 are the padding, BOS, EOS and unknown tokens."""
    from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers

    specials = ["<pad>", "<s>", "</s>", "<unk>"]
    options = {"vocab_size": size, "special_tokens": specials, "show_progress": False}
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>"))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    trainer = trainers.BpeTrainer(**options)
    if family == "byte-level":
        tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(False), decoders.ByteLevel()
        trainer = trainers.BpeTrainer(initial_alphabet=pre_tokenizers.ByteLevel.alphabet(), **options)
    elif family == "wordpiece":
        tokenizer = Tokenizer(models.WordPiece(unk_token="<unk>"))
        tokenizer.normalizer = normalizers.BertNormalizer(lowercase=False)
        tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.BertPreTokenizer(), decoders.WordPiece()
        trainer = trainers.WordPieceTrainer(**options)
    elif family == "byte-fallback":
        options["special_tokens"] = specials + [f"<0x{byte:02X}>" for byte in range(256)]
        trainer = trainers.BpeTrainer(limit_alphabet=60, **options)
    tokenizer.train_from_iterator(texts, trainer)
    if family != "byte-fallback":
        return tokenizer

    # As in Llama 2: the bytes are ordinary tokens, which the trainer has no way to say.
    layout = json.loads(tokenizer.to_str())
    layout["added_tokens"], layout["model"]["byte_fallback"] = layout["added_tokens"][:4], True
    tokenizer = Tokenizer.from_str(json.dumps(layout))
    steps = decoders.Replace("\u2581", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)
    tokenizer.decoder = decoders.Sequence(list(steps))
    return tokenizer


def for_transformers(tokenizer: Any) -> Any:
    from transformers import PreTrainedTokenizerFast

    roles = {"pad_token": "<pad>", "bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, **roles)
