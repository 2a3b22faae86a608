"""Synonyms from WordNet's database files, as nltk's METEOR looks them up.

nltk's own reader takes seconds to start and cannot open Debian's folder, and this needs a small part of it.
"""

import contextlib
import functools
import itertools
import os
import re
import sys
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

from tgmetrics_gpu._checks import show
from tgmetrics_gpu._recording import must_stay_equal
from tgmetrics_gpu.ops.runtime.rows import Rows
from tgmetrics_gpu.text.words import word_ids

# Morphy's rules of detachment, by part of speech: an ending, and what takes its place.
_ENDINGS = {
    "noun": "s: ses:s ves:f xes:x zes:z ches:ch shes:sh men:man ies:y",
    "verb": "s: ies:y es:e es: ed:e ed: ing:e ing:",
    "adj": "er: est: er:e est:e",
    "adv": "",
}
_ANY_ENDING = tuple({rule.partition(":")[0] for rules in _ENDINGS.values() for rule in rules.split()})
_FILES = [name for part in _ENDINGS for name in (f"index.{part}", f"data.{part}", f"{part}.exc")]
# A synset's offset, and its names, each followed by a digit.
_SYNSET = re.compile(rb"\n(\d{8}) \d\d [a-z] [0-9a-f]{2} ((?:\S+ [0-9a-f] )+)")


@contextlib.contextmanager
def _reading(folder: Any) -> Iterator[None]:
    try:
        yield
    except (MemoryError, PermissionError):
        raise
    except Exception as error:  # A damaged archive can fail in nearly any way.
        raise ValueError(f"The WordNet in {folder} is damaged ({error}). Install it again.") from error


def _read_whole(folder: Any, name: str) -> bytes:
    # Offsets count LF line ends, which a checkout on Windows may have changed.
    contents = (folder / name).read_bytes().replace(b"\r\n", b"\n")
    if not contents.endswith(b"\n") or b"\0" in contents:
        raise ValueError(f"{name} is not whole")
    return contents


def _gather(values: np.ndarray, bounds: np.ndarray, rows: np.ndarray, owners: np.ndarray) -> tuple[np.ndarray, ...]:
    """These rows end to end, where row `i` is `values[bounds[i] : bounds[i + 1]]`; and `owners`, for each value."""
    starts, sizes = bounds[rows], bounds[rows + 1] - bounds[rows]
    return values[np.repeat(starts - sizes.cumsum() + sizes, sizes) + np.arange(sizes.sum())], np.repeat(owners, sizes)


