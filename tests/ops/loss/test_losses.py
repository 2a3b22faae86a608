import itertools

import pytest
import torch

from tests.ops.loss import checks
from tgmetrics_gpu import ops
from tgmetrics_gpu.kernels.constants import MASK_AS_TARGET, SCORED
from tgmetrics_gpu.ops.runtime.probes import FLOATS

every_dtype = pytest.mark.parametrize("dtype", FLOATS, ids=str)


@every_dtype
@pytest.mark.parametrize("layout", ["plain", "sliced", "transposed"])
def test_token_losses_against_float64(engine, dtype, layout):
    for vocabulary in (1, 2, 7, 8, 9, 2047, 2048, 4097, 50_257):
        checks.check_losses(engine, dtype, vocabulary, layout, length=13)


@every_dtype
def test_odd_logits(engine, dtype):
    checks.check_odd_logits(engine, dtype)


@pytest.mark.parametrize("dtypes", [*itertools.product(FLOATS, repeat=2), (torch.float64, torch.float64)], ids=str)
def test_losses_from_hidden_states_against_float64(engine, dtypes):
    for sizes in [(6, 1, 3), (258, 1025, 72), (40, 3001, 768), (20, 1100, 4096)]:
        checks.check_hidden_losses(engine, dtypes, *sizes, softcaps=(None, 30.0, 1e5))


@pytest.mark.interpreted
@pytest.mark.parametrize("are_log_probs", [False, True])
def test_labels_of_0_and_1_are_taken_for_a_mask_only_beside_log_probabilities(engine, are_log_probs):
    labels = torch.tensor([[0, 1, 1, 0, 1, 1, 1, 0]], device=engine.device)
    flags, _ = ops.sum_losses(engine.backend, 0.0 * labels, labels, None, 2, 0, are_log_probs, None)
    assert flags.tolist() == [1 << SCORED | are_log_probs << MASK_AS_TARGET]
