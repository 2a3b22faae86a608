"""Console output: results go to standard output, and everything else to standard error."""

import contextlib
import io
import os
import sys
import warnings
from collections.abc import Iterator

from tgmetrics_gpu._printing import BestEffortStream, discard, printable
from tgmetrics_gpu._warnings import ScoreWarning, SweepWarning


class UsageError(Exception):
    """The command cannot be carried out as it was given."""


def best_effort_stderr() -> contextlib.AbstractContextManager:
    """Within the block, what cannot be written to standard error is dropped."""
    for descriptor in (1, 2):
        try:
            os.fstat(descriptor)
        except OSError:  # It is closed. The next file opened would get its number, and libraries would print to it.
            os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
    return contextlib.redirect_stderr(BestEffortStream(sys.stderr))


def print_message(command: str, message: object) -> None:
    print(f"tgmetrics {command}: {printable(str(message))}", file=sys.stderr, flush=True)


@contextlib.contextmanager
def printing_warnings(command: str, show: bool = True) -> Iterator[None]:
    """Print each warning as one line without its source location, or drop it if `show` is False."""
    with warnings.catch_warnings():
        for category in (ScoreWarning, SweepWarning):
            warnings.simplefilter("default", category)
        warnings.showwarning = lambda message, *_, **__: print_message(command, f"warning: {message}") if show else None
        yield


def print_results(command: str, text: str) -> bool:
    """Print `text`, and return whether that worked. A broken pipe, as from `| head`, counts as success."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        print(text, end="", flush=True)
    except OSError as error:
        discard(sys.stdout)
        if not isinstance(error, BrokenPipeError):
            print_message(command, f"The results cannot be printed: {error.strerror}.")
            return False
    return True
