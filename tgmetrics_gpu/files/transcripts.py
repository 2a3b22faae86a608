"""Lines that carry an utterance's id: at the start in Kaldi's `text`, and in brackets at the end in sclite's trn."""

import itertools
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence

from tgmetrics_gpu.files.fields import Request
from tgmetrics_gpu.files.records import VALUE, Block, Records
from tgmetrics_gpu.files.text import File, FileError, Lines

Layout = Callable[[str], tuple[str, str]]
"""Splits a line that is not blank into its id, which is empty if it has none, and its text."""

# A word with a digit or an underscore, but no number, date, time, ordinal or quantity.
_NAME = re.compile(
    r"""(?x) (?!\d{4}-\d\d-\d\d (T|$) | \d\d?[-.]\d\d?[-.]\d{2,4}$) (?=.*[\d_]) (?=.{2,200}$)
    ( [^\W\d][\w.:/+-]*[^\W_] | \d+([-_][^\W_]+){2,} | \d+_\w+ | 0\d\d[\w-]* | (?=(\D*\d){5}) \d+[a-z]+\d\w* )"""
)
# What sets an id apart from a name in a sentence, such as `Q1`, `B12` or `COVID-19`.
_MADE_BY_PROGRAM = re.compile(
    r"(?i)(^|[-_])(utt|spk|speaker|seg|sent|sample|clip|audio|rec|file|id)[a-z]*[-_]?\d|(?<![\d.])0\d|(\d\D*){5}"
)
_LIKELY_AMONG_OTHERS = re.compile(r"^[a-z].*\d|\d.*_|_.*\d|\d-\D*\d")
# Anything with a digit or inner punctuation, but no year, date or time.
_NO_WORD = re.compile(r"(?!((1[5-9]|20)\d\d(-\d\d-\d\d)?|\d\d?:\d\d)\W?$)[!-~]*(\d|\w[_/#:]\w|\w\w\.\w\w)[!-~]*")


def _kaldi(line: str) -> tuple[str, str]:
    id, *text = line.split(None, 1)
    return id, "".join(text).rstrip()


def _trn(line: str) -> tuple[str, str]:
    text, bracket, id = line.rstrip().rpartition("(")
    id = re.sub(r"\s-[\d.]+\)$", ")", id)  # Sphinx writes its score after the id.
    return (id[:-1].strip(), text.strip()) if bracket and id.endswith(")") else ("", line)


def _names(layout: Layout, lines: Sequence[str]) -> list[str]:
    """The lines' ids, if nearly every line has one, and most are distinct and stand beside words."""
    if not any(_NAME.fullmatch(layout(line)[0]) for line in lines[: len(lines) // 10 + 1]):
        return []
    parts = [(id, text) for id, text in map(layout, lines) if _NAME.fullmatch(id) and not text.startswith("=")]
    is_mostly = 2 * min(len({id for id, _ in parts}), sum(bool(text) for _, text in parts) + 1) > len(lines)
    has_words = any(text for _, text in parts)
    return [id for id, _ in parts] if 10 * len(parts) >= 9 * len(lines) and is_mostly and has_words else []


def find_layout(file: File, head: Sequence[str], request: Request) -> Layout | None:
    """How a text file's lines carry ids, if they surely do. Once a join is asked for, any distinct words are ids."""
    lines, known, is_asked = list(filter(str.strip, head)), request.known_ids, request.id_field is not None
    if file.has_suffix(".trn"):
        return _trn
    for layout in () if request.as_is and not is_asked else (_trn, _kaldi):
        ids, names = [layout(line)[0] for line in lines if known or is_asked], _names(layout, lines)
        if 2 * sum(id in known for id in ids) > len(lines) or (is_asked and all(ids) and len({*ids}) == len(ids)):
            return layout
        is_sure = (_MADE_BY_PROGRAM.search(id) or (lines[1:] and _LIKELY_AMONG_OTHERS.search(id)) for id in names)
        if names and (os.path.basename(file.name) == "text" or 10 * sum(map(bool, is_sure)) >= 9 * len(names)):
            return layout
    return None


def possible_id(rows: Iterable[str], other_rows: Iterable[str]) -> str | None:
    """The first line's id, if the lines may each have one, though `find_layout` was not sure.

    `other_rows` are what they are scored against. Both can be iterated more than once.
    """
    lines, others = (list(itertools.islice(filter(str.strip, each), 64)) for each in (rows, other_rows))
    for layout in (_trn, _kaldi) if lines[1:] else ():
        ids, texts = zip(*map(layout, lines), strict=True)
        if names := _names(layout, lines):
            return names[0]
        if len(ids) < 5 or 10 * len({*ids}) < 9 * len(ids) or 2 * sum(map(bool, texts)) < len(ids) or len({*texts}) < 3:
            continue
        # Each line has a word of its own. So do answers such as years, but the other side then has some other years.
        own, theirs = ([layout(line)[0] for line in each if line.strip()] for each in (rows, other_rows))
        is_same = 10 * len({*own} & {*theirs}) >= 9 * len(own) and any(layout(line)[1] for line in others)
        numbers = {int(id) for id in ids if id.isdecimal() and len(id) < 4}
        is_count = len(numbers) == len(ids) == max(numbers, default=0) - min(numbers, default=0) + 1
        if _are_no_words(ids) and (is_same or is_count or not _are_no_words(theirs)):
            return ids[0]
        # A few sentences may all begin differently, but not many, and not with the same words in another order.
        is_unusual = own != theirs or (len(own) >= 50 and lines != others)
        if is_unusual and len({*own}) == len(own) and sorted(own) == sorted(theirs):
            return ids[0]
    return None


def _are_no_words(ids: Sequence[str]) -> bool:
    return 2 * sum(bool(_NO_WORD.fullmatch(id[:200])) for id in ids[:64]) > len(ids[:64])


def read_lines(name: str, lines: Lines, layout: Layout | None) -> Records:
    """A row on each line. With a `layout`, blank lines are skipped, and the others have the field `id`."""

    def blocks(done: int = 0) -> Iterator[Block]:
        for block in lines:
            numbers = range(done + 1, (done := done + len(block)) + 1)
            if layout is None:
                yield Block(numbers, [VALUE], {VALUE: block}.__getitem__)
            elif found := [(at, *layout(line)) for at, line in zip(numbers, block, strict=True) if line.strip()]:
                for at, id, text in found:
                    if not id or (layout is _trn and re.search(r"\{ [^{}]*/ ", text)):
                        problem = "sclite's alternatives, { a / b }, are not read" if id else "it must end in (its id)"
                        raise FileError(f"{name}, line {at}: {problem}.")
                kept, ids, texts = map(list, zip(*found, strict=True))
                yield Block(kept, [VALUE, "id"], {VALUE: texts, "id": ids}.__getitem__)

    return Records(name, "transcripts" if layout else "text", "line", blocks(), "id" if layout else None)
