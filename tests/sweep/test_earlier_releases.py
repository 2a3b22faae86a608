"""A result that an earlier release saved is reused only if this one would compute the same."""

import json
import math
import shutil

import pytest

import tgmetrics_gpu as tg
from tests import made_up
from tests.cases import tiny_encoder
from tests.helpers import need
from tests.stored import release_0_1 as release
from tests.sweep.samples import REF, A, rows_of, save
from tgmetrics_gpu import sweep
from tgmetrics_gpu.stored.states import earlier_digests
from tgmetrics_gpu.sweep.metrics import SweepMetric

SAMPLES = release.CURRENT.parent
CHINESE = ["\u4eca\u5929\u5929\u6c14\u5f88\u597d"] * 30


@pytest.mark.parametrize(
    ("samples", "name"),
    [("24f34b8-outdated", "bleu-chinese"), *(("release-0.1-outdated", name) for name in release.OUTDATED_SWEEPS)],
)
def test_a_wrong_result_is_scored_again_once(samples, name, tmp_path, monkeypatch):
    out = shutil.copytree(SAMPLES / samples / "saved" / name, tmp_path / "saved")
    monkeypatch.chdir(SAMPLES / samples)
    stored = json.loads((SAMPLES / samples / "results.json").read_text())["sweeps"][name]
    _, fresh = release.run_sweep(release.outdated_sweep(name), None)
    assert fresh != pytest.approx(stored)
    for reused in (False, True):
        (entry,), shown = release.run_sweep(release.outdated_sweep(name), out)
        assert (entry.reused, shown) == (reused, fresh)


@pytest.mark.parametrize("name", ["jsonl", "npy", "log-probs"])
def test_a_reused_result_has_today_s_signature(name, tmp_path, monkeypatch):
    out = shutil.copytree(release.CURRENT / "saved" / name, tmp_path / "saved")
    monkeypatch.chdir(release.CURRENT)
    ((reused,), _), ((fresh,), _) = (release.run_sweep(release.SWEEPS[name], folder) for folder in (out, None))
    assert (reused.reused, reused.signatures) == (True, fresh.signatures)
    assert all(signature.endswith(tg.__version__) for signature in reused.signatures.values())


@pytest.fixture
def after_upgrade(folder, monkeypatch):
    """Saves a result under release 0.1's key, where nothing was refused, and gives the entry of the same sweep."""

    def run(system, **options):
        with monkeypatch.context() as patch:
            patch.setattr("tgmetrics_gpu.sweep.metrics.scorer_digest", lambda scorer: earlier_digests(scorer)[0])
            patch.setattr("tgmetrics_gpu.sweep.metrics.reusable_digests", lambda scorer: [])
            patch.setattr(SweepMetric, "check", lambda *_: [])
            sweep.score({"x": system}, out="saved", resamples=2, **options)
        assert list(folder.glob("saved/*.npz"))
        return sweep.score({"x": system}, out="saved", resamples=2, **options)[0]

    return run


@pytest.mark.parametrize(("value", "reused"), [(-20.0, True), (-9999.0, False)])
def test_log_probabilities(value, reused, after_upgrade):
    entry = after_upgrade(save("x.jsonl", rows_of(logprobs=[[-1.0, -3.0], [value]])), metrics="perplexity")
    assert (entry.reused, math.isfinite(entry.scores["perplexity"])) == (reused, reused)


@pytest.mark.parametrize(
    ("texts", "references", "reused"),
    [(A, REF, True), ([f"<think>a</think>{text}" for text in A], REF, False), (A, CHINESE, False)],
    ids=["plain", "thought", "Chinese"],
)
def test_ids_are_judged_by_their_text(texts, references, reused, after_upgrade):
    need("transformers")
    tokenizer = made_up.for_transformers(made_up.train_tokenizer("byte-level", REF, 280))
    tokenizer.add_special_tokens({"additional_special_tokens": ["<think>", "</think>"]})
    preds, target = (tokenizer(side, padding=True, return_tensors="np").input_ids for side in (texts, references))
    assert after_upgrade(preds, reference_rows=target, tokenizer=tokenizer).reused == reused


@pytest.mark.parametrize(("reference", "reused"), [([5, 6], True), ([4, 9, 5, 6], False)])
def test_a_marker_in_bare_ids(reference, reused, after_upgrade):
    entry = after_upgrade([[3, 9, 5, 7]], reference_rows=[reference], metrics="wer", answer_after=9, pad_id=None)
    assert (entry.reused, entry.scores) == (reused, {"wer": 0.5})


def test_text_that_the_encoder_cannot_read(after_upgrade):
    model, tokenizer, layers = tiny_encoder().values()
    model.save_pretrained("model"), tokenizer.save_pretrained("model")
    options = {"bert_score": {"model_name_or_path": "model", "num_layers": layers}}
    entry = after_upgrade(A, reference_rows=CHINESE, metrics=options)
    assert not entry.reused
    assert "--set bert_score.lang" in entry.error
