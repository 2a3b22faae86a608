"""DTensors and FSDP2 work, or get an error that says what to pass."""

import contextlib
import copy
import functools

import pytest
import torch
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor, init_device_mesh

import tgmetrics_gpu as tg
from tests.cases import tiny_encoder
from tests.helpers import plain
from tests.metrics.pair.common import (
    RANK,
    bleu,
    check,
    sharded,
)
from tgmetrics_gpu.ops.runtime import dispatch


def tensors():
    generator = torch.Generator().manual_seed(0)
    floats = [torch.randn(shape, generator=generator) for shape in ((4, 6, 8), (5, 8), (5,))]
    return torch.randint(1, 5, (4, 6), generator=generator), *floats


@check
def replicated_dtensors_work():
    mesh, (ids, hidden, weight, bias) = init_device_mesh("cpu", (2,)), tensors()

    def scores(wrap):
        rows = {"sample_ids": wrap(torch.arange(4)), "sample_mask": wrap(torch.arange(4) > 0)}
        masks = {"pred_mask": wrap((ids > 1).float()), "target_mask": wrap(ids < 4)}
        metric = tg.Perplexity(shift=True, sync_on_compute=False)
        metric.update_from_hidden(wrap(hidden), wrap(weight), wrap(ids), bias=wrap(bias), **rows)
        results = [
            metric.compute(),
            tg.functional.bleu(wrap(ids), wrap(ids), prompt_length=wrap(torch.tensor(1)), n_gram=1, **masks, **rows),
            tg.functional.rouge([wrap(row) for row in ids], [wrap(ids[:2])] * 4, pad_id=0),
            tg.functional.perplexity(wrap(hidden), wrap(ids), shift=True, attention_mask=wrap(ids > 0), **rows),
            tg.functional.bert_score_from_embeddings(wrap(hidden), wrap(-hidden), pred_weights=wrap(ids), **masks),
        ]
        return list(map(plain, results))

    def pending(tensor):
        if not tensor.ndim:
            return tensor
        return distribute_tensor(tensor, mesh, [Shard(0)]).redistribute(mesh, [Replicate()], async_op=True).to_local()

    assert scores(lambda tensor: DTensor.from_local(tensor, mesh, [Replicate()])) == scores(lambda tensor: tensor)
    assert scores(pending) == scores(lambda tensor: tensor)


@check
def other_dtensors_are_refused_and_no_kernel_is_turned_off():
    mesh, (ids, hidden, weight, _) = init_device_mesh("cpu", (2,)), tensors()
    metric, partial = tg.Perplexity(shift=True), functools.partial(DTensor.from_local, device_mesh=mesh)
    for call, message in [
        (lambda: metric(distribute_tensor(hidden, mesh, [Shard(2)]), ids), r"Pass `preds.full_tensor\(\)`"),
        (lambda: metric(partial(hidden, placements=[Partial()]), ids), r"Pass `preds.full_tensor\(\)`"),
        (lambda: bleu()(ids, distribute_tensor(ids, mesh, [Shard(0)])), r"Pass `target.to_local\(\)`"),
        (lambda: metric.update_from_hidden(hidden, partial(weight, placements=[Partial()]), ids), "`weight` is a"),
    ]:
        with pytest.raises(TypeError, match=message):
            call()
    assert not metric.update_count
    assert "torch for" not in dispatch.backend_in_use("auto", torch.device("cpu"))


@check
def fsdp2_output_layer_and_a_metric_inside():
    class Head(torch.nn.Linear):
        def forward(self, hidden, labels):
            self.metric.update(logits := super().forward(hidden), labels)
            return logits

    ids, hidden, weight, bias = tensors()
    head, own = Head(8, 5), slice(2 * RANK, 2 * RANK + 2)
    head.load_state_dict({"weight": weight, "bias": bias})
    head.metric, metric = tg.Perplexity(shift=True), tg.Perplexity(shift=True)
    sharded(head)
    wanted = pytest.approx(tg.functional.perplexity(hidden @ weight.T + bias, ids, shift=True).item(), rel=1e-6)
    assert isinstance(head.weight, DTensor)
    metric.update_from_hidden(hidden[own], head.weight, ids[own], bias=head.bias)
    with pytest.raises(ValueError, match="a label for each") if RANK else contextlib.nullcontext():
        metric.update_from_hidden(hidden[:0], head.weight, ids[:RANK], bias=head.bias)
    with pytest.raises(ValueError, match=r"uneven numbers of batches, call `weight.full_tensor\(\)` once"):
        metric.compute() if RANK else metric.update_from_hidden(hidden, head.weight, ids)
    assert metric.compute().item() == wanted
    if hasattr(torch.cpu.Stream, "record_event"):  # Without it, FSDP2 runs a model only on a GPU.
        head(hidden[own], ids[own]).sum().backward()
        assert head.metric.compute().item() == wanted


@check
def a_sharded_encoder_is_refused():
    for shard_layers in (False, True):
        options = copy.deepcopy(tiny_encoder())
        metric, model = tg.BERTScore(**options), options["model"]
        sharded(model.encoder.layer[0] if shard_layers else torch.nn.Sequential(model))
        with pytest.raises(ValueError, match="`model` is sharded.*`model_name_or_path`"):
            metric.update(["the cat"], ["the cat"])
        with pytest.raises(ValueError, match="`model` is sharded"):
            tg.functional.bert_score(["the cat"], ["the cat"], **options)
