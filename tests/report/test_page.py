"""`--report` and `sweep.report`: what the page says."""

import copy
import html
import io
import math
import os
import re
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.helpers import need, python_without, succeeds
from tests.sweep.samples import REF, SYSTEMS, A, rows_of, sacre_bleu, save, spoiled, write
from tgmetrics_gpu import sweep
from tgmetrics_gpu.report import charts, marks

B = SYSTEMS["b.txt"]
pytestmark = pytest.mark.usefixtures("folder")


@pytest.fixture(autouse=True)
def _jinja():
    need("jinja2")


def page():
    return Path("r.html").read_text(encoding="utf-8").partition("<body>")[2].rpartition("<script>")[0]


def plain(markup):
    return " ".join(html.unescape(re.sub("<[^>]*>", "", markup)).split())


def tables(kind):
    """The cells of each table of this class, without its header."""
    bodies = re.findall(rf'(?s)<table class="{kind}.*?<tbody>(.*?)</tbody>', page())
    return [
        [list(map(plain, re.findall(r"(?s)<td.*?</td>", row))) for row in body.split("<tr>")[1:]] for body in bodies
    ]


def test_the_figures_and_the_rows_are_sacrebleu_s(command):
    save("ref.jsonl", rows_of(references=REF, kind=["x", "y"] * 15))
    options = "--ref=ref.jsonl", "--baseline=c.txt", "--group-by=kind", "--percent", "--format=json"
    entry = command("a.txt", "b.txt", *options, "--report=r.html").entries["b.txt"]
    C, (board,) = SYSTEMS["c.txt"], tables("leaderboard")
    assert [row[:3] for row in board] == [["1", "b.txt", "30"], ["2", "a.txt", "30"], ["3", "c.txt baseline", "30"]]
    low, high = entry["intervals"]["bleu"]
    assert board[0][3] == f"{100 * sacre_bleu(B).expected:.2f} [{low:.2f}, {high:.2f}] p = 0.001 *"
    assert entry["signatures"]["bleu"] in page()

    by_group, by_length = tables("parts")
    assert by_group[1][:2] == ["y", f"{100 * sacre_bleu(B[1::2], REF[1::2]).expected:.2f}"]
    assert sum(int(row[1]) for row in by_length) == 30
    for span, count, *scores in by_length:
        least, most = map(int, span.split("\u2013"))
        rows = [at for at in range(30) if least <= len(REF[at]) <= most]
        expected = [sacre_bleu([own[at] for at in rows], [REF[at] for at in rows]).expected for own in (B, C)]
        assert [count, *scores] == [str(len(rows)), *(f"{100 * score:.2f}" for score in expected)]

    b, c = (
        np.array([need("sacrebleu").sentence_bleu(t, [r]).score for t, r in zip(o, REF, strict=True)]) for o in (B, C)
    )
    assert f"has {(b > c).sum()} wins, {(b == c).sum()} ties and {(b < c).sum()} loss" in plain(page())
    ahead, *_, worst_of_b, _ = tables("rows")
    at = int(ahead[0][0].removeprefix("row ")) - 1
    assert b[at] - c[at] == pytest.approx((b - c).max())
    assert ahead[0] == [f"row {at + 1}", REF[at], f"{B[at]} bleu {b[at]:.2f}", f"{C[at]} bleu {c[at]:.2f}"]
    assert [row[2].split()[-1] for row in worst_of_b] == [f"{score:.2f}" for score in np.sort(b)[:5]]


def test_a_later_report_of_an_error_rate_has_the_runner_up_and_common_errors():
    need("rapidfuzz")
    systems = {"far": ["x", "x", "x"], "good": ["a cat sat", "a dog", "birds fly"], "next": ["a cat", "a dog ran", "b"]}
    entries = sweep.score(systems, reference_rows=["the cat sat", "the dog", "birds fly"], metrics="wer", device="cpu")
    assert "origin" not in vars(entries[0])
    assert not entries[0].origin.plan.metrics  # Nor any model of theirs.
    sweep.report(entries, Path("r.html"))
    assert "good beside next the best beside the runner-up The difference in wer is -0.5714" in plain(page())
    assert "has 3 wins, 0 ties and 0 losses" in plain(page())
    assert tables("errors")[:3] == [[["the", "a", "2"]], [["None"]], [["None"]]]
    assert tables("errors")[5] == [["ran", "1"]]
    assert '<mark>a</mark> <span class="match">cat</span> <span class="missing">sat</span>' in page()


