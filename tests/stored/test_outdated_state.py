"""State that today's code would score differently opens, and is refused until `reset()`."""

import json
import pickle

import pytest
import torch

import tgmetrics_gpu as tg
from tests.stored.release_0_1 import FIRST_REFS, OUTDATED_METRICS, SAMPLES, THOUGHTS, go_on
from tgmetrics_gpu.core.signature import scorer_digest

OUTDATED = [("release-0.1-outdated", name) for name in OUTDATED_METRICS if name != "cer-spaced-chinese"]
OUTDATED.append(("24f34b8-outdated", "bleu-chinese"))
TOOLS_RULES = {"bleu": "13a", "meteor": "13a", "wer": "none", "rouge": "rouge", "squad": "squad", "cider": "ptb"}


def saved_state(folder, name):
    return torch.load(SAMPLES / folder / "state-dicts.pt", weights_only=True)[name]


def assert_refused(metric):
    with pytest.raises(tg.ScoreError, match=r"earlier release.*`answer_after=False`.*`reset\(\)`"):
        metric.compute()


@pytest.mark.parametrize(("folder", "name"), OUTDATED)
def test_it_is_refused_through_merges_and_saves_until_reset(folder, name):
    make, batch = OUTDATED_METRICS[name]
    loaded, merged, saved_again, fresh = (make() for _ in range(4))
    loaded.load_state_dict(saved_state(folder, name))
    loaded.update(*batch)
    loaded.persistent(True)
    merged.merge_state(saved_state(folder, name))
    saved_again.load_state_dict(loaded.state_dict())
    fresh.merge_state(loaded)
    for metric in (loaded, merged, saved_again, fresh):
        assert_refused(metric)
    loaded.reset()
    torch.testing.assert_close(loaded(THOUGHTS, FIRST_REFS), loaded.compute())


@pytest.mark.filterwarnings("ignore:.*other contents")  # The saved rows have flags that are no longer set.
@pytest.mark.parametrize(("folder", "name"), [each for each in OUTDATED if "marker" not in each[1]])
def test_it_goes_on_under_the_tools_rule_with_thoughts_left_in(folder, name):
    make, batch = OUTDATED_METRICS[name]
    default = make()
    table = {"table": default.scorer.table} if "table" in name else {}
    metric = type(default)(tokenize=TOOLS_RULES[name.partition("-")[0]], answer_after=False, **table)
    metric.load_state_dict(saved_state(folder, name))
    wanted = json.loads((SAMPLES / folder / "results.json").read_text())["metrics"][name]
    for key, found in go_on(metric, batch).items():
        assert found == pytest.approx(wanted[key]), key


def test_todays_state_is_not_taken_for_that_of_another_word_rule():
    """Both have the same keys, so only the label tells them apart."""
    named, default = tg.BLEUScore(tokenize="13a"), tg.BLEUScore()
    named.persistent(True)
    named.update(*OUTDATED_METRICS["bleu-chinese"][1])
    with pytest.warns(tg.ScoreWarning, match="other settings"), pytest.raises(RuntimeError, match="Unexpected key"):
        default.load_state_dict(named.state_dict())


@pytest.mark.parametrize(("folder", "name"), [each for each in OUTDATED if each[1] != "squad-numbers"])
def test_a_pickle_opens_as_a_default_metric_and_is_refused_until_reset(folder, name):
    metric = pickle.loads((SAMPLES / folder / "pickles" / f"{name}.pkl").read_bytes())
    assert_refused(metric)
    assert_refused(pickle.loads(pickle.dumps(metric)))
    metric.reset()
    assert metric.signature == OUTDATED_METRICS[name][0]().signature
    assert scorer_digest(metric.scorer) == scorer_digest(OUTDATED_METRICS[name][0]().scorer)


def test_a_pickle_of_squad_with_rows_goes_on_under_the_official_rule():
    metric = pickle.loads((SAMPLES / "release-0.1-outdated" / "pickles" / "squad-numbers.pkl").read_bytes())
    assert "|tok:squad|" in metric.signature
    assert metric.compute()["exact_match"] == 1  # It takes -12 and 1.2 for 12.
