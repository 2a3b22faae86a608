import csv
import io
import json
from pathlib import Path

import numpy as np
import pytest

import tgmetrics_gpu as tg
from tests.helpers import need, records
from tests.sweep.samples import FORMATS, rows_of, save
from tgmetrics_gpu import analysis
from tgmetrics_gpu.analysis.rated import read_rated
from tgmetrics_gpu.cli import main

QUESTION = "Who directed the famous film Titanic, in 1997?"
ROWS = [
    ("Who is it?", "Who is it?", [5, 4]),
    ('Is "it", Rome?', "Where is it, Rome?", [3, 2]),
    ("", "What is that?", [1, 1]),
    ("What is caf\u00e9?", "What is a caf\u00e9?", [4, 3.5]),
    ("Why not", "Why not now?", []),
]


def test_each_perturbation():
    assert [analysis.perturb([QUESTION], kind, rate=1)[0] for kind in analysis.PERTURBATIONS[:3]] == [
        "Who directed famous film Titanic, 1997?",
        "Who directed the famous film, in 1997?",
        "Who the Titanic, in?",
    ]
    changed = {analysis.perturb([QUESTION], "change_question_type", seed=seed)[0] for seed in range(60)}
    assert {text.split(" ", 1)[1] for text in changed} == {QUESTION[4:]}
    assert len(changed) == 8
    assert QUESTION not in changed
    half = [analysis.perturb(["", QUESTION], "drop_content_words", seed=seed) for seed in (0, 0, 1, 2)]
    assert half[0] == half[1] != half[2]
    assert {(texts[0], len(texts[1].split())) for texts in half} == {("", 6)}


def test_the_report():
    report = analysis.perturbation_report([QUESTION, "Why is it?"], ["rouge1", "q_bleu1"], rate=1)
    assert list(report.changed.values()) == [2, 1, 1, 2]
    assert report.falls["drop_entities"]["rouge1"] == pytest.approx(1 / 15)
    assert report.falls["drop_entities"]["answerability"] == pytest.approx(0.41)
    assert str(report).splitlines()[2].split()[:4] == ["drop_entities", "1", "0.067", "0.410"]


def test_any_metric_can_be_scored():
    metrics = {
        "mine": lambda preds, target: [len(pred) for pred in preds],
        "object": tg.BLEUScore(n_gram=1),
        "chrf": {"n_char_order": 1, "beta": 1},
    }
    scores = analysis.sample_scores(["a b", "c"], ["a c", "c"], metrics)
    assert {name: values.tolist() for name, values in scores.items()} == {
        "mine": [3, 1],
        "object": [0.5, 1],
        "chrf": [0.5, 1],
    }


def test_coefficients_and_intervals_agree_with_scipy():
    stats, rng = need("scipy.stats"), np.random.default_rng(0)
    x = rng.normal(size=200)
    y = (x + rng.normal(size=200)).round()
    result = analysis.correlate({"x": x}, y)["x"]
    for ours, tool in zip(
        (result.pearson, result.spearman, result.kendall),
        (stats.pearsonr, stats.spearmanr, stats.kendalltau),
        strict=True,
    ):
        assert ours.value == pytest.approx(tool(x, y).statistic)
    interval = stats.bootstrap(
        (x, y), lambda x, y: np.corrcoef(x, y)[0, 1], paired=True, method="percentile", n_resamples=2000, random_state=1
    )
    assert result.pearson[1:] == pytest.approx(tuple(interval.confidence_interval), abs=0.015)


def test_what_cannot_be_correlated_is_explained():
    need("scipy")
    with pytest.warns(tg.ScoreWarning, match="2 of 5 rows have no rating"):
        results = analysis.correlate(
            {"flat": [1, 1, 1, 5, 5], "fine": [1, 2, 3, 0, 0]}, [1, [1, 3], 3, None, []], resamples=20
        )
    assert results["flat"] == analysis.Correlation(3, problem="every score is 1, so there is nothing to correlate")
    assert results["fine"].pearson == pytest.approx((1, 1, 1))
    need("matplotlib").use("agg")
    figure, axes = analysis.plot_correlations(results)
    assert [label.get_text() for label in axes.get_yticklabels()] == ["flat (undefined)", "fine"]
    need("matplotlib.pyplot").close(figure)
    with pytest.raises(ValueError, match="for each of 3 ratings"):
        analysis.correlate({"short": [1]}, [1, 2, 3])


