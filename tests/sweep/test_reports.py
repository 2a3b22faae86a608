"""Groups, intervals, the scores of rows, answers and perplexity."""

import csv
import io
import json
import math
from pathlib import Path

import pytest

from tests.helpers import need
from tests.sweep.samples import FORMATS, REF, SYSTEMS, A, rows_of, sacre_bleu, save, shuffled, write
from tgmetrics_gpu import functional as F
from tgmetrics_gpu import sweep

QUIET = "--quiet", "--format=json"
DOMAINS = ["news", "chat", "=1+1"] * 10
# One token at 1/8, and three at 1/2.
LOG_PROBS = [[math.log(1 / 8)], [math.log(1 / 2)] * 3]


@pytest.mark.parametrize("side", ["system", "references"])
def test_each_group_scores_as_its_rows_alone(side, command):
    save("x.csv", shuffled(rows_of(id=range(30), prediction=A, **{"domain": DOMAINS} if side == "system" else {})))
    save("r.jsonl", rows_of(id=range(30), reference=REF, **{} if side == "system" else {"domain": DOMAINS}))
    arguments = "x.csv", "--ref=r.jsonl", "--id-field=id", "--group-by=domain", "--batch-size=7"
    entry = command(*arguments, *QUIET).entries["x.csv"]
    assert entry["scores"] == {"bleu": sacre_bleu(A)}
    assert entry["groups"] == {name: {"bleu": sacre_bleu(A[at::3], REF[at::3])} for at, name in enumerate(DOMAINS[:3])}
    rows = csv.DictReader(io.StringIO(command(*arguments, "--format=csv").out))
    assert [row["group"] for row in rows] == ["", "'=1+1", "chat", "news"]
    assert f"news   1  x.csv   {entry['groups']['news']['bleu']:.4f}" in command(*arguments).out


def test_a_group_s_field_must_hold_labels(command):
    assert "have the field 'domain' of --group-by" in command("a.txt", "--ref=ref.txt", "--group-by=domain").err
    save("x.jsonl", rows_of(prediction=A, domain=[[each] for each in DOMAINS]))
    assert "x.jsonl, line 1: 'domain' must be" in command("x.jsonl", "--ref=ref.txt", "--group-by=domain").err


def test_intervals_need_no_baseline(command):
    def entry(*options):
        return command("a.txt", "--ref=ref.txt", *QUIET, *options).entries["a.txt"]

    assert entry("--intervals") == entry() | {"intervals": entry("--baseline=b.txt")["intervals"]}


def read_rows(path):
    if path.endswith(".parquet"):
        return need("pyarrow.parquet").read_table(path).to_pylist()
    with open(path, encoding="utf-8", newline="") as file:
        return list(map(json.loads, file) if path.endswith(".jsonl") else csv.DictReader(file))


@pytest.mark.parametrize("kind", ["jsonl", "csv", "parquet"])
def test_each_row_s_scores(kind, command):
    ids = ['=HYPERLINK("x")', *(f"doc;{at}" for at in range(1, 30))]
    save("r.jsonl", rows_of(id=ids, reference=REF))
    systems = {"@x.jsonl": A, "y.jsonl": SYSTEMS["b.txt"]}
    for name, texts in systems.items():
        save(name, shuffled(rows_of(id=ids, prediction=texts)))
    options = "--ref=r.jsonl", "--id-field=id", "--metrics=bleu,wer", "--batch-size=7", f"--per-row=rows.{kind}"
    assert command("gone.txt", *systems, *options).status == 1
    rows, mark = read_rows(f"rows.{kind}"), "'" * (kind == "csv")
    assert list(rows[0]) == ["system", "row", "id", "bleu", "wer", "prediction", "references"]
    assert [row["system"] for row in rows] == [f"{mark}@x.jsonl"] * 30 + ["y.jsonl"] * 30
    assert [(int(row["row"]), row["id"]) for row in rows] == list(enumerate([mark + ids[0], *ids[1:]])) * 2
    for row, text, reference in zip(rows, A + SYSTEMS["b.txt"], REF * 2, strict=True):
        assert row["prediction"] == text
        assert (json.loads(row["references"]) if kind == "csv" else row["references"]) == [reference]
        bleu = need("sacrebleu").sentence_bleu(text, [reference]).score / 100
        wer = need("jiwer").wer(reference, text)
        assert (float(row["bleu"]), float(row["wer"])) == pytest.approx((bleu, wer), abs=1e-6)


def test_a_row_that_is_not_scored_has_no_value_and_text_has_no_id(command):
    command("a.txt", "--ref", write("holed.txt", ["", *REF[1:]]), "--per-row=rows.jsonl")
    texts = {"prediction": A[0], "references": [""]}
    assert read_rows("rows.jsonl")[0] == {"system": "a.txt", "row": 0, "bleu": None} | texts


