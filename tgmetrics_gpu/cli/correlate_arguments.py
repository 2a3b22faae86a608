"""The arguments of `tgmetrics correlate`. This imports no torch, so that `--help` answers at once."""

from typing import Any

from tgmetrics_gpu.cli.arguments import add_bootstrap, add_device, add_format, add_metrics, add_read_options

DEFAULT_METRICS = ("bleu1", "bleu", "rougeL", "chrf", "q_bleu1")


def add_correlate(commands: Any) -> None:
    parser = commands.add_parser(
        "correlate",
        help="correlate metrics with human ratings",
        description="Pearson, Spearman and Kendall correlation of per-sample scores with human ratings, "
        "with 95% bootstrap intervals.",
    )
    add = parser.add_argument
    add("file", metavar="FILE", help="JSON, CSV, TSV or Parquet, with a prediction, references and ratings in each row")
    add("--human", required=True, metavar="FIELD", help="the ratings; a list, or FIELD1, FIELD2 and so on, is averaged")
    add_metrics(add, f", or such as bleu2, rouge1, q_meteor (default: {','.join(DEFAULT_METRICS)})")
    add_read_options(add)
    add_bootstrap(add, seed=0)
    add_format(add)
    add("--plot", metavar="FILE", help="draw the coefficients and intervals (.png, .svg, .pdf)")
    add_device(add)