def test_checkpoints_get_curves_and_are_tested_against_the_best():
    systems = {f"run/step-{n}/{name}": spoiled(REF, 1 / n, n) for n in (2, 4, 8) for name in "xy"}
    entries = sweep.score(systems, reference_rows={"x": REF, "y": REF}, report="r.html", device="cpu")
    assert not any(entry.p_values or entry.is_baseline or entry.mean for entry in entries)
    mean, x, _ = tables("leaderboard")
    assert [row[1:3] for row in mean] == [["step-8 best", "60"], ["step-4", "60"], ["step-2", "60"]]
    assert [row[3] for row in mean] == [row[3] for row in x]
    assert mean[2][3].endswith("p = 0.001 *")
    assert (page().count("<polyline"), page().count("<circle")) == (3, 9)


def test_a_run_keeps_its_colour_on_every_test_set():
    shares = {"a": {"x": 0.2, "y": 0.6}, "b": {"x": 0.6, "y": 0.2}}
    systems = {
        f"{run}/step-{n}/{name}": spoiled(REF, share / n, n)
        for run, by_set in shares.items()
        for name, share in by_set.items()
        for n in (1, 2)
    }
    sweep.score(systems, reference_rows={"x": REF, "y": REF}, report="r.html", resamples=20, device="cpu")
    assert [plain(legend) for legend in re.findall(r'(?s)<p class="legend">.*?</p>', page())] == [
        "● a/step-* ● b/step-*"
    ] * 3
    assert "4 systems on 2 test sets" in plain(page())


def test_a_baseline_that_failed_is_named_and_the_best_takes_its_place():
    systems = {f"step-{n}/{name}": spoiled(REF, 1 / n, n) for n in (2, 4, 8) for name in "xy"} | {"step-2/y": REF[:3]}
    sweep.score(systems, reference_rows={"x": REF, "y": REF}, baseline="step-2", report="r.html", device="cpu")
    mean, x, y = tables("leaderboard")
    assert [row[1] for row in x] == ["step-8", "step-4", "step-2 baseline"]
    assert [row[1] for row in mean] == [row[1] for row in y] == ["step-8 best", "step-4"]
    assert "p = " in mean[1][3]
    assert page().count("The baseline has no score here.") == 2


def test_a_chart_places_finite_points_between_round_ticks():
    found = charts.chart([[(0, 0, 0, 0), (100, 10, 10, 10), (200, math.inf, 0, 0)]], 5)
    assert (found["curves"][0]["line"], found["levels"]) == ([(4.55, 95.45), (95.45, 4.55)], [50])
    assert [label for _, label in found["y_ticks"]] == ["0", "2", "4", "6", "8", "10"]
    assert charts.chart([[(1, 0, 0, 0)]], None)["curves"][0]["line"] == [(50, 50)]


def test_markup_stays_text_and_scripts_keep_their_direction():
    attack = '"><img src=x></script>{{7*7}}'
    persian = "\u0645\u06cc\u200c\u062e\u0648\u0627\u0647\u0645 \u0628\u0631\u0648\u0645"
    rows = rows_of(id=[attack, "b"], hypothesis=[f"{attack}\u202e\x1b", f"IBM {persian}"], references=["a b", persian])
    systems = {attack[:13] + "\udc80": rows, attack[:12]: "<img src=y>"}
    sweep.score(systems, group_by=[attack, "b"], metrics="chrf", report="r.html", device="cpu")
    assert not re.search("<img|</script|[\u202e\x1b]", page())
    assert tables("rows")[0][0][:2] == [f"id {attack}", "a b"]
    assert tables("rows")[0][0][2].startswith(attack + r"\u202e\x1b")
    assert f'<p class="text" dir="rtl"><mark>IBM</mark> <span class="match">{persian}</span>' in page()
    assert "Not scored (1) <img src=y> cannot be read" in plain(page())


