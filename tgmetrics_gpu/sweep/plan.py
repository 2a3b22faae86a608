"""A sweep's settings, checked."""

import functools
import os
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from tgmetrics_gpu import _checks
from tgmetrics_gpu._devices import working_device
from tgmetrics_gpu.core.signature import describe_option, scorer_digest
from tgmetrics_gpu.files import File, FileError, explaining
from tgmetrics_gpu.files.fields import LOG_PROBS, PREDICTION, Request
from tgmetrics_gpu.files.scan import Scan, digest_of, scan_file
from tgmetrics_gpu.files.text import is_pipe
from tgmetrics_gpu.kernels.constants import COUNTERS
from tgmetrics_gpu.sweep.in_memory import Data, plain_rows
from tgmetrics_gpu.sweep.metrics import make_metrics

MAX_RESAMPLES = 100_000
# Model-based metrics are slow, so their batches are small enough to spread even one test set over the ranks.
_MODEL_BATCH_ROWS = 256
_OF_ONE_RANK = ("device", "metrics", "readers", "finder", "out", "per_row", "plot", "report", "_open", "_asked")

Given = str | Data
"""A file's path, or rows in memory."""


class Limits(NamedTuple):
    """A cost is roughly a number of characters of references."""

    batch_rows: int
    batch_cost: int
    cache_cost: int
    """References of at most this cost stay prepared from one system to the next."""


CPU_LIMITS = Limits(2**11, 3 * 2**18, 3 * 2**19)
GPU_LIMITS = Limits(2**14, 2**23, 2**26)


class Plan:
    """`given` has the arguments of `sweep.score` as its attributes."""

    def __init__(self, given: Any, has_ranks: bool) -> None:
        self.has_ranks, self.device = has_ranks, working_device(given.device, "`device='{}'`")
        options = given.options | ({} if given.extract is None else {"extract": given.extract})
        if isinstance(options.get("tokenizer"), str | os.PathLike):
            options["tokenizer"] = _load_tokenizer(options["tokenizer"])
        self._asked = given.metrics, options
        self.load_metrics()
        self.limits = CPU_LIMITS if self.device.type == "cpu" else GPU_LIMITS
        if given.batch_size is not None:
            self.limits = self.limits._replace(batch_rows=_checks.integer("batch_size", given.batch_size, least=1))
        elif any(reader.runs_model for reader in self.readers):
            self.limits = self.limits._replace(batch_rows=_MODEL_BATCH_ROWS)

        self.systems = _systems(given.systems)
        self.references = _references(given.references, given.reference_rows, given.test_sets)
        """By test set, or under None if there are no sets."""
        self.baselines = [] if given.baseline is None else _paths("baseline", given.baseline)
        self.out, self.per_row, self.plot, self.report = (
            None if (path := getattr(given, name)) is None else _path(name, path)
            for name in ("out", "per_row", "plot", "report")
        )
        self.percent = _checks.flag("percent", given.percent)
        self.has_intervals = _checks.flag("intervals", given.intervals) or bool(self.baselines)
        resamples = _checks.integer("resamples", given.resamples, least=1, most=MAX_RESAMPLES)
        # Saved results always have resamples, so that a baseline can be chosen later.
        self.resamples = resamples if self.has_intervals or self.out or self.plot or self.report else 0
        self.seed = _checks.integer("seed", given.seed, least=0)

        for name in ("field", "reference_field", "logprobs_field", "id_field", "reference_id_field"):
            if not isinstance(value := getattr(given, name), str | None):
                raise TypeError(f"`{name}` must be the name of a field, got {_checks.show(value)}.")
        if given.reference_id_field is not None and not any(self.references.values()):
            raise ValueError("--ref-id-field names the id of shared references, and there are none. Pass --ref.")
        self.reference_field, self.reference_id_field = given.reference_field, given.reference_id_field
        self.encoding, self.group_labels = given.encoding, _group_labels(given.group_by)
        # Each file is opened once, since a pipe cannot be read again.
        self._open = functools.cache(functools.partial(File, encoding=self.encoding))
        roles = {metric.role for metric in self.metrics.values()}
        named = {PREDICTION: given.field, LOG_PROBS: given.logprobs_field}
        has_ids = any(reader.padding_stated or reader.eos or reader.blank for reader in self.readers)
        self.request = Request(
            {role: field for role, field in named.items() if role in roles},
            given.id_field,
            given.group_by if self.group_labels is None else None,
            has_ids=has_ids,
            has_numbers=not has_ids and any(reader.takes_answers for reader in self.readers),
            as_is=_checks.flag("as_is", given.as_is),
        )
        try:
            "a".encode(self.encoding or "utf-8")
        except (LookupError, TypeError, UnicodeError):
            raise ValueError(f"`encoding` must be a name such as 'cp1252', got {self.encoding!r}.") from None

    def load_metrics(self) -> None:
        self.metrics = make_metrics(*self._asked)
        self.readers = [metric.scorer.reader for metric in self.metrics.values() if metric.role == PREDICTION]
        self.finder = max(self.metrics.values(), key=lambda each: (each.needs_references, bool(each.finder))).finder
        """Shows texts to the checks as the first metric with references sees them."""

    def drop_metrics(self) -> None:
        """Entries keep their plan for a later report, but must not keep a metric's model in memory."""
        self.metrics, self.readers, self.finder = {}, [], None

    def scan(self, given: Given, request: Request) -> Scan:
        """Raises FileError."""
        if isinstance(given, str) and self.has_ranks and is_pipe(given):
            raise FileError(f"{given} is a pipe, which several ranks cannot share. Save it to a file first.")
        with explaining(getattr(given, "name", given)):
            return given.scan(request) if isinstance(given, Data) else scan_file(self._open(given), request)

    def shapes(self, name: str, summary: Any) -> dict[str, tuple[int, ...]]:
        """Those of the arrays of a metric's `Tally` for a system. What is not asked for has no rows."""
        scorer, groups = self.metrics[name].scorer, len(summary.groups)
        size = COUNTERS + scorer.size
        shapes = {"sums": (size,), "resampled": (self.resamples, 1 + scorer.size), "groups": (groups, size)}
        return shapes | {"per_row": (summary.rows if self.per_row else 0, len(scorer.keys) or 1)}

    def digest(self) -> str:
        """A hash of what must be the same on all ranks."""
        metrics = [(scorer_digest(each.scorer), describe_option(each.extract)) for each in self.metrics.values()]
        others = [value for key, value in vars(self).items() if key not in _OF_ONE_RANK]
        return digest_of(metrics, bool(self.out), bool(self.per_row), others)