@pytest.mark.parametrize("systems", ["run/x.jsonl", "run", "run/*.jsonl"])
def test_the_rows_scores_never_overwrite_a_system(systems, command):
    before = Path(save("run/x.jsonl", rows_of(prediction=A))).read_bytes()
    finished = command(systems, "--ref=ref.txt", "--per-row=run/x.jsonl")
    assert (finished.status, Path("run/x.jsonl").read_bytes()) == (2, before)
    assert "would overwrite run/x.jsonl" in finished.err
    for _ in range(2):
        assert list(command(systems, "--ref=ref.txt", "--per-row=run/rows.jsonl", *QUIET).entries) == ["run/x.jsonl"]


@pytest.mark.parametrize(
    ("start", "end", "options"),
    [
        ("<think>", "</think>", []),
        ("<|channel|>analysis<|message|>", "<|end|><|start|>assistant<|channel|>final<|message|>", []),
        ("Hm.\t", "Answer:", ["--answer-after=Answer:"]),
    ],
)
def test_only_what_follows_a_thought_is_scored(start, end, options, command):
    thoughts = [f"{start}{reference}{end}{text}" for text, reference in zip(A, REF, strict=True)]
    write("x.txt", [*thoughts[:-1], start + REF[-1]]), write("r.txt", (f"{start}{A[0]}{end}{text}" for text in REF))
    finished, answers = command("x.txt", "--ref=r.txt", "--metrics=bleu,chrf", *QUIET, *options), [*A[:-1], ""]
    chrf = pytest.approx(need("sacrebleu").corpus_chrf(answers, [REF]).score / 100, abs=1e-6)
    assert finished.entries["x.txt"]["scores"] == {"bleu": sacre_bleu(answers), "chrf": chrf}
    assert finished.err.count("x.txt: 1 row had a text that counted as empty") == 1


def test_thoughts_are_kept_on_request(command):
    texts = [f"<think>{reference}</think>{text}" for text, reference in zip(A, REF, strict=True)]
    finished = command(write("x.txt", texts), "--ref=ref.txt", "--keep-thoughts", *QUIET)
    assert (finished.entries["x.txt"]["scores"], finished.err) == ({"bleu": sacre_bleu(texts)}, "")


@pytest.mark.parametrize("kind", FORMATS)
def test_perplexity_weighs_every_token_alike(kind, command):
    name = save(f"x.{kind}", rows_of(logprobs=LOG_PROBS, other=[[-1.0], []], topic="ab"))
    entry = command(name, "--metrics=perplexity", "--group-by=topic", "--per-row=rows.jsonl", *QUIET).entries[name]
    assert entry["scores"] == {"perplexity": pytest.approx(8**0.5)}
    assert entry["groups"] == {"a": {"perplexity": pytest.approx(8)}, "b": {"perplexity": pytest.approx(2)}}
    assert [row["perplexity"] for row in read_rows("rows.jsonl")] == pytest.approx([8, 2])
    entry = command(name, "--metrics=perplexity", "--logprobs-field=other", *QUIET).entries[name]
    assert entry["scores"] == {"perplexity": pytest.approx(math.e)}


SERVERS = {
    "chat": lambda row: {"logprobs": {"content": [{"token": "a", "logprob": value} for value in row]}},
    "echo": lambda row: {"logprobs": {"token_logprobs": [None, *row]}},
    "vLLM, flat": lambda row: {"token_ids": [7] * (1 + len(row)), "logprobs": [{}, *({"7": value} for value in row)]},
    "vLLM": lambda row: {
        "outputs": [
            {
                "token_ids": [7] * len(row),
                "logprobs": [{"3": {"logprob": -0.1, "rank": 1}, "7": {"logprob": value, "rank": 2}} for value in row],
            }
        ]
    },
}


@pytest.mark.parametrize("server", SERVERS)
def test_log_probabilities_as_servers_give_them(server, folder):
    (entry,) = sweep.score(save("x.jsonl", map(SERVERS[server], LOG_PROBS)), metrics="perplexity")
    assert entry.scores == {"perplexity": pytest.approx(8**0.5)}


def test_what_is_not_a_log_probability_is_refused(folder):
    values = {"loss.jsonl": [2.5], "nan.jsonl": [math.nan], "sum.jsonl": -2.5, "none.jsonl": []}
    names = [save(name, [{"logprobs": value}]) for name, value in values.items()]
    reasons = ["negate them", "a NaN", "a number for each token", "no row has a token", "has no fields"]
    for entry, reason in zip(sweep.score([*names, "a.txt"], metrics="perplexity"), reasons, strict=True):
        assert reason in entry.error


def test_a_metric_that_refuses_a_system_costs_only_its_own_scores(command, scored):
    need("matplotlib")
    for name, sign in (("loss.jsonl", 1), ("good.jsonl", -1)):
        save(name, rows_of(prediction=A, reference=REF, logprobs=[[sign * 2.0]] * 30, topic=DOMAINS))
    arguments = "loss.jsonl", "good.jsonl", "--metrics=perplexity,bleu", "--baseline=loss.jsonl", "--group-by=topic"
    arguments += "--per-row=rows.csv", "--out=saved"
    finished = command(*arguments, "--plot=x.svg", *QUIET)
    loss, good = finished.entries.values()
    assert (finished.status, finished.err) == (1, f"tgmetrics score: {loss['error']}\n")
    assert loss["error"].startswith("loss.jsonl cannot be scored by perplexity: its log-probabilities have")
    assert (loss["scores"], good["p_values"]) == ({"bleu": sacre_bleu(A)}, {"bleu": 1})
    assert [(row["perplexity"], bool(row["bleu"])) for row in read_rows("rows.csv")[:30]] == [("", True)] * 30
    scored.clear()
    assert command(*arguments).out.splitlines()[3].split()[:2] == ["loss.jsonl", "failed"]
    assert scored == [("loss.jsonl", "perplexity")]


