"""What each of two ranks checks in `test_ranks.py`: checkpoints, collectives that do not match, and DTensors."""

import contextlib
import copy
import datetime
import functools
import pickle
import re
import sys
import warnings
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
import torchmetrics
from torch.distributed.checkpoint.state_dict import StateDictOptions, get_model_state_dict, set_model_state_dict
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor, init_device_mesh
from torch.nn.parallel import DistributedDataParallel

import tgmetrics_gpu as tg
from tests.cases import tiny_encoder
from tests.helpers import ROOT, need, plain
from tgmetrics_gpu.metrics.loaded import UNKNOWN
from tgmetrics_gpu.ops import dispatch

RIGHT, WRONG, EMPTY = ([[1, 2]], [[1, 2]]), ([[3, 4]], [[1, 2]]), ([], [])
KINDS = "sums", "sample_ids", "cider"
RANK, FOLDER = 0, Path()
CHECKS = []


def check(function):
    CHECKS.append(function)
    return function


def bleu(**options):
    return tg.BLEUScore(n_gram=1, pad_id=0, **options)


class Model(torch.nn.Linear):
    def __init__(self, kind="sums", rows=(), **options):
        super().__init__(2, 2)
        self.kind, self.metric = kind, (tg.CIDErScore if kind == "cider" else bleu)(**options)
        self.metric.persistent(True)
        self.feed(rows)

    def feed(self, rows):
        for row in rows:
            batch = [[1, 2 + row, 9][: 1 + row % 3]], [[1, 2 + row % 2, 20 + row]]
            self.metric.update(*batch, sample_ids=[row] if self.kind == "sample_ids" else None)
        return self

    def score(self):
        return self.metric.compute().item()


@functools.cache
def total(kind, rows=7):
    return Model(kind, range(rows), sync_on_compute=False).score()


def halfway(kind, **options):
    """Rows 0 to 4, in uneven shares."""
    return Model(kind, [[0, 1, 2], [3, 4]][RANK], **options)


def finishes_exactly(model):
    assert model.feed([5 + RANK]).score() == total(model.kind)


def loaded(kind, state, **options):
    model = Model(kind, [9], **options)
    model.load_state_dict(state)
    return model


def from_rank(rank, value):
    dist.broadcast_object_list(values := [value], rank)
    return values[0]


def is_warned_of(model):
    with pytest.warns(tg.ScoreWarning, match=r"does not hold each rank's rows once.*sync_context"):
        model.metric.compute()


def documented(name):
    """The names that the block of `docs/distributed.md` with this function defines."""
    blocks = re.findall(r"(?ms)^```python\n(.*?)^```", (ROOT / "docs" / "distributed.md").read_text())
    exec(next(block for block in blocks if f"def {name}(" in block), names := {})
    return names


@check
def each_rank_loads_its_own_state():
    for kind in KINDS:
        model = loaded(kind, halfway(kind).state_dict())
        finishes_exactly(loaded(kind, model.state_dict()))
        finishes_exactly(pickle.loads(pickle.dumps(copy.deepcopy(halfway(kind)))))
    same, idle = Model("sums", [0]), Model("sums", [0][RANK:])
    assert [loaded("sums", model.state_dict()).score() for model in (same, idle)] == [total("sums", 1)] * 2


@check
def one_ranks_state_on_all_is_warned_of():
    for kind in KINDS:
        model = loaded(kind, from_rank(0, halfway(kind).state_dict()))
        is_warned_of(model)
        is_warned_of(loaded(kind, model.feed([5 + RANK]).state_dict()))
        with pytest.warns(tg.ScoreWarning, match="each rank's rows once"), model.metric.sync_context():
            pass
        model.metric.reset()
        assert model.feed(range(RANK, 7, 2)).score() == total(kind)
    is_warned_of(from_rank(0, halfway("sums")))
    state = halfway("sums").state_dict()
    is_warned_of(Model() if RANK else loaded("sums", state))
    local = loaded("sums", from_rank(0, state), sync_on_compute=False)
    is_warned_of(local) if RANK else local.score()
    finishes_exactly(loaded("sums", from_rank(0, Model().state_dict())).feed(range(RANK, 5, 2)))


