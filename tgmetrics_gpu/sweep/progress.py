"""The progress bar."""

import contextlib
import sys
from collections.abc import Callable, Iterator

from tqdm import tqdm

from tgmetrics_gpu._printing import BestEffortStream

_FORMAT = "{desc}: {percentage:3.0f}%|{bar}| {n:.0f}/{total} systems [{elapsed}<{remaining}]"
# Seconds between updates when stderr is not a terminal, to keep log files short.
_LOG_INTERVAL = 30.0


@contextlib.contextmanager
def progress_bar(systems: int, jobs: int, shown: bool) -> Iterator[Callable[[float], None]]:
    """Yields a function that advances the bar by a number of jobs, which may be a fraction."""
    if not (shown and systems):
        yield lambda _: None
        return
    file = BestEffortStream(sys.stderr)
    interval = 0.1 if file.isatty() else _LOG_INTERVAL
    with tqdm(total=systems, desc="scoring", bar_format=_FORMAT, mininterval=interval, miniters=0, file=file) as bar:
        yield lambda done: bar.update(min(done * systems / jobs, systems - bar.n))
        bar.n = systems
