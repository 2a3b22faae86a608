"""Files that would not be scored as their owner means are read rightly, or refused."""

import math
import unicodedata

import numpy as np
import pytest

from tests.helpers import corpus, data_file, need
from tests.sweep.samples import FORMATS, REF, A, rows_of, sacre_bleu, save, write, write_records
from tgmetrics_gpu import ScoreWarning, sweep
from tgmetrics_gpu.sweep.names import curves

PROMPTED = [f"Say: {text}" for text in A]
DOUBTFUL = {
    "begin with their `prompt`": rows_of(prompt=["Say: "] * 30, pred=PROMPTED, ref=REF),
    "repeat an `id`": rows_of(id=[0, 0, 1, 1], pred=[A[0], A[0], A[1], A[1]], ref=REF[:4]),
    "look like printed lists": rows_of(pred=A, ref=[str([text, "a"]) for text in REF]),
}
ORDINARY = {
    "a trainer's copies": rows_of(prompt=["Say: "] * 30, pred=PROMPTED, ref=REF, finished=[True] * 30),
    "the prompt on both sides": rows_of(prompt=["Say: "] * 30, pred=PROMPTED, ref=[f"Say: {text}" for text in REF]),
    "equal samples for one reference": rows_of(id=[0] * 4, pred=A[:1] * 4, ref=REF[:1] * 4),
    "one answer to all questions": rows_of(id=range(4), pred=A[:1] * 4, ref=REF[:4]),
    "the gold beside a prediction": rows_of(answer=REF, raw_output=PROMPTED, pred=A, ref=REF),
}


def expected(rows):
    return {"bleu": sacre_bleu([row["pred"] for row in rows], [row["ref"] for row in rows])}


@pytest.mark.parametrize("kind", ["jsonl", "parquet"])
@pytest.mark.parametrize("message", DOUBTFUL)
def test_records_are_refused_unless_they_are_meant_as_they_are(message, kind, folder):
    (entry,) = sweep.score(name := save(f"x.{kind}", DOUBTFUL[message]), batch_size=1)
    assert message in entry.error
    assert "--as-is" in entry.error
    assert sweep.score(name, as_is=True)[0].scores == expected(DOUBTFUL[message])


@pytest.mark.parametrize("case", ORDINARY)
def test_ordinary_records_that_resemble_those_are_scored(case, folder):
    assert sweep.score(save("x.jsonl", ORDINARY[case]))[0].scores == expected(ORDINARY[case])


@pytest.mark.parametrize("name", ["mt/wmt22.de-en.LT22", "mt/wmt22.en-cs.Online-B", "data2text/e2e.tgen"])
def test_real_text_with_a_stray_blank_line_is_not_refused(name, folder):
    texts, references = corpus(data_file(f"{name}.jsonl"))
    starts = range(0, 200, 10)
    systems = [write(f"x/{at}.txt", [*texts[at : at + 10], ""]) for at in starts]
    test_sets = {str(at): write(f"r{at}.txt", (row[0] for row in references[at : at + 10])) for at in starts}
    assert [entry.error for entry in sweep.score(systems, test_sets=test_sets)] == [None] * len(starts)


@pytest.mark.parametrize("kind", FORMATS)
def test_a_second_reference_is_read_or_must_be_named(kind, folder):
    (entry,) = sweep.score(save(f"x.{kind}", rows_of(pred=A, ref=REF[::-1], ref2=REF)))
    assert entry.scores == {"bleu": sacre_bleu(A, REF[::-1], REF)}
    name = save(f"y.{kind}", rows_of(pred=A, reference=REF[::-1], ref2=REF))
    assert "--ref-field reference,ref2" in sweep.score(name)[0].error
    assert sweep.score(name, reference_field="reference,ref2")[0].scores == entry.scores


def test_log_probabilities_that_are_missing_or_padded(folder):
    def score(rows):
        (entry,) = sweep.score(save("x.jsonl", rows_of(logprobs=rows)), metrics="perplexity")
        return entry.error or entry.scores["perplexity"]

    with pytest.warns(ScoreWarning, match="2 rows of 3 had no log-probabilities"):
        assert score([[-1.0], [], []]) == pytest.approx(math.e)
    assert score([[-1.0, -100, -100], [-100.0, -2.0, -3.0]]) == pytest.approx(math.exp(2))
    assert "look padded with 0" in score([[-1.0, 0.0, 0.0], [-1.0, -2.0, -3.0]])


@pytest.mark.parametrize("form", ["{0}", "{0} apples", "H{0}O", "in the year ({0})", '{{"city": "{0}"}}'])
def test_answers_that_resemble_ids_or_records_are_scored(form, folder):
    answers = [form.format(1900 + 3 * at) for at in range(10)]
    (entry,) = sweep.score(write("x.txt", [*answers[:9], "no"]), write("r.txt", answers), metrics="squad")
    assert entry.scores["exact_match"] == pytest.approx(0.9)


