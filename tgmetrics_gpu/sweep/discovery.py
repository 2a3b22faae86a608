"""Finding a sweep's systems from files, globs and folders, and by their paths their test sets and checkpoints."""

import contextlib
import glob
import itertools
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence

from tgmetrics_gpu._warnings import SweepWarning, warn
from tgmetrics_gpu.files import File, FileError
from tgmetrics_gpu.files.fields import PREDICTION, Request
from tgmetrics_gpu.files.formats import open_records
from tgmetrics_gpu.files.text import is_pipe
from tgmetrics_gpu.sweep.entries import Entry
from tgmetrics_gpu.sweep.names import common_folder, natural_order
from tgmetrics_gpu.sweep.plan import Plan

_JUNK = re.compile(r"(?is)\..*|.*(~|\.png|\.svg|\.pdf|\.html|\.npz)|thumbs\.db|desktop\.ini|__macosx|__pycache__")
# What transformers, LLaMA-Factory and lm-evaluation-harness write beside predictions.
_JOB_FILES = re.compile(
    r"""(?x) (\w+_)?config\.json | trainer_state\.json | (all|train|predict)_results\.json | results_\d{4}-.*\.json
    | trainer_log\.jsonl | running_log\.txt | (training_args|llamaboard_config)\.(bin|yaml) | events\.out\.tfevents\..*
    | (adapter_|pytorch_)?model(-\d+-of-\d+)?\.(safetensors|bin)(\.index\.json)? | (optimizer|scheduler|scaler)\.pt
    | rng_state(_\d+)?\.pth | (tokenizer|special_tokens_map|added_tokens|vocab)\.json | (tokenizer|spiece)\.model
    | (merges|vocab)\.txt | chat_template\.jinja | README\.md | ~\$.*"""
)
_SAVED_RESULT = re.compile(r"-[0-9a-f]{32}\.npz$")
# An extension of two letters is `gz`, `pt` or a language code.
_EXTENSIONS = re.compile(r"(?i)(\.(txt|text|hyp|out|jsonl?|ndjson|[ct]sv|parquet|npy|safetensors|pth|[a-z]{2}))+$")
# lm-evaluation-harness ends a file's name with the time of its run.
_TIME = re.compile(r"_\d{4}-\d\d-\d\dT[\d.-]+$")


def find_entries(plan: Plan) -> list[Entry]:
    """An entry for each system, in order. Raises ValueError if an output would overwrite an input."""
    references = [path for files in plan.references.values() for path in files if isinstance(path, str)]
    not_systems, named = list(references), plan.systems if isinstance(plan.systems, dict) else {}
    with contextlib.suppress(FileError):  # An earlier run's per-row file is no system, though it is in their folder.
        if plan.per_row and os.path.isfile(plan.per_row):
            blocks = open_records(File(plan.per_row), Request({PREDICTION: "system"})).blocks
            not_systems += (plan.per_row for block in itertools.islice(blocks, 1) if "row" in block.names)
    entries = list(map(Entry, named)) or _expand(list(plan.systems), not_systems)
    if None not in plan.references:
        _TestSets(entries, list(map(str, plan.references))).choose_baselines(plan.baselines, not_systems)
    elif len(plan.baselines) > 1:
        raise ValueError("Without test sets there can be only one baseline. Pass --baseline once.")
    elif plan.baselines:
        _entry_for(entries, plan.baselines[0]).is_baseline = True
    inputs = [*references, *(named.get(entry.system, entry.system) for entry in entries)]
    for output, path in {"per-row file": plan.per_row, "report": plan.report}.items():
        if path and os.path.realpath(path) in (os.path.realpath(each) for each in inputs if isinstance(each, str)):
            raise ValueError(f"The {output} would overwrite {path}, which is an input.")
    return entries


