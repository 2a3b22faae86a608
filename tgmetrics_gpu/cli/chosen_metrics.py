"""The `--metrics` and `--set` options."""

import argparse
from collections.abc import Sequence
from typing import Any

from tgmetrics_gpu.core import NgramTable


def chosen_metrics(arguments: argparse.Namespace, default: Sequence[str]) -> dict[str, dict[str, Any]]:
    """Each metric's name, with its options. A `table` is loaded from the file that it names."""
    metrics: dict[str, dict[str, Any]] = {name: {} for name in arguments.metrics or default}
    by_lower_case = {name.lower(): options for name, options in metrics.items()}
    for metric, option, value in arguments.set:
        if (options := by_lower_case.get(metric.lower())) is None:
            raise ValueError(f"--set {metric}.{option} names a metric that is not in --metrics {','.join(metrics)}.")
        options[option] = NgramTable.load(value) if option == "table" and value is not None else value
    return metrics
