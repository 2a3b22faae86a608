"""Synonyms from WordNet's database files, as nltk's METEOR looks them up.

nltk's own reader takes seconds to start and cannot open Debian's folder, and this needs a small part of it.
"""

import contextlib
import functools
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
from tgmetrics_gpu.inputs.words import word_ids
from tgmetrics_gpu.ops.rows import Rows

# Morphy's rules of detachment, by part of speech: an ending, and what takes its place.
_ENDINGS = {
    "noun": "s: ses:s ves:f xes:x zes:z ches:ch shes:sh men:man ies:y",
    "verb": "s: ies:y es:e es: ed:e ed: ing:e ing:",
    "adj": "er: est: er:e est:e",
    "adv": "",
}
_FILES = [name for part in _ENDINGS for name in (f"index.{part}", f"data.{part}", f"{part}.exc")]
_MOST_WORDS = 2**17
# A synset's names, each followed by a digit.
_NAMES = re.compile(rb"\n\d{8} \d\d [a-z] [0-9a-f]{2} ((?:\S+ [0-9a-f] )+)")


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


class _Part:
    """One part of speech."""

    def __init__(self, folder: Any, part: str) -> None:
        self.part, self.endings = part, [rule.split(":") for rule in _ENDINGS[part].split()]
        self.data = _read_whole(folder, f"data.{part}")
        index, exceptions = (
            _read_whole(folder, name).decode().splitlines() for name in (f"index.{part}", f"{part}.exc")
        )
        self.index = dict(line.split(" ", 1) for line in index if line[:1].strip())
        self.exceptions = {forms[0]: forms[1:] for forms in map(str.split, exceptions) if forms}
        # The index is sorted, so one that was cut lacks the last name, and would only find fewer synonyms.
        last = max(b"".join(_NAMES.findall(self.data)).decode().lower().split()[::2], default="")
        if not self.index or max(self.index) < last.partition("(")[0]:
            raise ValueError(f"index.{part} is not whole")
        self.names(
            max(offset for line in index[-2000:] if line[:1].strip() for offset in self._offsets(line.split()[0]))
        )

    def _offsets(self, form: str) -> list[int]:
        fields = self.index[form].split()
        # The part of speech, two counts, the kinds of pointer, two more counts, and the synsets.
        offsets = fields[5 + int(fields[2]) :]
        if len(offsets) != int(fields[1]):
            raise ValueError(f"index.{self.part} has a broken entry for {form!r}")
        return list(map(int, offsets))

    def names(self, offset: int) -> list[str]:
        fields = self.data[offset : self.data.find(b"|", offset)].decode().split()
        if not fields or fields[0] != f"{offset:08}":
            raise ValueError(f"index.{self.part} and data.{self.part} do not fit together")
        # An adjective may carry a marker of its position, as in `galore(ip)`.
        return [name.partition("(")[0] for name in fields[4 : 4 + 2 * int(fields[3], 16) : 2] if "_" not in name]

    def synonyms(self, word: str) -> Iterator[str]:
        bases = self.exceptions.get(word) or [
            word[: -len(old)] + new for old, new in self.endings if word.endswith(old)
        ]
        for form in {word, *bases} & self.index.keys():
            for offset in self._offsets(form):
                yield from self.names(offset)


class WordNet:
    def __init__(self, folder: Any) -> None:
        self.folder = folder
        self._parts = [_Part(folder, part) for part in _ENDINGS]
        version = re.search(rb"WordNet (\d\S*) Copyright", self._parts[0].data[:3000])
        self.version = version[1].decode() if version else "unknown"
        self._known: dict[str, np.ndarray] = {}

    def clear(self) -> None:
        self._known = {}

    def synonyms(self, word: str) -> set[str]:
        """The word, and each one-word name in any synset of any of its base forms."""
        with _reading(self.folder):
            return {word, *(name for part in self._parts for name in part.synonyms(word.lower()))}

    def synonym_ids(self, words: list[str]) -> Rows:
        """A row of word ids for each word, looked up once for each new one."""
        known = self._known = self._known if len(self._known) < _MOST_WORDS else {}
        new = {word: self.synonyms(word) for word in words if word not in known}
        ids = word_ids([name for names in new.values() for name in names]).numpy()
        known.update(
            zip(new, np.split(ids, np.cumsum([len(names) for names in new.values()], dtype=int)), strict=False)
        )
        lengths = np.array([len(known[word]) for word in words])
        tokens, starts = np.concatenate([known[word] for word in words]), lengths.cumsum() - lengths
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


def find_wordnet(folder: object) -> WordNet:
    """From the folder, or else from a usual place. Nothing is downloaded."""
    if not (folder is None or isinstance(folder, str | os.PathLike)):
        raise TypeError(f"`wordnet` must be a folder, got {show(folder)}.")
    return _open(tuple(_usual_places()) if folder is None else (os.fspath(folder),))