class _Part:
    """One part of speech. Lemmas are rows of synsets, and synsets rows of word ids, so that many gather at once."""

    def __init__(self, folder: Any, part: str) -> None:
        self.part, rules = part, [rule.split(":") for rule in _ENDINGS[part].split()]
        self.endings = {old[-1]: [rule for rule in rules if rule[0][-1] == old[-1]] for old, _ in rules}
        data = _read_whole(folder, f"data.{part}")
        index, exceptions = (
            _read_whole(folder, name).decode().splitlines() for name in (f"index.{part}", f"{part}.exc")
        )
        self.head, synsets = data[:3000], list(_SYNSET.finditer(data))
        self.exceptions = {forms[0]: forms[1:] for forms in map(str.split, exceptions) if forms}
        offsets = np.array([found.start(1) for found in synsets if int(found[1]) == found.start(1)], np.int64)
        self.index, wanted, self.lemma_bounds = self._read_index(index)
        if not synsets or len(offsets) < len(synsets) or not np.isin(wanted, offsets).all():
            raise ValueError(f"index.{part} and data.{part} do not fit together")
        self.synsets = np.searchsorted(offsets, wanted)

        # An adjective may carry a marker of its position, as in `galore(ip)`.
        lines = [found[2] for found in synsets]
        names = [name.partition("(")[0] for name in b"".join(lines).decode().split()[::2]]
        single = np.array(["_" not in name for name in names])
        self.ids = word_ids(list(itertools.compress(names, single))).numpy()
        self.synset_bounds = np.r_[0, single.cumsum()][np.cumsum([0, *(line.count(b" ") // 2 for line in lines)])]
        # The index is sorted, so one that was cut lacks the last name, and would only find fewer synonyms.
        if not self.index or max(self.index) < max(map(str.lower, names)):
            raise ValueError(f"index.{part} is not whole")

    def _read_index(self, lines: list[str]) -> tuple[dict[str, int], np.ndarray, np.ndarray]:
        """Each lemma's number, the offsets of all their synsets, and where each lemma's begin among those."""
        numbers, offsets, bounds = {}, [], [0]
        for number, fields in enumerate(line.split() for line in lines if line[:1].strip()):
            # The lemma, the part of speech, two counts, the kinds of pointer, two more counts, and the synsets.
            offsets += fields[6 + int(fields[3]) :]
            if len(offsets) - bounds[-1] != int(fields[2]):
                raise ValueError(f"index.{self.part} has a broken entry for {fields[0]!r}")
            numbers[fields[0]] = number
            bounds.append(len(offsets))
        return numbers, np.fromiter(map(int, offsets), np.int64), np.array(bounds)

    def _base_forms(self, words: dict[int, str]) -> list[tuple[int, str]]:
        """Each word's place, with each form that it may be an inflection of."""
        exceptions, endings = self.exceptions, self.endings
        irregular = [(at, form) for at, word in words.items() for form in exceptions.get(word, ())]
        return irregular + [
            (at, word[: -len(old)] + new)
            for at, word in words.items()
            if word[-1:] in endings and word not in exceptions
            for old, new in endings[word[-1]]
            if word.endswith(old)
        ]

    def synonym_ids(self, words: list[str], inflected: dict[int, str]) -> tuple[np.ndarray, ...]:
        """The names in all the words' synsets, and the place of the word that each belongs to."""
        bases = self._base_forms(inflected)
        owners = np.r_[np.arange(len(words)), np.array([at for at, _ in bases], np.int64)]
        lemmas = np.fromiter(map(self.index.get, words + [form for _, form in bases], itertools.repeat(-1)), np.int64)
        synsets, owners = _gather(self.synsets, self.lemma_bounds, lemmas[lemmas >= 0], owners[lemmas >= 0])
        return _gather(self.ids, self.synset_bounds, synsets, owners)


class WordNet:
    def __init__(self, folder: Any) -> None:
        self.folder = folder
        self._parts = [_Part(folder, part) for part in _ENDINGS]
        self._irregular = {word for part in self._parts for word in part.exceptions}
        version = re.search(rb"WordNet (\d\S*) Copyright", self._parts[0].head)
        self.version = version[1].decode() if version else "unknown"

    def synonym_ids(self, words: list[str]) -> Rows:
        """For each word: its own id, and that of each one-word name in any synset of any of its base forms."""
        lower = [word.lower() for word in words]
        # Most stems have no ending left, and are spared each part's rules.
        inflected = {at: word for at, word in enumerate(lower) if word.endswith(_ANY_ENDING) or word in self._irregular}
        parts = [part.synonym_ids(lower, inflected) for part in self._parts]
        ids, owners = map(np.concatenate, zip((word_ids(words).numpy(), np.arange(len(words))), *parts, strict=True))
        lengths = np.bincount(owners)
        tokens, starts = ids[owners.argsort(kind="stable")], lengths.cumsum() - lengths
        return Rows(torch.from_numpy(tokens), torch.from_numpy(starts), torch.from_numpy(lengths), int(lengths.max()))


def _usual_places() -> Iterator[str]:
    yield from filter(None, [os.environ.get("WNSEARCHDIR"), os.path.join(sys.prefix, "share", "wordnet")])
    with contextlib.suppress(ImportError):
        import nltk.data

        yield from (os.path.join(root, "corpora") for root in nltk.data.path)
    yield from ("/usr/share/wordnet", "/usr/share/wordnet-3.0", "/usr/local/WordNet-3.0")


def _database_in(place: Path) -> Any:
    for inner in ("", "dict", "wordnet", "wordnet.zip", "corpora/wordnet", "corpora/wordnet.zip"):
        folder: Any = place / inner
        with contextlib.suppress(OSError):
            if folder.is_file() and zipfile.is_zipfile(folder):
                folder = zipfile.Path(folder, "wordnet/")
            if all((folder / name).is_file() for name in _FILES):
                return folder
    return None


@functools.lru_cache(maxsize=2)
def _open(places: tuple[str, ...]) -> WordNet:
    for place in places:
        with _reading(place):
            if (folder := _database_in(Path(os.path.expanduser(place)))) is not None:
                return WordNet(folder)
    where = f"is not in {places[0]}" if len(places) == 1 else "was not found"
    raise FileNotFoundError(
        f"METEOR's synonym stage needs WordNet, which {where}. Install it with `python -m nltk.downloader wordnet` or "
        "`apt install wordnet-base`; pass its folder as `wordnet`; or pass `stages=('exact', 'stem')` to do without."
    )


@must_stay_equal
def find_wordnet(folder: object) -> WordNet:
    """From the folder, or else from a usual place. Nothing is downloaded."""
    if not (folder is None or isinstance(folder, str | os.PathLike)):
        raise TypeError(f"`wordnet` must be a folder, got {show(folder)}.")
    return _open(tuple(_usual_places()) if folder is None else (os.fspath(folder),))
