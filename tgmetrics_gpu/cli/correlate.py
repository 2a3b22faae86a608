"""`tgmetrics correlate`."""

import argparse

from tgmetrics_gpu import analysis
from tgmetrics_gpu._plotting import pyplot
from tgmetrics_gpu._warnings import ScoreError
from tgmetrics_gpu.analysis.rated import read_rated
from tgmetrics_gpu.analysis.scoring import scorer_by_name
from tgmetrics_gpu.cli.chosen_metrics import chosen_metrics
from tgmetrics_gpu.cli.console import UsageError, print_message, print_results, printing_warnings
from tgmetrics_gpu.cli.correlate_arguments import DEFAULT_METRICS
from tgmetrics_gpu.cli.correlate_formats import FORMATS
from tgmetrics_gpu.cli.devices import open_device
from tgmetrics_gpu.files import FileError
from tgmetrics_gpu.sweep.plotting import check_plot


def run(arguments: argparse.Namespace) -> int:
    with printing_warnings("correlate"):
        try:
            results = _correlate(arguments)
        except (FileError, ScoreError) as error:
            print_message("correlate", error)
            return 1
        except (ValueError, TypeError, LookupError, ImportError, OSError) as error:
            raise UsageError(str(error)) from None
    printed = print_results("correlate", FORMATS[arguments.format](results))
    if arguments.plot is not None:
        pyplot().switch_backend("agg")
        try:
            analysis.plot_correlations(results)[0].savefig(arguments.plot, dpi=150)
        except OSError as error:
            print_message("correlate", f"The plot cannot be written: {error}")
            return 1
    return int(not printed or all(result.problem for result in results.values()))


def _correlate(arguments: argparse.Namespace) -> dict[str, analysis.Correlation]:
    metrics = chosen_metrics(arguments, DEFAULT_METRICS)
    if arguments.plot is not None:
        check_plot(arguments.plot)
    scorers = {name: scorer_by_name(name, options) for name, options in metrics.items()}
    with_references = [scorer.reader for scorer in scorers.values() if scorer.reader.needs_references]
    items = read_rated(
        arguments.file,
        arguments.human,
        arguments.field,
        arguments.ref_field,
        arguments.encoding,
        needs_references=bool(with_references),
        allows_empty=all(reader.scores_empty_references for reader in with_references),
    )
    preds, refs, ratings = map(list, zip(*items, strict=True))
    with open_device(arguments.device):
        scores = analysis.sample_scores(preds, refs, scorers)
    return analysis.correlate(scores, ratings, resamples=arguments.resamples, seed=arguments.seed)
