"""The arguments of every command. This imports no torch, so that `--help` answers at once."""

import argparse
import contextlib
import json
from collections.abc import Sequence
from typing import Any

from tgmetrics_gpu._registry import METRICS
from tgmetrics_gpu._version import __version__

CORRELATED = ("bleu1", "bleu", "rougeL", "chrf", "q_bleu1")
_SCORE = """\
Score any number of systems or checkpoints against shared references.

A file is text with a row on each line, Kaldi's text, sclite's trn, records
(.jsonl, .json, .csv, .tsv, .parquet), or token ids (.npy, .safetensors, .pt).
Under torchrun the ranks share the work, and rank 0 prints. For example:

  tgmetrics score a.txt b.txt --ref ref.txt --metrics bleu,chrf --baseline a.txt
  tgmetrics score runs/ --test-set news=news.txt --test-set chat=chat.txt
  cat out.txt | tgmetrics score - --ref ref.txt"""

_CORRELATE = """\
Give Pearson, Spearman and Kendall correlation between metrics and human
ratings, with 95% bootstrap intervals. A Q-metric adds its answerability.

Unrated rows are counted and left out. A decimal comma is refused if every
such value could be two ratings, as 1,3 could. Where lower is better, agreement
shows as a negative value. For example:

  tgmetrics correlate rated.jsonl --human rating --metrics bleu1,chrf"""


def _value(text: str) -> Any:
    """Parse JSON, True/False/None or a comma-separated list. Other text, such as `none`, stays a string."""
    with contextlib.suppress(ValueError, RecursionError):
        return json.loads({"True": "true", "False": "false", "None": "null"}.get(text, text))
    parts = filter(str.strip, text.strip("[]()").split(","))
    return [_value(part.strip(" '\"")) for part in parts] if "," in text else text


def _setting(text: str) -> tuple[str, str, Any]:
    name, equals, value = text.partition("=")
    metric, _, option = name.partition(".")
    if not (metric and option and equals):
        raise argparse.ArgumentTypeError(f"must be METRIC.OPTION=VALUE, such as chrf.n_word_order=2, got {text!r}")
    return metric, option, value if option == "extract" else _value(value)  # An expression may hold commas.


def _pad_id(text: str) -> int | None:
    try:
        return None if text.lower() == "none" else int(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"must be a token id or none, got {text!r}") from None


def _test_set(text: str) -> tuple[str, str]:
    name, equals, references = text.partition("=")
    if not name or (equals and not references):
        raise argparse.ArgumentTypeError(f"must be NAME=REF, such as wmt22=refs/wmt22.txt, got {text!r}")
    return name, references


def chosen_metrics(names: Sequence[str], settings: Sequence[tuple[str, str, Any]]) -> dict[str, dict[str, Any]]:
    """Each metric of `--metrics`, with its options from `--set`."""
    metrics: dict[str, dict[str, Any]] = {name: {} for name in names}
    for metric, option, value in settings:
        if (name := next((name for name in names if name.lower() == metric.lower()), None)) is None:
            raise ValueError(f"--set {metric}.{option} names a metric that is not in --metrics {','.join(names)}.")
        metrics[name][option] = value
    return metrics


def _add_shared(add: Any, more_metrics: str, seed: int, formats: Sequence[str] = ()) -> None:
    """The options of both `score` and `correlate`."""
    names = {"type": lambda text: text.lower().replace(",", " ").split(), "action": "extend"}
    add("--metrics", **names, metavar="NAME,...", help=f"any of {', '.join(METRICS)}, {more_metrics}")
    settings = {"type": _setting, "action": "append", "default": [], "metavar": "METRIC.OPTION=VALUE"}
    add("--set", **settings, help="an option of one metric, such as chrf.n_word_order=2; may be repeated")
    add("--field", metavar="PATH", help="the predictions' field, such as a.0.b (default: `hypothesis` or the like)")
    add("--ref-field", dest="reference_field", metavar="PATH", help="the references' field (default: `references`)")
    add("--encoding", metavar="NAME", help="of text with no byte order mark, such as cp1252 (default: UTF-8, 16 or 32)")
    add("--resamples", type=int, default=1000, metavar="N", help="the size of the bootstrap (default: %(default)s)")
    add("--seed", type=int, default=seed, metavar="N", help="fixes its draws (default: %(default)s)")
    add("--format", choices=("table", "json", "csv", *formats), default="table", help="of the output (default: table)")
    add("--plot", metavar="FILE", help="draw the results and their intervals (.png, .svg, .pdf)")


