"""Every tokenizer class of transformers, built offline on a small vocabulary."""

import contextlib
import importlib
import inspect
import io
import json
import random
import re
from pathlib import Path

from tests.helpers import need
from tests.made_up import train_tokenizer

TEXTS = ["The cat sat on a mat.", "It isn't 1,000 miles away!", "Un caf\u00e9, \u4e2d\u6587 \u03a3 ok?", "we will meet"]
SPECIALS = ["<s>", "<pad>", "</s>", "<unk>", "[UNK]", "[CLS]", "[SEP]", "[PAD]", "[MASK]", "<mask>", "<|endoftext|>"]
# What single classes look up in their vocabulary.
_EXPECTED = ["|", "</_>", "</n>", "<d>", "</d>", "[EMPTY]", "[X_SEP]", "[GO]", "[s]", "<cls>", "<eos>", "."]


def all_classes():
    """By name. A module that needs a package which is not installed is left out."""
    transformers, classes = need("transformers"), {}
    for file in sorted(Path(transformers.__file__).parent.glob("models/*/tokenization_*.py")):
        with contextlib.suppress(ImportError, NameError):
            module = importlib.import_module(f"transformers.models.{file.parent.name}.{file.stem}")
            for name, value in vars(module).items():
                is_own = inspect.isclass(value) and value.__module__ == module.__name__
                if is_own and issubclass(value, transformers.PreTrainedTokenizerBase):
                    classes[name] = value
    return classes


def tekken():
    """Mistral's tokenizer, from the file that mistral-common ships."""
    path = Path(need("mistral_common").__file__).parent / "data" / "tekken_240911.json"
    module = need("transformers.tokenization_mistral_common")
    return (getattr(module, "MistralCommonBackend", None) or module.MistralCommonTokenizer)(tokenizer_path=path)


class Builder:
    """Writes a vocabulary in each format that some class reads, and finds the one that a class takes."""

    def __init__(self, folder):
        self.folder = folder
        words = sorted({word for text in TEXTS for word in re.findall(r"\w+|\S", text)})
        letters = sorted(set("".join(words)))
        suffixed = [form for word in words for form in (f"{word}</w>", f"##{word}", f"{word}@@", f"\u2581{word}")]
        pieces = [*words, *letters, *suffixed, "\u2581", "<0xE4>", "<0xB8>", "<0xAD>"]
        self.pieces = list(dict.fromkeys([*SPECIALS, *_EXPECTED, *pieces]))
        byte_level = train_tokenizer("byte-level", TEXTS, 300).get_vocab()
        self.byte_level = list(dict.fromkeys([*SPECIALS, *sorted(byte_level)]))
        model = io.BytesIO()
        options = {"vocab_size": 320, "hard_vocab_limit": False, "byte_fallback": True, "minloglevel": 2}
        need("sentencepiece").SentencePieceTrainer.train(sentence_iterator=iter(TEXTS), model_writer=model, **options)
        (folder / "spm.model").write_bytes(model.getvalue())
        self.spm = str(folder / "spm.model")

    def write(self, name, contents):
        text = contents if isinstance(contents, str) else json.dumps(contents)
        (self.folder / name).write_text(text, encoding="utf-8")
        return str(self.folder / name)

    def numbered(self, name, tokens):
        return self.write(name, {token: id for id, token in enumerate(tokens)})

    def _candidates(self, name):
        """Keyword arguments, of which each class is given those that it names."""
        # The second vocabulary is longer than the first, and in another order.
        target = self.pieces[:4] + random.Random(0).sample(self.pieces[4:], len(self.pieces) - 4)
        shared = {
            "merges_file": self.write("merges.txt", "#version: 0.2\n"),
            "langs": ["en", "en"],
            "src_vocab_file": self.numbered("source.json", self.pieces[:30]),
            "tgt_vocab_file": self.numbered("target.json", target),
            "target_vocab_file": str(self.folder / "target.json"),
            "separate_vocabs": True,
            "source_spm": self.spm,
            "target_spm": self.spm,
            "spm_file": self.spm,
            "monolingual_vocab_file": self.write("counts.txt", "".join(f"{token} 1\n" for token in self.pieces[4:])),
            "emoji_file": self.write("emoji.json", {"emoji": {}, "emoji_inv": {}}),
            "word_shape_file": self.numbered("shapes.json", self.pieces),
            "word_pronunciation_file": str(self.folder / "shapes.json"),
            "entity_vocab_file": self.numbered("entities.json", ["[PAD]", "[UNK]", "[MASK]", "[MASK2]"]),
            "entity_vocab": {"[PAD]": 0, "[UNK]": 1, "[MASK]": 2, "[MASK2]": 3},
            "tags_dict": {"a": 0},
            "do_phonemize": False,
            "phonemize": False,
        }
        for tokens in (self.byte_level, self.pieces):
            yield tokens, {**shared, "vocab": {token: id for id, token in enumerate(tokens)}, "merges": []}
        yield None, {**shared, "vocab": [(token, 0.0) for token in self.pieces]}
        yield None, {**shared, "vocab": str(self.folder / "source.json")}
        byte_maps = {"decompose_map": {"41": "42 61"}, "merge_map": {"61 62": "f5"}}
        files = [
            (self.byte_level, self.numbered("bytes.json", self.byte_level)),
            (None, self.write("maps.json", byte_maps) if name.startswith("MyT5") else self.spm),
            (None, self.numbered("vocab.json", self.pieces)),
            (None, self.write("vocab.txt", "".join(f"{token}\n" for token in self.pieces))),
            (None, shared["monolingual_vocab_file"]),
        ]
        for tokens, file in files:
            yield tokens, {**shared, "vocab_file": file}
        yield None, {"tokenizer_object": train_tokenizer("metaspace", TEXTS, 80)}

    def _is_read(self, tokenizer, tokens):
        """Whether the vocabulary was understood, and suits the class: only byte-level ones get the byte alphabet."""
        if tokens is self.byte_level:
            text = tokenizer.decode(tokenizer.convert_tokens_to_ids(["a", "\u0120", "a"]))
            return len(tokenizer) >= len(tokens) and " " in text and "\u0120" not in text
        vocabulary = tokenizer.get_vocab()
        text = tokenizer.decode(sorted(vocabulary.values()), skip_special_tokens=True)
        return len(vocabulary) >= 30 and len(set(text)) > 10 and "\ufffd" not in "".join(vocabulary)

    def build(self, cls):
        """None if no format suits the class."""
        if not cls.vocab_files_names:
            return cls()
        names = {name for owner in cls.__mro__[:3] for name in inspect.signature(owner.__init__).parameters}
        names.add("tokenizer_object")
        for tokens, options in self._candidates(cls.__name__):
            with contextlib.suppress(Exception):
                tokenizer = cls(**{name: value for name, value in options.items() if name in names})
                if self._is_read(tokenizer, tokens):
                    return tokenizer
        return None
