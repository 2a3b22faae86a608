"""The files of speech tools, batch jobs, data sets and evaluation harnesses."""

import json

import pytest

from tests.helpers import need, records
from tests.sweep.samples import FORMATS, REF, A, rows_of, sacre_bleu, save, shuffled, write
from tgmetrics_gpu import ScoreWarning, sweep
from tgmetrics_gpu.analysis.rated import read_rated

SAID = ["turn left here", "stop at the light", "go on", "now take the exit (slowly)"]
HEARD = ["turn lift here", "stop at light", "", "now take the exit (slowly)"]


def score(system, references=(), metric="wer", **options):
    (entry,) = sweep.score(system, references, metrics=metric, **options)
    return entry.error or next(iter(entry.scores.values()))


def document(name, value, indent=None):
    return write(name, [json.dumps(value, indent=indent)])


@pytest.mark.parametrize("id", ["utt{}", "spk1-u00{}", "1089-134686-000{}", "BAC009S0002W012{}", "alice_{}", "u{}"])
def test_transcripts_in_any_form_and_order_give_jiwer_s_wer(id, folder):
    def forms(side, texts, field, seed):
        rows = shuffled([(id.format(at), text) for at, text in enumerate(texts)], seed)
        manifest = ({"audio_filepath": f"/data/{id}.wav", "duration": 1.5, field: text} for id, text in rows)
        return [
            write(f"{side}/text", (f"{id} {text}" for id, text in rows)),
            write(f"{side}/tabs.txt", (f"{id}\t{text}" for id, text in rows)),
            write(f"{side}/all.trn", (f"{text} ({id})" for id, text in rows)),
            write(f"{side}/trn.txt", (f"{text} ({id})" for id, text in rows)),
            save(f"{side}/manifest.jsonl", manifest),
        ]

    systems, expected = forms("hyp", HEARD, "pred_text", 1), pytest.approx(need("jiwer").wer(SAID, HEARD))
    for references in forms("ref", SAID, "text", 2):
        entries = sweep.score(systems, references, metrics="wer")
        assert [entry.error or entry.scores["wer"] for entry in entries] == [expected] * len(systems)


def test_transcripts_beside_plain_text_must_be_in_order(folder):
    lines, expected = [f"utt{at} {text}" for at, text in enumerate(HEARD)], pytest.approx(4 / 14)
    assert score(write("x.txt", HEARD), write("r.txt", SAID)) == score(write("text", lines), "r.txt") == expected
    assert score(save("x.jsonl", rows_of(audio_filepath="abcd", text=SAID, pred_text=HEARD))) == expected
    assert "text: its ids are out of order" in score(write("text", lines[::-1]), "r.txt")
    assert "text lacks the `id` 'utt3'" in score(write("text", lines[:3]), write("all", lines))


@pytest.mark.parametrize("id", ["{}", "Q{}"])
def test_words_that_may_be_ids_are_refused_until_a_flag_settles_it(id, folder):
    system, references = ([f"{id.format(at)} {text}" for at, text in enumerate(side)] for side in (A, REF))
    names = write("x.txt", system[::-1]), write("r.txt", references)
    assert "the lines may have ids" in score(*names)
    assert score(*names, "bleu", id_field="id") == sacre_bleu(A)
    assert score(*names, "bleu", as_is=True) == sacre_bleu(system[::-1], references)


@pytest.mark.parametrize(
    "texts",
    [
        ["x_1 = 3", "x_2 = 4"],
        ["2020-01-01 it rained", "2020-01-02 it did not"],
        ["B12 is a vitamin"],
        ["10:30 tea", "11:45 tea"],
    ],
)
def test_texts_that_only_resemble_transcripts_keep_their_first_word(texts, folder):
    wrong = [text.replace(" ", "! ", 1) for text in texts]
    assert score(write("x.txt", wrong), write("r.txt", texts)) == pytest.approx(need("jiwer").wer(texts, wrong))


@pytest.mark.parametrize(
    ("name", "lines", "message"),
    [
        ("x.txt", [";; a comment", "rec1 1 0.10 0.25 turn 0.9", "rec1 1 0.35 0.20 left"], "NIST's ctm"),
        ("x.txt", ["rec1 A spk1 0.00 2.50 <o,f0,male> turn left"], "NIST's stm"),
        ("x.stm", ["rec1 A spk1 0 2 turn left"], "NIST's stm"),
        ("x.trn", ["go (a)", "{ left / lift } (b)"], "line 2: sclite's alternatives"),
        ("x.trn", ["go (a)", "turn le"], "line 2: it must end in"),
    ],
)
def test_speech_formats_that_are_not_read(name, lines, message, folder):
    assert message in score(write(name, lines), "ref.txt")


def batch_output(name, texts, seed):
    def record(at, text):
        body = {"id": f"chatcmpl-{seed}{at}", "choices": [{"index": 0, "message": {"content": text}}]}
        response = {"status_code": 200, "request_id": f"r{seed}-{at}", "body": body}
        if text is None:
            response |= {"status_code": 400, "body": {"error": {"message": "Too long."}}}
        return {"id": f"batch_{seed}_{at}", "custom_id": f"task-{at}", "response": response, "error": None}

    return save(name, shuffled([record(*pair) for pair in enumerate(texts)], seed))


