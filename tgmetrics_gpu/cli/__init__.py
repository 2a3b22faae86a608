"""The `tgmetrics` command. A subcommand's module loads only when it runs, so that `--help` is instant."""

import argparse
import atexit
import gc
import importlib
from collections.abc import Sequence

from tgmetrics_gpu._version import __version__
from tgmetrics_gpu.cli.arguments import add_device
from tgmetrics_gpu.cli.console import UsageError, best_effort_stderr, print_message
from tgmetrics_gpu.cli.correlate_arguments import add_correlate
from tgmetrics_gpu.cli.score_arguments import add_score


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="tgmetrics",
        description="Text generation metrics on token ids.",
        epilog="Exit status: 0 done, 1 something failed, 2 wrong usage.",
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    add_score(commands)
    add_correlate(commands)
    for name, purpose in (
        ("demo", "score a small built-in batch, offline"),
        ("selfcheck", "compare every kernel with its PyTorch twin on this machine"),
    ):
        command = commands.add_parser(name, help=purpose, description=f"{purpose[0].upper()}{purpose[1:]}.")
        add_device(command.add_argument)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    if argv is None:
        # The command owns this process. Looking for garbage among the objects of torch and numba, as they load and
        # again at exit, would take a fifth of a sweep's time.
        gc.set_threshold(200_000)
        atexit.register(gc.freeze)
    with best_effort_stderr():
        try:
            return importlib.import_module(f"{__name__}.{arguments.command}").run(arguments)
        except UsageError as error:
            print_message(arguments.command, error)
            return 2
        except KeyboardInterrupt:
            return 130