def _expand(given: Sequence[str], not_systems: Sequence[str]) -> list[Entry]:
    """One entry for each file. Globs and folders skip `not_systems`, but a file that is named itself always counts."""
    excluded = {os.path.realpath(path) for path in not_systems}
    entries: dict[str, Entry] = {}
    for name in given:
        is_pattern = not os.path.lexists(name) and re.search(r"[*?\[]", name)
        if not is_pattern and not os.path.isdir(name):
            entries.setdefault(name, Entry(name))
            continue
        matches = glob.glob(name, recursive=True) if is_pattern else [name]
        paths = {path for match in matches for path in _files(match)}
        found = [path for path in paths if os.path.realpath(path) not in excluded and not _SAVED_RESULT.search(path)]
        for path in sorted(found, key=natural_order):
            # Opening a pipe that nothing writes to would never end.
            error = f"{path} is a pipe, which is read only if it is named itself." if is_pipe(path) else None
            entries.setdefault(path, Entry(path, error=error))
        if not found:
            entries[name] = Entry(name, error=f"{name} {'matches' if is_pattern else 'holds'} no file to score.")
    return list(entries.values())


def _entry_for(entries: list[Entry], path: str) -> Entry:
    """The entry of this name or file. If there is none, a new one is put first."""
    same = (entry for entry in entries if os.path.realpath(entry.system) == os.path.realpath(path))
    if (found := next((entry for entry in entries if entry.system == path), None) or next(same, None)) is None:
        entries.insert(0, found := Entry(path))
    return found


def _files(path: str) -> Iterator[str]:
    """The file, or a folder's files at any depth. Unreadable folders are included, so that they get reported."""
    errors, seen = list[OSError](), set[str]()
    for folder, inner, files in os.walk(path, onerror=errors.append, followlinks=True):
        seen.add(os.path.realpath(folder))
        inner[:] = [n for n in inner if not _JUNK.fullmatch(n) and os.path.realpath(f"{folder}/{n}") not in seen]
        yield from (os.path.join(folder, n) for n in files if not (_JUNK.fullmatch(n) or _JOB_FILES.fullmatch(n)))
    yield from (error.filename for error in errors)  # Among them is `path`, if it is no folder.