def test_a_fit_finds_planted_weights_and_reports_on_unseen_rows():
    need("scipy")
    items = records("questions/answerability.squad.jsonl")[:300]
    batch = [item["hypothesis"] for item in items], [item["references"] for item in items]

    def scores(weights, delta):
        return tg.functional.q_score(*batch, base="bleu1", weights=weights, delta=delta, reduction="none")[
            "q_score"
        ].numpy()

    fit = analysis.fit_q_score(*batch, 1 + 4 * scores((0.1, 0.2, 0.3, 0.4), 0.8), base="bleu1")
    assert (*fit.weights, fit.delta) == pytest.approx((0.1, 0.2, 0.3, 0.4, 0.8), abs=0.02)

    ratings = np.array([np.mean(item["human"]["answerability"]) for item in items])
    fit = analysis.fit_q_score(*batch, ratings, base="bleu1")
    unseen = list(fit.held_out_rows)
    assert len(unseen) == 90
    assert fit.held_out == pytest.approx(
        np.corrcoef(scores(fit.weights, fit.delta)[unseen], ratings[unseen])[0, 1], abs=1e-6
    )
    ratings[unseen] = ratings[unseen][::-1]
    assert analysis.fit_q_score(*batch, ratings, base="bleu1").weights == fit.weights


def test_a_fit_refuses_ids_that_have_no_class():
    with pytest.raises(ValueError, match="2 rows had an id past the end of `token_classes`"):
        analysis.fit_q_score([[0, 2], [1], [3]], [[0, 1]] * 3, [1, 2, 3], token_classes=[0, 1])


def as_json():
    records = ({"hypothesis": pred, "references": [ref], "human": {"score": marks}} for pred, ref, marks in ROWS)
    return "".join(json.dumps(record) + "\n" for record in records)


def as_table(separator, header=("hypothesis", "reference", "human.score 1", "human.score 2"), point="."):
    text = io.StringIO()
    rows = [[pred, ref, *(str(mark).replace(".", point) for mark in marks)] for pred, ref, marks in ROWS]
    csv.writer(text, delimiter=separator).writerows([header, *rows])
    return text.getvalue()


@pytest.fixture
def command(tmp_path, capsys):
    need("scipy")

    def run(name, contents, *arguments, metrics="bleu1"):
        (tmp_path / name).write_bytes(contents if isinstance(contents, bytes) else contents.encode())
        status = main(
            [
                "correlate",
                str(tmp_path / name),
                "--human=human.score",
                f"--metrics={metrics}",
                "--resamples=20",
                "--device=cpu",
                *arguments,
            ]
        )
        return status, *capsys.readouterr()

    return run


def test_the_command(command, tmp_path):
    status, out, errors = command("a.jsonl", as_json(), "--format=json", f"--plot={tmp_path / 'plot.png'}")
    scores = [1, None, 0, np.exp(1 - 5 / 4)]
    scores[1] = (
        need("sacrebleu").BLEU(max_ngram_order=1, effective_order=True).sentence_score(ROWS[1][0], [ROWS[1][1]]).score
        / 100
    )
    (entry,) = json.loads(out)
    assert (status, entry["metric"], entry["rows"]) == (0, "bleu1", 4)
    assert entry["pearson"]["value"] == pytest.approx(np.corrcoef(scores, [4.5, 2.5, 1, 3.75])[0, 1])
    assert "1 of 5 rows have no rating" in errors
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
    (row,) = csv.DictReader(io.StringIO(command("a.jsonl", as_json(), "--format=csv")[1]))
    assert float(row["kendall_low"]) == entry["kendall"]["low"]


def test_the_command_loads_a_table(command, tmp_path):
    (table := tg.NgramTable.fit(["Who is it?", "What is that?", "Rome"])).save(tmp_path / "table.npz")
    options = "--metrics=cider", f"--set=CIDEr.table={tmp_path / 'table.npz'}", "--format=json"
    _, entry = json.loads(command("a.jsonl", as_json(), *options)[1])
    preds, refs, marks = zip(*ROWS[:4], strict=True)
    scores = tg.functional.cider(preds, refs, table=table, reduction="none").numpy()
    assert entry["pearson"]["value"] == pytest.approx(np.corrcoef(scores, np.mean(marks, 1))[0, 1])


@pytest.mark.parametrize(
    "contents",
    [
        as_table(","),
        "\ufeff" + as_table(";", point=","),
        as_table("\t").encode("utf-16"),
        "Ratings, first round\n,,,\n" + as_table(",").replace("\r\n", "\r\n,,,\r\n\r\n"),
        as_table(",", (" Prediction", "REFERENCE", "Human.Score_1", "Human.Score_2")),
    ],
)
def test_files_from_spreadsheets(command, contents):
    assert command("a.csv", contents) == command("a.jsonl", as_json())


@pytest.mark.parametrize("kind", FORMATS)
def test_any_format_and_the_field_names_of_sweeps(command, kind, tmp_path):
    rows = [{"outputs": [{"text": pred}], "label": ref, "human": {"score": list(marks)}} for pred, ref, marks in ROWS]
    contents = Path(save(str(tmp_path / f"saved.{kind}"), rows)).read_bytes()
    assert command(f"a.{kind}", contents) == command("a.jsonl", as_json())


