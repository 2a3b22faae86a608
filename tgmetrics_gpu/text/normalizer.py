"""The user's `normalize` function, and how a function among the options is named in signatures."""

import hashlib
from collections.abc import Callable
from typing import Any

from tgmetrics_gpu import _checks

# A function's name includes a hash of its result for a sample text. Changing a sample would rename saved state.
SAMPLE_START = "The U.S. cats' e-mail isn't $1,000.50 (running)!  \u00c9t\u00e9\t\u4e2d\u6587\u3002\nA_b &amp; 3-4"
_SAMPLE = SAMPLE_START + (
    " Mr. Gray's twenty-one colours, um, [noise] <b>a</b> an \ufb01\uff21\u00df \u201cx\u201d \u0e20\u0e32\u0e29\u0e32"
)


def function_name(function: Callable[..., Any], sample_result: object) -> str:
    inner = getattr(function, "func", function)
    digest = hashlib.sha256(ascii(sample_result).encode()).hexdigest()[:8]
    return f"{getattr(inner, '__name__', type(inner).__name__)}()[{digest}]"


class Normalizer:
    """Equal to another that holds the very same function, which need not be hashable itself."""

    def __init__(self, function: Callable[[str], str]) -> None:
        if not callable(function) or hasattr(function, "decode"):
            raise TypeError(
                f"`normalize` must be a function from a string to a string, got {_checks.show(function)}. "
                "For Whisper's, pass `tokenizer.normalize`."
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
