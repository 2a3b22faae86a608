"""torchmetrics' `Running` saves a metric's states by their names, without asking the metric."""

import pickle

import pytest
import torch

import tgmetrics_gpu as tg
from tests.stored.running_0_1 import CASES, FOLDER, fed, persistent

both_forms = pytest.mark.parametrize("form", ["state dict", "pickle"])


def of_the_release(name, form):
    if form == "pickle":
        return pickle.loads((FOLDER / "pickles.pkl").read_bytes())[name]
    running, state = persistent(CASES[name][0]()), torch.load(FOLDER / "state-dicts.pt", weights_only=True)[name]
    assert list(running.state_dict()) == list(state)
    running.load_state_dict(state)
    return running


def score(name):
    make, *rows = CASES[name]
    return make()(*rows).item()


@both_forms
@pytest.mark.parametrize("name", ["bleu", "cider"])
def test_a_window_of_the_release_opens_whole_and_moves_on(name, form):
    running, (_, preds, refs) = of_the_release(name, form), CASES[name]
    assert running.compute().item() == score(name) > 0
    running.update(preds[:1], refs[:1])
    assert running.compute().item() == score(name)


@both_forms
def test_a_window_that_would_score_differently_is_refused_until_it_has_moved_on(form):
    running, (_, preds, refs) = of_the_release("bleu-chinese", form), CASES["bleu-chinese"]
    for pred, ref in zip(preds, refs, strict=True):
        with pytest.raises(tg.ScoreError, match="earlier release"):
            running.compute()
        running.update([pred], [ref])
    assert running.compute().item() == score("bleu-chinese") > 0


def test_todays_window_is_taken_neither_for_the_releases_nor_for_that_of_another_word_rule():
    squad, resumed = persistent(tg.SQuADScore(output="f1")), persistent(tg.SQuADScore(output="f1"))
    squad.update(["12", "-12"], ["12", "12"])
    resumed.load_state_dict(squad.state_dict())
    assert resumed.compute().item() == 0.5
    named = persistent(tg.BLEUScore(tokenize="13a"))
    named.load_state_dict(fed("bleu-chinese").state_dict())
    with pytest.raises(ValueError, match="other settings"):
        named.compute()


def test_new_rows_of_an_unpickled_metric_are_not_taken_for_the_releases():
    metric, merged = pickle.loads((FOLDER.parent / "release-0.1/pickles/bleu.pkl").read_bytes()), tg.BLEUScore()
    metric.reset()
    metric.update(["Yes"], ["No"])  # In a state of the release, such sums are a sign of Chinese clauses.
    merged.merge_state(metric.metric_state)
    assert merged.compute().item() == 0
