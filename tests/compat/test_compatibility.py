"""What earlier releases stored must still open, and programs written against them must still run.

The files in `tests/samples` are never rewritten: a new format version adds its own.
"""

import inspect
import json

import numpy as np
import pytest
import torch

import tgmetrics_gpu as tg
from tests.compat.released_pickles import IDS, LOGITS, PICKLED, TEXTS, dumps, go_on, loads
from tests.helpers import ROOT, plain

SAMPLES = ROOT / "tests" / "samples"
STORED = {
    "bleu": (lambda: tg.BLEUScore(pad_id=0, eos_id=2), IDS),
    "rouge": (lambda: tg.ROUGEScore(rouge_keys=("rouge2", "rougeLsum")), TEXTS),
    "cider": (tg.CIDErScore, TEXTS),
    "cider-table": (lambda: tg.CIDErScore(table=tg.NgramTable.fit(TEXTS[1])), TEXTS),
    "nist": (tg.NISTScore, IDS),
    "meteor": (lambda: tg.METEORScore(stages="exact"), TEXTS),
    "chrf": (tg.CHRFScore, TEXTS),
    "q_score": (tg.QScore, TEXTS),
    "perplexity": (lambda: tg.Perplexity(shift=True), LOGITS),
}


def fed(name):
    """With sums, and with kept rows."""
    make, batch = STORED[name]
    metric = make()
    metric.update(*batch)
    metric.update(*batch, sample_ids=[7, 8])
    return metric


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
        for key in ("stored", "step", "total"):
            assert found.pop(key) == pytest.approx(wanted[key], rel=1e-5 if "bertscore" in name else 1e-6)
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


def test_the_released_way_to_add_a_metric(capsys):
    exec((SAMPLES / "new-metric-v1.txt").read_text(), names := {})
    assert capsys.readouterr().out == "tensor([3., 1.]) tensor(2.)\n"
    metric = names["LengthScore"](pad_id=0, sync_on_compute=False)
    metric.update(torch.tensor([[5, 0], [5, 6]]), [[5], [6]], sample_ids=[0, 1])
    assert (metric.compute().item(), metric.signature.split("|")[0]) == (1.5, "length")
    assert names["length"]([[5, 6, 7]], [[5]], prompt_length=1, ignore_ids=7).item() == 1


def test_a_table_of_version_1():
    table = tg.NgramTable.load(SAMPLES / "table-v1.npz")
    assert (table.unit, table.rows, table.references) == ("ptb/lc", 2, 3)
    assert tg.functional.cider(*TEXTS, table=table).equal(tg.functional.cider(*TEXTS))


def public_callables():
    """Each public function, class and method, with its parameters."""
    found = {}
    for module in (tg, tg.functional, tg.analysis, tg.integrations, tg.sweep):
        for name in module.__all__:
            value, prefix = getattr(module, name), f"{module.__name__}.{name}"
            if inspect.isfunction(value) or (inspect.isclass(value) and not issubclass(value, Exception)):
                found[prefix] = value
            for method in ("update", "update_from_hidden", "plot_pair", "fit", "save", "load", "attach"):
                if inspect.isclass(value) and hasattr(value, method):
                    found[f"{prefix}.{method}"] = getattr(value, method)
    del found["tgmetrics_gpu.NgramTable"]  # Made by `fit` and `load`.
    return {
        name: [
            f"{parameter.kind.name.lower()} {parameter.replace(annotation=parameter.empty)}"
            for parameter in inspect.signature(value).parameters.values()
        ]
        for name, value in found.items()
    }


def test_released_names_and_parameters_remain():
    now = public_callables()
    for name, parameters in json.loads((SAMPLES / "interface.json").read_text()).items():
        # BERTScore tells an unset language from English, so that it can refuse other scripts.
        parameters = [each.replace("lang='en'", "lang=None") for each in parameters]
        # One that was required may have gained a default.
        found = [required if (required := each.partition("=")[0]) in parameters else each for each in now[name]]
        assert [parameter for parameter in found if parameter in parameters] == parameters, name
        assert all("=" in parameter for parameter in found if parameter not in parameters), name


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
