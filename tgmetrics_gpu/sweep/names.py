"""What the path of a system says: its place in a sorted list, its folder, its run and its step."""

import os
import re
from collections.abc import Iterable, Sequence

_STEP_WORDS = "step|checkpoint|ckpt|iter|iteration|update|epoch"
# Only thousands and epochs have fractions. After another number, a point may begin a shard's number or a date.
_NUMBER = r"[0-9]{1,15}\.[0-9]+(?=k)|(?:(?<=epoch)|(?<=epoch.))[0-9]{1,15}\.[0-9]+|[0-9]{1,15}"
# `step-500`, `global_step=2k`, `checkpoint500`; or a file or a folder that is named by a number alone.
_NAMED = re.compile(rf"(?<![a-z])({_STEP_WORDS})s?[-_=. ]?({_NUMBER})(k(?![a-z]))?", re.I)
_BARE = re.compile(r"(?:^|(?<=[/\\]))()([0-9]{1,15})()(?=[/\\]|\.[^0-9]|$)")


def natural_order(name: str) -> tuple[list[str | int], str]:
    """Puts step-900 before step-1000."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"([0-9]{1,100})", name))], name


def common_folder(paths: Sequence[str]) -> str:
    """The folders with which all the paths begin, as they are spelled and with the last separator."""
    return "".join(os.path.commonprefix(paths).rpartition(os.sep)[:2])  # noqa: RUF071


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
