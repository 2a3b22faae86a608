"""Arguments that several commands take. This imports no torch, so that `--help` answers at once."""

import argparse
import json
from collections.abc import Callable
from typing import Any

from tgmetrics_gpu._registry import METRICS

AddArgument = Callable[..., Any]
"""The `add_argument` of a parser, or of one of its groups."""


def _value(text: str) -> Any:
    """Parse JSON, True/False/None or a comma-separated list. Other text, such as `none`, stays a string."""
    constants = {"True": True, "False": False, "None": None}
    try:
        return constants[text] if text in constants else json.loads(text)
    except (ValueError, RecursionError):
        pass
    if "," not in text:
        return text
    return [_value(part.strip(" '\"")) for part in text.strip("[]()").split(",") if part.strip()]


def _setting(text: str) -> tuple[str, str, Any]:
    name, equals, value = text.partition("=")
    metric, _, option = name.partition(".")
    if not (metric and option and equals):
        raise argparse.ArgumentTypeError(f"must be METRIC.OPTION=VALUE, such as chrf.n_word_order=2, got {text!r}")
    return metric, option, value if option == "extract" else _value(value)  # An expression may hold commas.


def _names(text: str) -> list[str]:
    return [name.strip().lower() for name in text.split(",") if name.strip()]


def add_metrics(add: AddArgument, more_help: str) -> None:
    add("--metrics", type=_names, action="extend", metavar="NAME,...", help=f"any of {', '.join(METRICS)}{more_help}")
    add(
        "--set",
        type=_setting,
        action="append",
        default=[],
        metavar="METRIC.OPTION=VALUE",
        help="an option of one metric, such as chrf.n_word_order=2 or rouge.rouge_keys=rouge2,rougeL; may be repeated",
    )


def add_read_options(add: AddArgument) -> None:
    add("--field", metavar="PATH", help="the predictions' field, such as a.0.b (default: `hypothesis` or the like)")
    add("--ref-field", metavar="PATH", help="the one with the references (default: `references` or the like)")
    add("--encoding", metavar="NAME", help="of text with no byte order mark, such as cp1252 (default: UTF-8, 16 or 32)")


def add_bootstrap(add: AddArgument, seed: int) -> None:
    add("--resamples", type=int, default=1000, metavar="N", help="the size of the bootstrap (default: %(default)s)")
    add("--seed", type=int, default=seed, metavar="N", help="fixes its draws (default: %(default)s)")


def add_format(add: AddArgument) -> None:
    add("--format", choices=("table", "json", "csv"), default="table", help="of standard output (default: table)")


def add_device(add: AddArgument, more_help: str = "") -> None:
    add("--device", help=f"such as cpu, cuda or cuda:1 (default: cuda if there is one{more_help})")
