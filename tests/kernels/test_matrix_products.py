"""The kernels that multiply matrices, at the sizes of real models: their events, and their machine code."""

import functools
import itertools
import re

import pytest
import torch

import tgmetrics_gpu as tg
from tests.kernels.checks.compiler import META, assert_no_spills, launches
from tests.kernels.checks.events import count, empty, events
from tests.kernels.checks.targets import for_target
from tgmetrics_gpu.kernels.loss.hidden import exceeds_tensor_memory
from tgmetrics_gpu.kernels.runtime.launch import Kernel
from tgmetrics_gpu.ops.runtime.probes import FLOATS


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
        options = {**options, "baseline": baseline, "reduction": reduction, "num_return_sequences": 2}
        call = functools.partial(tg.functional.bert_score_from_embeddings, preds, target, backend="triton", **options)
        assert events(count(call)) <= (7 if baseline and reduction == "none" else 6)


@pytest.mark.parametrize("size", [768, 1024])
@pytest.mark.parametrize(("dtype", "length"), [(torch.float32, 512), (torch.float16, 64), (torch.bfloat16, 512)])
def test_cosines_on_the_tensor_cores_of_an_h100(dtype, length, size):
    vectors, mask = empty(2, length, size, dtype=dtype), empty(2, length)
    with launches("sm_90") as seen:
        tg.functional.bert_score_from_embeddings(vectors, vectors, pred_mask=mask, target_mask=mask, backend="triton")
    assert_tensor_cores(seen, "_cosine_kernel")


def update_from_hidden(dtypes, tokens):
    """A step with the output layer of Llama 3, and every option."""
    metric, labels = tg.Perplexity(shift=True, backend="triton").to(META), empty(8, tokens // 8)
    hidden, weight = empty(8, tokens // 8 + 1, 4096, dtype=dtypes[0])[:, 1:], empty(128_256, 4096, dtype=dtypes[1])
    options = {"bias": empty(128_256, dtype=dtypes[1]), "logit_scale": 0.5, "softcap": 30.0, "attention_mask": labels}
    return lambda: metric.update_from_hidden(hidden, weight, labels, **options)


@pytest.mark.parametrize("dtypes", list(itertools.product(FLOATS, repeat=2)), ids=str)
def test_hidden_states_take_four_launches_and_two_more_for_each_further_slice(dtypes):
    for tokens, slices in ((8, 1), (2**15, 1), (2**17, 4)):
        counted = count(update_from_hidden(dtypes, tokens))
        assert (counted["Triton launches"], counted["PyTorch operations"]) == (2 + 2 * slices, 0)


def test_hidden_states_need_at_most_128_mib_at_once(monkeypatch):
    sizes, run = [], Kernel._launch

    def watched(self, grid, *args, **options):
        sizes.extend(arg.nbytes for arg in self.flatten(*args) if torch.is_tensor(arg) and arg.dtype == torch.float32)
        run(self, grid, *args, **options)

    monkeypatch.setattr(Kernel, "_launch", watched)
    with launches():
        update_from_hidden((torch.bfloat16, torch.bfloat16), 2**20)()
    assert max(sizes) == 2**27


@pytest.mark.parametrize(
    ("target", "dtypes"),
    [
        for_target("sm_90", (torch.bfloat16, torch.bfloat16)),
        for_target("sm_90", (torch.bfloat16, torch.float32)),
        for_target("sm_90", (torch.float32, torch.bfloat16)),
        for_target("sm_80", (torch.float16, torch.float32)),
        for_target("sm_100", (torch.float32, torch.float32)),
        for_target("gfx942", (torch.float32, torch.float16)),
    ],
    ids=str,
)
def test_logits_of_mixed_dtypes_come_from_the_tensor_cores(target, dtypes):
    with launches(target) as seen:
        update_from_hidden(dtypes, 64)()
        if exceeds_tensor_memory(*dtypes):
            assert "_logits_kernel" not in [launch.name for launch in seen]
            return
    assert_tensor_cores(seen, "_logits_kernel")
