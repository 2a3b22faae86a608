"""The mean over test sets, `--percent`, Markdown and LaTeX."""

import csv
import io
import pickle
import re

import numpy as np
import pytest

from tests.helpers import need
from tests.sweep.samples import REF, SYSTEMS, A, rows_of, sacre_bleu, save, sentences, spoiled, write
from tgmetrics_gpu import sweep
from tgmetrics_gpu.sweep.entries import Entry, Origin, checkpoints, resample_means

HOSTILE = r"[a](b)|<i>*x*_y_`z`&amp;$m$ ~^{%#}\input--www.c.d.txt"


def two_sets(command, *options):
    for name, seed in {"news": 1, "chat": 2}.items():
        references = write(f"{name}.txt", lines := sentences(20 * seed, seed))
        write(f"run/old/{name}.txt", spoiled(lines, 0.6, 3)), write(f"run/new/{name}.txt", spoiled(lines, 0.1, 4))
        options += (f"--test-set={name}={references}",)
    return command("run", "--baseline=run/old", *options)


def test_the_mean_has_an_interval_and_a_p_value_in_every_format(command):
    entries = two_sets(command, "--format=json").entries
    news, chat = (entries[f"run/new/{name}.txt"] for name in ("news", "chat"))
    score, (low, high), p = (news["mean"][name]["bleu"] for name in ("scores", "intervals", "p_values"))
    assert news["mean"] == chat["mean"]
    assert score == pytest.approx((news["scores"]["bleu"] + chat["scores"]["bleu"]) / 2)
    # The variances of independent sets add up.
    assert high - low == pytest.approx(np.hypot(*(np.ptp(e["intervals"]["bleu"]) for e in (news, chat))) / 2, rel=0.1)
    assert p == 1 / 1001
    header, _, new, old = two_sets(command).out.splitlines()[:4]
    assert (header.split()[-3:], old.split()[-1]) == (["mean", "bleu", "p"], "baseline")
    assert new.endswith(f"{score:.4f} [{low:.4f}, {high:.4f}]  0.0010*")
    row = next(csv.DictReader(io.StringIO(two_sets(command, "--format=csv").out)))
    assert [float(row[f"mean_bleu{end}"]) for end in ("", "_low", "_high", "_p")] == [score, low, high, p]


def test_the_mean_of_one_set_or_of_its_copies_is_no_surer_than_the_set():
    systems = {f"{name}/{each}": rows for name, rows in {"a": A, "b": spoiled(REF, 0.35, 5)}.items() for each in "xy"}
    entries = sweep.score(systems, reference_rows={"x": REF, "y": REF}, baseline="a", device="cpu")
    for entry in pickle.loads(pickle.dumps(entries)):
        assert entry.mean == {"scores": entry.scores, "intervals": entry.intervals, "p_values": entry.p_values}


def test_a_mean_over_fewer_sets_does_not_show_the_interval_of_all():
    entries = sweep.score({"a/x": A, "a/y": REF[::-1]}, reference_rows={"x": REF, "y": REF}, intervals=True)
    assert checkpoints(entries)[0].mean_entry(["bleu"]).intervals == entries[0].mean["intervals"]
    assert checkpoints(entries[:1])[0].mean_entry(["bleu"]).intervals == {}


def test_the_p_value_of_the_mean_holds_its_level():
    rng, entries = np.random.default_rng(0), []
    for name, rows in {"x": 60, "y": 150}.items():
        draws = np.vstack([np.ones(rows), rng.multinomial(rows, np.full(rows, 1 / rows), 300)]) / rows
        for at in range(601):  # The baseline scores 0 on every row, and the others differ from it by chance.
            values = draws @ rng.normal(size=rows) * bool(at)
            place = {"test_set": name, "checkpoint": str(at), "is_baseline": not at, "rows": rows}
            entries.append(Entry(f"{at}/{name}", {"m": values[0]}, p_values={"m": 1}, **place))
            entries[-1].origin = Origin(None, "", {"m": values})
    resample_means(entries)
    assert 15 <= sum(entry.mean["p_values"]["m"] < 0.05 for entry in entries[1:601]) <= 45


def test_percent_scales_only_shares(command):
    options = "a.txt", "b.txt", "--ref=ref.txt", "--metrics=bleu,ter,rouge,cider,nist", "--baseline=a.txt"
    plain, scaled = (command(*options, "--format=json", *more).entries["b.txt"] for more in ([], ["--percent"]))
    for key, score in plain["scores"].items():
        factor = 1 if key in ("cider", "nist") else 100
        assert scaled["scores"][key] == score * factor
        assert scaled["intervals"][key] == [end * factor for end in plain["intervals"][key]]
    assert scaled["p_values"] == plain["p_values"]
    row = command(*options, "--percent").out.splitlines()[2].split()
    assert row[1:3] == ["b.txt", f"{100 * sacre_bleu(SYSTEMS['b.txt']).expected:.2f}"]
    assert f"{plain['scores']['cider']:.4f}" in row


def test_markdown_shows_names_as_text_and_the_best_scores_in_bold(command):
    save("groups.jsonl", rows_of(references=REF, kind=["<b>|", "www.a.b"] * 15))
    options = "--ref=groups.jsonl", "--group-by=kind", "--metrics=bleu,wer", "--baseline=b.txt", "--format=markdown"
    text = command(write(HOSTILE, A), *options).out
    tokens = need("markdown_it").MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(text)
    cells = [token.children for token in tokens if token.type == "inline"]
    assert {part.type for cell in cells for part in cell} == {"text", "strong_open", "strong_close"}
    texts = ["".join(part.content for part in cell) for cell in cells]
    assert (texts.count(HOSTILE), texts.count("<b>|"), texts[-1][:4]) == (3, 2, "wer|")
    assert {line.count("**") for line in text.splitlines() if "| b.txt" in line} == {4}
    assert text.count("**") == 12


def test_latex_shows_names_as_text_and_the_best_scores_in_bold(command):
    lines = command(write(HOSTILE, A), "b.txt", "--ref=ref.txt", "--format=latex", "--percent").out.splitlines()
    best, other = (f"{100 * sacre_bleu(rows).expected:.2f}" for rows in (SYSTEMS["b.txt"], A))
    name = r"{[}a{]}(b)\textbar{}\textless{}i\textgreater{}{*}x{*}\_y\_\textasciigrave{}z\textasciigrave{}\&amp;\$m\$ "
    name += r"\textasciitilde{}\textasciicircum{}\{\%\#\}\textbackslash{}input-{}-www.c.d.txt"
    assert lines[:4] == [r"\begin{tabular}{llr}", r"\hline", r"\# & system & bleu \\", r"\hline"]
    assert lines[4:8] == [
        rf"1 & b.txt & \textbf{{{best}}} \\",
        rf"2 & {name} & {other} \\",
        r"\hline",
        r"\end{tabular}",
    ]
    assert re.fullmatch(r"% bleu\|.*", lines[-1])
