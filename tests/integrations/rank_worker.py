"""One rank of a torchrun launch. It does every run in turn, since imports cost more than runs do."""

import ast
import contextlib
import io
import math
import os
import sys
import warnings
from pathlib import Path

import torch.distributed as dist

import tgmetrics_gpu as tg
from tests.integrations import common, lightning_runs, trainer_runs
from tests.integrations.common import assert_logged
from tgmetrics_gpu.integrations import reward_function


def rewards_are_local(folder):
    """A collective on one rank would never return, or would spoil the next run's."""
    if dist.get_rank() == 1:
        reward = reward_function(tg.ROUGEScore(output="rouge1_recall", dist_sync_on_step=True), reference_column="to")
        assert reward(completions=["a b"], to=["a b c d"]) == [0.5]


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


RUNS = [*trainer_runs.RUNS, rewards_are_local, *lightning_runs.RUNS, ddp_example]

if __name__ == "__main__":
    warnings.simplefilter("error", tg.ScoreWarning)
    for run in RUNS:
        run(Path.cwd() / run.__name__)
        Path(sys.argv[1], f"{run.__name__} {os.environ['RANK']}").touch()
