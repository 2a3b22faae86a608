"""`tgmetrics correlate`."""

import argparse
import csv
import json
import sys
import warnings
from typing import Any

from tgmetrics_gpu import analysis
from tgmetrics_gpu._plotting import pyplot
from tgmetrics_gpu._warnings import ScoreWarning
from tgmetrics_gpu.analysis.correlation import METHODS, Correlation
from tgmetrics_gpu.analysis.rated import read_rated
from tgmetrics_gpu.cli import UsageError
from tgmetrics_gpu.cli.correlate_arguments import DEFAULT_METRICS
from tgmetrics_gpu.cli.devices import open_device
from tgmetrics_gpu.files import FileError
from tgmetrics_gpu.sweep.entry import printable
from tgmetrics_gpu.sweep.plotting import check_plot


def _say(message: object) -> None:
    print(f"tgmetrics correlate: {printable(str(message))}", file=sys.stderr)


def _correlate(arguments: argparse.Namespace) -> dict[str, Correlation]:
    metrics: dict[str, dict[str, Any]] = {name: {} for name in arguments.metrics or DEFAULT_METRICS}
    by_lower_case = {name.lower(): options for name, options in metrics.items()}
    for metric, option, value in arguments.set:
        if metric.lower() not in by_lower_case:
            raise ValueError(f"--set {metric}.{option} names a metric that is not in --metrics {','.join(metrics)}.")
        by_lower_case[metric.lower()][option] = value
    if arguments.plot is not None:
        check_plot(arguments.plot)
    items = read_rated(arguments.file, arguments.human, arguments.field, arguments.ref_field, arguments.encoding)
    preds, refs, ratings = map(list, zip(*items, strict=True))
    with open_device(arguments.device):
        scores = analysis.sample_scores(preds, refs, metrics)
    return analysis.correlate(scores, ratings, resamples=arguments.resamples, seed=arguments.seed)


def _print(results: dict[str, Correlation], form: str) -> None:
    if form == "json":
        entries = [
            {"metric": name, "rows": result.rows}
            | (
                {"error": result.problem}
                if result.problem
                else {method: getattr(result, method)._asdict() for method in METHODS}
            )
            for name, result in results.items()
        ]
        print(json.dumps(entries, indent=1))
    elif form == "csv":
        writer = csv.writer(sys.stdout, lineterminator="\n")
        writer.writerow(
            ["metric", "rows", *(method + end for method in METHODS for end in ("", "_low", "_high")), "error"]
        )
        for name, result in results.items():
            values = [value for method in METHODS for value in getattr(result, method) or [""] * 3]
            writer.writerow([name, result.rows, *values, result.problem or ""])
    else:
        width = max(map(len, ["metric", *results]))
        print(
            (
                f"{'metric':<{width}}    rows"
                + "".join(f"   {method.capitalize() + ' [95%]':<23}" for method in METHODS)
            ).rstrip()
        )
        for name, result in results.items():
            cells = (
                [result.problem]
                if result.problem
                else ["{:6.3f} [{:6.3f}, {:6.3f}]".format(*getattr(result, method)) for method in METHODS]
            )
            print(f"{name:<{width}} {result.rows:>7,}   " + "   ".join(cells))


def run(arguments: argparse.Namespace) -> int:
    with warnings.catch_warnings():
        warnings.simplefilter("default", ScoreWarning)
        warnings.showwarning = lambda message, *_, **__: _say(f"warning: {message}")
        try:
            results = _correlate(arguments)
        except FileError as error:
            _say(error)
            return 1
        except (ValueError, TypeError, LookupError, ImportError, OSError) as error:
            raise UsageError(str(error)) from None
    _print(results, arguments.format)
    if arguments.plot is not None:
        pyplot().switch_backend("agg")
        try:
            analysis.plot_correlations(results)[0].savefig(arguments.plot, dpi=150)
        except OSError as error:
            _say(f"The plot cannot be written: {error}")
            return 1
    return int(all(result.problem for result in results.values()))