@check
def state_of_the_release_or_of_one_process():
    for kind in KINDS:
        state = torch.load(FOLDER / f"plain-{kind}.pt", weights_only=True)
        is_warned_of(loaded(kind, state))
        finishes_exactly(Model(kind) if RANK else loaded(kind, state))
        finishes_exactly(loaded(kind, torch.load(FOLDER / f"synced-{kind}.pt", weights_only=True)))
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("tgmetrics_gpu.metrics.stored.own_share", lambda group: UNKNOWN)
            unlabelled = halfway(kind).state_dict()
        finishes_exactly(loaded(kind, unlabelled))


@check
def shares_are_merged_by_hand():
    dist.all_gather_object(states := [None, None], halfway("cider").metric.state_dict())
    model = Model("cider")
    for state in states if RANK else ():
        model.metric.merge_state(state)
    finishes_exactly(model)
    model = halfway("cider", sync_on_compute=False)
    model.metric.merge_state(states[1 - RANK])
    assert model.score() == total("cider", 5)

    model, spare = halfway("cider", sync_on_compute=False), Model("cider", [5, 6]).state_dict()
    with pytest.raises(ValueError, match="into a copy of the model, and pass that copy's metric"):
        model.metric.merge_state(spare)
    model.metric.merge_state(loaded("cider", spare).metric)
    model.metric.merge_state(states[1 - RANK])
    assert model.score() == total("cider")


@check
def the_documented_way_resumes_exactly():
    synced = documented("synced")["synced"]
    for kind in KINDS:
        model = halfway(kind)
        with synced(model):
            state = model.state_dict()
            dcp.save({"model": model}, checkpoint_id=FOLDER / f"total-{kind}")
        finishes_exactly(model)
        model = loaded(kind, from_rank(0, state))
        finishes_exactly(loaded(kind, model.state_dict()))
        with synced(model.feed([5][RANK:])):
            again = model.state_dict()
        assert loaded(kind, again).feed([6][RANK:]).score() == total(kind)
        dcp.load({"model": (model := Model(kind, [9]))}, checkpoint_id=FOLDER / f"total-{kind}")
        finishes_exactly(model)
    is_warned_of(loaded("cider", state) if RANK else Model("cider", [5, 6]))


@check
def a_module_that_was_pickled_while_synced_resumes_exactly():
    for kind in KINDS:
        with (model := halfway(kind)).metric.sync_context():
            copies = from_rank(0, pickle.loads(pickle.dumps(model))), copy.deepcopy(model)
        for resumed in copies:
            assert resumed.score() == total(kind, 5)
            resumed.metric.unsync()
            finishes_exactly(resumed)


@check
def distributed_checkpoint_without_sync_loads_and_warns():
    for kind in KINDS:
        model, resumed = halfway(kind), Model(kind)
        dcp.save({"model": model}, checkpoint_id=FOLDER / f"share-{kind}")
        dcp.load({"model": resumed}, checkpoint_id=FOLDER / f"share-{kind}")
        assert resumed.weight.equal(from_rank(0, resumed.weight))
        is_warned_of(resumed)


@check
def a_right_row_on_one_rank_and_a_wrong_one_on_the_other():
    def model():
        members = {"bleu": bleu(), "same": bleu(), "rouge": tg.ROUGEScore(pad_id=0, output="rouge1_recall")}
        (collection := torchmetrics.MetricCollection(members)).persistent(True)
        return collection

    saved, resumed = model(), model()
    for _ in range(2):  # From the second update on, "bleu" and "same" are a compute group.
        saved.update(*[RIGHT, WRONG][RANK])
    dcp.save({"model": saved}, checkpoint_id=FOLDER / "collection-share")
    with documented("synced")["synced"](saved):
        dcp.save({"model": saved}, checkpoint_id=FOLDER / "collection-total")

    dcp.load({"model": resumed}, checkpoint_id=FOLDER / "collection-share")
    with pytest.warns(tg.ScoreWarning, match="each rank's rows once") as caught:
        resumed.compute()
    assert len(caught) == 3
    for each in (resumed, saved):
        dcp.load({"model": each}, checkpoint_id=FOLDER / "collection-total")
        assert plain(each.compute()) == dict.fromkeys(saved, 0.5)
        for _ in range(2):
            each.update(*RIGHT)
        assert plain(each.compute()) == dict.fromkeys(saved, 0.75)


