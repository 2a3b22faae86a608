"""From text to an encoder's ids, as bert_score makes them with the slow tokenizers of transformers 4.57.

transformers 5 has only fast tokenizers for most models. They differ from the slow ones in small ways, which are
undone here, so that a score does not depend on the release.
"""

import copy
import functools
import json
import os
import re
import unicodedata
from collections.abc import Callable, Iterable
from typing import Any

_SPACED = {"RobertaTokenizer", "GPT2Tokenizer"}
# transformers 5 gives these models one of the two classes above. They had classes of their own, which get no space.
_ONCE_UNSPACED = ("bart", "codegen", "led", "longformer", "mvp", "phi")
_STRIP_BEFORE_MASK = {f"{name}Tokenizer" for name in ("Bart", "Blenderbot", "LED", "Longformer", "Roberta")}
_BYTE_LEVEL = _STRIP_BEFORE_MASK | {"DebertaTokenizer", "GPT2Tokenizer"}
_WORDPIECE = {f"{name}Tokenizer" for name in ("Bert", "ConvBert", "DistilBert", "Electra", "MPNet", "SqueezeBert")}
_ALBERT_LIKE = {"AlbertTokenizer", "XLNetTokenizer"}
_SENTENCEPIECE = _ALBERT_LIKE | {
    f"{name}Tokenizer"
    for name in ("BigBird", "Camembert", "DebertaV2", "MBart", "MBart50", "Pegasus", "T5", "XLMRoberta")
}
_WORD_START = "▁"

Tokenize = Callable[[list[str]], list[list[int]]]


class PlainTokens:
    """The tokenizer's own ids for texts that have been through `steps`, with `lead` before them."""

    def __init__(self, tokenizer: Any, lead: str, steps: Iterable[Callable[[str], str]] = ()) -> None:
        self.tokenizer, self.lead, self.steps = tokenizer, lead, tuple(steps)

    def __call__(self, texts: list[str]) -> list[list[int]]:
        texts = [self.lead + text for text in texts]
        for step in self.steps:
            texts = list(map(step, texts))
        return self.tokenizer(texts, add_special_tokens=False, verbose=False)["input_ids"]


class SentencePieceTokens:
    """The pieces that sentencepiece itself gives. Without that package or the model's file, the fast tokenizer's."""

    def __init__(self, tokenizer: Any, like_albert: bool) -> None:
        self.tokenizer, self.like_albert, self.model = tokenizer, like_albert, _load_sentencepiece(tokenizer)
        # A fast tokenizer also lists the model's user-defined pieces as added tokens. They are not split off.
        added = [token for token in tokenizer.get_added_vocab() if not self._is_piece(token)]
        self.whole_tokens = _any_of({*tokenizer.all_special_tokens, *added})

    def _is_piece(self, token: str) -> bool:
        return self.model is not None and self.model.id_to_piece(self.model.piece_to_id(token)) == token

    def __call__(self, texts: list[str]) -> list[list[int]]:
        rows = []
        for text in texts:
            parts = enumerate(self.whole_tokens.split(text))  # Every second part is a whole token.
            rows.append([piece for at, part in parts for piece in ([part] if at % 2 else self._split(part))])
        distinct = list({piece for row in rows for piece in row})
        ids = dict(zip(distinct, self.tokenizer.convert_tokens_to_ids(distinct), strict=True))
        return [[ids[piece] for piece in row] for row in rows]

    def _pieces(self, text: str) -> list[str]:
        if self.model is None:
            return self.tokenizer.tokenize(" ".join(text.split()), verbose=False)
        return self.model.id_to_piece(self.model.encode(text))

    def _split(self, text: str) -> list[str]:
        lowercase = getattr(self.tokenizer, "do_lower_case", False)
        text = _lower(self.whole_tokens, text) if lowercase else text
        if not self.like_albert:
            return self._pieces(text)
        text = " ".join(text.split()).replace("``", '"').replace("''", '"')
        if not self.tokenizer.init_kwargs.get("keep_accents"):
            text = "".join(char for char in unicodedata.normalize("NFKD", text) if not unicodedata.combining(char))
        pieces = self._pieces(text.lower() if lowercase else text)
        return [part for piece in pieces for part in self._split_comma(piece)]

    def _split_comma(self, piece: str) -> list[str]:
        """ALBERT and XLNet split a piece such as `19,` again, with the comma by itself."""
        if not (piece.endswith(",") and piece[-2:-1].isdigit()):
            return [piece]
        first, *rest = self._pieces(piece[:-1].replace(_WORD_START, ""))
        first = first if piece.startswith(_WORD_START) else first.removeprefix(_WORD_START)
        return [part for part in (first, *rest, ",") if part]


def _any_of(tokens: Iterable[str]) -> re.Pattern[str]:
    return re.compile(f"({'|'.join(map(re.escape, sorted(tokens, key=len, reverse=True)))})")


