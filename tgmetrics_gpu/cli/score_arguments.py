"""The arguments of `tgmetrics score`. This imports no torch, so that `--help` answers at once."""

import argparse
from typing import Any

from tgmetrics_gpu.cli.arguments import add_bootstrap, add_device, add_format, add_metrics, add_read_options

_DESCRIPTION = """\
Score any number of systems or checkpoints against shared references.

A file is text with a row on each line, records (.jsonl, .json, .csv, .tsv,
.parquet), or token ids (.npy, .safetensors, .pt). Text may be gzipped.
Under torchrun the ranks share the work, and rank 0 prints."""

_EPILOG = """\
examples:
  tgmetrics score a.txt b.txt --ref ref.txt --metrics bleu,chrf --baseline a.txt
  tgmetrics score 'run/step-*.npy' --ref ref.txt --tokenizer t5-small --plot run.png
  tgmetrics score runs/ --test-set news=news.txt --test-set chat=chat.txt
  torchrun --nproc-per-node 8 -m tgmetrics_gpu score runs/ --ref ref.txt --out saved

exit status: 0 done; 1 some input could not be scored, or some output could not
be written; 2 wrong usage."""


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
    add(
        "--test-set",
        type=_test_set,
        action="append",
        default=[],
        metavar="NAME=REF",
        help="references for the systems with NAME in their path, or NAME alone if their records hold their own; "
        "repeat it for a table of checkpoints by test sets",
    )
    add_read_options(add)
    add("--logprobs-field", metavar="PATH", help="the one with token log-probabilities (default: `logprobs`)")
    add("--id-field", metavar="PATH", help="join predictions and references by this field, in any order")
    add("--as-is", action="store_true", help="score even a file that looks misread, such as text with tabs or <pad>")
    add("--tokenizer", metavar="NAME", help="the Hugging Face tokenizer of the ids, which are then scored as words")
    unset = argparse.SUPPRESS
    add("--pad-id", type=_pad_id, default=unset, metavar="ID", help="the padding of id tensors, or none")
    add("--eos-id", type=int, action="append", default=unset, metavar="ID", help="ends a row of ids; may be repeated")
    add("--ctc-blank-id", type=int, default=unset, metavar="ID", help="predictions are CTC frames, with this blank")

    add = parser.add_argument_group("metrics").add_argument
    add_metrics(add, ", perplexity; the first ranks the table (default: bleu)")
    add(
        "--tokenize",
        default=unset,
        metavar="RULE",
        help="the word rule: 13a, intl, zh, char, none, rouge, ptb, squad or unicode "
        "(default: each metric's own, or one that can read a row's references)",
    )
    add("--lowercase", action="store_true", default=unset, help="ignore case in every metric but bert_score")
    add(
        "--answer-after",
        default=unset,
        metavar="TEXT",
        help="score only what follows this marker (default: what follows a thought, as after </think>)",
    )
    add("--keep-thoughts", dest="answer_after", action="store_false", default=unset, help="score whole texts")

    add = parser.add_argument_group("significance").add_argument
    add(
        "--baseline",
        action="append",
        metavar="SYSTEM",
        help="add 95%% intervals, and p-values against this system, by paired bootstrap; with --test-set, a "
        "checkpoint, or repeat it for each set",
    )
    add("--intervals", action="store_true", help="add 95%% intervals without a baseline")
    add_bootstrap(add, seed=12345)

    add = parser.add_argument_group("output").add_argument
    add_format(add)
    add("--group-by", metavar="FIELD", help="also score the rows of each value of this field")
    add("--per-row", metavar="FILE", help="write each system's score for each row (.jsonl, .csv, .parquet)")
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
    add("--no-distributed", action="store_true", help="score alone, and ignore a launcher's variables such as RANK")
