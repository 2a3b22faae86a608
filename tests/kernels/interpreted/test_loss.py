import itertools

import numpy as np
import pytest
import torch
from triton.runtime.interpreter import InterpreterBuilder

from tests.kernels.checks.shortcuts import wrap
from tests.ops.loss import checks
from tgmetrics_gpu import ops
from tgmetrics_gpu.kernels.loss import hidden as kernels
from tgmetrics_gpu.ops.loss.hidden import OutputLayer
from tgmetrics_gpu.ops.runtime.probes import FLOATS


@pytest.mark.parametrize("layout", ["plain", "sliced", "transposed"])
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_token_losses(engine, dtype, layout):
    for vocabulary in (1, 3, 8, 17, 2049, 4103):
        checks.check_losses(engine, dtype, vocabulary, layout)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_odd_logits(engine, dtype):
    checks.check_odd_logits(engine, dtype)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_probabilities(engine, dtype):
    if dtype == torch.float32:
        checks.check_ordinary_logits(engine, dtype, 5)
    else:
        checks.check_probabilities(engine, dtype, 3 if dtype == torch.float16 else 517)


@pytest.mark.parametrize("dtypes", list(itertools.product(FLOATS, repeat=2)), ids=str)
def test_losses_against_float64(engine, dtypes):
    checks.check_hidden_losses(engine, dtypes, 12, 130, 40)


def test_long_vectors_and_a_wide_softcap(engine):
    checks.check_hidden_losses(engine, (torch.float16, torch.float16), 6, 50, 600, softcaps=[1e5])


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_odd_hidden_states(engine, dtype, monkeypatch):
    monkeypatch.setattr(kernels, "_MOST_PARTIALS", 12)
    checks.check_odd_hidden_states(engine, dtype, 257)


def test_slices_of_the_vocabulary_add_up(engine, monkeypatch):
    monkeypatch.setattr(kernels, "_MOST_PARTIALS", 2 * 130)
    checks.check_hidden_losses(engine, (torch.bfloat16, torch.bfloat16), 130, 600, 8, softcaps=[None])


def test_all_tokens_pass_a_few_tiles_of_the_weight_before_the_next_are_read(engine):
    """So the cache serves every read of an entry but the first. Tiles in which no token counts read nothing."""
    hidden, weight = torch.zeros(3, 128, 16, dtype=torch.float16), torch.zeros(1100, 16, dtype=torch.float16)
    target, reads = torch.tensor([[0], [-1], [0]]).repeat(1, 128), []

    def load(original, self, pointers, mask, *rest):
        entries = np.unique((pointers.data[mask.data].astype(np.int64) - weight.data_ptr()) // weight[0].nbytes)
        if len(entries) and 0 <= entries[0] < len(weight):
            reads.append((self.grid_idx[::-1], entries.tolist()))  # A GPU starts programs along the first axis.
        return original(self, pointers, mask, *rest)

    with wrap(InterpreterBuilder, "create_masked_load", load):
        ops.hidden_losses("triton", hidden, target, OutputLayer(weight, None, None, None))
    in_order = [entry for _, entries in sorted(reads) for entry in entries]
    assert in_order == [*range(1024), *range(1024), *range(1024, 1100), *range(1024, 1100)]
