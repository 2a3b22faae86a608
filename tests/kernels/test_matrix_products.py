"""The kernels that multiply matrices, at the sizes of real models: their events, and their machine code."""

import itertools
import re

import pytest
import torch

import tgmetrics_gpu as tg
from tgmetrics_gpu.ops.probes import FLOATS

pytest.importorskip("triton", reason="Triton has no wheel for this platform")
from benchmarks import counts
from tests.kernels.checks.compiler import META, assert_no_spills, launches


def empty(*shape, dtype=torch.int64):
    return torch.empty(shape, dtype=dtype, device=META)


def assert_tensor_cores(seen, name):
    assert_no_spills(seen)
    (launch,) = (launch for launch in seen if launch.name == name)
    code = launch.compiled.asm.get("amdgcn") or " ".join(launch.instructions())
    assert re.search(r"\b(HMMA|HGMMA|UTCHMMA|v_mfma)", code)
    assert re.search(r"LDG\S*\.128|load_dwordx4", code)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("length", [9, 128, 512])
def test_bert_score_takes_seven_events_and_its_wait(dtype, length):
    preds, target = empty(8, length, 768, dtype=dtype), empty(4, 3, length + 1, 768, dtype=dtype)
    extras = {
        "pred_mask": empty(8, length),
        "target_mask": empty(4, 3, length + 1, dtype=torch.bool),
        "pred_weights": empty(8, length, dtype=dtype),
        "target_weights": empty(4, 3, length + 1),
        "sample_mask": empty(4),
    }
    for options, baseline, reduction in itertools.product(({}, extras), (None, (0.8, 0.8, 0.8)), ("corpus", "none")):
        if baseline and reduction == "corpus":
            continue  # The formula runs on the host after the wait, which a meta tensor cannot show.
        options = {**options, "baseline": baseline, "reduction": reduction, "num_return_sequences": 2}
        counted = counts.count(
            lambda: tg.functional.bert_score_from_embeddings(preds, target, backend="triton", **options)
        )
        assert counts.events(counted) <= (7 if baseline else 6)


@pytest.mark.parametrize("size", [768, 1024])
@pytest.mark.parametrize(("dtype", "length"), [(torch.float32, 512), (torch.float16, 64), (torch.bfloat16, 512)])
def test_cosines_on_the_tensor_cores_of_an_h100(dtype, length, size):
    vectors, mask = empty(2, length, size, dtype=dtype), empty(2, length)
    with launches("sm_90") as seen:
        tg.functional.bert_score_from_embeddings(vectors, vectors, pred_mask=mask, target_mask=mask, backend="triton")
    assert_tensor_cores(seen, "_cosine_kernel")
