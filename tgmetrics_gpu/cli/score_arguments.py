"""The arguments of `tgmetrics score`. This imports no torch, so that `--help` answers at once."""

import argparse
import json
from typing import Any

PURPOSE = "score files of predictions against shared references"
METRICS = ("bleu", "chrf", "rouge", "meteor", "cider", "nist", "q_score", "bert_score")

_DESCRIPTION = """\
Score any number of systems or checkpoints against shared references.

A file is text with a row on each line, JSON Lines (.jsonl), or token ids
(.npy, .safetensors, .pt). Text and JSON Lines may be compressed with gzip.
Under torchrun the ranks share the work, and rank 0 prints."""

_EPILOG = """\
examples:
  tgmetrics score a.txt b.txt --ref ref.txt --metrics bleu,chrf --baseline a.txt
  tgmetrics score 'run/step-*.npy' --ref ref.txt --tokenizer t5-small --plot run.png
  torchrun --nproc-per-node 8 -m tgmetrics_gpu score runs/ --ref ref.txt --out saved

exit status: 0 done; 1 some input could not be scored, or some output could not
be written; 2 wrong usage."""


def _value(text: str) -> Any:
    """JSON, Python's three constants, a list with commas, or else the text. `none` is the name of a word rule."""
    constants = {"True": True, "False": False, "None": None}
    try:
        return constants[text] if text in constants else json.loads(text)
    except (ValueError, RecursionError):
        pass
    if "," not in text:
        return text
    return [_value(part.strip(" '\"")) for part in text.strip("[]()").split(",") if part.strip()]


def setting(text: str) -> tuple[str, str, Any]:
    name, equals, value = text.partition("=")
    metric, _, option = name.partition(".")
    if not (metric and option and equals):
        raise argparse.ArgumentTypeError(f"must be METRIC.OPTION=VALUE, such as chrf.n_word_order=2, got {text!r}")
    return metric, option, _value(value)


def names(text: str) -> list[str]:
    return [name.strip().lower() for name in text.split(",") if name.strip()]


def _pad_id(text: str) -> int | None:
    try:
        return None if text.lower() == "none" else int(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"must be a token id or none, got {text!r}") from None


def add_score(commands: Any) -> None:
    """`commands` is the result of `add_subparsers`."""
    parser = commands.add_parser(
        "score",
        help=PURPOSE,
        description=_DESCRIPTION,
        epilog=_EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("systems", nargs="+", metavar="SYSTEM", help="a file of predictions, a glob, or a folder of such files")

    add = parser.add_argument_group("input").add_argument
    add(
        "--ref",
        action="append",
        default=[],
        metavar="FILE",
        help="references, a row for each prediction; repeat it for several (default: each record's own `references`)",
    )
    add(
        "--field",
        metavar="NAME",
        help="the JSON field or tensor with the predictions (default: `hypothesis` or the like)",
    )
    add("--ref-field", metavar="NAME", help="the one with the references (default: `references` or the like)")
    add("--encoding", metavar="NAME", help="of text with no byte order mark, such as cp1252 (default: UTF-8, 16 or 32)")
    add("--tokenizer", metavar="NAME", help="the Hugging Face tokenizer of the ids, which are then scored as words")
    unset = argparse.SUPPRESS
    add("--pad-id", type=_pad_id, default=unset, metavar="ID", help="the padding of id tensors, or none")
    add("--eos-id", type=int, action="append", default=unset, metavar="ID", help="ends a row of ids; may be repeated")

    add = parser.add_argument_group("metrics").add_argument
    add(
        "--metrics",
        type=names,
        action="extend",
        metavar="NAME,...",
        help=f"any of {', '.join(METRICS)}; the first ranks the table (default: bleu)",
    )
    add(
        "--set",
        type=setting,
        action="append",
        default=[],
        metavar="METRIC.OPTION=VALUE",
        help="an option of one metric, such as chrf.n_word_order=2 or rouge.rouge_keys=rouge2,rougeL; may be repeated",
    )
    add(
        "--tokenize",
        default=unset,
        metavar="RULE",
        help="the word rule: 13a, intl, zh, char, none, rouge, ptb or unicode (default: each metric's own)",
    )
    add("--lowercase", action="store_true", default=unset, help="ignore case in every metric but bert_score")

    add = parser.add_argument_group("significance").add_argument
    add(
        "--baseline", metavar="SYSTEM", help="add 95%% intervals, and p-values against this system, by paired bootstrap"
    )
    add("--resamples", type=int, default=1000, metavar="N", help="the size of the bootstrap (default: 1000)")
    add("--seed", type=int, default=12345, metavar="N", help="fixes its draws (default: 12345)")

    add = parser.add_argument_group("output").add_argument
    add("--format", choices=("table", "json", "csv"), default="table", help="of standard output (default: table)")
    add("--out", metavar="DIR", help="save each finished system here; a rerun scores only what is new or changed")
    add("--plot", metavar="FILE", help="draw scores and intervals (.png, .svg, .pdf), as curves if names carry steps")
    add("--quiet", action="store_true", help="show no progress; errors and warnings are still printed")

    add = parser.add_argument_group("resources").add_argument
    add(
        "--device",
        help="such as cpu, cuda or cuda:1 (default: cuda if there is one; under torchrun, one for each rank)",
    )
    add(
        "--batch-size",
        type=int,
        metavar="ROWS",
        help="the most rows scored at once (default: 2048; on a GPU 16384; with bert_score 256)",
    )
