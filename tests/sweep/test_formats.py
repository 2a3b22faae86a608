"""Files of records: their formats, the layouts of other tools, and what is not read."""

import gzip
import io
import json
import re
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

from tests.helpers import data_file, need, numbered, records
from tests.sweep.samples import (
    FORMATS,
    REF,
    REFERENCES,
    A,
    rows_of,
    sacre_bleu,
    save,
    shuffled,
    write,
    write_records,
    write_table,
)
from tgmetrics_gpu import ScoreWarning, sweep

pytestmark = pytest.mark.filterwarnings("error::tgmetrics_gpu.sweep.SweepWarning")

REF2 = REFERENCES["ref2.txt"]
PAIRS = list(map(list, zip(REF, REF2, strict=True)))


def bleu(*arguments, **options):
    (entry,) = sweep.score(*arguments, **options)
    return entry.error or entry.scores["bleu"]


@pytest.mark.parametrize(("pair", "formats"), [("de-en", FORMATS), ("en-zh", ("parquet", "csv"))])
def test_wmt22_gets_its_published_scores_from_each_format_and_shuffled(pair, formats, command):
    published = json.loads(data_file("mt/published.json").read_text())
    names = [name for name in published if pair in name]
    options = "--metrics=bleu,chrf", f"--tokenize={published[names[0]]['bleu_tokenize']}", "--format=json", "--quiet"
    whole, apart = {}, {}
    for at, kind in enumerate(formats):
        name = names[at % len(names)]
        rows, figures = records(f"mt/{name}"), published[name]["published"]
        expected = pytest.approx({key: figures[f"{key}-all"] / 100 for key in ("bleu", "chrf")}, abs=1e-6)
        whole[save(f"whole.{kind}", rows)] = expected
        predictions = [{"id": row["id"], "hypothesis": row["hypothesis"]} for row in rows]
        apart[save(f"shuffled.{kind}", shuffled(predictions, at))] = expected
    for files, others in ((whole, []), (apart, [f"--ref=whole.{formats[-1]}", "--id-field=id"])):
        finished = command(*files, *others, *options)
        assert ({name: entry["scores"] for name, entry in finished.entries.items()}, finished.err) == (files, "")


def test_coco_gets_its_published_cider_from_its_own_layout(command):
    rows = records("captions/coco-val2014.fakecap.jsonl")
    captions = shuffled([(int(row["id"]), text) for row in rows for text in row["references"]])
    annotations = [{"image_id": image, "id": at, "caption": text} for at, (image, text) in enumerate(captions)]
    results = [{"image_id": int(row["id"]), "caption": row["hypothesis"]} for row in rows]
    write("results.json", [json.dumps(results)])
    # COCO's results usually cover a split of the annotated images.
    for others, note in (([], ""), ([{"image_id": 1.0, "id": -1, "caption": "a train"}], "1,000 images are scored")):
        write("captions.json", [json.dumps({"info": {}, "images": [], "annotations": others + annotations})])
        # These captions have been tokenized already.
        options = "--metrics=cider", "--tokenize=none", "--format=json", "--quiet"
        finished = command("results.json", "--ref=captions.json", *options)
        assert finished.entries["results.json"]["scores"] == {"cider": pytest.approx(0.5997905185184199, abs=1e-6)}
        assert note in finished.err if note else not finished.err
    assert "so it has no 'image_id'" in command("a.txt", "--ref=captions.json").err
    unknown = save("unknown.json", [*results, {"image_id": 2, "caption": "a"}])
    assert "has the `image_id` '2', which captions.json lacks" in command(unknown, "--ref=captions.json").err


