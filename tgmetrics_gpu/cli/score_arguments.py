"""The arguments of `tgmetrics score`. This imports no torch, so that `--help` answers at once."""

import argparse
from typing import Any

from tgmetrics_gpu.cli.arguments import add_bootstrap, add_device, add_format, add_metrics, add_read_options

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


def _pad_id(text: str) -> int | None:
    try:
        return None if text.lower() == "none" else int(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"must be a token id or none, got {text!r}") from None


def add_score(commands: Any) -> None:
    """`commands` is the result of `add_subparsers`."""
    parser = commands.add_parser(
        "score",
        help="score files of predictions against shared references",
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
    add_read_options(add)
    add("--tokenizer", metavar="NAME", help="the Hugging Face tokenizer of the ids, which are then scored as words")
    unset = argparse.SUPPRESS
    add("--pad-id", type=_pad_id, default=unset, metavar="ID", help="the padding of id tensors, or none")
    add("--eos-id", type=int, action="append", default=unset, metavar="ID", help="ends a row of ids; may be repeated")
    add("--ctc-blank-id", type=int, default=unset, metavar="ID", help="predictions are CTC frames, with this blank")

    add = parser.add_argument_group("metrics").add_argument
    add_metrics(add, "; the first ranks the table (default: bleu)")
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
    add_bootstrap(add, seed=12345)

    add = parser.add_argument_group("output").add_argument
    add_format(add)
    add("--out", metavar="DIR", help="save each finished system here; a rerun scores only what is new or changed")
    add("--plot", metavar="FILE", help="draw scores and intervals (.png, .svg, .pdf), as curves if names carry steps")
    add("--quiet", action="store_true", help="show no progress; errors and warnings are still printed")

    add = parser.add_argument_group("resources").add_argument
    add_device(add, "; under torchrun, one for each rank")
    add(
        "--batch-size",
        type=int,
        metavar="ROWS",
        help="the most rows scored at once (default: 2048; on a GPU 16384; with bert_score 256)",
    )
