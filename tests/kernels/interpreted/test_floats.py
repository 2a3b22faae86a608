import pytest
import torch

from tests.ops import float_properties
from tgmetrics_gpu.functional import bert_score_from_embeddings
from tgmetrics_gpu.ops.runtime.probes import FLOATS

pytestmark = [pytest.mark.parametrize("dtype", FLOATS, ids=str), pytest.mark.filterwarnings("ignore::RuntimeWarning")]


@pytest.mark.parametrize("layout", ["plain", "sliced", "transposed"])
def test_token_losses(engine, dtype, layout):
    for vocabulary in (1, 3, 8, 17, 2049, 4103):
        float_properties.check_losses(engine, dtype, vocabulary, layout)


def test_odd_logits(engine, dtype):
    float_properties.check_odd_logits(engine, dtype)


def test_probabilities(engine, dtype):
    if dtype == torch.float32:
        float_properties.check_ordinary_logits(engine, dtype, 5)
    else:
        float_properties.check_probabilities(engine, dtype, 3 if dtype == torch.float16 else 517)


def test_greedy_matching(engine, dtype):
    for sizes in [(1, 1, 3), (63, 65, 32), (64, 64, 65), (129, 7, 16), (129, 131, 40)]:
        float_properties.check_greedy(engine, dtype, *sizes)


def test_shared_references(engine, dtype):
    float_properties.check_shared_references(engine, dtype, 129 if dtype == torch.float16 else 9)


@pytest.mark.parametrize("side", [0, 1])
def test_a_nan_embedding_is_not_lost_in_a_maximum(engine, dtype, side):
    for length, value in ((70, torch.nan), (130, torch.nan), (130, torch.inf)):
        batch = torch.ones(2, 1, length, 4, dtype=dtype)
        batch[side, 0, 2, 1] = value
        with pytest.raises(ValueError, match="NaN"):
            bert_score_from_embeddings(*batch, backend="triton")
