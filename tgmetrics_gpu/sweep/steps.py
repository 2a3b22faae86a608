"""Parsing training steps from the names of systems."""

import re
from collections.abc import Iterable

_WORDS = "step|checkpoint|ckpt|iter|iteration|update|epoch"
# Only thousands and epochs have fractions. After another number, a point may begin a shard's number or a date.
_NUMBER = r"[0-9]{1,15}\.[0-9]+(?=k)|(?:(?<=epoch)|(?<=epoch.))[0-9]{1,15}\.[0-9]+|[0-9]{1,15}"
# `step-500`, `global_step=2k`, `checkpoint500`; or a file or a folder that is named by a number alone.
_NAMED = re.compile(rf"(?<![a-z])({_WORDS})s?[-_=. ]?({_NUMBER})(k(?![a-z]))?", re.I)
_BARE = re.compile(r"(?:^|(?<=[/\\]))()([0-9]{1,15})()(?=[/\\]|\.[^0-9]|$)")


def find_step(name: str) -> tuple[str, float, str] | None:
    """The run's name with `*` in place of the step, the step, and its unit ("step" or "epoch"). None if no step."""
    found = list(_NAMED.finditer(name)) or list(_BARE.finditer(name))[-1:]
    if not found:
        return None
    # Lightning's names have both an epoch and a step.
    chosen = next((match for match in reversed(found) if match[1].lower() != "epoch"), found[-1])
    step = float(chosen[2]) * (1000 if chosen[3] else 1)
    for match in reversed(found):
        if match is chosen or match[1].lower() == "epoch":
            name = f"{name[: match.start(2)]}*{name[match.end() :]}"
    return name, step, "epoch" if chosen[1].lower() == "epoch" else "step"


def curves(names: Iterable[str]) -> tuple[dict[str, list[tuple[float, str]]], list[str], str]:
    """Each run's systems sorted by step, the systems without a step, and the unit for the x axis."""
    runs: dict[str, list[tuple[float, str]]] = {}
    others, units = [], set()
    for name in names:
        if found := find_step(name):
            runs.setdefault(found[0], []).append((found[1], name))
            units.add(found[2])
        else:
            others.append(name)
    ordered = {name: sorted(points, key=lambda point: point[0]) for name, points in runs.items()}
    return ordered, others, " or ".join(sorted(units))
