"""Marking the matches and the errors in a row's texts."""

import difflib
import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import regex

Marked = list[tuple[str, str]]
"""The pieces of a text, each with its kind: `match`, `error`, `missing`, or an empty string."""

_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"
# A word, a sign, or one letter of a script without spaces; and the spaces after it.
_TOKEN = regex.compile(rf"(?V1)(?:[\w--{_UNSPACED}]+|\X)\s*")
_MOST_TOKENS, _MOST_CHARACTERS, _CONTEXT, _MOST_REFERENCES = 400, 1500, 150, 8
_GAP = (" \u2026 ", "")


def _pieces(tokens: Iterable[tuple[str, str]]) -> Marked:
    """Join neighbours of one kind. The middle of a long match is left out, and so is the end of a long text."""
    pieces: Marked = []
    room = _MOST_CHARACTERS
    for kind, run in itertools.groupby(tokens, lambda token: token[1]):
        text = "".join(word for word, _ in run)
        if kind == "match" and len(text) > 3 * _CONTEXT:
            text = text[:_CONTEXT] + _GAP[0] + text[-_CONTEXT:]
        if (room := room - len(text)) < 0:
            return [*pieces, (text[:room], kind), _GAP]
        words = text.rstrip() or text
        pieces += [(words, kind), (text[len(words) :], "")]
    return [piece for piece in pieces if piece[0]]


def by_matches(references: Sequence[str], preds: Sequence[str], ignore_case: bool) -> tuple[list[Marked], list[Marked]]:
    """The references and the predictions. A predicted word matches if it does in order in any of the references."""
    references = list(dict.fromkeys(references))[:_MOST_REFERENCES]
    # Some more tokens are matched than are shown, so that the cut makes no errors.
    texts = [
        [found[0] for found in itertools.islice(_TOKEN.finditer(t), _MOST_TOKENS + 100)] for t in (*preds, *references)
    ]
    words = [[token.strip().lower() if ignore_case else token.strip() for token in text] for text in texts]
    kinds = [["error" if references else ""] * len(text) for text in texts]
    kinds[len(preds) :] = (["match"] * len(text) for text in texts[len(preds) :])
    for own in range(len(preds) if references else 0):
        matchers = {
            ref: difflib.SequenceMatcher(None, words[own], words[ref], False) for ref in range(len(preds), len(texts))
        }
        closest = max(matchers, key=lambda ref: matchers[ref].ratio())
        for ref, matcher in matchers.items():
            for tag, start, stop, first, last in matcher.get_opcodes():
                if tag == "equal":
                    kinds[own][start:stop] = ["match"] * (stop - start)
                elif ref == closest:
                    kinds[ref][first:last] = ["missing"] * (last - first)
    marked = [
        _pieces([*zip(text[:_MOST_TOKENS], own, strict=False), *[_GAP] * (len(text) > _MOST_TOKENS)])
        for text, own in zip(texts, kinds, strict=True)
    ]
    return marked[len(preds) :], marked[: len(preds)]


def by_alignments(rows: Sequence[Sequence[Any]], are_characters: bool) -> tuple[list[Marked], list[Marked]]:
    """The same for an error rate, from each system's alignment. Deleted words stand in the prediction."""

    def spaced(word: Any) -> str:
        return f"{word}" if are_characters or regex.fullmatch(_UNSPACED + r"\p{M}*", f"{word}") else f"{word} "

    kinds = {"equal": "match", "substitute": "error", "insert": "error", "delete": "missing"}
    preds = [_pieces((spaced(ref if pred is None else pred), kinds[step]) for step, ref, pred in row) for row in rows]
    steps = zip(*([step for step in row if step[1] is not None] for row in rows), strict=False)
    reference = ((spaced(own[0][1]), "match" if {s[0] for s in own} == {"equal"} else "missing") for own in steps)
    return [_pieces(reference)], preds
