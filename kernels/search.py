"""Looking for patterns in a row's decoded bytes: the marker before an answer, or reasoning tags.

This runs inside the kernels that decode. `ops/search.py` defines the search, and describes the table at `search_ptr`.
"""

import triton
import triton.language as tl

from tgmetrics_gpu.kernels import constants
from tgmetrics_gpu.kernels.characters import peek

_ERASED_BYTE = tl.constexpr(constants.ERASED_BYTE)


@triton.jit
def _find_pattern(
    bytes_ptr: tl.tensor, size: tl.tensor, pattern: tl.tuple, erases: tl.tensor, BLOCK: tl.constexpr
) -> tl.tensor:
    """Where the last occurrence ends, or 0. If `erases`, every occurrence is overwritten."""
    pattern_ptr, length = pattern
    end = 0
    base = 0
    while base < size:
        at = base + tl.arange(0, BLOCK)
        stop = tl.where(peek(bytes_ptr, at, size) == tl.load(pattern_ptr), at + length, 0)
        if tl.max(stop, 0) > 0:
            i = 1
            while i < length:
                stop = tl.where(peek(bytes_ptr, at + i, size) == tl.load(pattern_ptr + i), stop, 0)
                i += 1
            end = tl.maximum(end, tl.max(stop, 0))
            if erases:
                tl.debug_barrier()
                k = 0
                while k < length:
                    tl.store(bytes_ptr + at + k, _ERASED_BYTE, mask=stop > 0)
                    k += 1
                tl.debug_barrier()
        base += BLOCK
    return end


@triton.jit
def search_row(bytes_ptr: tl.tensor, size: tl.tensor, search_ptr: tl.tensor, BLOCK: tl.constexpr) -> tl.tuple:
    """Returns the row's flags, and 1 if it was cut to nothing for want of a marker. It ends with a barrier."""
    sought, count = tl.load(search_ptr), tl.load(search_ptr + 1)
    flag, cuts = tl.load(search_ptr + 2), tl.load(search_ptr + 3)
    tl.debug_barrier()
    end = 0
    place = 4
    nth = 0
    while nth < count:
        length = tl.load(search_ptr + place)
        found = _find_pattern(bytes_ptr, size, (search_ptr + place + 1, length), nth >= sought, BLOCK)
        end = tl.maximum(end, tl.where(nth < sought, found, 0))
        place += 1 + length
        nth += 1
    tl.debug_barrier()
    cut = tl.where(end > 0, end, size) * cuts
    base = 0
    while base < cut:
        at = base + tl.arange(0, BLOCK)
        tl.store(bytes_ptr + at, _ERASED_BYTE, mask=at < cut)
        base += BLOCK
    tl.debug_barrier()
    return tl.where((end > 0) != (cuts != 0), flag, 0), tl.where(end > 0, 0, cuts)
