"""Choosing which back end runs a primitive, and checking a kernel before trusting it."""

import bisect
import functools
import importlib
import importlib.util
import os
from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tgmetrics_gpu import _checks
from tgmetrics_gpu._warnings import BackendWarning, warn
from tgmetrics_gpu.ops import (
    alignment,
    cosine,
    lcs,
    loss,
    ngrams,
    overlap,
    pack,
    padded,
    probes,
    sentences,
    spelling,
    sums,
    union,
    words,
)
from tgmetrics_gpu.ops.rows import Pairs, Rows, in_pieces

BACKENDS = ("auto", "triton", "numba", "torch")


class Primitive(NamedTuple):
    twin: Callable[..., Any]
    probe: Callable[[int], probes.Cases]
    widths: tuple[int, ...]
    """The widest row that each of its kernel's specialisations serves, but the last serves all beyond."""
    tolerance: float = 0.0

    def width_class(self, width: int) -> int:
        """The probe width that runs the same specialisation as `width`."""
        return self.widths[min(bisect.bisect_left(self.widths, width), len(self.widths) - 1)]


_SORT_WIDTHS = (32, 128, 256, 512, 1024, 2048, 2100)

PRIMITIVES = {
    "pack": Primitive(pack.pack, probes.pack, (128, 1100)),
    "match_ngrams": Primitive(ngrams.match_ngrams, probes.match_ngrams, _SORT_WIDTHS),
    "weigh_ngrams": Primitive(ngrams.weigh_ngrams, probes.weigh_ngrams, _SORT_WIDTHS),
    "count_ngrams": Primitive(ngrams.count_ngrams, probes.count_ngrams, (128,)),
    "lcs": Primitive(lcs.lcs, probes.lcs, (1024, 4096, 8192, 8200)),
    "finish_overlap": Primitive(overlap.finish_overlap, probes.finish_overlap, (40,)),
    "finish_padded": Primitive(padded.finish_padded, probes.finish_padded, (40,)),
    "score_short": Primitive(padded.score_short, probes.score_short, (32, 128)),
    "add_up": Primitive(sums.add_up, probes.add_up, (70,)),
    "inform_ngrams": Primitive(ngrams.inform_ngrams, probes.inform_ngrams, (128,)),
    "union_hits": Primitive(union.union_hits, probes.union_hits, (40,)),
    "align": Primitive(alignment.align, probes.align, (40,)),
    "measure_spelling": Primitive(spelling.measure_spelling, probes.measure_spelling, (600,)),
    "spell": Primitive(spelling.spell, probes.spell, (600,)),
    "split_words": Primitive(words.split_words, probes.split_words, (600,)),
    "number_sentences": Primitive(sentences.number_sentences, probes.number_sentences, (600,)),
    "token_losses": Primitive(loss.token_losses, probes.token_losses, (0, 1, 2), 2e-5),
    "tally_losses": Primitive(sums.tally_losses, probes.tally_losses, (600,)),
    "best_cosines": Primitive(cosine.best_cosines, probes.best_cosines, (0, 1, 2, 4, 5), 1e-5),
}

# Each module has `refusal(device)`, and a function named after each primitive that it implements.
_MODULES = {"triton": "tgmetrics_gpu.ops.gpu", "numba": "tgmetrics_gpu.ops.cpu"}
_INSTALL = {"triton": "`pip install triton`", "numba": "`pip install numba` (the `cpu` extra)"}
_FASTEST = {"cuda": "triton", "cpu": "numba"}

_passed: set[tuple[str, torch.device, int]] = set()
_failed: set[tuple[str, torch.device]] = set()
_warned: set[tuple[str, torch.device]] = set()


def backend_name(backend: str | None) -> str:
    """Check a `backend` option. None means `TGMETRICS_BACKEND`, or else `auto`."""
    if backend is None:
        return _checks.choice("TGMETRICS_BACKEND", os.environ.get("TGMETRICS_BACKEND") or "auto", BACKENDS)
    return _checks.choice("backend", backend, BACKENDS)


@functools.cache
def fastest_backend(device: torch.device) -> str:
    """The back end that `auto` tries first on the device."""
    name = _FASTEST.get(device.type)
    return name if name is not None and importlib.util.find_spec(name) is not None else "torch"


def uses_triton(backend: str, device: torch.device) -> bool:
    return (fastest_backend(device) if backend == "auto" else backend) == "triton"


def backend_in_use(backend: str | None, device: torch.device) -> str:
    """The back end that has been doing the work on the device, for people to read."""
    name = backend_name(backend)
    if name != "auto":
        return name
    failed = sorted(primitive for primitive, where in _failed if where == device)
    return fastest_backend(device) + (f" (torch for {', '.join(failed)})" if failed else "")


