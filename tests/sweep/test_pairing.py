"""Rows are never mispaired in silence."""

import pytest

from tests.helpers import need
from tests.sweep.samples import FORMATS, REF, REFERENCES, A, rows_of, sacre_bleu, save, shuffled, write
from tgmetrics_gpu import ScoreWarning, sweep

pytestmark = pytest.mark.filterwarnings("error::tgmetrics_gpu.sweep.SweepWarning")

PREDICTIONS, TARGETS = rows_of(key=range(30), prediction=A), rows_of(key=range(30), reference=REF)


@pytest.mark.parametrize(
    "field", ["id", "image_id", "idx", "doc_id", "Index", "sampleId", "uuid", "file_name", "src", "url"]
)
def test_any_shared_id_in_another_order_is_refused_until_it_joins_them(field, folder):
    references = save("r.jsonl", rows_of(**{field: range(3)}, references=REF[:3]))
    rows = [{field: at, "hypothesis": REF[at]} for at in (0, 2, 1)]
    names = [save(f"x.{kind}", rows) for kind in FORMATS]
    with pytest.warns(ScoreWarning, match="equals a reference"):
        joined = sweep.score(names, references, id_field=field)
    assert [entry.scores for entry in joined] == [{"bleu": 1}] * len(names)
    for entry in sweep.score(names, references):
        assert f"pass --id-field {field} to join".lower() in entry.error.lower()


@pytest.mark.parametrize("start", [1, 100])
def test_shared_ids_that_differ_are_refused(start, folder):
    save("x.csv", rows_of(key=range(start, start + 30), prediction=A))
    (entry,) = sweep.score("x.csv", save("r.jsonl", TARGETS))
    assert ("the `key` '1' in row 1, where r.jsonl has '0'" if start == 1 else "none of its `key`s") in entry.error
    assert "--id-field" in entry.error


@pytest.mark.parametrize("field", ["id", "request_id"])
@pytest.mark.parametrize("form", ["chatcmpl-{:029}", "{:032x}", "550e8400-e29b-41d4-a716-{:012}"])
def test_an_id_that_an_api_gave_each_response_says_nothing(form, field, folder):
    save("x.jsonl", rows_of(**{field: (form.format(at * 7) for at in range(30))}, prediction=A))
    (entry,) = sweep.score("x.jsonl", save("r.jsonl", rows_of(**{field: range(30)}, reference=REF)))
    assert entry.scores["bleu"] == sacre_bleu(A)


def test_fields_that_do_not_identify_a_row_may_differ(folder):
    save("x.jsonl", rows_of(model_id=["x"] * 30, prompt=[f"Say: {at}" for at in range(30)], prediction=A))
    save("r.jsonl", rows_of(model_id=["y"] * 30, prompt=map(str, range(30)), reference=REF))
    assert sweep.score("x.jsonl", "r.jsonl")[0].scores["bleu"] == sacre_bleu(A)


def test_files_of_references_are_paired_with_each_other_too(folder):
    second = REFERENCES["ref2.txt"]
    references = save("r.jsonl", TARGETS), save("r2.csv", shuffled(rows_of(key=range(30), reference=second)))
    assert "r2.csv has the `key`s of r.jsonl in another order" in sweep.score("a.txt", references)[0].error
    # pandas makes floats of a column of integers that once had a gap.
    save("x.csv", shuffled(rows_of(key=map(float, range(30)), prediction=A), 1))
    (entry,) = sweep.score("x.csv", references, id_field="key", batch_size=7)
    assert entry.scores["bleu"] == sacre_bleu(A, REF, second)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (PREDICTIONS[2:], "x.jsonl lacks the `key` '0', '1' of r.jsonl."),
        (PREDICTIONS[9:], "'0', '1', '2', '3', '4' and 4 more of r.jsonl."),
        ([*PREDICTIONS, {"key": "z", "prediction": ""}], "x.jsonl has the `key` 'z', which r.jsonl lacks."),
        ([*PREDICTIONS, PREDICTIONS[7]], "x.jsonl has more than one row with the `key` '7'."),
        ([*PREDICTIONS[:-1], {"prediction": "a"}], "x.jsonl, line 30: there is no field 'key'."),
        ([*PREDICTIONS[:-1], {"key": None, "prediction": "a"}], "line 30: 'key' must be a text or a number"),
    ],
    ids=range(6),
)
def test_ids_that_are_missing_or_repeated_are_named(rows, message, folder):
    names = save("x.jsonl", rows), "a.txt", save("good.jsonl", PREDICTIONS[::-1])
    bad, text, good = sweep.score(names, save("r.jsonl", TARGETS), id_field="key")
    assert message in bad.error
    assert text.error == "a.txt has no fields, so it has no 'key'."
    assert good.scores["bleu"] == sacre_bleu(A)


