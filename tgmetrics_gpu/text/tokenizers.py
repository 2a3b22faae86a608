"""One interface over the kinds of Hugging Face tokenizer: their tokens, their `decode`, and what is special in it."""

import functools
import inspect
from typing import Any

import numpy as np

from tgmetrics_gpu._checks import show
from tgmetrics_gpu.kernels.constants import ORDINARY, SKIPPED, UNKNOWN
from tgmetrics_gpu.ops.packing.pack import NO_PROMPT

# transformers' classes with a `decode` of their own that a table can follow. Whisper's drops a prompt and timestamps,
# Lasr's and Parakeet's merge CTC frames, and CodeGen's only takes one more option.
_UNDERSTOOD = {"WhisperTokenizer", "LasrTokenizer", "ParakeetTokenizer", "CodeGenTokenizer"}
# Stands for a message's text when a chat template is tried out.
_CONTENT = "Zq0content"
# Later characters of a prompt can hold a date.
_PROMPT_CHARACTERS = 24


def _name_in_transformers(owner: type) -> str | None:
    """Before transformers 5, the name of a class that is backed by the tokenizers package ends in Fast."""
    return owner.__name__.removesuffix("Fast") if owner.__module__.startswith("transformers.models.") else None


def listed_specials(source: Any) -> list[int]:
    """`all_special_ids`, which Mistral's tokenizer in transformers 4.57 has only as a private method."""
    if callable(private := getattr(source, "_all_special_ids", None)):
        return sorted(private())
    return getattr(source, "all_special_ids", [])


