"""`tgmetrics score`."""

import argparse
import dataclasses
import io
import os
import sys
import warnings
from typing import Any

import torch

from tgmetrics_gpu import sweep
from tgmetrics_gpu._warnings import ScoreWarning
from tgmetrics_gpu.cli.score_formats import FORMATS
from tgmetrics_gpu.cli.score_launch import joined
from tgmetrics_gpu.functional.table import NgramTable
from tgmetrics_gpu.sweep.entry import Entry, printable
from tgmetrics_gpu.sweep.plotting import check_plot
from tgmetrics_gpu.sweep.ranks import Ranks


def _say(message: object) -> None:
    print(f"tgmetrics score: {printable(str(message))}", file=sys.stderr, flush=True)


def run(arguments: argparse.Namespace) -> int:
    with joined(arguments.device) as device, warnings.catch_warnings():
        ranks = Ranks(distributed=True)
        for category in (ScoreWarning, sweep.SweepWarning):
            warnings.simplefilter("default", category)
        warnings.showwarning = lambda message, *_, **__: _say(f"warning: {message}") if ranks.leads else None
        try:
            entries = _sweep(arguments, device, ranks)
        except (ValueError, TypeError, ImportError, OSError) as error:
            # Bad files become entries. What is raised comes of the options, and is raised on every rank.
            if ranks.leads:
                _say(error)
            return 2
        return ranks.first(lambda: _report(entries, arguments))


def _sweep(arguments: argparse.Namespace, device: torch.device, ranks: Ranks) -> list[Entry]:
    if arguments.plot is not None:
        ranks.first(lambda: check_plot(arguments.plot))
    metrics, options = ranks.each(lambda: (_metrics(arguments), _input_options(arguments)))
    return sweep.score(
        arguments.systems,
        arguments.ref,
        metrics=metrics,
        baseline=arguments.baseline,
        intervals=arguments.plot is not None,
        out=arguments.out,
        resamples=arguments.resamples,
        seed=arguments.seed,
        field=arguments.field,
        reference_field=arguments.ref_field,
        encoding=arguments.encoding,
        batch_size=arguments.batch_size,
        device=device,
        progress=not arguments.quiet,
        **options,
    )


def _metrics(arguments: argparse.Namespace) -> dict[str, dict[str, Any]]:
    metrics: dict[str, dict[str, Any]] = {name: {} for name in arguments.metrics or ["bleu"]}
    for metric, option, value in arguments.set:
        if metric not in metrics:
            raise ValueError(f"--set {metric}.{option} names a metric that is not in --metrics {','.join(metrics)}.")
        metrics[metric][option] = NgramTable.load(value) if option == "table" and value is not None else value
    return metrics


def _input_options(arguments: argparse.Namespace) -> dict[str, Any]:
    options = {
        name: value for name, value in vars(arguments).items() if name in ("tokenize", "lowercase", "pad_id", "eos_id")
    }
    if arguments.tokenizer is not None:
        try:
            from transformers import AutoTokenizer
        except ImportError:
            raise ImportError("--tokenizer needs `pip install transformers`.") from None
        try:
            options["tokenizer"] = AutoTokenizer.from_pretrained(arguments.tokenizer, trust_remote_code=False)
        except Exception as error:  # The hub, the cache and each file have errors of their own.
            reason = str(error).partition("\n")[0]
            raise ValueError(f"--tokenizer {arguments.tokenizer} cannot be loaded: {reason}") from None
    return options


def _report(entries: list[Entry], arguments: argparse.Namespace) -> int:
    """Print the results, draw them, and return the exit status."""
    problems = list(dict.fromkeys(entry.error for entry in entries if entry.error))
    if (reused := sum(entry.reused for entry in entries)) and not arguments.quiet:
        _say(f"{reused} of {len(entries)} systems had saved results in {arguments.out}.")
    shown = (
        entries if arguments.baseline is not None else [dataclasses.replace(entry, intervals={}) for entry in entries]
    )
    try:
        _print(FORMATS[arguments.format](shown))
    except OSError as error:
        problems.append(f"The results cannot be printed: {error.strerror}.")
    if arguments.plot is not None and any(entry.scores for entry in entries):
        try:
            sweep.plot(entries, arguments.plot)
        except (OSError, ValueError, ImportError) as error:
            problems.append(f"The plot cannot be written: {error}")
    for problem in problems:
        _say(problem)
    return int(bool(problems) or any(entry.unsaved for entry in entries))


def _print(text: str) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        print(text, end="", flush=True)
    except OSError as error:
        # Or Python would try again as it exits, and complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if not isinstance(error, BrokenPipeError):
            raise
