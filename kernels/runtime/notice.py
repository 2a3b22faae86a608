"""Saying on standard error why a first call is slow. Both Triton and numba use this, so it imports neither."""

import contextlib
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator

PATIENCE = 2.0  # The seconds that a process compiles in silence, in all.
_MESSAGE = (
    "tgmetrics: compiling kernels with {}. This takes some seconds, and later runs load them from disk. "
    "TGMETRICS_QUIET=1 hides this line.\n"
)
_spent, _silent = 0.0, False


def silence() -> None:
    global _silent
    _silent = True


def _say(message: str) -> None:
    with contextlib.suppress(Exception):  # Standard error may be absent, closed, broken, or any object.
        if sys.stderr is sys.__stderr__ and sys.stderr is not None:
            # Unbuffered: what a failed write leaves in the buffer would change Python's exit status.
            os.write(sys.stderr.fileno(), message.encode())
        else:
            sys.stderr.write(message)
            sys.stderr.flush()


@contextlib.contextmanager
def compiling(compiler: str, has_begun: Callable[[], bool] = lambda: True) -> Iterator[None]:
    """Watch a block that may compile. `has_begun` says whether it does, and is not merely loading from a cache."""
    global _spent
    if _silent or os.environ.get("TGMETRICS_QUIET", "") not in ("", "0"):
        yield
        return
    start, done = time.monotonic(), threading.Event()

    def watch() -> None:
        while not (done.wait(0.05) or _silent):
            if _spent + time.monotonic() - start >= PATIENCE and has_begun():
                silence()
                _say(_MESSAGE.format(compiler))

    watcher = threading.Thread(target=watch, name="tgmetrics-notice", daemon=True)
    with contextlib.suppress(RuntimeError):  # No thread can start while Python exits, or past the system's limit.
        watcher.start()
    try:
        yield
    finally:
        done.set()
        if watcher.is_alive():
            watcher.join()
        _spent += (time.monotonic() - start) * has_begun()
