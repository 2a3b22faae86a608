"""What a Hugging Face tokenizer's ids stand for, read off the tokenizer and checked against its `decode`."""

import json
import random
import re
from typing import Any

import numpy as np
import torch

from tgmetrics_gpu._checks import show
from tgmetrics_gpu.kernels.constants import ORDINARY, SKIPPED, UNKNOWN
from tgmetrics_gpu.ops.decode import TokenBytes
from tgmetrics_gpu.text.texts import size_bounds

# A row's bytes must fit in 32 bits.
_LONGEST_TOKEN = 2**13


class UnsupportedDecoderError(Exception):
    """A table of bytes cannot stand for this tokenizer's `decode`."""


class Tokenizer:
    """One interface over a transformers tokenizer and a bare `tokenizers.Tokenizer`."""

    def __init__(self, source: Any) -> None:
        if isinstance(source, type):
            raise TypeError(
                f"`tokenizer` must be a loaded tokenizer, got the class {source.__name__}. Call its `from_pretrained`."
            )
        self.source = source
        self.bare = type(source).__name__ == "Tokenizer" and hasattr(source, "decode_batch")
        self.fast = source if self.bare else getattr(source, "backend_tokenizer", None)
        if not self.bare and not all(hasattr(source, name) for name in ("decode", "all_special_ids", "__len__")):
            hint = " Pass its `tokenizer`." if hasattr(source, "tokenizer") else ""
            if isinstance(source, str):
                hint = " Load it with `AutoTokenizer.from_pretrained`, or pass a word rule's name as `tokenize`."
            elif callable(source) and not hint:
                hint = " Pass a function that splits text into words as `tokenize`."
            raise TypeError(f"`tokenizer` must be a Hugging Face tokenizer, got {show(source)}.{hint}")

    def special(self, role: str) -> int | None:
        return None if self.bare else getattr(self.source, f"{role}_token_id", None)

    def decode(self, ids: list[int]) -> str:
        options = {} if self.bare else {"clean_up_tokenization_spaces": False}
        return self.source.decode(ids, skip_special_tokens=True, **options)

    def fingerprint(self) -> list:
        """Changes when tokens are added or made special. Takes time for each added token."""
        if self.fast is None:
            return [len(self.source), *self.source.all_special_ids]
        return [(id, token.special) for id, token in self.fast.get_added_tokens_decoder().items()]

    def quick_fingerprint(self, next_id: int) -> tuple:
        """Changes when a new token takes `next_id`, or `add_special_tokens` names an old one. Takes constant time."""
        fields = getattr(self.source, "__dict__", {})
        named, extra = fields.get("_special_tokens_map", {}), fields.get("_extra_special_tokens", ())
        added = len(self.source) if self.fast is None else self.fast.id_to_token(next_id)
        return added, id(extra), len(extra), *map(id, named.values())

    def has_custom_decode(self) -> bool:
        owners = [owner for owner in type(self.source).__mro__ if {"decode", "_decode"} & vars(owner).keys()]
        return not self.bare and any(not owner.__module__.startswith("transformers.tokenization_") for owner in owners)

    def tokens(self) -> dict[int, str]:
        if self.fast is None:
            return {id: token for token, id in self.source.get_vocab().items()}
        added = {id: token.content for id, token in self.fast.get_added_tokens_decoder().items()}
        return {id: token for token, id in self.fast.get_vocab(False).items()} | added

    def token_status(self, tokens: dict[int, str]) -> np.ndarray:
        """SKIPPED, ORDINARY or UNKNOWN for each id."""
        token_status = np.full(max(tokens, default=0) + 1, SKIPPED, np.uint8)
        token_status[list(tokens)] = ORDINARY
        if self.has_custom_decode():
            return token_status  # Its `decode` may need to see special tokens.
        if self.fast is None:
            token_status[list(self.source.all_special_ids)] = SKIPPED
        else:
            token_status[[id for id, special in self.fingerprint() if special]] = SKIPPED
        unknown = self.special("unk")
        if unknown not in (None, *map(self.special, ("bos", "eos", "pad"))) and token_status[unknown] == SKIPPED:
            token_status[unknown] = UNKNOWN
        return token_status


