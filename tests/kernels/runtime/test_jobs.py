"""Scratch memory follows ordinary text, and still holds the longest row that could occur."""

import pytest
import torch

from tests.kernels.checks.compiler import launches
from tests.kernels.checks.events import empty
from tgmetrics_gpu import ops
from tgmetrics_gpu.kernels.runtime import jobs
from tgmetrics_gpu.ops.alignment.stages import Stages, Tokens
from tgmetrics_gpu.ops.runtime.rows import Pairs, Rows

CALLS = {
    "n-grams": lambda pairs: ops.match_ngrams("triton", pairs, 1, 6, True),
    "classes": lambda pairs: ops.match_classes("triton", pairs),
    "lcs": lambda pairs: ops.lcs_lengths("triton", pairs),
    "edits": lambda pairs: ops.count_edits("triton", pairs),
    "stages": lambda pairs: ops.align("triton", pairs, Stages((Tokens(empty(9), empty(9)),), None)),
    "union": lambda pairs: ops.union_hits("triton", pairs, empty(9), empty(9)),
}


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize(("rows", "tokens", "most_mib"), [(32, 128, 5), (32, 1024, 14)])
def test_scratch_for_words_whose_width_is_that_of_the_longest_token_repeated(monkeypatch, name, rows, tokens, most_mib):
    sizes, new_buffer = [], jobs.new_buffer

    def watched(like, size, dtype):
        sizes.append(size * torch.iinfo(dtype).bits // 8)
        return new_buffer(like, size, dtype=dtype)

    monkeypatch.setattr(jobs, "new_buffer", watched)
    sides = (Rows(empty(9), empty(*shape), empty(*shape), 128 * tokens, None, tokens) for shape in ([rows], [rows, 1]))
    with launches() as seen:
        CALLS[name](Pairs(*sides))
    assert len(seen) == len(sizes) == 1
    # The union keeps a bit for every eighth of a strip's cells, which for the longest rows takes 16 MiB.
    assert sizes[0] <= (most_mib + 8 * (name == "union" and tokens > 128)) * 2**20