@pytest.mark.parametrize("metric", ["wer", "cer", "repetition", "perplexity", "squad"])
def test_the_better_system_is_first_in_tables_and_plots(metric, command):
    need("matplotlib")
    rows = {"reference": REF[:2], "topic": "aa"}
    save("bad.jsonl", rows_of(prediction=["no no no no no"] * 2, logprobs=[[-3.0]] * 2, **rows))
    save("good.jsonl", rows_of(prediction=[REF[0], A[1]], logprobs=LOG_PROBS, **rows))
    for names in (["bad.jsonl", "good.jsonl"], ["good.jsonl", "bad.jsonl"]):
        out = command(*names, f"--metrics={metric}", "--group-by=topic").out
        assert [word for word in out.split() if word in names] == ["good.jsonl", "bad.jsonl"] * 2
        assert ("Lower is better" in out) == (metric != "squad")
    if metric == "wer":
        (panel,) = sweep.plot(sweep.score(names[::-1], metrics=metric), "plot.svg").axes
        assert [label.get_text() for label in panel.get_yticklabels()] == names


def test_insertions_on_a_silent_last_clip_count(command):
    references, texts = ["a b", "", "c", ""], ["a b", "x", "d", "y z"]
    finished = command(write("x.txt", texts), "--ref", write("r.txt", references), "--metrics=wer", *QUIET)
    assert (finished.entries["x.txt"]["scores"], finished.err) == ({"wer": pytest.approx(4 / 3)}, "")


def test_squad_takes_a_data_set_s_answers(folder):
    answers = [{"text": ["the Nile", "Nile river"], "answer_start": [0, 4]}, {"text": [], "answer_start": []}] * 2
    save("x.parquet", rows_of(prediction=["Nile!", "", "a long river", "Cairo"], answers=answers))
    (entry,) = sweep.score("x.parquet", metrics="squad")
    assert entry.scores == {"exact_match": 2 / 4, "f1": 2.5 / 4}


@pytest.mark.parametrize(
    "option",
    [
        "--intervals",
        "--group-by=domain",
        "--per-row=rows.csv",
        "--answer-after=the",
        "--metrics=perplexity,wer,squad,repetition",
        "--id-field=id",
        "--test-set=dev=r.jsonl",
    ],
)
def test_every_option_resumes(option, command, scored):
    rows = rows_of(id=range(30), prediction=A, domain=DOMAINS, logprobs=LOG_PROBS * 15)
    save("x-dev.parquet", shuffled(rows) if "id" in option else rows)
    save("r.jsonl", rows_of(id=range(30), reference=REF))
    arguments = "x-dev.parquet", option, *["--ref=r.jsonl"] * ("test-set" not in option), "--resamples=20", *QUIET

    def run(*options):
        scored.clear()
        finished, rows = command(*arguments, *options), Path("rows.csv")
        written = rows.exists() and rows.read_bytes()
        rows.unlink(missing_ok=True)
        return finished, written

    # What a run without the option has saved must not be taken for its result.
    command("x-dev.parquet", "--ref=ref.txt", "--resamples=20", "--out=saved")
    expected = run()
    assert expected[0].status == 0
    assert run("--out=saved") == run("--out=saved") == expected
    assert scored == []


def test_groups_are_scored_again_if_only_their_labels_change(folder):
    for labels in ([0] * 9 + [1] * 21, [0] * 12 + [1] * 18):
        (entry,) = sweep.score("a.txt", "ref.txt", group_by=labels, out="saved")
        assert entry.groups["0"] == {"bleu": sacre_bleu(A[: labels.count(0)], REF[: labels.count(0)])}


def test_long_predictions_are_scored_in_small_pieces(folder, monkeypatch):
    texts, sizes, original = [" ".join([text] * 50) for text in A], [], sweep.worker.layout.prepare

    def spy(side, rows):
        sizes.extend([sum(map(len, rows))] if side == sweep.worker.layout.PREDS else [])
        return original(side, rows)

    monkeypatch.setattr(sweep.plan, "CPU_LIMITS", sweep.plan.CPU_LIMITS._replace(batch_cost=10_000))
    options = {"metrics": "chrf", "intervals": True, "group_by": DOMAINS}
    with monkeypatch.context() as patch:
        patch.setattr(sweep.worker.layout, "prepare", spy)
        entries = sweep.score(write("long.txt", texts), "ref.txt", **options)
    assert max(sizes) <= 5000 < sum(map(len, texts)) / 10
    assert entries[0].scores == {"chrf": F.chrf(texts, REF).item()}
    assert entries == sweep.score("long.txt", "ref.txt", batch_size=1, **options)
