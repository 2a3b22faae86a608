"""The `tgmetrics` command. A subcommand's module loads only when it runs, so that `--help` is instant."""

import gc
import importlib
import os
import sys
from collections.abc import Sequence
from contextlib import redirect_stderr

from tgmetrics_gpu._printing import BestEffortStream
from tgmetrics_gpu.cli.arguments import make_parser
from tgmetrics_gpu.cli.console import USAGE_ERRORS, print_message


def main(argv: Sequence[str] | None = None) -> int:
    arguments, owns_process = make_parser().parse_args(argv), argv is None
    for descriptor in (1, 2):
        try:
            os.fstat(descriptor)
        except OSError:  # It is closed. The next file opened would get its number, and libraries would print to it.
            os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
    with redirect_stderr(BestEffortStream(sys.stderr)):
        try:
            # Garbage collection skips PyTorch's objects, or it would take a fifth of a sweep's time.
            if owns_process:
                gc.set_threshold(200_000)
            command = importlib.import_module(f"{__name__}.{arguments.command}")
            if owns_process:
                gc.freeze()  # Not at exit: Triton, which may load later, reports every object that was not freed.
            return command.run(arguments)
        except USAGE_ERRORS as error:
            print_message(arguments.command, error)
            return 2
        except KeyboardInterrupt:
            return 130
