"""Edit distance by bit-parallel words (Myers 1999; Hyyrö 2003).

Down a column of the table of distances, each cell differs from the one above by 1, 0 or -1. So a column is two bit
vectors over one text: where it rises, and where it falls. The first column rises everywhere. One token of the other
advances it, word by word. The *carry* between two words is the horizontal difference at their border: 0 for a rise,
which is what enters the first word, 1 for none, and 3 for a fall.

`lcs.py` has the kernel that takes these steps.
"""

import triton
import triton.language as tl


@triton.jit
def advance(column: tl.tuple, equal: tl.tensor, carry: tl.tensor) -> tl.tuple:
    """A word of the next column, and the carry out of it. All have one unsigned dtype, of 32 or 64 bits."""
    rises, falls = column
    top: tl.constexpr = equal.dtype.primitive_bitwidth - 1
    ones = tl.full([], (2 << top) - 1, equal.dtype)
    vertical, equal = equal | falls, equal | (carry >> 1)
    horizontal = (((equal & rises) + rises) ^ rises) | equal
    # Where the table falls from the last column to this one, and where it does not rise.
    down, not_up = rises & horizontal, (horizontal | rises) & (falls ^ ones)
    carry_out = (not_up >> top) | ((down >> top) << 1)
    down, not_up = (down << 1) | (carry >> 1), (not_up << 1) | (carry & 1)
    return (down | (not_up & (vertical ^ ones)), vertical & (not_up ^ ones)), carry_out