def test_words_match_in_any_reference_and_unspaced_letters_singly():
    references, (pred,) = marks.by_matches(["a b c d", "x e", "x e"], ["A b c e!"], ignore_case=True)
    assert pred == [("A b c e", "match"), ("!", "error")]
    assert references == [[("a b c", "match"), (" ", ""), ("d", "missing")], [("x e", "match")]]
    assert marks.by_matches(["今天好"], ["明天好"], False)[1] == [[("明", "error"), ("天好", "match")]]


def test_ids_log_probabilities_thoughts_and_pipes_give_rows(command, monkeypatch):
    options = {"report": "r.html", "device": "cpu"}
    ids = np.array([[5, 6, 7, 0], [8, 9, 0, 0]])
    sweep.score({"ids": ids[:, [0, 0, 2, 3]]}, reference_rows=ids, pad_id=0, metrics="rouge", **options)
    assert tables("rows")[0][0][1:] == ["8 9", "8 8 rouge1_fmeasure 0.5000"]
    assert [row[:2] for row in tables("parts")[0]] == [["2", "1"], ["3", "1"]]
    sweep.score({"ids": [[1] * 9, [1, 2, 3, 4, 5]]}, metrics="repetition", **options)
    assert tables("rows")[0][0][1].startswith("1 " * 9 + "repetition")
    sweep.score({"lm": rows_of(logprobs=[[-1.0, -1.0], [-2.0]])}, metrics="perplexity", **options)
    assert tables("rows") == [[["row 2", "perplexity 7.3891"], ["row 1", "perplexity 2.7183"]]]
    sweep.score(
        {"r1": ["<think>5?</think>So: 7", "So: 2"]}, reference_rows=["8", "2"], extract=r"\d+", metrics="cer", **options
    )
    assert tables("rows")[0][0] == ["row 1", "8", "7 cer 1.0000"]
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(Path("a.txt").read_bytes())))
    assert command("-", "--metrics=repetition", "--report=r.html").status == 0
    assert tables("rows")[0][0][1].rpartition(" repetition")[0] in A


def test_rows_that_cannot_be_read_as_they_were_cost_only_their_part():
    entries = sweep.score(["a.txt", "b.txt"], "ref.txt", device="cpu")
    write("b.txt", A)
    for given, reason in ((entries, "b.txt (has )?changed"), (copy.deepcopy(entries), "know their rows")):
        with pytest.warns(sweep.SweepWarning, match=reason):
            sweep.report(given, "r.html")
        assert (len(tables("leaderboard")[0]), tables("rows")) == (2, [])
        assert re.search(reason, page())


def test_the_page_is_bounded():
    groups = {str(label): {"bleu": 0.5} for label in range(5000)}
    entries = [sweep.Entry(f"r{at % 50}/step-{at}", {"bleu": at / 3000}, groups=groups) for at in range(3000)]
    with pytest.warns(sweep.SweepWarning, match="no rows"):
        sweep.report(entries, "r.html")
    assert os.path.getsize("r.html") < 500_000
    for words in ("The best 1,000 of 3,000 systems", "The best 8 of 50 runs", "The first 50 of 5,000 groups"):
        assert words in page()
    texts = [" ".join(REF * 10)] * 20
    systems = {"a": spoiled(texts, 0.5, 0), "b": spoiled(texts, 0.5, 1)}
    sweep.score(systems, reference_rows=texts, report="r.html", resamples=20, device="cpu")
    assert os.path.getsize("r.html") < 500_000


def test_a_report_is_checked_first_and_is_no_system(command, scored):
    os.mkdir("folder.html")
    for path, words in {
        "folder.html": "is a folder",
        "r.txt": "must end in .html",
        "no/r.html": "no folder",
        write("a.html", A): "overwrite",
    }.items():
        finished = command("a.html", "--ref=ref.txt", f"--report={path}")
        assert (finished.status, words in finished.err, scored) == (2, True, [])
    write("out/a.txt", A)
    assert [command("out", "--ref=ref.txt", "--report=out/r.html", "--out=saved").status for _ in range(2)] == [0, 0]
    assert "Worst rows" in Path("out/r.html").read_text(encoding="utf-8")


def test_only_a_report_needs_jinja(tmp_path):
    program = "from tgmetrics_gpu import sweep\ntry: sweep.report([], 'r.html')\nexcept ImportError as e: print(e)"
    assert "pip install jinja2" in succeeds(python_without(["jinja2"], tmp_path, "-c", program))
