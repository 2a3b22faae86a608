"""What the first release stored must still open.

The files in `tests/samples` are never rewritten: a new format version adds its own.
"""

import json
import re

import numpy as np
import pytest
import torch

import tgmetrics_gpu as tg
from tests.helpers import plain
from tests.stored.first_release import PICKLED, SAMPLES, STORED, TEXTS, dumps, fed, go_on, loads


@pytest.mark.parametrize("name", STORED)
def test_state_of_version_1(name):
    with np.load(SAMPLES / "state-v1.npz") as archive:
        state = {key.partition(".")[2]: torch.from_numpy(archive[key]) for key in archive if key.startswith(f"{name}.")}
    resumed = STORED[name][0]()
    resumed.load_state_dict(state)
    resumed.update(*STORED[name][1], sample_ids=[7, 8])
    assert len(state) == 2
    assert plain(resumed.compute()) == pytest.approx(plain(fed(name).compute()))


@pytest.mark.parametrize("name", PICKLED)
def test_a_released_pickle_opens_and_goes_on(name):
    wanted = json.loads((SAMPLES / "pickles-v1" / "results.json").read_text())[name]
    metric = loads((SAMPLES / "pickles-v1" / f"{name}.pkl").read_bytes())
    for each in (loads(dumps(metric)), metric):
        found = go_on(each, PICKLED[name][1])
        if "bertscore" in name:  # The tiny encoder cannot read these texts, so a call now gives NaN.
            assert np.isnan(list(found.pop("step").values())).all()
        for key in found.keys() & {"stored", "step", "total"}:
            assert found.pop(key) == pytest.approx(wanted[key], rel=1e-5 if "bertscore" in name else 1e-6)
        found["signature"] = re.sub(r"custom\[\w+\]", "custom", found["signature"])  # It now hashes `token_classes`.
        assert found == {key: wanted[key] for key in ("signature", "updates", "state")}


@pytest.mark.parametrize("name", PICKLED)
def test_a_new_metric_has_the_released_keys(name):
    """`torch.distributed.checkpoint` reads only the keys that the model to resume has."""
    metric = PICKLED[name][0]()
    metric.persistent(True)
    assert list(metric.state_dict()) == json.loads((SAMPLES / "pickles-v1" / "results.json").read_text())[name]["state"]


def test_every_released_class_has_a_pickle():
    classes = {type(loads((SAMPLES / "pickles-v1" / f"{name}.pkl").read_bytes())).__name__ for name in PICKLED}
    released = json.loads((SAMPLES / "interface.json").read_text())
    assert classes == {name.split(".")[1] for name in released if name.endswith(".update")}


def test_a_released_reward_opens():
    reward = loads((SAMPLES / "pickles-v1" / "reward.pkl").read_bytes())
    assert reward(completions=["a cat", "a dog"], answer=["a cat sat down", None]) == [0.5, None]


def test_a_table_of_version_1():
    table = tg.NgramTable.load(SAMPLES / "table-v1.npz")
    assert (table.unit, table.rows, table.references) == ("ptb/lc", 2, 3)
    assert tg.functional.cider(*TEXTS, table=table).equal(tg.functional.cider(*TEXTS))


@pytest.mark.parametrize("name", PICKLED)
def test_state_under_the_released_digest_loads_and_merges(name):
    make, released = PICKLED[name][0], loads((SAMPLES / "pickles-v1" / f"{name}.pkl").read_bytes())
    released.persistent(True)
    wanted = plain(released.compute())
    for take_in, state in [
        ("load_state_dict", released.state_dict()),
        ("merge_state", released.metric_state),
        ("merge_state", released),
    ]:
        metric = make()
        getattr(metric, take_in)(state)
        assert plain(metric.compute()) == pytest.approx(wanted)
    released.reset()
    released.merge_state(metric)
    assert plain(released.compute()) == wanted
