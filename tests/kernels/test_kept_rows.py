"""What an update that keeps rows asks of a GPU. `interpreted/test_kept_rows.py` covers `compute`."""

import pytest
import torch

import tgmetrics_gpu as tg
from tests.kernels.checks.compiler import launches
from tests.kernels.checks.events import count, events
from tests.routes import META, ROUTES, as_in_training
from tgmetrics_gpu.ops.runtime import transfers


@pytest.mark.parametrize("shape", [(32, 128), (256, 1024)])
@pytest.mark.parametrize("make", [tg.CIDErScore, tg.NISTScore])
def test_an_update_without_a_table_takes_three_launches_and_one_more_for_sample_ids(make, shape):
    route, metric = ROUTES["CIDEr with a table on ids, 32x128"]._replace(shape=shape), make(pad_id=0, backend="triton")
    batch, options = as_in_training(route, *route.batch())
    ids = torch.empty(shape[0] // 4, dtype=torch.int64, device=META)
    assert events(count(lambda: metric.update(*route.batch()))) == 3
    assert events(count(lambda: metric.update(*batch, **options, sample_ids=ids))) == 4


def test_a_tokenizers_words_are_kept_without_their_buffers(monkeypatch):
    route = ROUTES["BLEU with a byte-level tokenizer, 32x128"]
    metric = tg.CIDErScore(backend="triton", **route.options())
    found = count(lambda: metric.update(*route.batch()))
    assert (found["Triton launches"], found["PyTorch operations"], found["waits"]) == (6, 3, 1)
    metric.reset()
    monkeypatch.setattr(transfers, "read_back", lambda sizes: torch.tensor([[700], [900]]))
    with launches():
        metric.update(*route.batch())
    _, records = metric.metric_state.values()
    assert [len(record) for record in records] == [5 + 32 * 7 + 700 + 900]
