"""Files that can be scored, but probably not as their owner means."""

import pytest

from tests.helpers import need
from tests.sweep.samples import REF, A, rows_of, save, write
from tgmetrics_gpu import ScoreWarning, sweep
from tgmetrics_gpu.sweep.steps import curves

DOUBTFUL = {
    "begin with their `prompt`": rows_of(prompt=["Say: "] * 30, pred=[f"Say: {text}" for text in A], ref=REF),
    "repeat the `id`": rows_of(id=[0, 0, 1, 1], pred=[A[0], A[0], A[1], A[1]], ref=REF[:4]),
    "pass --ref-field reference,ref2": rows_of(pred=A, reference=REF, ref2=REF[::-1]),
    "look like printed lists": rows_of(pred=A, ref=[str([text, "a"]) for text in REF]),
}


@pytest.mark.parametrize("kind", ["jsonl", "parquet"])
@pytest.mark.parametrize("message", DOUBTFUL)
def test_records(message, kind, folder):
    with pytest.warns(ScoreWarning, match=message):
        sweep.score(save(f"x.{kind}", DOUBTFUL[message]))


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([[-1.0], [], []], "2 rows of 3 had no log-probabilities"),
        ([[-1.0, 0.0, 0.0], [-1.0, -2.0, -3.0]], "look padded"),
        ([[-1.0, -100], [-1.0]], "look padded"),
    ],
)
def test_log_probabilities(rows, message, folder):
    with pytest.warns(ScoreWarning, match=message):
        sweep.score(save("x.jsonl", rows_of(logprobs=rows)), metrics="perplexity")


def test_names_of_utterances(folder):
    system, references = ([f"utt{at} {text}" for at, text in enumerate(side)] for side in (A, REF))
    with pytest.warns(ScoreWarning, match="begins with a name such as 'utt0'"):
        sweep.score(write("text", system), write("ref", references), metrics="wer")


def test_the_harness_prints_its_lists_of_answers(command):
    targets = ["['Paris', 'City of Light']", "[1, 2]"]
    rows = rows_of(target=targets, filtered_resps=[["City of Light"], ["[1, 2]"]], filter=["strict", "loose"])
    finished = command(save("x.jsonl", rows), "--metrics=squad", "--group-by=filter", "--format=json")
    assert finished.entries["x.jsonl"]["scores"] == {"exact_match": 1, "f1": 1}
    assert "several filters" not in finished.err


def test_squad_s_answers_as_datasets_writes_them_to_csv(folder):
    answers = [{"text": ["in Paris", "Paris, dtype=object"], "answer_start": [0, 3]}] * 2
    need("datasets").Dataset.from_dict({"pred": ["in Paris", "Rome"], "answers": answers}).to_csv("x.csv")
    assert sweep.score("x.csv", metrics="squad")[0].scores["exact_match"] == 0.5
    with pytest.warns(ScoreWarning, match="--ref-field answers.text"):
        sweep.score("x.csv", metrics="squad", reference_field="answers")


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
