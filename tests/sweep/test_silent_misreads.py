"""Ids, leftovers, fields and orders that no name gives away are told by their values."""

import hashlib
from pathlib import Path

import pytest

from tests.helpers import need
from tests.sweep.samples import FORMATS, REF, A, rows_of, sacre_bleu, save, shuffled, write
from tgmetrics_gpu import sweep

HASHES = [hashlib.md5(bytes(at)).hexdigest() for at in range(30)]
LETTERS = [hash.translate(str.maketrans("0123456789", "ghijklmnop"))[:8] for hash in HASHES]
QUESTIONS = [f"What was said in clip {at}?" for at in range(30)]


def score(system, references=(), metric="bleu", **options):
    (entry,) = sweep.score(system, references, metrics=metric, **options)
    return entry.error or next(iter(entry.scores.values()))


@pytest.mark.parametrize("line", ["{id} {text}", "{text} ({id})"])
@pytest.mark.parametrize("form", ["{1:.8}", "[utt{0}]", "utt{0}:", "spk{0}#a", "clips/{2}.wav", "{0}7", "{2}"])
def test_ids_of_any_spelling_join_the_lines_or_are_refused(form, line, folder):
    ids = list(map(form.format, range(30), HASHES, LETTERS))
    system, references = ([line.format(id=id, text=side[at]) for at, id in enumerate(ids)] for side in (A, REF))
    for lines in [shuffled(system), *[system] * (form != "{2}")]:
        found = score(write("x.txt", lines), write("r.txt", references))
        assert "pass --id-field id" in found if isinstance(found, str) else found == sacre_bleu(A)
        assert score("x.txt", "r.txt", id_field="id") == sacre_bleu(A)


@pytest.mark.parametrize(("first", "error"), [(1900, 0), (300, 1)])
def test_texts_that_begin_with_years_or_other_answers_are_scored(first, error, folder):
    golds = [f"{first + 3 * at} {text}" for at, text in enumerate(REF)]
    texts = [f"{first + 3 * at + at % 2 * error} {text}" for at, text in enumerate(A)]
    assert score(write("x.txt", texts), write("r.txt", golds)) == sacre_bleu(texts, golds)


@pytest.mark.parametrize(
    ("form", "message"),
    [
        ('"{1}"', "every line is in quotes"),
        ("{0}. {1}", "may have ids"),
        ("[00:{0:02}.000 --> 00:{0:02}.900]  {1}", "begin with times"),
        ("b'{1}'", "printed bytes"),
        ("{1} <EOS>", "hold '<EOS>'"),
        ("{1} <sos/eos>", "hold '<sos/eos>'"),
        ("{1} [END]", "hold '[END]'"),
    ],
)
def test_what_a_program_left_around_each_line(form, message, folder):
    lines = list(map(form.format, range(30), A))
    assert message in score(write("x.txt", lines), "ref.txt")
    assert score("x.txt", "ref.txt", as_is=True) == sacre_bleu(lines)


def test_a_column_that_pandas_wrote_as_a_text_file(folder):
    need("pandas").Series(A).to_csv("x.txt", header=False, index=False)
    assert "every line with a comma is in quotes" in score("x.txt", "ref.txt")


def test_tuples_of_references_that_were_saved_as_strings(folder):
    assert "look like printed lists" in score(save("x.jsonl", rows_of(pred=A, ref=map(str, zip(REF, A, strict=True)))))


@pytest.mark.parametrize("kind", ["jsonl", "csv"])
def test_answers_that_are_tuples_on_both_sides_stay_text(kind, folder):
    golds = [str((text, "is", "so")) for text in REF]
    texts = [str((text, "is", "not")) for text in A]
    assert score(save(f"x.{kind}", rows_of(pred=texts, ref=golds))) == sacre_bleu(texts, golds)


@pytest.mark.parametrize(
    "others",
    [
        {"audio_filepath": HASHES, "answer": ["na"] * 30},
        {"audio_filepath": HASHES, "label": LETTERS},
        {"label": [0, 1] * 15},
        {"label": [True, False] * 15},
    ],
)
def test_a_class_is_not_taken_for_the_references(others, folder):
    assert "--ref-field" in score(save("x.jsonl", rows_of(text=REF, prediction=A, **others)))
    assert score("x.jsonl", reference_field="text") == sacre_bleu(A)


def test_classes_and_booleans_may_be_the_answers(folder):
    rows = rows_of(text=REF, prediction=["true"] * 30, label=[True, False] * 15)
    assert score(save("x.jsonl", rows), metric="squad") == 0.5
    assert "line 2: the references must be" in score(save("x.jsonl", rows_of(pred="ab", ref=["a", False])))


