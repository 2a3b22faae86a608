"""Intervals and p-values."""

import numpy as np
import pytest
import torch

import tgmetrics_gpu as tg
from tests.helpers import corpus, need
from tests.sweep.samples import REF, SYSTEMS, A, sentences, spoiled, write, write_records
from tgmetrics_gpu import ScoreWarning, sweep
from tgmetrics_gpu.core import resampling
from tgmetrics_gpu.core.formulas import Totals
from tgmetrics_gpu.core.scorer import apply_formula, score_rows

KEYS = {"bleu": "BLEU", "chrf": "chrF2"}


def compare_with_sacrebleu(systems, references, metrics):
    """Our and sacrebleu's half widths, and the p-values of our test and of its permutation test."""
    sacrebleu, significance = need("sacrebleu"), need("sacrebleu.significance")
    names = [write(f"system{at}.txt", lines) for at, lines in enumerate(systems)]
    paths = [write(f"reference{at}.txt", lines) for at, lines in enumerate(references)]
    entries = sweep.score(names, paths, metrics=metrics, baseline=names[0])
    peers = {name: getattr(sacrebleu, name.upper())(references=references) for name in metrics}
    named = list(zip(names, systems, strict=True))
    drawn, permuted = (significance.PairedTest(named, peers, None, kind, 1000)()[1] for kind in ("bs", "ar"))
    pairs = [(name, *pair) for name in metrics for pair in zip(entries, drawn[KEYS[name]], strict=True)]
    assert all(ours.intervals[name][0] < ours.scores[name] < ours.intervals[name][1] for name, ours, _ in pairs)
    widths = [(np.ptp(ours.intervals[name]) / 2, theirs.ci / 100) for name, ours, theirs in pairs]
    pairs = [(name, *pair) for name in metrics for pair in zip(entries[1:], permuted[KEYS[name]][1:], strict=True)]
    return np.array(widths).T, np.array([(ours.p_values[name], theirs.p_value) for name, ours, theirs in pairs]).T


def agree(ours, theirs):
    """Within three standard errors of the difference between two shares of 1,000 draws."""
    return (abs(ours - theirs) <= 3 * np.sqrt(2 * theirs * (1 - theirs) / 1000)).all()


def test_wmt22_agrees_with_sacrebleu(folder):
    corpora = [corpus(f"mt/wmt22.de-en.{name}.jsonl") for name in ("Online-A", "JDExploreAcademy", "LT22")]
    references = [list(column[:500]) for column in zip(*corpora[0][1], strict=True)]
    widths, p_values = compare_with_sacrebleu([each[0][:500] for each in corpora], references, ["bleu", "chrf"])
    # The draws are the same, so only float32's rounding is left.
    assert widths[0] == pytest.approx(widths[1], abs=1e-6)
    assert agree(*p_values)


def test_several_blocks_agree_with_sacrebleu_within_resampling_error(folder, monkeypatch):
    monkeypatch.setattr(resampling, "_BLOCK", 64)
    reference = sentences(300)
    # Easy rows first, so that fixed shares for the blocks would give intervals that are far too narrow.
    systems = [spoiled(reference[:150], 0.05, seed) + spoiled(reference[150:], 0.9, seed) for seed in range(4)]
    widths, p_values = compare_with_sacrebleu(systems, [reference], ["bleu"])
    # Three standard errors of the difference between two runs: a width's is 3% of it.
    assert widths[0] == pytest.approx(widths[1], rel=3 * 0.03 * 2**0.5)
    assert agree(*p_values)


def p_values_of_samples(names, rows, pairs, share_swapped):
    """BLEU's p-values for samples of two WMT22 systems' rows, of which a share has changed sides."""
    scorer, rng, found = tg.BLEUScore().scorer, np.random.default_rng(0), []
    batches = (scorer.reader.read(*corpus(f"mt/wmt22.de-en.{name}.jsonl"), {}, torch.device("cpu")) for name in names)
    both = torch.stack([score_rows(scorer, batch).statistics for batch in batches]).double()
    counts = torch.cat([torch.ones(1, rows), resampling.Draws(rows, 1000, 12345).counts(0, rows)]).double()
    for _ in range(pairs):
        sample = both[:, rng.choice(both.shape[1], rows, replace=False)]
        sample = torch.where(torch.from_numpy(rng.random((rows, 1)) < share_swapped), sample.flip(0), sample)
        totals = (Totals(sums.long(), torch.full((len(sums),), rows)) for sums in counts @ sample)
        found.append(resampling.p_value(*(apply_formula(scorer, each, False)[0].numpy() for each in totals), rows))
    return np.array(found)