def test_two_unicode_forms_are_refused_until_they_are_normalised(folder):
    decomposed = write("x.txt", (unicodedata.normalize("NFD", text) for text in A))
    for pair in ((decomposed, "ref.txt"), ("ref.txt", decomposed)):
        assert sweep.score(*pair)[0].error.startswith("x.txt: its letters and accents are separate characters")
    assert "--normalize nfc" in sweep.score(decomposed, "ref.txt")[0].error
    both = save("x.jsonl", rows_of(pred=(unicodedata.normalize("NFD", text) for text in A), ref=REF))
    assert "those of its references are not" in sweep.score(both)[0].error
    (entry,) = sweep.score(decomposed, "ref.txt", normalize="nfc")
    assert entry.scores == {"bleu": sacre_bleu(A)}


GOLD = {
    "numbers": [42, -0.5, 7.0, 1e-05],
    "target": [{"target": ["no", text]} for text in ("42", "-0.5", "7", "0.00001")],
    "text": [{"text": [text], "answer_start": [3]} for text in ("42", "-0.5", "7", "0.00001")],
    "answer": [{"answer": value, "style": "rule"} for value in (42, -0.5, 7.0, 1e-05)],
    "lists": [[{"text": text}, {"text": "no"}] for text in ("42", "-0.5", "7", "0.00001")],
}


@pytest.mark.parametrize("form", GOLD)
def test_gold_that_is_no_string(form, folder):
    texts = ["42", "-0.5", "8", "0.00001"]
    kinds = ["jsonl", "json", "parquet", *["csv"] * (form != "numbers")]
    entries = sweep.score(
        [save(f"x.{kind}", rows_of(pred=texts, target=GOLD[form])) for kind in kinds], metrics="squad"
    )
    entries += sweep.score({"x": texts}, reference_rows=GOLD[form], metrics="squad")
    entries += sweep.score({"x": texts}, write_records("r.jsonl", GOLD[form]), metrics="squad")
    assert [entry.error or entry.scores["exact_match"] for entry in entries] == [0.75] * len(entries)


def test_an_array_of_numbers_is_gold(folder):
    for references in ({"reference_rows": np.array([42, 7])}, {"references": write("r.json", ["[42, 7]"])}):
        assert sweep.score({"x": ["42", "8"]}, metrics="wer", **references)[0].scores == {"wer": 0.5}
    assert sweep.score({"x": [[42, 8]]}, "r.json", metrics="wer", pad_id=None)[0].scores == {"wer": 0.5}


@pytest.mark.parametrize("gold", [{"text": "Who?", "answer": "I"}, {"target": {"target": "a"}}, {"other": "a"}])
def test_what_holds_no_one_gold_is_refused(gold, folder):
    assert "line 1: the references must be" in sweep.score(save("x.jsonl", [{"pred": "a", "ref": gold}]))[0].error


def test_the_harness_prints_its_lists_of_answers(command):
    targets = ["['Paris', 'City of Light']", "[1, 2]"]
    rows = rows_of(target=targets, filtered_resps=[["City of Light"], ["[1, 2]"]], filter=["none", "none"])
    finished = command(save("x.jsonl", rows), "--metrics=squad", "--format=json")
    assert finished.entries["x.jsonl"]["scores"] == {"exact_match": 1, "f1": 1}


def test_squad_s_answers_as_datasets_writes_them_to_csv(folder):
    answers = [{"text": ["in Paris", "Paris, dtype=object"], "answer_start": [0, 3]}] * 2
    need("datasets").Dataset.from_dict({"pred": ["in Paris", "Rome"], "answers": answers}).to_csv("x.csv")
    assert sweep.score("x.csv", metrics="squad")[0].scores["exact_match"] == 0.5
    assert sweep.score("x.csv", metrics="squad", reference_field="answers")[0].scores["exact_match"] == 0.5


def test_rows_without_a_label_make_a_group(folder):
    (entry,) = sweep.score(save("x.jsonl", rows_of(pred=A, ref=REF, lang=["de", None] * 15)), group_by="lang")
    assert list(entry.groups) == ["(none)", "de"]


def test_a_data_frame_is_no_list_of_files():
    with pytest.raises(TypeError, match="name: frame"):
        sweep.score(need("pandas").DataFrame({"pred": A}), reference_rows=REF)


def test_fractions_of_epochs_make_one_curve():
    runs, _, unit = curves(["epoch-0.5.txt", "epoch-1.0.txt"])
    assert (runs, unit) == ({"epoch-*.txt": [(0.5, "epoch-0.5.txt"), (1, "epoch-1.0.txt")]}, "epoch")
    assert list(curves(["step-500.0.txt", "step-1.5k.0.txt"])[0]) == ["step-*.0.txt"]
