"""The arguments of `tgmetrics correlate`. This imports no torch, so that `--help` answers at once."""

from typing import Any

from tgmetrics_gpu.cli.score_arguments import METRICS, names, setting

DEFAULT_METRICS = ("bleu1", "bleu", "rougeL", "chrf", "q_bleu1")


def add_correlate(commands: Any) -> None:
    parser = commands.add_parser(
        "correlate",
        help="correlate metrics with human ratings",
        description="Pearson, Spearman and Kendall correlation of per-sample scores with human ratings, "
        "with 95% bootstrap intervals.",
    )
    add = parser.add_argument
    add("file", metavar="FILE", help="JSON Lines, CSV or TSV, with a prediction, references and ratings in each row")
    add("--human", required=True, metavar="FIELD", help="the ratings, dotted if nested; several are averaged")
    add(
        "--metrics",
        type=names,
        action="extend",
        metavar="NAME,...",
        help=f"any of {', '.join(METRICS)}, or such as bleu2, rouge1, q_meteor (default: {','.join(DEFAULT_METRICS)})",
    )
    add(
        "--set",
        type=setting,
        action="append",
        default=[],
        metavar="METRIC.OPTION=VALUE",
        help="such as bleu.tokenize=zh",
    )
    add("--field", metavar="NAME", help="the field with the prediction (default: `hypothesis` or the like)")
    add("--ref-field", metavar="NAME", help="the one with the references (default: `references` or the like)")
    add("--encoding", metavar="NAME", help="of text with no byte order mark, such as cp1252 (default: UTF-8, 16 or 32)")
    add("--resamples", type=int, default=1000, metavar="N", help="the size of the bootstrap (default: 1000)")
    add("--seed", type=int, default=0, metavar="N", help="fixes its draws (default: 0)")
    add("--format", choices=("table", "json", "csv"), default="table", help="of standard output (default: table)")
    add("--plot", metavar="FILE", help="draw the coefficients and intervals (.png, .svg, .pdf)")
    add("--device", help="such as cpu, cuda or cuda:1 (default: cuda if there is one)")
