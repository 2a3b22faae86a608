"""What release 0.1.0 stored for ordinary English opens, and shows the values that it showed then."""

import json
import shutil
import string

import pytest
import torch
import torch.distributed.checkpoint as dcp

import tgmetrics_gpu as tg
from tests.helpers import need, need_wordnet, plain
from tests.stored import release_0_1 as release
from tests.stored.release_0_1 import BATCHES, CURRENT, METRICS, REWARDS, SWEEPS, TABLES, go_on

RESULTS = json.loads((CURRENT / "results.json").read_text())


@pytest.fixture(autouse=True, scope="module")
def _tools():
    need_wordnet(), need("transformers"), need("pyarrow")


def unpickled(name):
    return release.loads((CURRENT / "pickles" / f"{name}.pkl").read_bytes())


def assert_goes_on(metric, name):
    found = go_on(metric, BATCHES[METRICS[name][1]]())
    for key, wanted in RESULTS["metrics"][name].items():
        assert found[key] == pytest.approx(wanted, rel=1e-5 if "bertscore" in name else 1e-6), key


def test_every_class_of_the_release_has_samples():
    assert len({type(unpickled(name)) for name in release.CHECKPOINTED}) == 14


@pytest.mark.parametrize("name", METRICS)
def test_a_pickle_opens_and_can_be_pickled_again(name):
    metric = unpickled(name)
    assert_goes_on(release.loads(release.dumps(metric)), name)
    assert_goes_on(metric, name)


@pytest.mark.parametrize("name", METRICS)
def test_a_state_dict_loads(name):
    state, metric = torch.load(CURRENT / "state-dicts.pt", weights_only=True)[name], METRICS[name][0]()
    metric.persistent(True)
    # `torch.distributed.checkpoint` reads only the keys that the model to resume has.
    assert list(metric.state_dict()) == list(state)
    if name == "squad":  # Its sums do not show whether any answer was a number.
        metric = tg.SQuADScore(tokenize="squad")
    metric.load_state_dict(state)
    assert_goes_on(metric, name)


@pytest.mark.filterwarnings("ignore:torch.distributed is")
def test_a_distributed_checkpoint_of_two_ranks_loads():
    model = release.holder()
    dcp.load({"model": model}, checkpoint_id=CURRENT / "checkpoint")
    with pytest.raises(tg.ScoreError, match="earlier release"):
        model.pop("squad").compute()
    for name, metric in model.items():
        assert_goes_on(metric, name)


@pytest.mark.parametrize("name", [name for name in REWARDS if name != "extract-function"])
def test_a_reward_opens(name):
    reward, wanted = unpickled(f"reward-{name}"), RESULTS["rewards"][name]
    assert reward.__name__ == wanted["name"]
    assert release.call_reward(reward, REWARDS[name][2]) == pytest.approx(wanted["values"])


def test_a_reward_keeps_its_extract_function():
    """It is `str.title`. The release did not apply it to references, so these are ones that it leaves alone."""
    reward = unpickled("reward-extract-function")
    assert reward(completions=["the cat sat", "oh"], answer=["The Cat Sat", "Rain"]) == [1, 0]


@pytest.mark.parametrize(
    ("table", "name", "options"),
    [
        ("words", "cider-table", {}),
        ("13a", "nist-table", {}),
        ("normalized", "cider-table-normalize", {"normalize": string.capwords}),
        ("ids", "cider-table-ids", {"eos_id": 2}),
    ],
)
def test_a_table_scores_as_it_did_and_as_a_new_one_does(table, name, options):
    function = getattr(tg.functional, name.partition("-")[0])
    for each in (release.table(table), TABLES[table]()):
        found = function(*BATCHES[METRICS[name][1]](), table=each, **options)
        assert plain(found) == pytest.approx(RESULTS["metrics"][name]["stored"])


@pytest.mark.parametrize("name", SWEEPS)
def test_a_sweep_reuses_the_saved_results(name, tmp_path, monkeypatch):
    out = shutil.copytree(CURRENT / "saved" / name, tmp_path / "saved")
    before = {path: path.read_bytes() for path in out.iterdir()}
    monkeypatch.chdir(CURRENT)
    entries, shown = release.run_sweep(SWEEPS[name], out)
    after = {path: path.read_bytes() for path in out.iterdir()}
    # SQuAD's default rule has changed, so that one metric is scored again.
    assert [path.name.partition("-")[0] for path in after.keys() - before.keys()] == ["squad"] * (name == "text")
    assert before.items() <= after.items()
    assert all(entry.reused for entry in entries) or name == "text"
    assert shown == pytest.approx(RESULTS["sweeps"][name])
