"""The warnings of `core/flags.py` whose advice names arguments that a sweep lacks, in a sweep's terms."""

from collections.abc import Iterator

import numpy as np

from tgmetrics_gpu.core.flags import count_rows
from tgmetrics_gpu.kernels import constants as bits

_AFTER_EOS = "had real tokens after the EOS, which were not scored. Cut any prompt off before saving, or pass --pad-id."
_OF_SYSTEM = {
    bits.PRED_CUT: "{rows} " + _AFTER_EOS,
    bits.LOST_LETTERS: (
        "{rows} had letters outside a-z, which the `rouge` rule drops. A reference of those alone is absent. "
        "Pass --tokenize unicode to score them, or --tokenize char for a script without spaces, such as Thai."
    ),
    bits.NO_ANSWER: (
        "{rows} had no --answer-after marker, and counted as empty. Generation may have stopped before the answer. "
        "If the marker is a special token, keep it when you decode, or save ids and pass --tokenizer."
    ),
    bits.PRED_REASONING: (
        "{rows} had a reasoning tag such as </think> that the references lack, so the thought was scored as part of "
        "the answer. Pass --answer-after with the tag that ends the thought, as in --answer-after '</think>'."
    ),
}
_OF_REFERENCES = {
    bits.MARKER_IN_TARGET: (
        "{rows} had the --answer-after marker in a reference too. References are not cut, so their thoughts were "
        "scored as part of the answer. Give only what follows the marker."
    ),
    bits.TARGET_CUT: "{rows} " + _AFTER_EOS,
    bits.UNKNOWN_IN_TARGET: (
        "{rows} had the tokenizer's unknown token, or an id past its vocabulary, so part of a reference was lost. "
        "Give the references as text, and check that the ids come from this tokenizer."
    ),
    bits.UNSPACED: (
        "{rows} had a reference in a script without spaces, such as Chinese, Japanese or Thai, and the word rule took "
        "whole clauses for words. Pass --tokenize zh for Chinese, or --tokenize char for any such script."
    ),
}


def without_counts(sums: np.ndarray) -> np.ndarray:
    """A metric's sums, with no rows counted for the flags that `find` reports."""
    sums = sums.copy()
    sums[[*_OF_SYSTEM, *_OF_REFERENCES]] = 0
    return sums


def find(sums: np.ndarray, system: str, references: str) -> Iterator[tuple[str, str]]:
    """Each warning, after the name of the file that it concerns."""
    for path, messages in ((system, _OF_SYSTEM), (references, _OF_REFERENCES)):
        for flag, message in messages.items():
            if sums[flag]:
                yield path, message.format(rows=count_rows(int(sums[flag])))