def test_error_rates_answers_and_repetition(command):
    preds, refs, marks = ["a b c d", "a a a a", "x", "a b y"], ["a b c d", "a b", "", "a b c"], [5, 1, 2, 4]
    rows = rows_of(hypothesis=preds, human=[{"score": mark} for mark in marks])
    assert command("a.json", json.dumps(rows), metrics="repetition")[0] == 0
    contents = json.dumps([row | {"references": ref} for row, ref in zip(rows, refs, strict=True)])
    by_hand = {
        "wer": [0, 3 / 2, 1, 1 / 3],
        "cer": [0, 5 / 3, 1, 1 / 5],
        "exact_match": [1, 0, 0, 0],
        "f1": [1, 0, 0, 1 / 2],
        "repetition": [0, 1 / 2, 0, 0],
    }
    out = command("a.json", contents, "--format=json", metrics="wer,cer,squad,repetition")[1]
    found = {entry["metric"]: entry["pearson"]["value"] for entry in json.loads(out)}
    assert found == {name: pytest.approx(np.corrcoef(values, marks)[0, 1]) for name, values in by_hand.items()}
    assert "Lower is better for wer, repetition," in command("a.json", contents, metrics="wer,squad,repetition")[1]


@pytest.mark.parametrize(
    ("name", "contents", "message"),
    [
        ("a.jsonl", as_json() + "{oops\n", "a.jsonl, line 6: not JSON"),
        ("a.jsonl", as_json().replace("3.5", '"good"'), "a.jsonl, line 4: 'good' is not a number"),
        ("a.jsonl", as_json().replace('"hypothesis": ""', '"hypothesis": null'), "line 3: the prediction must be"),
        (
            "a.jsonl",
            as_json().replace("score", "mark"),
            "no rating in `human.score`. Its fields are: hypothesis, references, human.mark",
        ),
        ("a.csv", as_table(",") + "a, b,c,1,2\n", "line 7: 5 cells under a header of 4"),
        ("a.csv", as_table(",") + '"a,b,1,2\n', "line 7: a quoted cell"),
        ("a.csv", as_table(",").replace("hypothesis", "text"), "no header line with the columns 'hypothesis'"),
        ("a.csv", as_table(",").encode("cp1252"), "line 5: the bytes E9"),
        ("a.csv", "", "is empty"),
        ("a.csv", "hypothesis,reference,target,human.score\na,b,en,1\n", "both 'reference' and 'target'"),
    ],
)
def test_bad_files_are_explained(command, name, contents, message):
    status, out, errors = command(name, contents)
    assert (status, out) == (1, "")
    assert message in errors


@pytest.mark.parametrize("spell", [str, json.dumps, lambda texts: str(np.array(texts))])
def test_a_list_of_references_in_a_cell(tmp_path, spell):
    refs = ["Who's there?", 'Is "it", Rome?']
    with (tmp_path / "a.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["hypothesis", "references", "rating"], ["a", spell(refs), [1, 3]]])
    assert read_rated(tmp_path / "a.csv", "rating", None, None, None) == [("a", refs, [1, 3])]


def test_a_comma_that_may_part_two_ratings_is_refused(tmp_path):
    def ratings(*cells):
        path = save(str(tmp_path / "x.tsv"), rows_of(pred="ab", ref="ab", rating=cells))
        return [row.ratings for row in read_rated(path, "rating", None, None, None)]

    assert (ratings("1,3", "2,7"), ratings("1,5", "4")) == ([[1.3], [2.7]], [[1.5], [4]])
    with pytest.raises(ValueError, match=r"line 3: the rating '1,3' .* Write 1.3 or \[1,3\]"):
        ratings("4,5", "1,3")


def test_gold_that_is_no_string(tmp_path):
    path = save(str(tmp_path / "x.jsonl"), rows_of(pred="ab", ref=[42, {"target": ["a", "b"]}], rating=[1, 2]))
    assert [row.references for row in read_rated(path, "rating", None, None, None)] == [["42"], ["a", "b"]]


def test_a_quotation_over_several_rows_of_a_tsv(tmp_path):
    (tmp_path / "a.tsv").write_text('rating\thypothesis\treference\n5\ta\t"We go\n1\tb\tx\n2\tc\tand stay."\n')
    items = read_rated(tmp_path / "a.tsv", "rating", None, None, None)
    assert [item.references for item in items] == [['"We go'], ["x"], ['and stay."']]


def test_what_would_not_be_a_score_for_each_row_is_refused():
    for target, metrics, message in [
        (["a", ""], ["chrf"], "1 row had no reference"),
        (["a", "b"], {"whole": tg.functional.chrf}, "reduction='none'"),
        (["a", "b"], [tg.CHRFScore()], "Pass a dict"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            analysis.sample_scores(["a", "b"], target, metrics)


def test_constant_ratings_and_wrong_usage(command):
    status, out, _ = command("a.csv", "hypothesis,reference,human.score\n" + "a,a,3\nb,a,3\n" * 2)
    assert status == 1
    assert "every rating is 3" in out
    assert "nan" not in out.lower()
    assert command("a.jsonl", as_json(), "--metrics=blue")[0] == 2
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TGMETRICS_BACKEND", "fast")
        assert command("a.jsonl", as_json())[0] == 2