@pytest.mark.parametrize(("field", "form"), [("prompt", "<|im_start|>user\n{}<|im_end|>\n"), ("question", "{}")])
def test_a_chat_prompt_that_lost_its_special_tokens(field, form, folder):
    texts = list(map("user\n{}\nassistant\n{}".format, QUESTIONS, A))
    rows = rows_of(**{field: map(form.format, QUESTIONS)}, prediction=texts, reference=REF)
    assert f"begin with their `{field}`" in score(save("x.jsonl", rows))


@pytest.mark.parametrize("kind", FORMATS)
@pytest.mark.parametrize(("own", "theirs"), [("prompt", "question"), ("en", "en")])
def test_any_field_shows_that_rows_are_in_another_order(own, theirs, kind, folder):
    rows = rows_of(**{own: QUESTIONS}, prediction=A, flag=[0, 1] * 15)
    gold = save(f"r.{kind}", rows_of(**{theirs: QUESTIONS}, reference=REF, flag=[1, 0] * 15))
    assert score(save(f"x.{kind}", rows), gold) == sacre_bleu(A)
    assert f"in another order. Pass --id-field {own}" in score(name := save(f"x.{kind}", shuffled(rows)), gold)
    assert score(name, gold, id_field=own, reference_id_field=theirs) == sacre_bleu(A)


def test_an_expression_that_matches_no_row(folder):
    write("x.txt", [*A[:-1], f"Final: {A[-1]}"])
    assert "--extract finds nothing" in score("x.txt", "ref.txt", extract="Fnal: (.*)")
    assert score("x.txt", "ref.txt", extract="Final: (.*)") == sacre_bleu([*[""] * 29, A[-1]])


@pytest.mark.parametrize(
    ("end", "expected"),
    [
        ("3,e,", "line 4: the file seems cut off"),
        ("3,e,\n", 2 / 3),
        ('3,e,""', 2 / 3),
        ("mean,,0.13\n", "line 4: the row 'mean' seems a summary"),
        ("3,mean,mean\n", 1 / 3),
    ],
)
def test_a_table_s_last_row(end, expected, folder):
    Path("x.csv").write_text("id,reference,prediction\n1,b,b\n2,c,d\n" + end)
    found = score("x.csv", metric="wer")
    assert expected in found if isinstance(expected, str) else found == pytest.approx(expected)


def test_whole_numbers_that_pandas_wrote_as_floats(folder):
    assert "has 42.0 for 42" in score(save("x.csv", rows_of(prediction=[42, 7], answer=[42.0, 7.5])), metric="squad")
    assert score("x.csv", metric="answer_match") == 0.5
    assert score("x.csv", "x.csv", {"repetition": {"n_gram": 1}}) == 0, "a metric without references compares nothing"


@pytest.mark.parametrize(("texts", "golds"), [("BA", [1, 0]), (["y", "x"], [1, 0]), (["Yes.", "no"], [True, False])])
def test_choices_that_the_two_sides_write_differently(texts, golds, folder):
    rows = rows_of(prediction=texts, answer=golds, choices=[["x", "y"]] * 2)
    assert "Write both alike" in score(save("x.jsonl", rows), metric="answer_match")


def test_the_references_id_leaves_a_batch_its_own(folder):
    bodies = [{"body": {"choices": [{"message": {"content": text}}]}} for text in A]
    save("x.jsonl", shuffled(rows_of(id=HASHES, custom_id=LETTERS, response=bodies)))
    assert score("x.jsonl", save("r.jsonl", rows_of(id=LETTERS, ref=REF)), reference_id_field="id") == sacre_bleu(A)


def test_segments_of_one_recording_are_joined_by_their_offset(folder):
    rows = rows_of(audio_filepath=["a.wav"] * 30, offset=[at / 2 for at in range(30)], text=REF)
    save("x.json", shuffled([row | {"pred_text": text} for row, text in zip(rows, A, strict=True)]))
    assert score("x.json", save("r.json", rows)) == sacre_bleu(A)


def test_a_score_after_a_trn_id(folder):
    write("x.trn", shuffled([f"{text}\t(s-{at} -12{at})" for at, text in enumerate(A)]))
    assert score("x.trn", write("r.trn", (f"{text} (s-{at})" for at, text in enumerate(REF)))) == sacre_bleu(A)


@pytest.mark.parametrize("index", [True, False])
def test_pandas_split_layout(index, folder):
    need("pandas").DataFrame({"pred": A, "ref": REF}).to_json("x.json", orient="split", index=index)
    assert score("x.json") == sacre_bleu(A)


def test_parquet_s_other_columns_are_ignored_unless_they_repeat_a_name(folder):
    arrow, parquet = need("pyarrow"), need("pyarrow.parquet")
    table = arrow.table({"pred": A, "ref": REF, "time": arrow.array([2**62] * 30, arrow.timestamp("us"))})
    parquet.write_table(table, "x.parquet"), parquet.write_table(table.append_column("ref", [A]), "y.parquet")
    assert score("x.parquet", "x.parquet") == sacre_bleu(A)
    assert "two columns are named 'ref'" in score("y.parquet")
