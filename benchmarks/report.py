"""Write the saved results into the docs and the README: `python -m benchmarks.report`."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks import targets
from benchmarks.contest import OURS

LEAD = "its time over ours"
ROOT = Path(__file__).resolve().parents[1]
RESULTS = ROOT / "benchmarks" / "results"
# A run of other code than today's, where none has replaced it, is shown among the details alone.
_EARLIER = "**These figures are of commit `{}`.** These paths have changed since, and have not been timed again."


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _row(*cells: object) -> str:
    return "| " + " | ".join(map(str, cells)) + " |"


def _head(*cells: str) -> list[str]:
    return [_row(*cells), "|" + "---|" * len(cells)]


def _median(result: dict[str, Any], tool: str) -> float:
    return result["tools"][tool]["seconds"]["p50"]


def detail_rows(result: dict[str, Any]) -> Iterator[str]:
    for tool, figures in result["tools"].items():
        low, median, high = (_figure(seconds * 1000) for seconds in figures["seconds"].values())
        spread = f"{low} to {high}" if figures["calls"] > 1 else "one call"
        peak = figures.get("device_peak_bytes") or figures["host_peak_bytes"]
        ratio = _figure(_median(result, tool) / _median(result, OURS))
        memory = "" if peak is None else f"{peak / 2**20:,.1f}"
        yield _row(result["work"], result["size"], tool, median, spread, ratio, memory)
    for tool, reason in result["skipped"].items():
        yield _row(result["work"], result["size"], tool, f"skipped: {reason}", "", "", "")


def _hardware(machine: dict[str, Any]) -> str:
    cpu = f"{machine['cpu']}, {machine['cores']} cores"
    return f"{machine['gpu']}, with {cpu}" if machine["gpu"] else f"CPU only: {cpu}"


def details(run: dict[str, Any]) -> list[str]:
    machine = run["machine"]
    versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
    return [
        f"### {_hardware(machine)}",
        "",
        *([_EARLIER.format(run["earlier_commit"]), ""] if "earlier_commit" in run else []),
        f"Back end {machine['backend']}, {machine['torch_threads']} threads. Python {machine['python']}, {versions}.",
        "",
        *_head("work", "size", "tool", "median, ms", "10% to 90%, ms", "time over ours", "peak MiB"),
        *(row for result in run["results"] for row in detail_rows(result)),
    ]


def _against_targets(run: dict[str, Any], weakest_only: bool) -> list[str]:
    pairs = list(targets.measured(run))
    if weakest_only:
        ranked = sorted(pairs, key=lambda pair: pair[0].figure(pair[1]) * (1 if pair[0].unit == "ms" else -1))
        weakest = {target.work: (target, result) for target, result in ranked}
        pairs = [weakest[work] for work in targets.HEADLINE if work in weakest]
    lines = _head(
        "work", "size", "ours, ms", "beside", "its time over ours", *() if weakest_only else ("target", "met")
    )
    for target, result in pairs:
        ours = _median(result, OURS)
        lead = _median(result, target.peer) / ours
        cells = [target.work, result["size"], _figure(ours * 1000), target.peer]
        cells.append(f"{lead:.{1 if lead >= 1 else 2}f}x")
        if not weakest_only:
            goal = {"x": "{:g}x", "ms": "under {:g} ms", "%": "{:g}% of its bandwidth"}[target.unit].format(target.goal)
            share = f": {target.figure(result):.0f}%" if target.unit == "%" else ""
            cells += [goal, ("yes" if target.is_met(result) else "**no**") + share]
        lines.append(_row(*cells))
    return lines


def against_targets(run: dict[str, Any]) -> list[str]:
    return [f"### {_hardware(run['machine'])}", "", *_against_targets(run, False)]


def headline(run: dict[str, Any]) -> list[str]:
    """For each of the main works, the size and the peer at which we do worst. On the CPU, then the survey's worst."""
    lines = [_hardware(run["machine"]) + ".", "", *_against_targets(run, True)]
    for path in () if run["machine"]["gpu"] else RESULTS.glob("survey/*.json"):
        work, size, ours, peer, lead = min(
            json.loads(path.read_text())["tables"][0], key=lambda row: row[LEAD]
        ).values()
        lines.append(_row(f"Our weakest result: {work}", size, _figure(ours), peer, f"{lead:.2g}x"))
    return lines


def tables(each: list[list[dict[str, Any]]]) -> list[str]:
    """Tables whose rows are dicts."""
    lines: list[str] = []
    for rows in filter(None, each):
        cells = ([_figure(cell) if isinstance(cell, float) else cell for cell in row.values()] for row in rows)
        lines += ["", *_head(*rows[0]), *(_row(*row) for row in cells)]
    return lines[1:]


def costs(run: dict[str, Any]) -> list[str]:
    return [f"### {_hardware(run['machine'])}", "", *tables(run["tables"])]


def counts(run: dict[str, Any]) -> list[str]:
    order = " / ".join(run["targets"])
    return [f"Triton {run['triton']}. Resources are for {order}.", "", *tables(run["tables"])]


# A page has `<!-- name -->`, and after it `<!-- end -->`, where the table of these results belongs.
_SECTIONS = {
    "headline": (headline, "*.json"),
    "targets": (against_targets, "*.json"),
    "calls": (against_targets, "calls/*.json"),
    "survey": (costs, "survey/*.json"),
    "benchmarks": (details, "*.json"),
    "costs": (costs, "costs/*.json"),
    "counts": (counts, "counts/*.json"),
    "sweep memory": (costs, "sweep/*.json"),
}


def _section(found: re.Match) -> str:
    table, files = _SECTIONS[found[1]]
    runs = [json.loads(path.read_text()) for path in sorted(RESULTS.glob(files))]
    body = "\n\n".join("\n".join(table(run)) for run in runs if table is details or "earlier_commit" not in run)
    return f"<!-- {found[1]} -->\n{body}\n<!-- end -->"


def updated_pages() -> dict[Path, str]:
    pattern = re.compile(f"<!-- ({'|'.join(_SECTIONS)}) -->\n.*?<!-- end -->", re.DOTALL)
    pages = ROOT / "README.md", ROOT / "docs/benchmarks.md", ROOT / "docs/sweeps.md"
    return {path: pattern.sub(_section, path.read_text()) for path in pages}


if __name__ == "__main__":
    for path, text in updated_pages().items():
        path.write_text(text)
