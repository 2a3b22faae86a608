"""What a step reads if it scores every pair of a pool. Its rows are the pairs, in the order of `[S, K, R]`."""

from typing import NamedTuple

from tgmetrics_gpu.ops.rowwise.steps import Int, Int32Matrix, Row, Step, Vector, read


class PairMatches(NamedTuple):
    """Such a step's counts are one of these, or a tuple of them."""

    matches: Int32Matrix
    """`[orders, pairs]`."""
    lengths: Vector
    """Of the S * K candidates."""
    ref_lengths: Vector
    """Of the S * R references."""
    candidates: int
    references: int


@Step
def indices_of_pair(pairs: PairMatches, row: Row) -> tuple[Int, Int, Int]:
    """Those of the pair, of its candidate and of its reference."""
    candidate = row // pairs.references
    return row, candidate, row + (candidate // pairs.candidates - candidate) * pairs.references


@Step
def read_pair(pairs: PairMatches, row: Row) -> tuple[Int, Int, Int]:
    """The pair's column in `matches`, and the lengths of its candidate and of its reference."""
    pair, candidate, reference = indices_of_pair(pairs, row)
    return pair, read(pairs.lengths, candidate), read(pairs.ref_lengths, reference)