@pytest.mark.parametrize("rows", [10, 300])
def test_one_pair_of_equal_systems_in_twenty_is_called_different(rows):
    assert 0.03 <= (p_values_of_samples(["Online-A", "JDExploreAcademy"], rows, 600, 0.5) < 0.05).mean() <= 0.07


def test_a_real_difference_is_found():
    assert (p_values_of_samples(["Online-A", "LT22"], 200, 20, 0) < 0.05).all()


@pytest.mark.parametrize("rows", [1, 2, 5])
def test_winning_all_of_a_few_rows_gets_the_p_value_of_a_sign_test(rows):
    systems = {"wrong": ["no"] * rows, "right": ["yes."] * rows}
    _, right = sweep.score(systems, reference_rows=["yes"] * rows, metrics="squad", baseline="wrong")
    assert right.p_values["f1"] == pytest.approx(need("scipy.stats").binomtest(rows, rows).pvalue)


def test_infinite_scores_do_not_differ():
    assert resampling.p_value(*np.full((2, 1001), np.inf), 100) == 1


def test_a_system_does_not_differ_from_itself(folder):
    entries = sweep.score([write("copy.txt", A), "b.txt"], "ref.txt", metrics=["bleu", "cider"], baseline="a.txt")
    baseline, copy, better = entries
    assert (baseline.system, baseline.is_baseline) == ("a.txt", True)
    assert baseline.p_values == copy.p_values == {"bleu": 1, "cider": 1}
    assert better.p_values == {"bleu": 1 / 1001, "cider": 1 / 1001}


def test_draws_are_multinomial_and_do_not_depend_on_the_batches(monkeypatch):
    monkeypatch.setattr(resampling, "_BLOCK", 16)
    whole, again = (resampling.Draws(50, 4000, 1) for _ in range(2))
    counts = whole.counts(0, 50)
    assert torch.equal(counts, torch.cat([again.counts(*span) for span in ((0, 3), (3, 32), (32, 49), (49, 50))], 1))
    assert (counts.sum(1) == 50).all()
    # Each count has mean 1 and variance 49/50, and any two have covariance -1/50. The standard error is about 0.02.
    assert counts.double().mean(0).tolist() == pytest.approx([1] * 50, abs=0.08)
    assert (counts.double().T.cov() - (torch.eye(50) - 1 / 50)).abs().max() < 0.11


def test_the_seed_and_nothing_else_moves_the_intervals(folder):
    def run(**options):
        return sweep.score(list(SYSTEMS), "ref.txt", baseline="./a.txt", **options)

    assert run() == run(batch_size=7)
    assert run()[0].intervals != run(seed=1)[0].intervals


def test_rows_with_no_reference_do_not_drag_a_resampled_mean_down(folder):
    holed = write("holed.txt", ["", "", *REF[2:]])
    with pytest.warns(ScoreWarning, match="no reference"):
        (entry,) = sweep.score("ref.txt", holed, metrics="rouge", tokenize="none", intervals=True)
    assert entry.intervals["rougeL_fmeasure"] == (1, 1)


def test_systems_with_other_references_are_not_paired(folder):
    for name, references in (("x", REF), ("y", REF), ("z", A)):
        rows = zip(spoiled(REF, 0.3, ord(name)), references, strict=True)
        write_records(f"{name}.jsonl", ({"hypothesis": text, "references": [ref]} for text, ref in rows))
    with pytest.warns(sweep.SweepWarning, match="z.jsonl has other references"):
        entries = sweep.score("*.jsonl", baseline="x.jsonl")
    assert [bool(entry.p_values) for entry in entries] == [True, True, False]


def test_a_baseline_that_fails_leaves_the_others_scored(command):
    finished = command("a.txt", "--ref=ref.txt", "--baseline=gone.txt", "--format=json")
    assert finished.status == 1
    assert list(finished.entries["a.txt"]) == ["system", "scores", "signatures", "intervals", "rows", "warnings"]