def sharded(model):
    return fully_shard(model, mesh=init_device_mesh("cpu", (2,)))


@check
def get_and_set_model_state_dict():
    every = [{}, {"full_state_dict": True}, {"full_state_dict": True, "broadcast_from_rank0": True}]
    for wrap in (
        lambda model: model,
        DistributedDataParallel,
        sharded,
        functools.partial(torch.compile, backend="eager"),
    ):
        for options in (StateDictOptions(**each) for each in every):
            for is_synced in (True, False):
                model, resumed = halfway("cider"), Model("cider", [9])
                with model.metric.sync_context(should_sync=is_synced):
                    state = get_model_state_dict(wrap(model), options=options)
                set_model_state_dict(
                    wrap(resumed), {} if RANK and options.broadcast_from_rank0 else state, options=options
                )
                finishes_exactly(resumed) if is_synced or not options.broadcast_from_rank0 else is_warned_of(resumed)
    model, options = halfway("sums"), StateDictOptions(full_state_dict=True)
    set_model_state_dict(model, torch.nn.Linear(2, 2).state_dict(), options=options)  # It has no metric state.
    finishes_exactly(model)


@check
def pytorchs_recipe_for_a_sharded_model():
    """The model to resume is made on the meta device, and the checkpoint is read into its `get_model_state_dict`."""
    for kind in KINDS:
        model = sharded(halfway(kind))
        with model.metric.sync_context():
            dcp.save(get_model_state_dict(model), checkpoint_id=FOLDER / f"sharded-{kind}")
        with torch.device("meta"):
            resumed = Model(kind)
        sharded(resumed).to_empty(device="cpu")
        dcp.load(state := get_model_state_dict(resumed), checkpoint_id=FOLDER / f"sharded-{kind}")
        set_model_state_dict(resumed, state)
        assert resumed.weight.full_tensor().equal(model.weight.full_tensor())
        finishes_exactly(resumed)


@check
def lightning_checkpoints():
    lightning, hook = need("lightning.pytorch"), documented("on_save_checkpoint")
    hook |= documented("synced")

    class Module(lightning.LightningModule):
        def __init__(self, saves_total):
            super().__init__()
            self.model, self.saves_total = Model("sample_ids"), saves_total

        def training_step(self, batch, index):
            self.model.feed([[[0, 1, 2], [3, 4]], [[], []]][self.global_step][RANK])
            return self.model(batch).sum()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

        def on_save_checkpoint(self, checkpoint):
            if self.saves_total:
                hook["on_save_checkpoint"](self, checkpoint)

    class Started(need("lightning.pytorch.plugins.environments").LightningEnvironment):
        creates_processes_externally = True

        def local_rank(self):
            return RANK

    def fit(module, steps, **options):
        quiet = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False)
        ranks = {"accelerator": "cpu", "devices": 2, "strategy": "ddp", "plugins": Started()}
        trainer = lightning.Trainer(max_steps=steps, **ranks, **quiet)
        trainer.fit(module, torch.utils.data.DataLoader(torch.ones(8, 2)), **options)
        return trainer

    for saves_total in (False, True):
        fit(Module(saves_total), 1).save_checkpoint(path := FOLDER / f"{saves_total}.ckpt")
        fit(module := Module(saves_total), 2, ckpt_path=path)
        (finishes_exactly if saves_total else is_warned_of)(module.model)


def refused(metric):
    with pytest.raises(ValueError, match="rows"):
        metric([[1], [2]], [[1]])


class OwnUpdate(tg.BLEUScore):
    def update(self, preds, target):
        super().update(preds, target)