def _add_score(parser: argparse.ArgumentParser) -> None:
    """An option's `dest` is its name in `sweep.score`. One that is `unset` keeps each metric's own default."""
    add, unset = parser.add_argument, argparse.SUPPRESS
    many: dict[str, Any] = {"action": "append", "default": []}
    add("systems", nargs="+", metavar="SYSTEM", help="a file of predictions, a glob, a folder, or - for standard input")
    add("--ref", dest="references", **many, metavar="FILE", help="repeat it for several (default: each record's own)")
    sets = "references for the systems with NAME in their path, or NAME alone if records hold their own; repeat it"
    add("--test-set", type=_test_set, **many, metavar="NAME=REF", help=sets)
    _add_shared(add, "perplexity; the first ranks the table (default: bleu)", seed=12345, formats=("markdown", "latex"))

    add = parser.add_argument_group("input").add_argument
    add("--logprobs-field", metavar="PATH", help="the field with token log-probabilities (default: `logprobs`)")
    add("--id-field", metavar="PATH", help="join predictions and references by this field, in any order")
    add("--ref-id-field", dest="reference_id_field", metavar="PATH", help="the references' id, if its name differs")
    add("--as-is", action="store_true", help="score even a file that looks misread, such as text with tabs or <pad>")
    add("--tokenizer", default=unset, metavar="NAME", help="the Hugging Face tokenizer of ids, to score them as words")
    add("--pad-id", type=_pad_id, default=unset, metavar="ID", help="the padding of id tensors, or none")
    add("--eos-id", type=int, action="append", default=unset, metavar="ID", help="ends a row of ids; may be repeated")
    add("--ctc-blank-id", type=int, default=unset, metavar="ID", help="predictions are CTC frames, with this blank")

    add = parser.add_argument_group("what is scored").add_argument
    add("--answer-after", default=unset, metavar="TEXT", help="only what follows this (default: any thought's end)")
    add("--keep-thoughts", dest="answer_after", action="store_false", default=unset, help="whole texts")
    add("--extract", metavar="REGEX", help="only the last match, or its first group; also in references that match")
    add("--normalize", default=unset, metavar="NAME", help="nfc; basic, also lower case and no punctuation; or whisper")
    rules = "13a, intl, zh, char, none, rouge, ptb, squad, unicode, ja-mecab, ko-mecab, flores101 or flores200"
    rules += " (default: one that can read a row's references)"
    add("--tokenize", default=unset, metavar="RULE", help=f"the word rule: {rules}")
    add("--lowercase", action="store_true", default=unset, help="ignore case in every metric but bert_score")

    add = parser.add_argument_group("output").add_argument
    add("--baseline", **many, metavar="SYSTEM", help="add intervals, and p-values against this system or checkpoint")
    add("--intervals", action="store_true", help="add 95%% bootstrap intervals without a baseline")
    add("--percent", action="store_true", help="show scores that go from 0 to 1 as 0 to 100, as papers do")
    add("--group-by", metavar="FIELD", help="also score the rows of each value of this field")
    add("--per-row", metavar="FILE", help="write each system's rows with their scores (.jsonl, .csv, .parquet)")
    add("--report", metavar="FILE", help="write a page to share (.html): leaderboard, curves and the rows that differ")
    add("--out", metavar="DIR", help="save each finished system here; a rerun scores only what is new or changed")
    add("--quiet", dest="progress", action="store_false", help="show no progress, but still errors and warnings")

    add = parser.add_argument_group("resources").add_argument
    add("--batch-size", type=int, metavar="ROWS", help="(default: 2048; on a GPU 16384; with bert_score 256)")
    add("--no-distributed", dest="distributed", action="store_false", help="ignore a launcher's variables such as RANK")


def make_parser() -> argparse.ArgumentParser:
    epilog = "Exit status: 0 done; 1 some input or output failed; 2 wrong usage."
    parser = argparse.ArgumentParser("tgmetrics", description="Text generation metrics on token ids.", epilog=epilog)
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def add_command(name: str, purpose: str, description: str = "") -> argparse.ArgumentParser:
        style: Any = {"epilog": epilog, "formatter_class": argparse.RawDescriptionHelpFormatter}
        description = description or f"{purpose[0].upper()}{purpose[1:]}."
        command = commands.add_parser(name, help=purpose, description=description, **style)
        command.add_argument("--device", help="such as cpu, cuda or cuda:1 (default: a GPU if there is one)")
        return command

    _add_score(add_command("score", "score files of predictions against references", _SCORE))
    add = add_command("correlate", "correlate metrics with human ratings", _CORRELATE).add_argument
    add("file", metavar="FILE", help="JSON, CSV, TSV or Parquet, with a prediction, references and ratings in each row")
    add("--human", required=True, metavar="FIELD", help="the ratings; a list, or FIELD1, FIELD2 and so on, is averaged")
    _add_shared(add, f"or such as bleu2, rouge1, q_meteor (default: {','.join(CORRELATED)})", seed=0)
    add_command("demo", "score a small built-in batch, offline")
    add_command("selfcheck", "compare every kernel with its PyTorch twin on this machine")
    return parser
