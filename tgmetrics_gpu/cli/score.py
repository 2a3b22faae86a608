"""`tgmetrics score`."""

import argparse
import dataclasses
from typing import Any

import torch

from tgmetrics_gpu import sweep
from tgmetrics_gpu.cli.chosen_metrics import chosen_metrics
from tgmetrics_gpu.cli.console import print_message, print_results, printing_warnings
from tgmetrics_gpu.cli.score_formats import FORMATS
from tgmetrics_gpu.cli.score_launch import process_group
from tgmetrics_gpu.cli.score_table import as_table
from tgmetrics_gpu.kernels.runtime import notice
from tgmetrics_gpu.sweep.entry import Entry
from tgmetrics_gpu.sweep.plotting import check_plot
from tgmetrics_gpu.sweep.ranks import Ranks

_INPUT_OPTIONS: tuple[str, ...] = ("tokenize", "lowercase", "pad_id", "eos_id", "ctc_blank_id", "answer_after")


def run(arguments: argparse.Namespace) -> int:
    if arguments.quiet:
        notice.silence()
    with process_group(arguments.device, not arguments.no_distributed) as device:
        ranks = Ranks(not arguments.no_distributed)
        with printing_warnings("score", show=ranks.is_main):
            try:
                entries = _sweep(arguments, device, ranks)
            except (ValueError, TypeError, ImportError, OSError) as error:
                # Bad files become entries with an error, so this is a usage error, and every rank has it.
                if ranks.is_main:
                    print_message("score", error)
                return 2
            return ranks.run_on_main(lambda: _report(entries, arguments))


def _sweep(arguments: argparse.Namespace, device: torch.device, ranks: Ranks) -> list[Entry]:
    ranks.meet()
    if arguments.plot is not None:
        ranks.run_on_main(lambda: check_plot(arguments.plot))
    metrics, options = ranks.run_on_all(lambda: (chosen_metrics(arguments, ["bleu"]), _input_options(arguments)))
    test_sets: dict[str, list[str]] = {}
    for name, references in arguments.test_set:
        test_sets.setdefault(name, []).extend(filter(None, [references]))
    return sweep.score(
        arguments.systems,
        arguments.ref,
        metrics=metrics,
        test_sets=test_sets or None,
        baseline=arguments.baseline if test_sets else arguments.baseline and arguments.baseline[-1],
        intervals=arguments.intervals or arguments.plot is not None,
        out=arguments.out,
        resamples=arguments.resamples,
        seed=arguments.seed,
        field=arguments.field,
        reference_field=arguments.ref_field,
        logprobs_field=arguments.logprobs_field,
        id_field=arguments.id_field,
        group_by=arguments.group_by,
        per_row=arguments.per_row,
        encoding=arguments.encoding,
        as_is=arguments.as_is,
        batch_size=arguments.batch_size,
        device=device,
        distributed=not arguments.no_distributed,
        progress=not arguments.quiet,
        **options,
    )


def _input_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """The input options given on the command line. The others are left out, so each metric keeps its defaults."""
    given = vars(arguments)
    options = {name: given[name] for name in _INPUT_OPTIONS if name in given}
    if arguments.tokenizer is not None:
        options["tokenizer"] = _load_tokenizer(arguments.tokenizer)
    return options


def _load_tokenizer(name: str) -> Any:
    try:
        from transformers import AutoTokenizer
    except ImportError:
        raise ImportError("--tokenizer needs `pip install transformers`.") from None
    try:
        return AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    except Exception as error:  # The Hub, its cache and the file parsers raise many types of error.
        reason = str(error).partition("\n")[0]
        raise ValueError(f"--tokenizer {name} cannot be loaded: {reason}") from None


def _report(entries: list[Entry], arguments: argparse.Namespace) -> int:
    """Print the results, draw them, and return the exit status."""
    problems = list(dict.fromkeys(entry.error for entry in entries if entry.error))
    if (reused := sum(entry.reused for entry in entries)) and not arguments.quiet:
        print_message("score", f"{reused} of {len(entries)} systems had saved results in {arguments.out}.")
    shown, test_sets = entries, [name for name, _ in arguments.test_set]
    if arguments.baseline is None and not arguments.intervals:  # Any intervals are only for the plot.
        shown = [dataclasses.replace(entry, intervals={}) for entry in entries]
    text = as_table(shown, test_sets) if arguments.format == "table" else FORMATS[arguments.format](shown)
    printed = print_results("score", text)
    if arguments.plot is not None and any(entry.scores for entry in entries):
        try:
            sweep.plot(entries, arguments.plot, test_sets=test_sets)
        except (OSError, ValueError, ImportError) as error:
            problems.append(f"The plot cannot be written: {error}")
    for problem in problems:
        print_message("score", problem)
    return int(bool(problems) or not printed or any(entry.unsaved for entry in entries))