class _TestSets:
    """Gives each entry its test set and its checkpoint, which is its path without the set's name."""

    def __init__(self, entries: list[Entry], names: list[str]) -> None:
        self.entries, self.names = entries, names
        # A name stands as a folder or between separators. Where `news-hard` does, `news` does not.
        choices = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
        self._name = re.compile(rf"(?<![^\W_])({choices})(?![^\W_])")
        self._root = common_folder([entry.system for entry in entries if entry.error is None])
        self._assign()

    def choose_baselines(self, baselines: Sequence[str], not_systems: Sequence[str]) -> None:
        named = [entry for baseline in baselines for entry in self._named(baseline, not_systems)]
        checkpoints = {entry.checkpoint for entry in named}
        for name in self.names:
            members = [entry for entry in self.entries if entry.test_set == name]
            chosen = [entry for entry in members if entry in named]
            chosen = chosen or [entry for entry in members if entry.checkpoint in checkpoints]
            if len(chosen) > 1:
                raise ValueError(f"The test set {name} has two baselines, {chosen[0].system} and {chosen[1].system}.")
            if chosen:
                chosen[0].is_baseline = True
            elif not members:
                warn(f"No system has the name of the test set {name} in its path.", SweepWarning)
            elif baselines:
                warn(f"The baseline has no file for the test set {name}, which gets no p-values.", SweepWarning)

    def _named(self, baseline: str, not_systems: Sequence[str]) -> list[Entry]:
        """The entries that a checkpoint's name, a file, a folder or a glob stands for. New files are added."""
        # Reports and plots show a checkpoint without the systems' common folder, so that name will do too.
        names = [baseline] if os.path.lexists(baseline) else [baseline, self._root + baseline]
        for name in map(os.path.abspath, names):
            if found := [each for each in self.entries if each.checkpoint and os.path.abspath(each.checkpoint) == name]:
                return found
        baseline = next(filter(os.path.lexists, names), baseline)
        found = [_entry_for(self.entries, entry.system) for entry in _expand([baseline], not_systems)]
        # One file of a checkpoint stands for its files on the other sets too.
        for entry, other in itertools.product(found, self.names):
            for _, rest in self._readings(entry.system)[-1:]:
                if os.path.isfile(path := rest.replace("\0", other)):
                    _entry_for(self.entries, path)
        self._assign()
        return found

    def _readings(self, path: str) -> list[tuple[str, str]]:
        """Each test set that the path could mean, and the path with a NUL in place of that name.

        In `llama-chat/chat.txt` only one `chat` is the set, so each is tried alone, from the last, and then all.
        """
        # A name in the systems' common folder, as in /home/test, counts only if the rest of the path has none.
        found = list(self._name.finditer(path, len(common_folder([self._root, path])))) or [*self._name.finditer(path)]
        readings = [(each[0], f"{path[: each.start()]}\0{path[each.end() :]}") for each in reversed(found)]
        for name in (name for name, count in Counter(each[0] for each in found).items() if count > 1):
            pieces = ["\0" if piece == name else piece for piece in self._name.split(path[found[0].start() :])]
            readings.append((name, path[: found[0].start()] + "".join(pieces)))
        return readings

    def _assign(self) -> None:
        readings = {entry.system: self._readings(entry.system) for entry in self.entries if entry.error is None}
        cells = {(_checkpoint(rest), name) for own in readings.values() for name, rest in own}
        sets_by_checkpoint, members = Counter(checkpoint for checkpoint, _ in cells), []
        for entry in (entry for entry in self.entries if entry.error is None):
            # The right reading is the one whose checkpoint is found on the most test sets.
            counts = {each: sets_by_checkpoint[_checkpoint(each[1])] for each in readings[entry.system]}
            best = [each for each, count in counts.items() if count == max(counts.values())]
            if len(found := list(dict(best))) == 1:
                entry.test_set, rest = best[0] if counts[best[0]] > 1 else best[-1]
                entry.checkpoint = _checkpoint(rest)
                members.append((entry, rest))
            else:
                problem = f"both {found[1]} and {found[0]}" if found else f"none of {', '.join(self.names)}"
                entry.error = f"{entry.system} must have the name of one test set in its path, and has {problem}."
        _separate(members)


def _checkpoint(path: str, keep_ending: bool = False) -> str:
    """The name that a checkpoint's files on all test sets share. The path has a NUL for each name of the set."""
    parts = (path if keep_ending else _TIME.sub("", _EXTENSIONS.sub("", path))).split(os.sep)
    parts = [re.sub(r"^\0[\W_]?|[\W_]?\0", "", part) for part in parts if part != "\0"]
    return os.sep.join(parts).rstrip(os.sep) or os.curdir


def _separate(members: list[tuple[Entry, str]]) -> None:
    """Rename checkpoints so that none has two files on one test set. Of timestamped runs, the latest keeps its name."""
    runs = [(time[0], entry) for entry, _ in members if (time := _TIME.search(_EXTENSIONS.sub("", entry.system)))]
    latest: dict[tuple, Entry] = {}
    for _, entry in sorted(runs, key=lambda run: run[0], reverse=True):
        if latest.setdefault((entry.checkpoint, entry.test_set), entry) is not entry:
            entry.checkpoint = entry.system
    for by_whole_path in (False, True):
        cells = Counter((entry.checkpoint, entry.test_set) for entry, _ in members)
        shared = {checkpoint for (checkpoint, _), count in cells.items() if count > 1}
        for entry, rest in (member for member in members if member[0].checkpoint in shared):
            entry.checkpoint = entry.system if by_whole_path else _checkpoint(rest, keep_ending=True)