def _decoder_steps(fast: Any) -> list[str]:
    """The decoder's steps, if each token's bytes depend only on whether it is the first."""
    try:
        decoder = json.loads(fast.decoder.__getstate__()) if fast.decoder else {"type": "Sequence", "decoders": []}
    except Exception as error:
        raise UnsupportedDecoderError("its decoder is written in Python") from error
    steps = decoder.get("decoders", [decoder])
    names = [step["type"] for step in steps]
    known = r"ByteLevel |((Replace|Metaspace|WordPiece|Strip) )*(ByteFallback )?(Fuse (Strip )?)?"
    if not re.fullmatch(known, "".join(f"{name} " for name in names)):
        raise UnsupportedDecoderError(f"its decoder is {' + '.join(names)}")
    if names[-2:] == ["Fuse", "Strip"] and (steps[-1]["start"] > 1 or steps[-1]["stop"]):
        raise UnsupportedDecoderError("its decoder strips the whole text")
    return names


def _byte_level(tokens: list[str]) -> list[bytes]:
    """Printable bytes stand for themselves, and the others take the code points from 256 on."""
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    to_byte = {256 + at: byte for at, byte in enumerate(sorted(set(range(256)) - set(printable)))}
    alphabet = set(map(chr, [*printable, *to_byte]))
    return [
        token.translate(to_byte).encode("latin-1") if alphabet.issuperset(token) else token.encode() for token in tokens
    ]


def _decode_each(fast: Any, tokens: list[str]) -> tuple[list[bytes], list[bytes]]:
    """What the decoder makes of each token after another one, and alone."""
    decode = fast.decoder.decode if fast.decoder else " ".join
    lead = len(decode(["a"]))
    return [decode(["a", token])[lead:].encode() for token in tokens], [decode([token]).encode() for token in tokens]


def build_table(tokenizer: Tokenizer, tokens: dict[int, str], size: int) -> TokenBytes:
    """With two ids past the vocabulary, for U+FFFD and a newline."""
    if tokenizer.fast is None:
        raise UnsupportedDecoderError("it is not backed by the tokenizers package")
    if tokenizer.has_custom_decode():
        raise UnsupportedDecoderError("it has a `decode` of its own")
    steps, listed = _decoder_steps(tokenizer.fast), [tokens.get(id, "") for id in range(size)]
    later, first = (_byte_level(listed),) * 2 if steps == ["ByteLevel"] else _decode_each(tokenizer.fast, listed)

    fallback = None
    if "ByteFallback" in steps:
        fallback = np.full(size + 2, -1, np.int32)
        for id, token in enumerate(listed):
            # The decoder's way of reading a number allows a sign.
            if re.fullmatch("<0x[0-9A-Fa-f+][0-9A-Fa-f]>", token):
                fallback[id] = byte = int(token[3:5], 16)
                if byte >= 0x80:
                    later[id] = first[id] = bytes([byte])

    extra = ["\ufffd".encode(), b"\n"]
    entries = [*later, *extra, *first, *extra]
    sizes = np.fromiter(map(len, entries), np.int64, len(entries))
    if sizes.max() > _LONGEST_TOKEN:
        raise UnsupportedDecoderError(f"it has a token of {sizes.max():,} bytes")
    data, places = np.frombuffer(bytearray().join(entries), np.uint8), np.r_[0, sizes.cumsum()]
    columns = [torch.from_numpy(column) for column in (data, places.astype(np.int32), size_bounds(data, places))]
    fallback_bytes = None if fallback is None else torch.from_numpy(fallback)
    return TokenBytes(columns[0], columns[1], columns[2], fallback_bytes, size, int(sizes.max()))


def sample_rows(token_status: np.ndarray, table: TokenBytes) -> list[list[int]]:
    """Rows in which to compare the table with `decode`: every id once, and short rows with special ids."""
    rng = random.Random(0)
    ids = rng.sample(range(len(token_status)), len(token_status))
    rows = [ids[at : at + 128] for at in range(0, len(ids), 128)]
    pools = [ids, np.flatnonzero(token_status != ORDINARY).tolist() or ids]
    if table.fallback_bytes is not None:
        pools += [np.flatnonzero(table.fallback_bytes.numpy() >= 0).tolist() or ids] * 2
    rows += [[rng.choice(rng.choice(pools)) for _ in range(rng.randint(1, 5))] for _ in range(300)]
    # After a token of no bytes, a decoder may treat the next one as the first.
    later, first = np.diff(table.places.numpy()).reshape(2, -1)[:, : len(token_status)]
    empty, stripped = (
        np.flatnonzero(mask & (token_status == ORDINARY))[:16].tolist() for mask in (first == 0, first != later)
    )
    return rows + [[one, other] for one in empty for other in stripped]
