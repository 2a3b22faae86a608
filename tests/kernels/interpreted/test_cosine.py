import pytest
import torch

from tests.ops.cosine import checks
from tgmetrics_gpu.functional import bert_score_from_embeddings
from tgmetrics_gpu.ops.runtime.probes import FLOATS

pytestmark = pytest.mark.parametrize("dtype", FLOATS, ids=str)


def test_greedy_matching(engine, dtype):
    for sizes in [(1, 1, 3), (63, 65, 32), (64, 64, 65), (129, 7, 16), (129, 131, 40)]:
        checks.check_greedy(engine, dtype, *sizes)


def test_shared_references(engine, dtype):
    checks.check_shared_references(engine, dtype, 129 if dtype == torch.float16 else 9)


@pytest.mark.parametrize("side", [0, 1])
def test_a_nan_embedding_is_not_lost_in_a_maximum(engine, dtype, side):
    for length, value in ((70, torch.nan), (130, torch.nan), (130, torch.inf)):
        batch = torch.ones(2, 1, length, 4, dtype=dtype)
        batch[side, 0, 2, 1] = value
        with pytest.raises(ValueError, match="NaN"):
            bert_score_from_embeddings(*batch, backend="triton")