class Tokenizer:
    """A transformers tokenizer, or a bare `tokenizers.Tokenizer`."""

    def __init__(self, source: Any) -> None:
        if isinstance(source, type):
            raise TypeError(
                f"`tokenizer` must be a loaded tokenizer, got the class {source.__name__}. Call its `from_pretrained`."
            )
        self.source = source
        self.bare = type(source).__name__ == "Tokenizer" and hasattr(source, "decode_batch")
        self.fast: Any = source if self.bare else getattr(source, "backend_tokenizer", None)
        lists_specials = hasattr(source, "all_special_ids") or hasattr(source, "_all_special_ids")
        if not self.bare and not (lists_specials and hasattr(source, "decode") and hasattr(source, "__len__")):
            hint = " Pass its `tokenizer`." if hasattr(source, "tokenizer") else ""
            if isinstance(source, str):
                hint = " Load it with `AutoTokenizer.from_pretrained`, or pass a word rule's name as `tokenize`."
            elif callable(source) and not hint:
                hint = " Pass a function that splits text into words as `tokenize`."
            raise TypeError(f"`tokenizer` must be a Hugging Face tokenizer, got {show(source)}.{hint}")

        owners = [] if self.bare else [cls for cls in type(source).__mro__ if {"decode", "_decode"} & vars(cls).keys()]
        self._own_decodes = {
            _name_in_transformers(cls) for cls in owners if not cls.__module__.startswith("transformers.tokenization_")
        }
        self.has_unknown_decode = not self._own_decodes <= _UNDERSTOOD
        self.is_whisper = "WhisperTokenizer" in self._own_decodes
        self.is_wav2vec2 = _name_in_transformers(type(source)) == "Wav2Vec2CTCTokenizer"
        self.has_plain_decode = self.fast is not None and not self._own_decodes
        decodes = [vars(cls)["_decode"] for cls in owners if "_decode" in vars(cls)]
        self._is_ctc = any("group_tokens" in inspect.signature(decode).parameters for decode in decodes)

    @property
    def ctc_blank_id(self) -> int | None:
        """transformers' CTC tokenizers take their padding for the blank."""
        return self.special("pad") if self._is_ctc else None

    @functools.cached_property
    def prompt(self) -> tuple[int, int]:
        """The ids between which `decode` drops a leading prompt, as `PackRule.prompt` takes them."""
        if not self.is_whisper:
            return NO_PROMPT
        start, end = self.source.convert_tokens_to_ids(["<|startofprev|>", "<|startoftranscript|>"])
        return NO_PROMPT if start is None or end is None else (start, end)

    def special(self, role: str) -> int | None:
        return None if self.bare else getattr(self.source, f"{role}_token_id", None)

    def decode(self, ids: list[int]) -> str:
        """A CTC tokenizer is kept from merging repeats: packing does that, and only for predictions."""
        options = {} if self.bare else {"clean_up_tokenization_spaces": False}
        if self._is_ctc:
            options["group_tokens"] = False
        return self.source.decode(ids, skip_special_tokens=True, **options)

    def prompt_beginnings(self, special_tokens: dict[int, str]) -> list[str]:
        """How the chat template begins a prompt, with a system message and without, as `decode` shows it.

        Where that is too little to tell a prompt by, it is the special token that opens the first turn.
        """
        beginnings = set()
        for roles in (["user"], ["system", "user"]) if getattr(self.source, "chat_template", None) else ():
            messages = [{"role": role, "content": _CONTENT} for role in roles]
            try:
                prompt = self.source.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)
            except Exception:  # A template can refuse a system message, or plain text, with any error.
                continue
            ids = self.source.encode(prompt[: max(prompt.find(_CONTENT), 0)], add_special_tokens=False)
            opening = [special_tokens[id] for id in ids if id in special_tokens and id != self.special("bos")]
            visible = self.decode(ids)[:_PROMPT_CHARACTERS].rstrip(" ")
            beginnings.update([visible] if len(visible.strip()) > 3 else opening[:1])
        return sorted(beginnings)

    def fingerprint(self) -> list:
        """Changes when tokens are added or made special. Takes time for each added token."""
        if self.fast is None:
            return [len(self.source), *listed_specials(self.source)]
        return [(id, token.special) for id, token in self.fast.get_added_tokens_decoder().items()]

    def special_ids(self) -> list[int]:
        ids = (
            listed_specials(self.source) if self.fast is None else [id for id, special in self.fingerprint() if special]
        )
        return [id for id in ids if id is not None]

    def adds_bos(self) -> bool:
        """Whether it puts a special token before each text."""
        if self.fast is None or not (added := self.fast.get_added_tokens_decoder()):
            return False
        # An added token is a text that any vocabulary can encode. Padding may be left on from the last call.
        encoding = self.fast.encode(next(iter(added.values())).content)
        return encoding.sequence_ids[encoding.attention_mask.index(1)] is None

    def unknown_id(self) -> int | None:
        """None if the unknown token has another role too, as GPT-2's has."""
        unknown = self.special("unk")
        return None if unknown in map(self.special, ("bos", "eos", "pad")) else unknown

    def decoding_settings(self) -> tuple:
        """What users change after loading that changes `decode`, though no token is added. Takes constant time."""
        fields = getattr(self.source, "__dict__", {})
        if self.fast is None:
            return fields.get("target_lang"), fields.get("do_lower_case"), fields.get("replace_word_delimiter_char")
        return (self.decoder_json(),)

    def decoder_json(self) -> bytes | None:
        """The decoder of a tokenizer that the tokenizers package backs. None if it is written in Python."""
        try:
            return self.fast.decoder.__getstate__() if self.fast.decoder else b'{"type": "Sequence", "decoders": []}'
        except Exception:
            return None

    def quick_fingerprint(self, next_id: int) -> tuple:
        """Changes when a new token takes `next_id`, or `add_special_tokens` names an old one. Takes constant time."""
        fields = getattr(self.source, "__dict__", {})
        named, extra = fields.get("_special_tokens_map", {}), fields.get("_extra_special_tokens", ())
        added = len(self.source) if self.fast is None else self.fast.id_to_token(next_id)
        return added, id(extra), len(extra), *map(id, named.values())

    def tokens(self) -> dict[int, str]:
        """By `get_vocab`, which need not have every id that `decode` knows."""
        if self.fast is None:
            return {id: token for token, id in self.source.get_vocab().items()}
        added = {id: token.content for id, token in self.fast.get_added_tokens_decoder().items()}
        return {id: token for token, id in self.fast.get_vocab(False).items()} | added

    def token_status(self, size: int, skipped: list[int]) -> np.ndarray:
        """ORDINARY for `size` ids, but SKIPPED for these, or UNKNOWN if that is the unknown token."""
        status = np.full(size, ORDINARY, np.uint8)
        status[skipped] = SKIPPED
        if self.unknown_id() in skipped:
            status[self.unknown_id()] = UNKNOWN
        return status

    def describe(self, tokens: dict[int, str]) -> tuple[bytes, bytes]:
        """For a digest of a tokenizer whose `decode` is not the plain one: its `tokens`, and what those leave out.

        Saved state is named by this, so it must not change.
        """
        size = max(tokens, default=0) + 1
        status = self.token_status(size, [] if self._own_decodes else [id for id in self.special_ids() if id < size])
        status[[id for id in range(size) if id not in tokens and status[id] == ORDINARY]] = SKIPPED
        # FSMT's and Marian's `decoder` is a second vocabulary. Mistral's `get_vocab` lacks ids for parts of characters.
        targets = getattr(self.source, "decoder", {}) if hasattr(self.source, "get_tgt_vocab") else {}
        rest = [item for item in sorted(targets.items()) if tokens.get(item[0]) != item[1]]
        rest += [] if self.bare or len(self.source) <= len(tokens) else [len(self.source)]
        return status.tobytes() + ascii(sorted(tokens.items())).encode(), ascii(rest).encode() if rest else b""
