"""A pickle names nothing internal, and an old one opens whatever has become of the internals that it names."""

import io
import json
import pickle

import pytest
import torch

import tgmetrics_gpu as tg
from tests.helpers import need, need_wordnet, plain, python, succeeds
from tests.stored import release_0_1 as release
from tests.stored.release_0_1 import BATCHES, CURRENT, METRICS, PICKLED_SINCE_0_2, PREDS, REFS, REWARDS, SAMPLES, go_on
from tgmetrics_gpu.core.signature import scorer_digest
from tgmetrics_gpu.stored import old_names

FOLDER = SAMPLES / "pickles-v2"
PUBLIC = {f"{package.__name__}.{name}" for package in (tg, tg.integrations) for name in package.__all__}


@pytest.fixture(autouse=True, scope="module")
def _tools():
    need_wordnet(), need("transformers")


class Unpickler(pickle.Unpickler):
    """It lists the package's names that it looks up. With `only_bags`, no internal class of today's serves."""

    def __init__(self, data, only_bags=False):
        super().__init__(io.BytesIO(data))
        self.names, self.only_bags = set(), only_bags

    def persistent_load(self, name):
        return release.encoder()[name]

    def find_class(self, module, name):
        package, _, inner = module.partition(".")
        if package == "tgmetrics_gpu":
            self.names.add(f"{module}.{name}")
            if self.only_bags:
                return old_names.look_up(inner, name)
        return super().find_class(module, name)


def sample(name, folder=FOLDER):
    return (folder / "pickles" / f"{name}.pkl").read_bytes()


def assert_goes_on(metric, name, folder):
    wanted = json.loads((folder / "results.json").read_text())["metrics"][name]
    for key, found in go_on(metric, BATCHES[METRICS[name][1]]()).items():
        assert found == pytest.approx(wanted[key], rel=1e-5 if "bertscore" in name else 1e-6), key


def test_what_is_pickled_today_names_only_public_classes():
    paths = [path for folder in (FOLDER, CURRENT) for path in (folder / "pickles").iterdir()]
    for path in paths:
        unpickler = Unpickler(release.dumps(release.loads(path.read_bytes())))
        unpickler.load()
        assert set() < unpickler.names <= PUBLIC, path


@pytest.mark.parametrize("name", PICKLED_SINCE_0_2)
def test_a_sample_of_the_current_format_opens(name):
    assert_goes_on(release.loads(sample(name)), name, FOLDER)


def test_samples_of_rewards_a_table_and_trainer_metrics_open():
    for name, wanted in json.loads((FOLDER / "results.json").read_text())["rewards"].items():
        reward = release.loads(sample(f"reward-{name}"))
        assert reward.__name__ == wanted["name"]
        assert release.call_reward(reward, REWARDS[name][2]) == pytest.approx(wanted["values"])
    assert release.loads(sample("table")).digest == release.table("words").digest
    assert release.loads(sample("trainer-metrics")).names == ("b",)


@pytest.mark.parametrize("name", METRICS)
def test_an_old_pickle_needs_none_of_todays_internals(name):
    metric = Unpickler(sample(name, CURRENT), only_bags=True).load()
    assert_goes_on(metric, name, CURRENT)
    if name not in ("collection", "squad"):
        assert scorer_digest(metric.scorer) == scorer_digest(METRICS[name][0]().scorer)


@pytest.mark.parametrize(
    "path", ["pickles-v1/reward.pkl", "pickles-v1/cider-table.pkl", "release-0.1/pickles/bleu.pkl"]
)
def test_an_old_pickle_opens_before_anything_is_imported(path):
    succeeds(python("-c", f"import pickle; assert callable(pickle.load(open({str(SAMPLES / path)!r}, 'rb')))"))


def test_an_old_pickle_that_would_be_rebuilt_otherwise_is_refused():
    with pytest.raises(ValueError, match="other settings than the bleu.*tok:none"):
        release.loads(sample("bleu-intl", CURRENT).replace(b"intl", b"none"))


def test_a_pickle_of_a_newer_release_or_another_revision_is_refused(monkeypatch):
    metric = tg.CHRFScore()
    metric.update(PREDS, REFS)
    data = pickle.dumps(metric)
    monkeypatch.setattr(type(metric.scorer), "revision", 7)
    with pytest.raises(tg.ScoreError, match="earlier release"):
        pickle.loads(data).compute()
    monkeypatch.setattr("tgmetrics_gpu.metrics.pickled.VERSION", 0)
    with pytest.raises(ValueError, match="newer release"):
        pickle.loads(data)


def test_options_are_pickled_as_they_were_given():
    eos = [2]
    metric = tg.BLEUScore(eos_id=eos, ignore_ids=(id for id in (7, 8)))
    eos.append(3)
    assert pickle.loads(pickle.dumps(metric)).signature == metric.signature


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.filler = "um "
        self.metric = tg.WordErrorRate(normalize=self.without_fillers)

    def without_fillers(self, text):
        return text.replace(self.filler, "")


def test_an_option_may_be_a_method_of_the_model_that_holds_the_metric():
    (model := Model()).metric.update(["um no"], ["yes"])
    metric = pickle.loads(pickle.dumps(model)).metric
    assert (metric(["um yes"], ["yes"]).item(), metric.compute().item()) == (0, 0.5)


def test_bert_score_takes_the_values_that_an_old_pickle_has_for_idf_and_the_baseline():
    fitted = tg.BERTScore(num_layers=1, idf=release.FIRST_REFS, **release.encoder())
    weights = fitted.scorer._weights[torch.device("cpu")]
    rescaled = tg.BERTScore(num_layers=1, idf=weights, rescale_with_baseline=(0.5,) * 3, **release.encoder())
    wanted = {key: 2 * value - 1 for key, value in plain(fitted(PREDS, REFS)).items()}
    assert plain(rescaled(PREDS, REFS)) == pytest.approx(wanted, abs=1e-6)
