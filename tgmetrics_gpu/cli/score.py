"""`tgmetrics score`."""

import argparse
from typing import Any

from tgmetrics_gpu import sweep
from tgmetrics_gpu.cli.arguments import chosen_metrics
from tgmetrics_gpu.cli.console import print_message, print_results, printing_warnings
from tgmetrics_gpu.cli.devices import process_group
from tgmetrics_gpu.cli.score_output import formatted
from tgmetrics_gpu.kernels.runtime import notice
from tgmetrics_gpu.sweep.ranks import Ranks

_OWN = ("command", "format", "set")


def run(arguments: argparse.Namespace) -> int:
    options: Any = {key: value for key, value in vars(arguments).items() if key not in _OWN}
    test_sets: dict[str, list[str]] = {}
    for name, references in options.pop("test_set"):
        test_sets.setdefault(name, []).extend(filter(None, [references]))
    if not arguments.progress:
        notice.silence()
    with process_group(arguments.device, arguments.distributed) as device:
        ranks = Ranks(arguments.distributed)
        with printing_warnings("score", show=ranks.is_main):
            try:
                metrics = ranks.run_on_all(lambda: chosen_metrics(arguments.metrics or ["bleu"], arguments.set))
                entries = sweep.score(**options | {"metrics": metrics, "device": device}, test_sets=test_sets or None)
            except (ValueError, TypeError, ImportError, OSError) as error:
                # Bad files become entries with an error, so this is a usage error, and every rank has it.
                if ranks.is_main:
                    print_message("score", error)
                return 2
        return ranks.run_on_main(lambda: _report(entries, list(test_sets), arguments))


def _report(entries: list[sweep.Entry], test_sets: list[str], arguments: argparse.Namespace) -> int:
    """Print the results and the errors, and return the exit status."""
    if (reused := sum(entry.reused for entry in entries)) and arguments.progress:
        print_message("score", f"{reused} of {len(entries)} systems had saved results in {arguments.out}.")
    printed = print_results("score", formatted(entries, test_sets, arguments.format, arguments.percent))
    for problem in dict.fromkeys(entry.error for entry in entries if entry.error):
        print_message("score", problem)
    return int(not printed or any(entry.error or entry.unsaved for entry in entries))
