"""One rank of a torchrun launch. It does every run in turn, since imports cost more than runs do."""

import ast
import contextlib
import importlib
import io
import math
import os
import sys
import warnings
from pathlib import Path

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

import tgmetrics_gpu as tg
from tests.integrations import column_runs, common, lightning_runs, sft_runs, speech_runs, trainer_runs
from tests.integrations.common import assert_logged
from tgmetrics_gpu.integrations import TrainerMetrics, reward_function


def rewards_are_local(folder):
    """A collective on one rank would never return, or would spoil the next run's."""
    if dist.get_rank() == 1:
        reward = reward_function(tg.ROUGEScore(output="rouge1_recall", dist_sync_on_step=True), reference_column="to")
        assert reward(completions=["a b"], to=["a b c d"]) == [0.5]


def generation_with_a_sharded_model(folder):
    """Of three batches, one rank has a single one. FSDP2 needs it in every forward pass all the same."""
    model, rows = common.trained("decoder"), trainer_runs.conversations(9)
    trainer, mesh = trainer_runs.make(folder, model, kind="Trainer"), init_device_mesh("cpu", (2,))
    for module in (model.transformer.h[0], model):
        fully_shard(module, mesh=mesh)
    TrainerMetrics(trainer_runs.text_metrics(), generate=sft_runs.NEW_TOKENS).attach(trainer)
    assert_logged(trainer.evaluate(rows), sft_runs.by_hand(9, **sft_runs.NEW_TOKENS), "eval_")


def tensor_parallel_example(folder):
    """The two ranks hold the same rows, and then other rows. Either way each token counts once."""
    common.toy()
    program = importlib.import_module("tensor_parallel")
    head, rows = program.head_and_rows()
    _, hidden, labels = rows.tensors
    expected = {"perplexity": torch.nn.functional.cross_entropy(head(hidden).mT, labels).exp().item()}
    for shape in ((1, 2), (2, 1)):
        metric = program.validate(init_device_mesh("cpu", shape, mesh_dim_names=("dp", "tp")))
        assert_logged({"perplexity": metric.compute()}, expected, "")
        assert metric.details()["tokens"] == (labels >= 0).sum()


def ddp_example(folder):
    """The steps' perplexities are those of the model's own losses. The program ends the process group."""
    rank = dist.get_rank()
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        program = common.run_example("ddp_training")
    expected = common.scores_of(program["model"], program["validation"].dataset)
    assert_logged(program["scores"], {"bleu": expected["bleu"]}, "")
    steps = [ast.literal_eval(line) for line in printed.getvalue().splitlines() if "step" in line]
    assert len(steps) == (60 if rank == 0 else 0)
    for step in steps:
        assert_logged(step, {"perplexity": math.exp(step["loss"])}, "")


# On several ranks, `column_runs` does what these do.
COVERED = (trainer_runs.seq2seq_example, trainer_runs.perplexity_beside_generation)
RUNS = [
    *(run for run in trainer_runs.RUNS if run not in COVERED),
    *sft_runs.RUNS,
    *column_runs.RUNS,
    *speech_runs.RUNS,
    rewards_are_local,
    *[generation_with_a_sharded_model] * hasattr(torch.cpu.Stream, "record_event"),  # FSDP2 needs it on the CPU.
    tensor_parallel_example,
    *lightning_runs.RUNS,
    ddp_example,
]

if __name__ == "__main__":
    warnings.simplefilter("error", tg.ScoreWarning)
    for run in RUNS:
        run(Path.cwd() / run.__name__)
        Path(sys.argv[1], f"{run.__name__} {os.environ['RANK']}").touch()
