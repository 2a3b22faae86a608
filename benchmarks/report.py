"""Write the saved results into the docs and the README: `python -m benchmarks.report`."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.contest import OURS

ROOT = Path(__file__).resolve().parents[1]
RESULTS = ROOT / "benchmarks" / "results"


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
        f"Back end {machine['backend']}, {machine['torch_threads']} threads. Python {machine['python']}, {versions}.",
        "",
        *_head("work", "size", "tool", "median, ms", "10% to 90%, ms", "time over ours", "peak MiB"),
        *(row for result in run["results"] for row in detail_rows(result)),
    ]


def headline(run: dict[str, Any]) -> list[str]:
    """For each kind of work, the size at which our lead over the fastest peer is least."""
    least: dict[str, tuple[float, str, dict[str, Any]]] = {}
    for result in run["results"]:
        for tool in result["tools"]:
            lead = _median(result, tool) / _median(result, OURS)
            if not tool.startswith(OURS) and lead < least.get(result["work"], (float("inf"),))[0]:
                least[result["work"]] = lead, tool, result
    return [
        f"{_hardware(run['machine'])}. Each row shows the size at which the lead is least.",
        "",
        *_head("work", "size", "ours, ms", "fastest peer", "lead"),
        *(
            _row(work, result["size"], _figure(_median(result, OURS) * 1000), tool, f"{lead:.1f}x")
            for work, (lead, tool, result) in least.items()
        ),
    ]


def updated_pages() -> dict[Path, str]:
    runs = [json.loads(path.read_text()) for path in sorted(RESULTS.glob("*.json"))]
    pages = {}
    for name, table in (("README.md", headline), ("docs/benchmarks.md", details)):
        body = "\n\n".join("\n".join(table(run)) for run in runs)
        before, _, after = re.split(r"(?s)(?<=<!-- benchmarks -->\n)(.*)(?=<!-- end -->)", (ROOT / name).read_text())
        pages[ROOT / name] = f"{before}{body}\n{after}"
    return pages


if __name__ == "__main__":
    for path, text in updated_pages().items():
        path.write_text(text)