def _load_tokenizer(name: Any) -> Any:
    try:
        from transformers import AutoTokenizer
    except ImportError:
        raise ImportError("--tokenizer needs `pip install transformers`.") from None
    try:
        return AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    except Exception as error:  # The Hub, its cache and the file parsers raise many types of error.
        reason = str(error).partition("\n")[0]
        raise ValueError(f"--tokenizer {name} cannot be loaded: {reason}") from None


def _path(name: str, value: object, advice: str = "") -> str:
    if not isinstance(value, str | os.PathLike) or not os.fspath(value):
        raise TypeError(f"`{name}` must be a path, got {_checks.show(value)}.{advice}")
    return os.fsdecode(value)


def _paths(name: str, value: object, advice: str = "") -> list[Any]:
    paths = value if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    return [_path(name, path, advice) for path in paths]


def _systems(systems: object) -> list[str] | dict[str, Given]:
    """Files, globs and folders; or each system by its name."""
    if hasattr(systems, "columns"):  # A data frame would iterate over their names.
        raise TypeError("`systems` must name each system. Pass a data frame as `{name: frame}`.")
    if not isinstance(systems, Mapping):
        return _paths("systems", systems, " Pass rows in memory as `{name: rows}`.")
    paths = {name: os.fsdecode(rows) for name, rows in systems.items() if isinstance(rows, str | os.PathLike)}
    return {str(name): paths.get(name) or Data(str(name), f"systems[{name!r}]", systems[name]) for name in systems}


def _references(files: object, rows: Any, test_sets: Any) -> dict[str | None, list[Given]]:
    paths = _paths("references", files, " Pass rows in memory as `reference_rows`.")
    if bool(paths) + (rows is not None) + (test_sets is not None) > 1 or not isinstance(test_sets, Mapping | None):
        raise ValueError("--ref cannot be combined with --test-set (a dict), and neither with `reference_rows`.")
    if test_sets is None and not isinstance(rows, Mapping):
        return {None: paths if rows is None else [Data("`reference_rows`", "reference_rows", rows)]}
    names = list(rows if test_sets is None else test_sets)
    if not names or not all(isinstance(name, str) and name and os.sep not in name for name in names):
        raise ValueError(f"Each test set needs a name with no {os.sep} in it, got {_checks.show(names)}.")
    if test_sets is not None:
        return {name: _paths(f"test_sets[{name!r}]", test_sets[name]) for name in names}
    return {name: [Data(f"`reference_rows[{name!r}]`", f"reference_rows[{name!r}]", rows[name])] for name in names}


def _group_labels(group_by: object) -> list[Any] | None:
    labels = None if group_by is None or isinstance(group_by, str) else plain_rows("group_by", group_by)
    for row, label in enumerate(labels or ()):
        if not isinstance(label, str | int | float) or label != label:
            raise ValueError(f"`group_by[{row}]` must be a text or a number, got {_checks.show(label)}.")
    return labels