LAYOUTS = {
    "LLaMA-Factory": lambda text, ref: {"prompt": "Translate.", "predict": text, "label": ref},
    "lm-evaluation-harness": lambda text, ref: {
        "doc_id": len(text),
        "doc": {"question": "?", "answer": ref},
        "target": ref,
        "resps": [[f" {text} and more"]],
        "filtered_resps": [text],
        "filter": "none",
    },
    "vLLM": lambda text, ref: {
        "prompt": "Translate.",
        "outputs": [{"index": 0, "text": text, "token_ids": [5, 6], "logprobs": None}],
        "reference": ref,
    },
    "null fields": lambda text, ref: {"pred": text, "answer_choices_list": None, "target": ref},
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_other_tools_layouts_need_no_flag(layout, folder):
    names = [save(f"x.{kind}", map(LAYOUTS[layout], A, REF)) for kind in FORMATS]
    assert [entry.error or entry.scores["bleu"] for entry in sweep.score(names)] == [sacre_bleu(A)] * len(names)


def test_a_job_s_other_files_are_not_systems(folder):
    save("job/generated_predictions.jsonl", map(LAYOUTS["LLaMA-Factory"], A, REF))
    for name in ("config.json", "all_results.json", "trainer_log.jsonl", "model.safetensors", "~$lock.csv"):
        write(f"job/{name}", ["{}"])
    assert bleu("job") == sacre_bleu(A)


@pytest.mark.parametrize("kind", FORMATS)
def test_dotted_paths_go_into_objects_and_lists(kind, folder):
    choices = [[{"message": {"content": "no"}}, {"message": {"content": text}}] for text in A]
    name = save(f"x.{kind}", rows_of(choices=choices, doc=[{"gold": pair} for pair in PAIRS]))
    for field in ("choices.1.message.content", "choices[-1].message.content"):
        assert bleu(name, field=field, reference_field="doc.gold") == sacre_bleu(A, REF, REF2)
    assert bleu(name, field="choices.1.message.content", reference_field="doc.gold.1") == sacre_bleu(A, REF2)
    assert "there is no field 'choices.2.message'" in bleu(name, "ref.txt", field="choices.2.message")
    assert "A dotted path" in bleu(name, "ref.txt", field="choices")


@pytest.mark.parametrize("kind", FORMATS)
def test_lists_of_ids(kind, folder):
    predictions, references = numbered(A, PAIRS)
    name = save(f"x.{kind}", rows_of(prediction=predictions, references=references))
    assert bleu(name, pad_id=None) == sacre_bleu(A, REF, REF2, tokenize="none")
    assert "look like token ids" in bleu(name) if kind in ("csv", "tsv") else bleu(name) == bleu(name, pad_id=None)


@pytest.mark.parametrize("spell", [str, json.dumps, tuple, lambda texts: str(np.array(texts))], ids=range(4))
def test_printed_lists_of_references(spell, folder):
    assert bleu(save("x.csv", rows_of(prediction=A, references=map(spell, PAIRS)))) == sacre_bleu(A, REF, REF2)


def test_a_list_that_numpy_has_shortened_is_refused(folder):
    save("x.csv", rows_of(prediction=[str(np.arange(2000))], reference=["[1, 2]"]))
    assert re.match("x.csv, line 2: .* looks like a list, but cannot be read as one", bleu("x.csv", pad_id=None))


def test_a_text_in_brackets_is_no_list(folder):
    texts = ["[1]", "[music]", "NA", "null", "007", "", *A[6:]]
    assert bleu(save("x.csv", rows_of(prediction=texts, reference=REF))) == sacre_bleu(texts)


def test_numbered_columns_are_several_references(folder):
    assert bleu(save("x.tsv", rows_of(hyp=A, ref1=REF, ref2=REF2))) == sacre_bleu(A, REF, REF2)
    assert bleu(save("x.csv", rows_of(hyp=A, x=REF, y=REF2)), reference_field="x,y") == sacre_bleu(A, REF, REF2)


SPREADSHEETS = {
    "title": lambda text: ("Predictions\r\nof Monday;;\r\n;;\r\n" + text).encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "separator line": lambda text: ("sep=;\r\n" + text).encode(),
    "empty rows": lambda text: text.replace("\r\n", "\r\n;;\r\n\r\n").encode(),
    "empty columns": lambda text: text.replace("\r\n", ";;\r\n").encode(),
    "headers": lambda text: text.replace("id;generated_text;reference", " ID;Generated Text ;REFERENCE").encode(),
    "gzip": lambda text: gzip.compress(text.encode()),
}


@pytest.mark.parametrize("form", SPREADSHEETS)
def test_tables_from_spreadsheets_give_the_clean_result(form, folder):
    texts = ['"a"; b\nc', *A[1:]]
    path = Path(write_table("x.csv", rows_of(id=range(30), generated_text=texts, reference=REF), delimiter=";"))
    path.write_bytes(SPREADSHEETS[form](path.read_bytes().decode()))
    assert bleu("x.csv") == bleu("x.csv", "x.csv", id_field="id") == sacre_bleu(texts)


def test_an_empty_prediction_in_a_table_of_one_column_keeps_its_row(folder):
    texts = ["", *A[1:-1], ""]
    assert bleu(save("x.csv", rows_of(prediction=texts)), "ref.txt") == sacre_bleu(texts)


def test_a_column_with_no_text_is_warned_of(folder):
    with pytest.warns(ScoreWarning, match="x.csv: the field 'prediction' is empty in every row"):
        assert bleu(save("x.csv", rows_of(prediction=[""] * 30, reference=REF))) == 0


def test_a_record_s_only_field_is_read_but_never_as_both_sides(folder):
    save("x.jsonl", rows_of(label=A)), save("r.jsonl", rows_of(outputs=REF))
    assert bleu("x.jsonl", "r.jsonl") == sacre_bleu(A)
    assert bleu("x.jsonl") == "x.jsonl has no references of its own. Name them with --ref."


def test_the_field_is_not_chosen_from_a_first_record_that_lacks_it(folder):
    for first in ({"id": "doc-0"}, {"note": "started"}):
        write_records("x.jsonl", [first, *({**first, "hypothesis": text} for text in A[1:])])
        assert bleu("x.jsonl", "ref.txt").startswith("x.jsonl, line 1: ")


def workbook():
    with zipfile.ZipFile(contents := io.BytesIO(), "w") as archive:
        archive.writestr("xl/workbook.xml", "<workbook/>")
    return contents.getvalue()


SEGMENTS = b'<seg id="1">red</seg>\n<seg id="2">green</seg>\n<seg id="3">blue</seg>\n'
UNREAD = {
    "x.sgm": (b'<tstset setid="news" srclang="de">\n<doc>\n' + SEGMENTS + b"</doc>\n</tstset>\n", "WMT's SGML"),
    "bare.sgm": (SEGMENTS, "WMT's SGML"),
    "x.xml": (b"<?xml version='1.0'?>\n<dataset id='wmt22'>\n" + SEGMENTS + b"</dataset>\n", "XML, such as WMT's"),
    "generate-test.txt": (b"INFO | loading\n" * 20 + b"S-1\tein\nT-1\ta\nH-1\t-0.2\ta\n", "a log of fairseq"),
    "generate-test.tsv": (b"S-1\tein\nT-1\ta\nH-1\t-0.2\ta\n", "a log of fairseq"),
    "x.xlsx": (workbook(), "a zip archive or a workbook"),
    "workbook.csv": (workbook(), "a zip archive or a workbook"),
    "x.xls": (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1", "an Excel workbook"),
    "x.txt.gz": (gzip.compress(workbook()), "a zip archive"),
    "x.jsonl": (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
    "x.arrow": (b"ARROW1\0\0", "an Arrow file"),
    "x.srt": (b"1\n00:00:01,000 --> 00:00:02,000\nred\n", "a subtitle file"),
}


@pytest.mark.parametrize("name", UNREAD)
def test_a_format_that_is_not_read_is_named_and_costs_only_its_own_row(name, folder):
    contents, description = UNREAD[name]
    (folder / name).write_bytes(contents)
    bad, good = sweep.score([name, "a.txt"], "ref.txt")
    for error in (bad.error, bleu("a.txt", name)):
        assert error.startswith(f"{name} is ")
        assert description in error
    assert good.scores["bleu"] == sacre_bleu(A)


def test_a_prediction_may_be_markup_itself(folder):
    texts = ["<p>the cat</p>", "<seg> S-1 </seg>", *A[2:]]
    assert bleu(write("x.txt", texts), "ref.txt") == sacre_bleu(texts)


def test_parquet_is_known_by_its_contents_and_its_faults_are_named(folder, monkeypatch):
    whole = Path(save("x.parquet", rows_of(prediction=A))).read_bytes()
    Path("part-0").write_bytes(whole), Path("cut.parquet").write_bytes(whole[:-20])
    assert bleu("part-0", "ref.txt", batch_size=7) == sacre_bleu(A)
    assert "cut.parquet is truncated, damaged or not Parquet" in bleu("cut.parquet", "ref.txt")
    assert "x.parquet, record 2: " in bleu(save("x.parquet", rows_of(prediction=["a", None])), "ref.txt")
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    assert "pip install pyarrow" in bleu("part-0", "ref.txt")


def test_parquet_is_read_by_batches_and_only_in_the_columns_that_are_needed(folder, monkeypatch):
    file, seen = need("pyarrow.parquet").ParquetFile, set()
    original = file.iter_batches

    def spy(*arguments, **options):
        for batch in original(*arguments, **options):
            seen.add((len(batch), *batch.schema.names))
            yield batch

    monkeypatch.setattr(file, "iter_batches", spy)
    save("x.parquet", rows_of(prediction=A * 40, reference=REF * 40, audio=[b"\0"] * 1200))
    assert bleu("x.parquet") == sacre_bleu(A * 40, REF * 40)
    assert max(rows for rows, *_ in seen) < 1200
    assert {tuple(names) for _, *names in seen} == {("prediction", "reference")}
