"""The warnings of `core/flags.py` whose advice names arguments that a sweep lacks, in a sweep's terms."""

from collections.abc import Iterator

import numpy as np

from tgmetrics_gpu.core.flags import count_rows
from tgmetrics_gpu.kernels import constants as bits

_AFTER_EOS = "had real tokens after the EOS, which were not scored. Cut any prompt off before saving, or pass --pad-id."
_OF_SYSTEM = {
    bits.PRED_CUT: "{rows} " + _AFTER_EOS,
    bits.NO_ANSWER: (
        "{rows} had no --answer-after marker, and counted as empty. Generation may have stopped before the answer. "
        "If the marker is a special token, keep it when you decode, or save ids and pass --tokenizer."
    ),
}
_OF_REFERENCES = {
    bits.TARGET_CUT: "{rows} " + _AFTER_EOS,
    bits.UNKNOWN_IN_TARGET: (
        "{rows} had the tokenizer's unknown token, or an id past its vocabulary, so part of a reference was lost. "
        "Give the references as text, and check that the ids come from this tokenizer."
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