def test_openai_s_batch_output(folder):
    gold = save("gold.csv", rows_of(id=[f"task-{at}" for at in range(30)], reference=REF))
    for references in (batch_output("r.jsonl", REF, 2), gold):
        assert score(batch_output("x.jsonl", A, 1), references, "bleu") == sacre_bleu(A)
    assert "out of order" in score("x.jsonl", "ref.txt")
    assert "the request 'task-29' failed (Too long.)" in score(batch_output("x.jsonl", [*A[:-1], None], 1), gold)


IDS = [f"q{at}" for at in range(30)]
DOCUMENTS = {
    "columns": {"model": "m", "predictions": A, "references": [[text] for text in REF]},
    "results": {"config": {"seed": 1}, "results": rows_of(prediction=A, reference=REF)},
    "OpenCompass": {str(at): {"origin_prompt": "?", "prediction": A[at], "gold": REF[at]} for at in range(30)},
    "pandas": {"prediction": dict(enumerate(A)), "reference": dict(enumerate(REF))},
    "Natural Questions": rows_of(question=IDS, prediction=A, answer=[[text] for text in REF]),
    "a trainer's generations": rows_of(
        id=range(30), prompt=IDS, prediction=A, references=zip(REF), answer_match=[0] * 30
    ),
}


@pytest.mark.parametrize("indent", [None, 1])
@pytest.mark.parametrize("layout", DOCUMENTS)
def test_json_documents(layout, indent, folder):
    assert score(document("x.json", DOCUMENTS[layout], indent), metric="bleu") == sacre_bleu(A)


def test_columns_of_other_lengths_are_refused(folder):
    assert "got 29 and 30" in score(document("x.json", {"predictions": A[1:], "references": REF}))


def test_squad_s_own_files(folder):
    golds = {"5a": ["the Nile", "Nile river"], "5b": [], "5c": ["1969"], "5d": ["Rome"]}
    questions = [
        {"id": id, "answers": [{"text": text, "answer_start": 0} for text in texts]} for id, texts in golds.items()
    ]
    gold = {"version": "v2.0", "data": [{"title": "t", "paragraphs": [{"context": "c", "qas": questions}]}]}
    predictions = {"5d": "Oslo", "5c": 1969, "5b": "", "5a": "Nile River"}
    assert score(document("x.json", predictions), document("dev.json", gold), "squad") == 0.75


def test_numbers_are_answers(folder):
    rows = rows_of(prediction=[42, "1970", 0.5, "8"], answer=[42.0, [1969, 1970], "0.5", 7])
    assert score(save("x.jsonl", rows), metric="squad") == 0.75
    assert score(document("x.json", [42, 8]), document("r.json", [42, 7]), "answer_match") == 0.5


def test_the_harness_s_log_of_gsm8k(folder):
    solutions = records("answers/gsm8k.solutions.jsonl")[:40]
    targets = [row["references"][0].replace("\nA: ", "\n#### ") for row in solutions]
    found = [row["hypothesis"].rpartition("A: ")[2] for row in solutions]
    right = [row["published"]["is_correct"] for row in solutions]
    strict = rows_of(doc_id=range(40), target=targets, filtered_resps=zip(found), filter=["strict"] * 40)
    save("x.jsonl", strict + [row | {"filter": "none", "filtered_resps": ["[invalid]"]} for row in strict])
    for options in ({}, {"id_field": "doc_id", "group_by": "filter", "intervals": True}):
        with pytest.warns(ScoreWarning, match="those of its first filter, 'strict'"):
            (entry,) = sweep.score("x.jsonl", metrics="answer_match", **options)
        assert (entry.rows, entry.scores) == (40, {"answer_match": pytest.approx(sum(right) / 40)})
        assert entry.groups == {"strict": entry.scores, "none": {"answer_match": 0}}
    with pytest.warns(ScoreWarning, match="hold the working before `####`, which squad compares"):
        score(save("x.jsonl", strict), metric="squad")


@pytest.mark.parametrize("responses", [["-812.123456789"], [-812.123456789], [["-1.25", "False"], ["-3.5", "True"]]])
def test_the_harness_s_log_likelihoods_are_refused(responses, folder):
    error = score(save("x.jsonl", rows_of(target=REF, filtered_resps=[responses] * 30)))
    assert "log-likelihoods" in error or "the prediction must be" in error


@pytest.mark.parametrize("kind", FORMATS)
@pytest.mark.parametrize(
    ("names", "chosen"),
    [
        (("output", "Hypothesis"), 1),
        (("HYPOTHESIS", "pred"), 0),
        (("hyp", "completion"), None),
        (("output", "response"), None),
    ],
)
def test_score_and_correlate_choose_one_field(names, chosen, kind, folder):
    texts = ["a b", "a c"]
    name = save(f"x.{kind}", [dict(zip(names, texts, strict=True)) | {"ref": "a b c", "rating": 1}])
    if chosen is None:
        with pytest.raises(ValueError, match="with --field, since both") as raised:
            read_rated(name, "rating", None, None, None)
        assert score(name) == str(raised.value)
    else:
        assert read_rated(name, "rating", None, None, None)[0].prediction == texts[chosen]
        assert score(name, metric="bleu") == score({"x": [texts[chosen]]}, metric="bleu", reference_rows=["a b c"])


@pytest.mark.parametrize("other", ["ground_truth", "answer_a", "gold"])
def test_an_answer_beside_another_gold_must_be_named(other, folder):
    assert "with --ref-field, since both" in score(save("x.jsonl", [{"prediction": "a", "answer": "a", other: "b"}]))
