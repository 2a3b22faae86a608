"""Real gloo processes give one process's bits on every rank."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from tests.cases import CASES
from tests.helpers import plain, python, succeeds
from tests.metrics import rank_worker


@pytest.mark.parametrize("world", [2, 3])
def test_every_rank_gets_the_result_of_one_process(world, tmp_path):
    with ThreadPoolExecutor(world) as pool:
        runs = pool.map(
            lambda rank: python("-m", "tests.metrics.rank_worker", rank, world, tmp_path / "store"), range(world)
        )
        results = [json.loads(succeeds(run).splitlines()[-1]) for run in runs]

    for case in CASES:
        alone = plain(case.call(*rank_worker.data(case)))
        with_ids = rank_worker.feed(case.make(), rank_worker.data(case), list(range(rank_worker.ROWS)), with_ids=True)
        wanted = {
            **dict.fromkeys(("uneven", "empty rank", "again", "sampler"), alone),
            "behind": rank_worker.behind(with_ids),
        }
        for scenario, expected in wanted.items():
            values = [result.pop(f"{case} {scenario}") for result in results]
            assert values == [values[0]] * world, (case, scenario)
            assert values[0] == case.close_to(expected), (case, scenario)

    for rank, result in enumerate(results):
        assert result.pop("warnings") == ["1 row had no reference"]
        assert result.pop("compared") == rank_worker.compared(*[range(rank_worker.ROWS)] * 2)
        assert result.pop("compared with other ids")
        assert result.pop("other settings")
        assert result.pop("other unit")
        assert result.pop("bad label")
        assert result.pop("losses for log-probabilities")
        assert result.pop("a rank without ids")
        assert result.pop("ranks without rows") == [5, 7]
        assert result.pop("other calls")
        own = [2 / 5, 2 / 3, 6 / 7][rank]
        assert result == pytest.approx(
            {
                "forward": [1, 0, 0][rank],
                "two right, one wrong": 2 / 3,
                "one rank went on": 1 / 2,
                "on step": 2 / 3,
                "sampler repeats": 1 / 3,
                "local": own,
                "group": own,
                "inside DDP": 2 / 3,
            }
        )


@pytest.mark.filterwarnings("ignore:torch.distributed is")
def test_checkpoints_collectives_and_dtensors_on_two_ranks(tmp_path):
    """The checks are in `pair/`. This process saves for the two to resume, and resumes what they saved."""
    from tests.metrics.pair.checkpoints import dcp, is_refused, loaded
    from tests.metrics.pair.common import KINDS, Model, total

    def run_rank(rank):
        return python("-m", "tests.metrics.pair", env={"PAIR_RANK": str(rank), "PAIR_FOLDER": str(tmp_path)})

    for kind in KINDS:
        model = Model(kind, range(5))
        torch.save(model.state_dict(), tmp_path / f"plain-{kind}.pt")
        with model.metric.sync_context():
            torch.save(model.state_dict(), tmp_path / f"synced-{kind}.pt")
    with ThreadPoolExecutor(2) as pool:
        runs = list(pool.map(run_rank, range(2)))
    assert not any(run.returncode for run in runs), "\n".join(run.stderr[-3000:] for run in runs)

    for kind in KINDS:
        dcp.load({"model": (model := Model(kind))}, checkpoint_id=tmp_path / f"total-{kind}")
        assert model.feed([5, 6]).score() == total(kind)
        dcp.load({"model": model}, checkpoint_id=tmp_path / f"share-{kind}")
        is_refused(model)
        is_refused(loaded(kind, model.state_dict()))
        with model.metric.sync_context():
            is_refused(loaded(kind, model.state_dict()))
