"""The option `normalize`, and how a function among the options is named in signatures."""

import functools
import hashlib
import json
import pathlib
import unicodedata
from collections.abc import Callable
from typing import Any

import regex

from tgmetrics_gpu import _checks

# A function's name includes a hash of its result for a sample text. Changing a sample would rename saved state.
SAMPLE_START = "The U.S. cats' e-mail isn't $1,000.50 (running)!  \u00c9t\u00e9\t\u4e2d\u6587\u3002\nA_b &amp; 3-4"
_SAMPLE = SAMPLE_START + (
    " Mr. Gray's twenty-one colours, um, [noise] <b>a</b> an \ufb01\uff21\u00df \u201cx\u201d \u0e20\u0e32\u0e29\u0e32"
)
_PUNCTUATION = regex.compile(r"\p{P}+")


def function_name(function: Callable[..., Any], sample_result: object) -> str:
    inner = getattr(function, "func", function)
    digest = hashlib.sha256(ascii(sample_result).encode()).hexdigest()[:8]
    return f"{getattr(inner, '__name__', type(inner).__name__)}()[{digest}]"


def _nfc(text: str) -> str:
    return unicodedata.normalize("NFC", text)


def _basic(text: str) -> str:
    """NFC in lower case, without punctuation. Accents and vowel signs stay."""
    return " ".join(_nfc(_PUNCTUATION.sub("", text.lower())).split())


@functools.cache
def _whisper() -> Callable[[str], str]:
    """Whisper's normaliser for English. Its table of British spellings is a file of every Whisper model."""
    try:
        from huggingface_hub import hf_hub_download
        from transformers.models.whisper.english_normalizer import EnglishTextNormalizer
    except ImportError:
        raise ImportError("`normalize='whisper'` needs `pip install transformers`.") from None
    try:
        path = pathlib.Path(hf_hub_download("openai/whisper-tiny", "normalizer.json"))
    except OSError as error:
        raise OSError(
            "`normalize='whisper'` needs `normalizer.json` of openai/whisper-tiny, which cannot be downloaded. "
            "From Python, pass the `normalize` method of a Whisper tokenizer that you have."
        ) from error
    return EnglishTextNormalizer(json.loads(path.read_bytes()))


_NAMED: dict[str, Callable[[], Any]] = {"nfc": lambda: _nfc, "basic": lambda: _basic, "whisper": _whisper}


class Normalizer:
    """Equal to another that holds the very same function, which need not be hashable itself."""

    def __init__(self, function: Callable[[str], str] | str) -> None:
        if isinstance(function, str):
            self.name, self.function = function, _NAMED[_checks.choice("normalize", function, _NAMED)]()
            return
        if not callable(function) or hasattr(function, "decode"):
            raise TypeError(
                f"`normalize` must be a function from a string to a string, or one of {', '.join(map(repr, _NAMED))}, "
                f"got {_checks.show(function)}."
            )
        self.function = function
        self.name = function_name(function, self(_SAMPLE))

    def __call__(self, text: str) -> str:
        """An empty text stays empty, since it may be the filler for a row that has fewer references."""
        if not isinstance(result := self.function(text) if text else text, str):
            raise TypeError(f"`normalize` must return a string, got {_checks.show(result)} for {_checks.show(text)}.")
        return result

    def __eq__(self, other: Any) -> bool:
        return isinstance(other, Normalizer) and other.function is self.function

    def __hash__(self) -> int:
        return hash(self.name)
