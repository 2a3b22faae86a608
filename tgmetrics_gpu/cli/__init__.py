"""The `tgmetrics` command. A subcommand's module loads only when it runs, so that `--help` is instant."""

import gc
import importlib
from collections.abc import Sequence

from tgmetrics_gpu.cli.arguments import make_parser
from tgmetrics_gpu.cli.console import UsageError, best_effort_stderr, print_message


def main(argv: Sequence[str] | None = None) -> int:
    arguments, owns_process = make_parser().parse_args(argv), argv is None
    with best_effort_stderr():
        try:
            # Garbage collection skips PyTorch's objects, or it would take a fifth of a sweep's time.
            if owns_process:
                gc.set_threshold(200_000)
            command = importlib.import_module(f"{__name__}.{arguments.command}")
            if owns_process:
                gc.freeze()  # Not at exit: Triton, which may load later, reports every object that was not freed.
            return command.run(arguments)
        except UsageError as error:
            print_message(arguments.command, error)
            return 2
        except KeyboardInterrupt:
            return 130