def test_systems_with_their_own_references_in_other_orders_are_compared_by_id(folder):
    rows = rows_of(doc_id=range(30), prediction=A, target=REF)
    names = save("x.jsonl", rows), save("y.jsonl", shuffled(rows))
    with pytest.warns(sweep.SweepWarning, match="y.jsonl has other references than the baseline.*--id-field doc_id"):
        sweep.score(names, baseline="x.jsonl")
    first, second = sweep.score(names, baseline="x.jsonl", id_field="doc_id")
    assert (second.intervals, second.p_values) == (first.intervals, {"bleu": 1})


def test_labels_by_place_are_refused_beside_a_join(folder):
    save("x.jsonl", shuffled(rows_of(key=range(30), prediction=A, target=REF)))
    (entry,) = sweep.score("x.jsonl", id_field="key", group_by=[0, 1] * 15)
    assert "`group_by` must name a field" in entry.error


@pytest.mark.parametrize("broken", range(3))
@pytest.mark.parametrize("side", ["system", "references"])
def test_a_surplus_line_that_a_blank_last_one_hides(broken, side, folder):
    texts = [
        "The ferry left the harbour at dawn.",
        "Rain fell all night long.",
        "We ate bread and cheese.",
        "Good bye.",
    ]
    lines = [text.replace(" ", "\n", int(at == broken)) for at, text in enumerate(texts[:3])]
    names = write("x.txt", [*lines, ""]), write("y.txt", texts)
    assert "x.txt: it has 5 lines for 4 rows" in sweep.score(*names if side == "system" else names[::-1])[0].error


@pytest.mark.parametrize("kind", ["csv", "parquet", "frame", "column"])
def test_the_index_of_a_data_frame_is_an_id(kind, folder):
    frame = need("pandas").DataFrame({"pred": A, "reference": REF})

    def given(name, column, rows):
        if kind in ("csv", "parquet"):
            getattr(rows[[column]], f"to_{kind}")(f"{name}.{kind}", index=True)
            return f"{name}.{kind}"
        return rows[[column]] if kind == "frame" else rows[column]

    def score(frame, **options):
        references = given("r", "reference", frame.iloc[::-1])
        options["references" if isinstance(references, str) else "reference_rows"] = references
        return sweep.score({"x": given("x", "pred", frame.sample(frac=1, random_state=0))}, **options)[0]

    assert "Pass --id-field _index_level_0_" in score(frame).error
    assert score(frame, id_field="Unnamed: 0").scores == {"bleu": sacre_bleu(A)}
    assert score(frame.rename_axis("id"), id_field="id").scores == {"bleu": sacre_bleu(A)}


@pytest.mark.parametrize("ids", [[*range(0, 30, 2), *range(1, 30, 2)], [f"request-{30 - at}" for at in range(30)]])
def test_numbers_out_of_order_are_refused_if_the_references_have_none(ids, folder):
    system = save("x.jsonl", rows_of(custom_id=ids, prediction=A))
    for references in ("ref.txt", save("r.jsonl", rows_of(key=range(100, 130), reference=REF))):
        assert "its `custom_id`s are out of order" in sweep.score(system, references)[0].error
    (entry,) = sweep.score(system, save("alike.jsonl", rows_of(key=ids, reference=REF)))
    assert entry.scores == {"bleu": sacre_bleu(A)}


def test_ids_of_two_names_are_refused_until_both_are_named(command):
    save("x.jsonl", shuffled(rows_of(custom_id=range(30), prediction=A))), save("r.csv", TARGETS)
    assert "Pass --id-field custom_id --ref-id-field key" in command("x.jsonl", "--ref=r.csv").err
    finished = command("x.jsonl", "--ref=r.csv", "--id-field=custom_id", "--ref-id-field=key", "--format=json")
    assert finished.entries["x.jsonl"]["scores"] == {"bleu": sacre_bleu(A)}


def test_a_join_and_a_scan_go_over_many_blocks_and_through_a_temporary_file(folder, monkeypatch):
    for name in ("text._CHUNK", "columns._IN_MEMORY", "columns._BLOCK_BYTES"):
        monkeypatch.setattr(f"tgmetrics_gpu.files.{name}", 200)
    names = [save(f"x.{kind}", shuffled(PREDICTIONS)) for kind in FORMATS]
    options = {"references": save("r.jsonl", shuffled(TARGETS, 1)), "id_field": "key", "batch_size": 7}
    assert [entry.scores for entry in sweep.score(names, **options)] == [{"bleu": sacre_bleu(A)}] * len(names)
    monkeypatch.setattr("tempfile.tempdir", "gone")
    assert "temporary file, which cannot be written" in sweep.score("x.csv", **options)[0].error