def _lower(kept: re.Pattern[str], text: str) -> str:
    """All but the `kept` tokens, letter by letter: a sigma at the end of a word is like any other."""
    return "".join(part if at % 2 else "".join(map(str.lower, part)) for at, part in enumerate(kept.split(text)))


def _load_sentencepiece(tokenizer: Any) -> Any:
    try:
        import sentencepiece
    except ImportError:
        return None
    path = getattr(tokenizer, "vocab_file", None) or tokenizer.init_kwargs.get("vocab_file")
    return sentencepiece.SentencePieceProcessor(model_file=str(path)) if path and os.path.isfile(path) else None


def _classes(tokenizer: Any) -> set[str]:
    return {kind.__name__.removesuffix("Fast") for kind in type(tokenizer).__mro__}


def _declared_class(tokenizer: Any) -> str | None:
    """The class that the tokenizer's files name, unless transformers 5 wrote them with its merged classes."""
    from transformers.utils import cached_file

    try:
        path = cached_file(tokenizer.name_or_path, "tokenizer_config.json", local_files_only=True)
        with open(path, encoding="utf-8") as file:
            saved = json.load(file)
    except (OSError, TypeError, ValueError):
        return None
    return None if "backend" in saved else saved.get("tokenizer_class")


def _gets_space(tokenizer: Any, config: Any) -> bool:
    """Byte-level vocabularies have another token for a word at the very start. bert_score avoids it for two classes."""
    if declared := _declared_class(tokenizer) or getattr(config, "tokenizer_class", None):
        return declared.removesuffix("Fast") in _SPACED
    return bool(_classes(tokenizer) & _SPACED) and config.model_type not in _ONCE_UNSPACED


def like_bert_score(tokenizer: Any, config: Any) -> Tokenize:
    """A function from stripped texts to their ids, without special tokens around them. `config` is the model's."""
    classes, is_fast = _classes(tokenizer), getattr(tokenizer, "is_fast", False)
    if is_fast and classes & _SENTENCEPIECE and not tokenizer.init_kwargs.get("split_by_punct"):
        return SentencePieceTokens(tokenizer, bool(classes & _ALBERT_LIKE))
    spaced, steps = _gets_space(tokenizer, config), list[Callable[[str], str]]()
    if not is_fast and getattr(tokenizer, "do_lower_case", False):
        steps.append(functools.partial(_lower, _any_of(tokenizer.all_special_tokens)))
    if is_fast and classes & _WORDPIECE:
        steps.append(functools.partial(unicodedata.normalize, "NFC"))
    if classes & _STRIP_BEFORE_MASK and tokenizer.mask_token:
        steps.append(functools.partial(re.compile(rf"(?<!\s)\s+(?={re.escape(tokenizer.mask_token)})").sub, ""))
    if is_fast and classes & _BYTE_LEVEL and getattr(tokenizer.backend_tokenizer.pre_tokenizer, "add_prefix_space", 0):
        # It would add a space after each special token too, and not only at the start.
        spaced, tokenizer = True, copy.deepcopy(tokenizer)
        tokenizer.backend_tokenizer.pre_tokenizer.add_prefix_space = False
    return PlainTokens(tokenizer, " " * spaced, steps)


def like_first_release(tokenizer: Any) -> Tokenize:
    """The first release's tokens: it put a space before the text for every byte-level tokenizer.

    This serves only to recognise state that was saved by that release.
    """
    decoder = getattr(getattr(tokenizer, "backend_tokenizer", None), "decoder", None)
    return PlainTokens(tokenizer, " " * (type(decoder).__name__ == "ByteLevel"))


def splits_as_first_released(tokenizer: Any, tokenize: Tokenize) -> bool:
    """Whether the first release made the same tokens. They can differ at a first word, an accent or a final sigma."""
    if isinstance(tokenize, SentencePieceTokens) or "BlenderbotTokenizer" in _classes(tokenizer):
        return False
    probe = ["Rain cafe\u0301 \u039f\u03a3"]
    return tokenize(probe) == like_first_release(tokenizer)(probe)


def special_tokens(tokenizer: Any) -> tuple[list[int], list[int]] | None:
    """The ids before and after each text, or None if the tokenizer has no vocabulary."""
    bare, whole = (tokenizer("a", add_special_tokens=add)["input_ids"] for add in (False, True))
    at = next((at for at in range(len(whole)) if bare and whole[at : at + len(bare)] == bare), None)
    if at is None or len(tokenizer) <= len(tokenizer.all_special_ids):
        return None
    if "BlenderbotTokenizer" in _classes(tokenizer):  # The fast one leaves out the EOS.
        return [], [tokenizer.eos_token_id]
    return whole[:at], whole[at + len(bare) :]
