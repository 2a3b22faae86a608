"""Compiling loops and spreading them over threads.

The loops release the GIL and run on a plain thread pool. numba's own pools will not do: OpenMP's aborts
in a forked child, the built-in one aborts when two threads call it, and TBB is seldom installed.
"""

import contextlib
import functools
import hashlib
import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numba
import numpy as np
import torch
from numba.core.caching import CompileResultCacheImpl, FunctionCache
from numba.core.compiler_lock import global_compiler_lock

from tgmetrics_gpu.kernels.runtime import notice
from tgmetrics_gpu.ops.runtime.rows import Rows

# With less work than this (in tokens visited) for a thread, waking it costs more than it saves.
_WORK_PER_THREAD = 40_000
_CHUNKS_PER_THREAD = 4

inline = numba.njit(inline="always")


@functools.cache
def _source_digest() -> str:
    """Covers every file whose code or constants a loop can hold: `ops/`, and those in `kernels/` that need no Triton.

    numba itself looks only at the loop's own file, and would go on using the old code of whatever the loop calls.
    """
    sources = [path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py"))]
    kernels = [path.read_bytes() for path in sorted(Path(notice.__file__).parents[1].rglob("*.py"))]
    sources += [source for source in kernels if b"\nimport triton" not in source]
    return hashlib.sha256(b"\0".join([numba.__version__.encode(), *sources])).hexdigest()[:16]


class _CacheFiles(CompileResultCacheImpl):
    """Where a loop's machine code is kept, and under which name."""

    # `NUMBA_CACHE_DIR` or the user's cache folder. pip would not uninstall files written beside the source.
    _locator_classes = [kind for kind in CompileResultCacheImpl._locator_classes if "User" in kind.__name__]  # noqa: RUF012

    def get_filename_base(self, fullname: str, abiflags: str) -> str:
        return f"{super().get_filename_base(fullname, abiflags)}-{_source_digest()}"


class _ForgivingCache(FunctionCache):
    """numba's own cache fails the call if a file is damaged or the disk is full. Here that only costs a compilation."""

    _impl_class = _CacheFiles

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return super().load_overload(signature, context)
        except Exception:  # Unpickling can raise anything.
            with contextlib.suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: Any, result: Any) -> None:
        with contextlib.suppress(Exception):
            super().save_overload(signature, result)
            # The folder serves this installation alone, so code from any other source is from before an upgrade.
            for path in Path(self.cache_path).glob("*.nb[ic]"):
                if _source_digest() not in path.name:
                    path.unlink(missing_ok=True)


def compiled(function: Callable[..., Any], **options: Any) -> Any:
    """Compile on first call, and keep the code on disk if any cache folder is writable."""
    dispatcher = numba.njit(function, nogil=True, error_model="numpy", no_cfunc_wrapper=True, **options)
    with contextlib.suppress(RuntimeError):
        dispatcher._cache = _ForgivingCache(function)
    with contextlib.suppress(AttributeError):  # Under NUMBA_DISABLE_JIT, there is no compiler.
        dispatcher._compiler.compile = notice.compiling("numba")(dispatcher._compiler.compile)
    return dispatcher


def subroutine(function: Callable[..., Any], **options: Any) -> Any:
    """A step that compiled loops call, compiled once for all of them. It counts no references, so cannot allocate."""
    dispatcher = numba.njit(
        function, error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True, _nrt=False, **options
    )
    # numba would compile another version for each constant argument, and for the first value of each counter.
    with contextlib.suppress(AttributeError):
        template = dispatcher.get_call_template
        dispatcher.get_call_template = lambda args, named: template(tuple(map(numba.types.unliteral, args)), named)
    return dispatcher


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(max(os.cpu_count() or 1, 2), thread_name_prefix="tgmetrics")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)
    # A child that was forked while another thread compiled would wait for that thread for ever.
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )


def for_rows(loop: Callable[..., None], rows: int, work: int, *args: Any) -> None:
    """Call `loop(begin, end, *args)` on ranges that cover `rows`, on up to `torch.get_num_threads()` threads."""
    if work < 2 * _WORK_PER_THREAD or (threads := min(torch.get_num_threads(), rows, work // _WORK_PER_THREAD)) <= 1:
        loop(0, rows, *args)
        return

    step = -(-rows // (threads * _CHUNKS_PER_THREAD))
    begins = iter(range(0, rows, step))

    def run_chunks() -> None:
        for begin in begins:
            loop(begin, min(begin + step, rows), *args)

    # Once the main thread has ended, as in an `atexit` handler, the pool takes no more work.
    futures = [_pool().submit(run_chunks) for _ in range(threads - 1) if threading.main_thread().is_alive()]
    run_chunks()
    for future in futures:
        if not future.cancel():
            future.result()


class RowArrays(NamedTuple):
    """`Rows` as the loops take them: row `i` is `tokens[starts[i] : starts[i] + lengths[i]]`."""

    tokens: np.ndarray
    starts: np.ndarray
    lengths: np.ndarray


def arrays(rows: Rows) -> RowArrays:
    return RowArrays(rows.tokens.numpy(), rows.starts.numpy(), rows.lengths.numpy())
