"""Tables that are cut off or ambiguous, and files past a limit. Each costs only its own row."""

import gzip
import json
from pathlib import Path

import pytest
import torch

from tests.sweep.samples import REF, A, rows_of, sacre_bleu, save, write
from tgmetrics_gpu import sweep
from tgmetrics_gpu.files import File, json_records, tables
from tgmetrics_gpu.files.records import BLOCK_ROWS


def exact_match(name, text, **options):
    Path(name).write_text(text)
    (entry,) = sweep.score(name, metrics="squad", as_is=False, **options)
    return entry.error or entry.scores["exact_match"]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("x.tsv", "reference\tprediction\na b c d\ta b\nc d\n", "line 3: 1 of the header's 2 cells"),
        ("x.csv", 'id,prediction,reference\n1,"a\nb",c\n2,d', "line 4: 2 of the header's 3 cells"),
        ("x.csv", 'prediction,reference\na,b\nc,"d e', "line 3: a quoted cell is not closed"),
        ("x.csv", "prediction|reference\na|b\nc|d\n(2 rows)\n", "line 4: 1 of the header's 2 cells"),
        ("x.csv", "id,response,gold\n1,hello,hello\n2,output,target\n3,a,b\n", "with --field"),
        ("x.csv", ",response,gold\n0,prediction,reference\n1,a,b\n", "with --field"),
        ("x.csv", "prediction,reference\nb,\"['b', 'c']\"\nd,e\n", "references look like printed lists"),
    ],
)
def test_tables_that_would_be_misread(name, text, message, folder):
    assert message in exact_match(name, text)


def test_a_row_of_empty_texts_counts_unless_it_lacks_what_every_row_has(folder):
    assert exact_match("x.csv", "prediction,reference\nRome,Oslo\n,\n\n") == 0.5
    assert exact_match("x.tsv", "prediction\treference\tnote\n\t\t\nRome\tOslo\t\n") == 0.5
    assert exact_match("x.csv", "id,prediction,reference\n1,Rome,Oslo\n,,\n") == 0


def test_text_that_looks_like_a_list_is_read_alike_on_both_sides(folder):
    texts, golds = (
        ["['b', 'c']", "['b']", "[-1, 2]", "['e', 'f']"],
        ["['b', 'c']", "['b', 'c']", "[-5, 2]", "['e', 'f']"],
    )
    names = [save(f"x.{kind}", rows_of(prediction=texts, references=golds)) for kind in ("csv", "jsonl")]
    entries = sweep.score(names, metrics="wer") + sweep.score(names, "x.csv", metrics="wer")
    assert [entry.error or entry.scores["wer"] for entry in entries] == [3 / 8] * 4
    assert "padding is not stated" in sweep.score(save("x.jsonl", [{"pred": [-1, 2], "ref": [-5, 2, 3]}]))[0].error


def test_each_file_is_decoded_once(folder, monkeypatch):
    opened, text = [], File.text
    monkeypatch.setattr(File, "text", lambda file: opened.append(file.name) or text(file))
    rows = rows_of(id=range(30), prediction=A, kind="ab" * 15)
    names = [save(f"x.{kind}", rows[::-1]) for kind in ("jsonl", "json", "csv")]
    options = {
        "id_field": "id",
        "group_by": "kind",
        "per_row": "rows.csv",
        "out": "saved",
        "metrics": ["bleu", "cider"],
    }
    entries = sweep.score(names, save("r.csv", rows_of(id=range(30), reference=REF)), resamples=2, **options)
    assert [entry.scores["bleu"] for entry in entries] == [sacre_bleu(A)] * 3
    assert opened == ["r.csv", *names]


def test_a_table_of_many_columns(folder):
    others = {f"column {at}": "x" for at in range(20_000)}  # Quadratic time would take minutes.
    (entry,) = sweep.score(save("x.csv", [others | {"prediction": "a b", "reference": "a c"}] * 2), metrics="wer")
    assert entry.scores == {"wer": 0.5}


def test_a_table_s_blocks_and_rows_are_bounded_by_their_size(folder, monkeypatch):
    file = File(save("x.csv", rows_of(prediction=["a " * 50_000] * 40)))
    assert max(len(block.numbers) for block in tables.Table(file, file.lines(), ["prediction"])) < 10
    monkeypatch.setattr(tables, "MAX_LINE", 2**18)
    cells = ",".join(['"a\nb"'] * 200_000)
    assert "line 2: the row is longer than the limit" in exact_match("x.csv", f"prediction,reference\n{cells}\n")


DEEP = "[" * 600 + '{"text": "a"}' + "]" * 600
PAST_A_LIMIT = {
    "bomb.json.gz": (gzip.compress(b"[\n" + b"0,\n" * 2**14) * 1024, "expands past the limit of 200 times"),
    "large.json": (json.dumps(["a"] * 2**16).encode(), "past the limit of 262,144 characters"),
    "deep.jsonl": (f'{{"pred": "a", "answers": {DEEP}, "logprobs": []}}'.encode(), "line 1: the references must be"),
    "digits.jsonl": (b'{"pred": "a", "ref": "a", "logprobs": [-' + b"9" * 400 + b"]}", "line 1: a log-probability is"),
    "squad.json": (b'{"data": [{"paragraphs": [7]}]}', "cannot be read"),
}


@pytest.mark.parametrize("name", PAST_A_LIMIT)
def test_a_file_past_a_limit_costs_only_its_own_row(name, folder, monkeypatch):
    monkeypatch.setattr(json_records, "MAX_DOCUMENT", 2**18 if name == "large.json" else 2**28)
    contents, message = PAST_A_LIMIT[name]
    Path(name).write_bytes(contents)
    good = save("good.jsonl", rows_of(pred=A, ref=REF, logprobs=[[-1.0]] * 30))
    bad, good = sweep.score([name, good], metrics=["bleu", "perplexity"])
    assert bad.error.startswith(name)
    assert message in bad.error
    assert good.scores["bleu"] == sacre_bleu(A)


def test_a_row_past_one_metric_s_limit_is_named_and_costs_only_that_metric(folder):
    texts = [*A[:11], "ab " * 50_000, *A[12:]]
    for system, references, place in (("x.txt", "ref.txt", "the system"), ("ref.txt", "x.txt", "the reference")):
        write("x.txt", texts)
        (entry,) = sweep.score(system, references, metrics=["cer", "bleu"])
        assert entry.error.startswith(f"{system} cannot be scored by cer: in x.txt, line 12, {place} has a row of 149,")
        assert list(entry.scores) == ["bleu"]


def test_numbered_tensors_of_references_are_refused_until_one_is_named(folder):
    ids = torch.arange(1, 11).reshape(2, 5)
    torch.save(ids, "x.pt"), torch.save({"ref1": ids + 50, "ref2": ids.clamp(max=9)}, "r.pt")
    assert "'ref1' and 'ref2' both hold references" in sweep.score("x.pt", "r.pt", pad_id=None)[0].error
    (entry,) = sweep.score("x.pt", "r.pt", pad_id=None, reference_field="ref2", metrics="wer")
    assert entry.scores == {"wer": pytest.approx(0.1)}


@pytest.mark.parametrize("texts", [BLOCK_ROWS - 1, BLOCK_ROWS])
def test_a_boolean_after_texts_is_refused_wherever_a_block_begins(texts, folder):
    (entry,) = sweep.score(save("x.json", rows_of(pred=["a"] * texts + [False], ref=["a"] * (texts + 1))))
    assert entry.error.startswith(f"x.json, record {texts + 1}: the prediction must be")
