"""Make the tables in `results/README.md` and in the manual from the saved results: `python -m benchmarks.report`."""

import ast
import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from benchmarks import targets
from benchmarks.contest import OURS

LEAD = "speed-up"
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


def _goal(target: targets.Target) -> str:
    return {"x": "{:g}x", "ms": "under {:g} ms", "%": "{:g}% of its bandwidth"}[target.unit].format(target.goal)


def _against_targets(run: dict[str, Any], weakest_only: bool) -> list[str]:
    pairs = list(targets.measured(run))
    if weakest_only:
        ranked = sorted(pairs, key=lambda pair: pair[0].figure(pair[1]) * (1 if pair[0].unit == "ms" else -1))
        weakest = {target.work: (target, result) for target, result in ranked}
        pairs = [weakest[work] for work in targets.HEADLINE if work in weakest]
    lines = _head("work", "size", "ours, ms", "peer", LEAD, *() if weakest_only else ("target", "met"))
    for target, result in pairs:
        ours = _median(result, OURS)
        lead = _median(result, target.peer) / ours
        cells = [target.work, result["size"], _figure(ours * 1000), target.peer]
        cells.append(f"{lead:.{1 if lead >= 1 else 2}f}x")
        if not weakest_only:
            share = f": {target.figure(result):.0f}%" if target.unit == "%" else ""
            cells += [_goal(target), ("yes" if target.is_met(result) else "**no**") + share]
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


def survey_summary(run: dict[str, Any]) -> list[str]:
    return tables(run["tables"][1:])


def survey_worst(run: dict[str, Any]) -> list[str]:
    return costs(run | {"tables": run["tables"][:1]})


def _of_runs(table: Callable[[dict[str, Any]], list[str]], files: str) -> str:
    return "\n\n".join("\n".join(table(json.loads(path.read_text()))) for path in sorted(RESULTS.glob(files)))


def _method(*modules: str) -> str:
    """Each benchmark's docstring says how it measures."""
    sources = ((ROOT / "benchmarks" / f"{name}.py").read_text() for name in modules)
    texts = (ast.get_docstring(ast.parse(source)) for source in sources)
    return "\n\n".join(f"[{name}.py](../{name}.py): {text}" for name, text in zip(modules, texts, strict=True))


def _command(arguments: str, folder: str) -> str:
    return f"```sh\npython -m benchmarks.{arguments} --out benchmarks/results/{folder}\n```"


def full_tables() -> str:
    goals = [{"work": each.work, "size": each.size, "peer": each.peer, "target": _goal(each)} for each in targets.GPU]
    suites = "ids", "steps", "words", "overlap", "error_rates", "answers", "pairwise", "models"
    parts = [
        "# Benchmark results",
        "<!-- Generated by `python -m benchmarks.report`. -->",
        "[Performance](../../docs/performance.md) has the summary. The JSON files beside this page have every figure.",
        "## Targets",
        "A target is the project's goal for one work, at the sizes and beside the peer that its rows name.",
        _of_runs(against_targets, "*.json"),
        "### Goals for an H100",
        "\n".join(tables([goals])),
        "## Small calls and other inputs",
        _method("calls"),
        _command("run --suites calls --one-thread --seconds 0.5", "calls/cpu.json"),
        _of_runs(against_targets, "calls/*.json"),
        "## Survey",
        _method("survey"),
        _command("survey", "survey/cpu.json"),
        _of_runs(survey_worst, "survey/*.json"),
        "## Sweeps",
        _method("sweep"),
        _command("sweep", "sweep/cpu.json"),
        _of_runs(costs, "sweep/*.json"),
        "## Calls, growth and state",
        _method("costs"),
        _command("costs", "costs/cpu.json"),
        _of_runs(costs, "costs/*.json"),
        "## Counts",
        _method("counts"),
        _command("counts", "counts/triton.json"),
        _of_runs(counts, "counts/*.json"),
        "## All figures",
        _method("contest", "corpora", *suites),
        _command("run --seconds 1", "cpu.json"),
        "For a GPU, add `--device cuda` and name the file after the card. Peers that take strings run on its CPUs.",
        _of_runs(details, "*.json"),
    ]
    return "\n\n".join(parts) + "\n"


# A page of the manual has `<!-- name -->`, and after it `<!-- end -->`, where one of these tables belongs.
_SUMMARIES = {"headline": (headline, "*.json"), "survey summary": (survey_summary, "survey/*.json")}


def updated_pages() -> dict[Path, str]:
    def section(found: re.Match) -> str:
        return f"<!-- {found[1]} -->\n{_of_runs(*_SUMMARIES[found[1]])}\n\n<!-- end -->"

    pattern = re.compile(f"<!-- ({'|'.join(_SUMMARIES)}) -->\n.*?<!-- end -->", re.DOTALL)
    pages = {
        path: pattern.sub(section, path.read_text()) for path in (ROOT / "README.md", ROOT / "docs/performance.md")
    }
    return pages | {RESULTS / "README.md": full_tables()}


if __name__ == "__main__":
    for path, text in updated_pages().items():
        path.write_text(text)
