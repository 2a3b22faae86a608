"""`tgmetrics correlate`."""

import argparse
import io
import json
from collections.abc import Mapping

from tgmetrics_gpu import _registry, analysis
from tgmetrics_gpu._plotting import pyplot
from tgmetrics_gpu._printing import table_lines
from tgmetrics_gpu._warnings import ScoreError
from tgmetrics_gpu.analysis.correlation import METHODS, Correlation
from tgmetrics_gpu.analysis.rated import read_rated
from tgmetrics_gpu.analysis.scoring import scorer_by_name
from tgmetrics_gpu.cli.arguments import CORRELATED, chosen_metrics
from tgmetrics_gpu.cli.console import UsageError, print_message, print_results, printing_warnings
from tgmetrics_gpu.cli.devices import open_device
from tgmetrics_gpu.files import FileError
from tgmetrics_gpu.files.writing import output_format, write_csv


def run(arguments: argparse.Namespace) -> int:
    with printing_warnings("correlate"):
        try:
            results = _correlate(arguments)
        except (FileError, ScoreError) as error:
            print_message("correlate", error)
            return 1
        except (ValueError, TypeError, LookupError, ImportError, OSError) as error:
            raise UsageError(str(error)) from None
    formatted = {"table": _as_table, "json": _as_json, "csv": _as_csv}[arguments.format]
    printed = print_results("correlate", formatted(results))
    if arguments.plot is not None:
        pyplot().switch_backend("agg")
        try:
            analysis.plot_correlations(results)[0].savefig(arguments.plot, dpi=150)
        except OSError as error:
            print_message("correlate", f"The plot cannot be written: {error}")
            return 1
    return int(not printed or all(result.problem for result in results.values()))


def _correlate(arguments: argparse.Namespace) -> dict[str, Correlation]:
    metrics = chosen_metrics(arguments.metrics or CORRELATED, arguments.set)
    if arguments.plot is not None:
        output_format("plot", arguments.plot)
    scorers = {name: scorer_by_name(name, options) for name, options in metrics.items()}
    readers = [scorer.reader for scorer in scorers.values() if scorer.reader.needs_references]
    given = arguments.file, arguments.human, arguments.field, arguments.reference_field, arguments.encoding
    allows_empty = all(reader.scores_empty_references for reader in readers)
    items = read_rated(*given, needs_references=bool(readers), allows_empty=allows_empty)
    preds, refs, ratings = map(list, zip(*items, strict=True))
    with open_device(arguments.device):
        scores = analysis.sample_scores(preds, refs, scorers)
    return analysis.correlate(scores, ratings, resamples=arguments.resamples, seed=arguments.seed)


def _as_json(results: Mapping[str, Correlation]) -> str:
    entries = []
    for name, result in results.items():
        figures = {method: getattr(result, method)._asdict() for method in METHODS if not result.problem}
        entries.append({"metric": name, "rows": result.rows} | (figures or {"error": result.problem}))
    return json.dumps(entries, indent=1) + "\n"


def _as_csv(results: Mapping[str, Correlation]) -> str:
    columns, rows = [method + end for method in METHODS for end in ("", "_low", "_high")], []
    for name, result in results.items():
        figures = zip(columns, (each for method in METHODS for each in getattr(result, method) or ()), strict=False)
        rows.append({"metric": name, "rows": result.rows, "error": result.problem} | dict(figures))
    write_csv(text := io.StringIO(), ["metric", "rows", *columns, "error"], rows)
    return text.getvalue()


def _as_table(results: Mapping[str, Correlation]) -> str:
    def cells(result: Correlation) -> list[str]:
        if result.problem:
            return ["undefined"] * len(METHODS)
        return ["{:.3f} [{:6.3f}, {:6.3f}]".format(*getattr(result, method)) for method in METHODS]

    header = ["metric", "rows", *(f"{method.capitalize()} [95%]" for method in METHODS)]
    rows = [[name, f"{result.rows:,}", *cells(result)] for name, result in results.items()]
    lines = table_lines(header, rows, colalign=["left"] + ["right"] * (len(header) - 1))
    lines += (f"{name}: {result.problem}." for name, result in results.items() if result.problem)
    if lower := [name for name in results if not _registry.higher_is_better(name)]:
        lines.append(f"Lower is better for {', '.join(lower)}, so agreement with people shows as a negative value.")
    return "\n".join([*lines, ""])