@functools.cache
def load_backend(backend: str, device: torch.device) -> ModuleType | None:
    """A named back end's module (None for torch). Raises if it cannot run on the device."""
    if backend == "torch":
        return None
    try:
        module = importlib.import_module(_MODULES[backend])
    except ImportError as error:
        raise ImportError(
            f"`backend={backend!r}` cannot be imported ({error}). "
            f"Install it with {_INSTALL[backend]}, or pass `backend='auto'`."
        ) from error
    if reason := module.refusal(device):
        raise ValueError(f"`backend={backend!r}` cannot score inputs on {device}: {reason}. Pass `backend='auto'`.")
    return module


def kernel_of(primitive: str, backend: str, device: torch.device) -> Callable[..., Any] | None:
    return getattr(load_backend(backend, device), primitive, None)


def dispatch(primitive: str, backend: str, device: torch.device, width: int, *args: Any) -> Any:
    """Run a primitive on rows of up to `width` tokens.

    A named back end runs or raises; where it has no version of the primitive, the twin runs. `auto`
    first compares the kernel with its twin, once for each specialisation and device. If they differ,
    or the kernel cannot be built, it warns and uses the twin from then on.
    """
    twin = PRIMITIVES[primitive].twin
    if backend != "auto":
        kernel = kernel_of(primitive, backend, device)
        return _run(twin, "torch", args) if kernel is None else _run(kernel, backend, args)

    backend = fastest_backend(device)
    if (primitive, device) not in _failed:
        try:
            kernel = kernel_of(primitive, backend, device)
            if kernel is not None and _trusted(primitive, kernel, device, PRIMITIVES[primitive].width_class(width)):
                return _run(kernel, backend, args)
        except Exception as error:
            if isinstance(error, torch.OutOfMemoryError | MemoryError) or _says_out_of_memory(error):
                raise
            _give_up(primitive, backend, device, error)
    return _run(twin, "torch", args)


def _run(function: Callable[..., Any], backend: str, args: tuple[Any, ...]) -> Any:
    # numba walks each row to its own length. The others pad.
    if backend != "numba" and isinstance(args[0], Pairs):
        return in_pieces(lambda piece: function(piece, *args[1:]), args[0])
    return function(*args)


def _says_out_of_memory(error: Exception) -> bool:
    """Drivers and PyTorch's CPU allocator report it as a plain RuntimeError."""
    return any(words in str(error).lower() for words in ("out of memory", "can't allocate memory"))


def capturing(device: torch.device) -> bool:
    """Whether a CUDA graph is being recorded, during which nothing may be read back."""
    return device.type == "cuda" and torch.cuda.is_current_stream_capturing()


def _trusted(primitive: str, kernel: Callable[..., Any], device: torch.device, width: int) -> bool:
    if (primitive, device, width) not in _passed:
        if capturing(device):
            return False
        compare_with_twin(primitive, kernel, device, width)
        _passed.add((primitive, device, width))
    return True


def _give_up(primitive: str, backend: str, device: torch.device, error: Exception) -> None:
    # A missing compiler fails every kernel alike, so only the first failure on a device is reported.
    _failed.add((primitive, device))
    if (backend, device) not in _warned:
        _warned.add((backend, device))
        warn(
            f"The {backend} kernel `{primitive}` failed on {device}, so PyTorch does its work: the same values, "
            f"more slowly. `tgmetrics selfcheck` checks every kernel. {type(error).__name__}: {error}",
            BackendWarning,
        )


class KernelMismatchError(RuntimeError):
    """A kernel's result differs from its twin's."""


def compare_with_twin(primitive: str, kernel: Callable[..., Any], device: torch.device, width: int) -> None:
    """Run `kernel` on the device and the twin on the CPU, and raise unless they agree: integers exactly."""
    twin, probe, _, tolerance = PRIMITIVES[primitive]
    # Each gets arguments of its own, since some primitives write to theirs.
    for args, twin_args in zip(probe(width), probe(width), strict=True):
        result = kernel(*(arg.to(device) if hasattr(arg, "to") else arg for arg in args))
        with torch.autocast("cpu", enabled=False), torch.device("cpu"):
            wanted = twin(*twin_args)
        if not (_close(result, wanted, tolerance) if tolerance else plain(result) == plain(wanted)):
            raise KernelMismatchError(f"it differs from its PyTorch twin on probe {width}")


def _close(result: Any, wanted: Any, tolerance: float) -> bool:
    if isinstance(wanted, Tensor):
        return result.shape == wanted.shape and torch.allclose(result.cpu(), wanted, rtol=0, atol=tolerance)
    return all(_close(*parts, tolerance) for parts in zip(result, wanted, strict=True))


def plain(result: Any) -> Any:
    """What a primitive's result defines, as Python lists."""
    if isinstance(result, words.Split):
        spelled = result.spans is not None and result.spell(result.rows().slots())
        return plain(result.rows()), result.reports.tolist(), spelled
    if isinstance(result, Rows):
        return result.lengths.tolist(), result.compact().tokens.tolist()
    return result.tolist() if isinstance(result, Tensor) else [plain(part) for part in result]
