"""The `tgmetrics` command. A subcommand's module loads only when it runs, so that `--help` is instant."""

import argparse
import gc
import importlib
from collections.abc import Sequence
from types import ModuleType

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


def _load(command: str, owns_process: bool) -> ModuleType:
    """Import a subcommand. Garbage collection skips PyTorch's objects, or it would take a fifth of a sweep's time."""
    if owns_process:
        gc.set_threshold(200_000)
    module = importlib.import_module(f"{__name__}.{command}")
    if owns_process:
        gc.freeze()  # Now and not at exit: Triton, which may load later, reports every object that was not freed.
    return module


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    with best_effort_stderr():
        try:
            return _load(arguments.command, owns_process=argv is None).run(arguments)
        except UsageError as error:
            print_message(arguments.command, error)
            return 2
        except KeyboardInterrupt:
            return 130
