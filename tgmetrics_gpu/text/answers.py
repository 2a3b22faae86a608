"""Telling a reasoning model's answer from its thought."""

from collections.abc import Callable

from tgmetrics_gpu.kernels.constants import MARKER_IN_TARGET, NO_ANSWER, PRED_REASONING, TARGET_REASONING
from tgmetrics_gpu.ops.search import Search

# A thought that was cut off has only its first tag, and one that the chat template began has only its last.
REASONING_TAGS = (
    *(
        f"<{slash}{name}>"
        for name in ("think", "thinking", "thought", "reasoning", "seed:think")
        for slash in ("", "/")
    ),
    *("[THINK]", "[/THINK]", "<|begin_of_thought|>", "<|end_of_thought|>", "<|channel|>"),
)
_TAG_BYTES = tuple(map(str.encode, REASONING_TAGS))
PRED_TAGS, TARGET_TAGS = Search(_TAG_BYTES, 1 << PRED_REASONING), Search(_TAG_BYTES, 1 << TARGET_REASONING)


def search_for(marker: str, special_tokens: tuple[str, ...] = ()) -> Search:
    """What cuts a text down to its answer. The marker's `special_tokens` are decoded only so that it can be found."""
    erased = tuple(token.encode() for token in special_tokens if token != marker)
    return Search((marker.encode(),), 1 << NO_ANSWER, True, erased)


def search_in_references(marker: str | int | None) -> Search:
    """What shows that a reference holds a thought."""
    return Search((marker.encode(),), 1 << MARKER_IN_TARGET) if isinstance(marker, str) else TARGET_TAGS


def cut(strings: list[str], search: Search) -> tuple[list[str], list[int]]:
    """The answers and their flags, by the result of `search_for`. Long thoughts are then never encoded or uploaded."""
    marker = search.patterns[0].decode()
    parts = [string.rpartition(marker) for string in strings]
    answers = [answer if found else "" for _, found, answer in parts]
    for token in map(bytes.decode, search.erased):
        answers = [answer.replace(token, "") for answer in answers]
    return answers, [0 if found else search.flag for _, found, _ in parts]


def normalize_and_cut(
    strings: list[str], search: Search, normalize: Callable[[str], str]
) -> tuple[list[str], list[int]]:
    """`cut` of the normalised strings. Where `normalize` removes the marker, the string is cut first."""
    answers, flags = cut(list(map(normalize, strings)), search)
    lost = [row for row, flag in enumerate(flags) if flag]
    for row, answer, flag in zip(lost, *cut([strings[row] for row in lost], search), strict=True):
        answers[row], flags[row] = normalize(answer), flag
    return answers, flags
