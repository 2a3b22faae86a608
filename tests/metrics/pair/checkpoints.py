"""Saving and resuming on two ranks gives the exact total, or is refused."""

import copy
import functools
import pickle
import re

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
import torchmetrics
from torch.distributed.checkpoint.state_dict import StateDictOptions, get_model_state_dict, set_model_state_dict
from torch.nn.parallel import DistributedDataParallel

import tgmetrics_gpu as tg
from tests.helpers import ROOT, need, plain
from tests.metrics.pair.common import (
    EMPTY,
    FOLDER,
    KINDS,
    RANK,
    RIGHT,
    WRONG,
    Model,
    bleu,
    check,
    finishes_exactly,
    halfway,
    sharded,
    total,
)
from tgmetrics_gpu.metrics.origin import UNKNOWN


def loaded(kind, state, **options):
    model = Model(kind, [9], **options)
    model.load_state_dict(state)
    return model


def from_rank(rank, value):
    dist.broadcast_object_list(values := [value], rank)
    return values[0]


def is_refused(model):
    with pytest.raises(tg.ScoreError, match=r"does not hold each rank's rows once.*sync_context"):
        model.metric.compute()


def documented(name):
    """The names that the block of `docs/guides/ranks.md` with this function defines."""
    blocks = re.findall(r"(?ms)^```python\n(.*?)^```", (ROOT / "docs/guides/ranks.md").read_text())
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
def one_ranks_state_on_all_is_refused():
    for kind in KINDS:
        model = loaded(kind, from_rank(0, halfway(kind).state_dict()))
        is_refused(model)
        is_refused(loaded(kind, model.feed([5 + RANK]).state_dict()))
        with pytest.raises(tg.ScoreError, match="each rank's rows once"), model.metric.sync_context():
            pass
        model.metric.reset()
        assert model.feed(range(RANK, 7, 2)).score() == total(kind)
    is_refused(from_rank(0, halfway("sums")))
    state = halfway("sums").state_dict()
    is_refused(Model() if RANK else loaded("sums", state))
    local = loaded("sums", from_rank(0, state), sync_on_compute=False)
    is_refused(local) if RANK else local.score()


@check
def a_rank_without_data_is_refused_unless_it_was_reset():
    model = Model("sums", [0][:RANK])
    is_refused(loaded("sums", from_rank(0, model.state_dict())).feed([1]))
    is_refused(from_rank(0, model))
    unused = from_rank(0, bleu())  # A pickle of a metric that was never used passes on only its options.
    assert unused(*RIGHT).item() == unused.compute().item() == 1
    model.metric.reset()
    finishes_exactly(from_rank(0, copy.deepcopy(model)).feed(range(RANK, 5, 2)))
    resumed = loaded("sums", from_rank(0, model.state_dict()))
    finishes_exactly(loaded("sums", from_rank(0, resumed.state_dict())).feed(range(RANK, 5, 2)))
    model.metric.update(*[EMPTY, RIGHT][RANK])
    is_refused(loaded("sums", from_rank(0, model.state_dict())))


@check
def an_outdated_state_on_one_rank_is_refused_on_all():
    metric = tg.BLEUScore()
    if RANK:
        metric.load_state_dict(torch.load(ROOT / "tests/samples/release-0.1-outdated/state-dicts.pt")["bleu-chinese"])
    with pytest.raises(tg.ScoreError, match="earlier release"):
        metric.compute()
    metric.persistent(True)
    with metric.sync_context():
        state = metric.state_dict()
    metric.load_state_dict(state)
    with pytest.raises(tg.ScoreError, match="earlier release"):
        metric.compute()


@check
def state_of_the_release_or_of_one_process():
    for kind in KINDS:
        state = torch.load(FOLDER / f"plain-{kind}.pt", weights_only=True)
        is_refused(loaded(kind, state))
        finishes_exactly(Model(kind) if RANK else loaded(kind, state))
        finishes_exactly(loaded(kind, torch.load(FOLDER / f"synced-{kind}.pt", weights_only=True)))
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("tgmetrics_gpu.metrics.base.own_share", lambda group: UNKNOWN)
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
    for kind in KINDS:
        model = halfway(kind)
        with tg.synced(model):
            state = model.state_dict()
            dcp.save({"model": model}, checkpoint_id=FOLDER / f"total-{kind}")
        finishes_exactly(model)
        model = loaded(kind, from_rank(0, state))
        finishes_exactly(loaded(kind, model.state_dict()))
        with tg.synced(model.feed([5][RANK:])):
            again = model.state_dict()
        assert loaded(kind, again).feed([6][RANK:]).score() == total(kind)
        dcp.load({"model": (model := Model(kind, [9]))}, checkpoint_id=FOLDER / f"total-{kind}")
        finishes_exactly(model)
    is_refused(loaded("cider", state) if RANK else Model("cider", [5, 6]))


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
def distributed_checkpoint_without_sync_loads_and_is_refused():
    for kind in KINDS:
        model, resumed = halfway(kind), Model(kind)
        dcp.save({"model": model}, checkpoint_id=FOLDER / f"share-{kind}")
        dcp.load({"model": resumed}, checkpoint_id=FOLDER / f"share-{kind}")
        assert resumed.weight.equal(from_rank(0, resumed.weight))
        is_refused(resumed)


@check
def a_right_row_on_one_rank_and_a_wrong_one_on_the_other():
    def model():
        members = {"bleu": bleu(), "same": bleu(), "rouge": tg.ROUGEScore(pad_id=0, output="rouge1_recall")}
        (collection := torchmetrics.MetricCollection(members)).persistent(True)
        return collection

    saved, resumed = model(), model()
    for _ in range(2):
        saved.update(*[RIGHT, WRONG][RANK])
    dcp.save({"model": saved}, checkpoint_id=FOLDER / "collection-share")
    with tg.synced(saved):
        dcp.save({"model": saved}, checkpoint_id=FOLDER / "collection-total")

    dcp.load({"model": resumed}, checkpoint_id=FOLDER / "collection-share")
    for member in resumed.values():
        with pytest.raises(tg.ScoreError, match="each rank's rows once"):
            member.compute()
    for each in (resumed, saved):
        dcp.load({"model": each}, checkpoint_id=FOLDER / "collection-total")
        assert plain(each.compute()) == dict.fromkeys(saved, 0.5)
        for _ in range(2):
            each.update(*RIGHT)
        assert plain(each.compute()) == dict.fromkeys(saved, 0.75)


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
                finishes_exactly(resumed) if is_synced or not options.broadcast_from_rank0 else is_refused(resumed)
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
    hook["tg"] = tg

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
        (finishes_exactly if saves_total else is_refused)(module.model)