@check
def collectives_that_do_not_belong_together_raise():
    for make in (bleu, functools.partial(OwnUpdate, n_gram=1)):
        metric = make(dist_sync_on_step=True)
        assert metric(*[RIGHT, WRONG][RANK]).item() == 0.5
        refused(metric) if RANK else None
        with pytest.raises(ValueError, match=r"is in .*(step.*compute|compute.*step).*an empty one"):
            metric.compute() if RANK else metric(*RIGHT)
        refused(metric) if RANK else None
        with pytest.raises(ValueError, match="different steps.*rank 1 went on after a refused batch"):
            metric(*RIGHT)
        with pytest.raises(ValueError, match=r"`sync\(\)`"):
            metric.sync() if RANK else metric.compute()
        assert metric.compute().item() == 0.5

    first, second = bleu(), bleu()
    first.update(*RIGHT), second.update(*WRONG)
    for metric in (second, first) if RANK else (first, second):
        with pytest.raises(ValueError, match="several metrics with the settings"):
            metric.compute()
    assert (first.compute().item(), second.compute().item()) == (1, 0)


@check
def ranks_that_rightly_differ_raise_nothing():
    metric = bleu(dist_sync_on_step=True)
    refused(metric)
    assert metric(*[RIGHT, EMPTY][RANK]).item() == 1
    refused(metric) if RANK else None
    assert metric(*[WRONG, EMPTY][RANK]).item() == 0
    if RANK:
        metric.update(*RIGHT), metric(*RIGHT, reduction="none")
    assert (metric(*WRONG).item(), metric.compute().item()) == (0, 0.5)

    for first in (0, 1):  # Each rank makes its metric by other code, and then they change places.
        metric = bleu() if first == RANK else copy.deepcopy(bleu())
        metric.update(*[RIGHT, WRONG][RANK])
        assert metric.compute().item() == 0.5
    by_name = {name: bleu() for name in ["ab", "ba"][RANK]}
    by_name["a"].update(*RIGHT), by_name["b"].update(*WRONG)
    assert [by_name[name].compute().item() for name in "ab"] == [1, 0]


@check
def a_rank_that_fails_in_its_share_stops_all():
    model = halfway("cider")
    with pytest.MonkeyPatch.context() as patch:
        if RANK:
            patch.setattr(model.metric.scorer, "score_pairs", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError) if RANK else pytest.raises(RuntimeError, match="Rank 1 could not score"):
            model.score()
    finishes_exactly(model)


@check
def each_rank_scores_its_share_of_kept_rows():
    preds = [[row % 5, row % 3, 7, row] for row in range(11)]
    target = [[[row % 5, row % 2, 7, other] for other in range(9 if row == 4 else 1)] for row in range(11)]
    own = [slice(0, 9), slice(8, None)][RANK]  # Row 8 is on both.
    for make in (tg.CIDErScore, tg.NISTScore):
        alone, metric, scored = make(sync_on_compute=False), make(), []
        alone.update(preds, target)
        metric.update(preds[own], target[own], sample_ids=list(range(11))[own])

        def counted(pairs, *rest, score=metric.scorer.score_pairs, scored=scored):
            scored.append(pairs.shape[0])
            return score(pairs, *rest)

        metric.scorer.score_pairs = counted
        assert metric.compute().item() == alone.compute().item() > 0
        assert sum(scored) == [6, 5][RANK]


@check
def a_rank_without_data_gets_the_signature():
    metric = bleu()
    metric.update(*[(["a"], ["a"]), EMPTY][RANK])
    with metric.sync_context():
        assert "unit:words" in metric.signature
    metric.compute()
    assert "unit:words" in metric.signature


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


if __name__ == "__main__":
    RANK, FOLDER = int(sys.argv[1]), Path(sys.argv[2])
    torch.set_num_threads(1)
    for category in (tg.ScoreWarning, tg.BackendWarning):
        warnings.simplefilter("error", category)
    limit = datetime.timedelta(seconds=240)
    dist.init_process_group("gloo", init_method=f"file://{FOLDER}/store", rank=RANK, world_size=2, timeout=limit)
    for each in CHECKS:
        with contextlib.suppress(pytest.skip.Exception):
            each()
    dist.barrier()
    dist.destroy_process_group()
