"""A scorer's settings as text for people, and as a hash for stored state and results."""

import enum
import hashlib
import numbers
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

from tgmetrics_gpu._version import __version__
from tgmetrics_gpu.core.scorer import Scorer
from tgmetrics_gpu.inputs import IDS, WORDS
from tgmetrics_gpu.kernels.constants import COUNTERS, IN_WORDS, SCORED
from tgmetrics_gpu.text.words import rows_by_rule


def all_settings(scorer: Scorer, unit: str | None = None) -> dict[str, Any]:
    """The settings of the scorer and its reader. With `unit`, only those that apply to ids, or to words."""
    settings = scorer.settings(unit) | scorer.reader.settings
    return {key: value for key, value in settings.items() if unit != IDS or key not in ("tok", "case")}


def unit_of(scorer: Scorer, counts: Sequence[int]) -> str | None:
    """Whether the counted rows were scored as `ids` or as `words`. None if there were none, or for other units."""
    if scorer.reader.likely_unit not in (IDS, WORDS):
        return None
    return WORDS if counts[IN_WORDS] else IDS if counts[SCORED] else None


def signature_of(scorer: Scorer, unit: str | None = None, counts: Sequence[int] = (0,) * COUNTERS) -> str:
    """The settings as text. It names the word rules that `counts` show were used, or the usual rule if none was."""
    unit = unit or scorer.reader.likely_unit
    settings = all_settings(scorer, unit)
    if "tok" in settings:
        rows = rows_by_rule(settings["tok"], counts)
        settings["tok"] = tuple(rule for rule in rows if rows[rule]) or tuple(rows)[:1]
    return _describe(scorer.name, {"unit": unit, **settings, "version": __version__})


def revision_of(scorer: Scorer) -> tuple[int, int]:
    """It changes when a release corrects the metric's values: in the scorer itself, or in how input is read."""
    return scorer.revision, scorer.reader.revision


def scorer_digest(scorer: Scorer) -> str:
    """A hash of the settings and the revision, without the version or the back end."""
    revision = revision_of(scorer)
    return hash_settings(scorer.name, all_settings(scorer) | ({"revision": revision} if any(revision) else {}))


def describe_option(value: Any) -> str:
    """Any option's value, in the same words in every process. Of a function or another object, only its name."""
    if isinstance(value, Mapping):
        return describe_option({(key, describe_option(item)) for key, item in value.items()})
    if isinstance(value, list | tuple | set | frozenset):
        items = map(describe_option, value)
        return f"({','.join(items if isinstance(value, Sequence) else sorted(items))})"
    if hasattr(value, "tolist"):
        return describe_option(value.tolist())
    if isinstance(value, re.Pattern):
        return f"/{value.pattern}/{value.flags & ~re.UNICODE or ''}"
    if value is None or isinstance(value, str | bytes | numbers.Number | enum.Enum | os.PathLike):
        return str(value)
    return f"{getattr(value, '__name__', type(value).__name__)}()"


def hash_settings(name: str, settings: dict[str, Any]) -> str:
    return hashlib.sha256(_describe(name, settings).encode()).hexdigest()[:12]


def _describe(name: str, settings: dict[str, Any]) -> str:
    def text(value: Any) -> str:
        if isinstance(value, bool):
            return "yes" if value else "no"
        return ",".join(map(text, value)) if isinstance(value, tuple) else str(value)

    return "|".join([name, *(f"{key}:{text(value)}" for key, value in settings.items())])
