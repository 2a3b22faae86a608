"""Building the table of each id's bytes, and the rows in which it is compared with the tokenizer's `decode`."""

import json
import random
import re
from typing import Any

import numpy as np
import torch

from tgmetrics_gpu.kernels.constants import ERASED_BYTE, ORDINARY
from tgmetrics_gpu.ops.packing.pack import NO_PROMPT
from tgmetrics_gpu.ops.runtime.rows import Rows, running_sums
from tgmetrics_gpu.ops.words.decode import TokenBytes
from tgmetrics_gpu.text.tokenizers import Tokenizer

# The number of a row's bytes must fit in an int32.
_LONGEST_TOKEN = 2**13
# Models often have more outputs than their tokenizer has ids. This many of those are compared too.
_IDS_PAST_THE_END = 8


class UnsupportedDecoderError(Exception):
    """A table of bytes cannot replace this tokenizer's `decode`."""


def _decoder_steps(tokenizer: Tokenizer) -> list[str]:
    """The decoder's steps, if each token's bytes depend only on whether it is the first."""
    if (text := tokenizer.decoder_json()) is None:
        raise UnsupportedDecoderError("its decoder is written in Python")
    decoder = json.loads(text)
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


def _decode_letters(tokenizer: Tokenizer, size: int) -> list[bytes]:
    """What wav2vec2's tokenizer makes of each id between two letters."""
    letter = next((id for id in range(size) if tokenizer.decode([id]).isalpha()), 0)
    edge = tokenizer.decode([letter])
    texts = [tokenizer.decode([letter, id, letter]).removeprefix(edge).removesuffix(edge) for id in range(size)]
    if any(tokenizer.decode([letter, id]) != (edge + text).strip() for id, text in enumerate(texts)):
        raise UnsupportedDecoderError("some of its letters change at the end of a word")
    return [text.encode() for text in texts]


def _token_bytes(
    tokenizer: Tokenizer, tokens: dict[int, str], size: int
) -> tuple[list[bytes], list[bytes], np.ndarray | None]:
    """Each id's bytes within a row and at its start, and `TokenBytes.fallback_bytes`."""
    if tokenizer.is_wav2vec2:
        letters = _decode_letters(tokenizer, size)
        return letters, letters, None
    if tokenizer.fast is None:
        raise UnsupportedDecoderError("it is not backed by the tokenizers package")
    if tokenizer.has_unknown_decode:
        raise UnsupportedDecoderError("it has a `decode` of its own")
    steps, listed = _decoder_steps(tokenizer), [tokens.get(id, "") for id in range(size)]
    later, first = (_byte_level(listed),) * 2 if steps == ["ByteLevel"] else _decode_each(tokenizer.fast, listed)
    if "ByteFallback" not in steps:
        return later, first, None

    fallback = np.full(size + 2, -1, np.int32)
    for id, token in enumerate(listed):
        # The decoder's way of reading a number allows a sign.
        if re.fullmatch("<0x[0-9A-Fa-f+][0-9A-Fa-f]>", token):
            fallback[id] = byte = int(token[3:5], 16)
            if byte >= 0x80:
                later[id] = first[id] = bytes([byte])
    return later, first, fallback


def build_table(tokenizer: Tokenizer, tokens: dict[int, str], size: int) -> tuple[TokenBytes, bytes]:
    """The table, which has two ids past the vocabulary, for U+FFFD and a newline; and its contents, for a digest."""
    later, first, fallback = _token_bytes(tokenizer, tokens, size)
    extra = ["\ufffd".encode(), b"\n"]
    entries = [*later, *extra, *first, *extra]
    sizes = np.fromiter(map(len, entries), np.int64, len(entries))
    if sizes.max() > _LONGEST_TOKEN:
        raise UnsupportedDecoderError(f"it has a token of {sizes.max():,} bytes")
    data, places = np.frombuffer(bytearray().join(entries), np.uint8), np.r_[0, sizes.cumsum()].astype(np.int32)
    contents = data.tobytes() + places.tobytes()
    data[data == ERASED_BYTE] = 0xFE  # That is never part of UTF-8 either, so it gives the same U+FFFD.
    # A character takes at most four bytes, so short entries need no counting. U+0130 is two characters in lower case.
    long_entries = (entries[at] for at in np.flatnonzero(4 * sizes >= sizes.max()))
    characters = max(len(entry.decode(errors="replace").lower()) for entry in long_entries)
    tables = map(torch.from_numpy, (data, places))
    fallback_bytes = None if fallback is None else torch.from_numpy(fallback)
    cleanups = tokenizer.is_whisper, tokenizer.is_wav2vec2
    return TokenBytes._make([*tables, fallback_bytes, size, int(sizes.max()), characters, *cleanups]), contents


def with_newlines(table: TokenBytes, ids: tuple[int, ...]) -> TokenBytes:
    """A table in which these ids stand for a newline, which is its last id."""
    if not ids:
        return table
    entries = np.arange(2 * table.vocabulary).reshape(2, -1)
    entries[:, [id for id in ids if id < table.replacement]] = entries[:, -1:]
    places, index = table.places.long(), entries.flatten()
    chosen = Rows(table.data, places[:-1], places.diff(), 0).select(index).compact()
    fallback = None if table.fallback_bytes is None else table.fallback_bytes[entries[0]]
    places = running_sums(chosen.lengths).int()
    return table._replace(data=chosen.tokens, places=places, fallback_bytes=fallback)


def sample_rows(token_status: np.ndarray, table: TokenBytes, prompt: tuple[int, int]) -> list[list[int]]:
    """Rows in which to compare the table with `decode`: every id once, and short rows with special ids."""
    rng, count = random.Random(0), len(token_status) + _IDS_PAST_THE_END
    ids = rng.sample(range(count), count)
    rows = [ids[at : at + 128] for at in range(0, len(ids), 128)]
    pools = [ids, np.flatnonzero(token_status != ORDINARY).tolist() or ids]
    if table.fallback_bytes is not None:
        pools += [np.flatnonzero(table.fallback_bytes.numpy() >= 0).tolist() or ids] * 2
    if prompt != NO_PROMPT:
        pools.append(list(prompt))
    rows += [[rng.choice(rng.choice(pools)) for _ in range(rng.randint(1, 5))] for _ in range(300)]
    # After a token of no bytes, a decoder may treat the next one as the first.
    later, first = np.diff(table.places.numpy()).reshape(2, -1)[:, : len(token_status)]
    empty, stripped = (
        np.flatnonzero(mask & (token_status == ORDINARY))[:16].tolist() for mask in (first == 0, first != later)
    )
    return rows + [[one, other] for one in empty for other in stripped]
