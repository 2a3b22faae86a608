"""Trainer and Lightning log what sacrebleu gives for all rows decoded once, alone and on two ranks."""

import pytest

from tests.helpers import need, python, succeeds
from tests.integrations import column_runs, lightning_runs, rank_worker, sft_runs, speech_runs, trainer_runs
from tests.integrations.common import run_example

RUNS = [*trainer_runs.RUNS, *sft_runs.RUNS, *column_runs.RUNS, *speech_runs.RUNS, *lightning_runs.RUNS]


@pytest.mark.parametrize("run", RUNS, ids=lambda run: run.__name__)
def test_alone(run, tmp_path):
    run(tmp_path)


def test_on_two_ranks(tmp_path):
    need("accelerate"), need("lightning")
    (passed := tmp_path / "passed").mkdir()
    launch = ("-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2", "-m", rank_worker.__name__)
    succeeds(python(*launch, passed, cwd=tmp_path, env={"CUDA_VISIBLE_DEVICES": ""}))
    expected = {f"{run.__name__} {rank}" for run in rank_worker.RUNS for rank in range(2)}
    assert {path.name for path in passed.iterdir()} == expected


def test_self_critical_training_raises_cider():
    program = run_example("self_critical")
    assert program["after"] > program["before"] > 1
