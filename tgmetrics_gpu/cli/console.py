"""How the commands speak: results on standard output, and all else on standard error."""

import contextlib
import io
import os
import sys
import warnings
from collections.abc import Iterator

from tgmetrics_gpu._printing import printable
from tgmetrics_gpu._warnings import ScoreWarning, SweepWarning


class UsageError(Exception):
    """The command cannot be carried out as it was given."""


def print_message(command: str, message: object) -> None:
    print(f"tgmetrics {command}: {printable(str(message))}", file=sys.stderr, flush=True)


@contextlib.contextmanager
def printing_warnings(command: str, enabled: bool = True) -> Iterator[None]:
    """Each warning becomes one line, without Python's source location, or else is dropped."""
    with warnings.catch_warnings():
        for category in (ScoreWarning, SweepWarning):
            warnings.simplefilter("default", category)
        warnings.showwarning = lambda message, *_, **__: (
            print_message(command, f"warning: {message}") if enabled else None
        )
        yield


def print_results(command: str, text: str) -> bool:
    """Whether all went well. A reader that stops early, as `head` does, is no fault."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        print(text, end="", flush=True)
    except OSError as error:
        # Or Python would try again as it exits, and complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if not isinstance(error, BrokenPipeError):
            print_message(command, f"The results cannot be printed: {error.strerror}.")
            return False
    return True
