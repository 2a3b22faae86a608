"""Files that look misread are refused, and those that deserve a second look get a warning."""

import numpy as np
import pytest
import torch

from tests.helpers import data_file, numbered, pad
from tests.sweep.samples import REF, A, sacre_bleu, write, write_records
from tgmetrics_gpu import sweep

PRED_IDS, REF_IDS = numbered(A, zip(REF, strict=True))
QUIET = "--quiet", "--format=json"


@pytest.mark.parametrize("rival", ["response", "generation", "modelAnswer"])
def test_a_guessed_field_beside_another(rival, command):
    write_records("x.jsonl", ({"output": text, rival: "?", "output_tokens": 3, "gold_answer": "?"} for text in A))
    error = command("x.jsonl", "--ref=ref.txt", *QUIET).entries["x.jsonl"]["error"]
    assert f"with --field, since both 'output' and '{rival}' could" in error
    assert not command("x.jsonl", "--ref=ref.txt", "--field=output", *QUIET).err
    assert not command("x.jsonl", f"--ref-field={rival}", *QUIET).err


def test_a_system_that_equals_its_references(command):
    write_records("x.jsonl", ({"output": text} for text in REF))
    for _ in range(2):  # The second run has saved results.
        err = command("x.jsonl", "--ref=ref2.txt", "--ref=ref.txt", "--out=saved", "--batch-size=7").err
        assert "x.jsonl: the field 'output' equals a reference on every row" in err
    assert "equals a reference" in command(write("copy.txt", REF), "--ref=ref.txt").err
    assert not command(write("near.txt", [*REF[:-1], "a"]), "--ref=ref.txt", "--batch-size=7", *QUIET).err


@pytest.mark.parametrize(
    ("ids", "error"),
    [
        (range(1, 31), "`id` '1' in row 1, where r.jsonl has '0'"),
        ([0, 1, 1, *range(3, 30)], "`id` '1' in row 3, where r.jsonl has '2'"),
        ([None, *range(2, 31)], "`id` '2' in row 2"),
        ([None, *range(1, 30)], None),
    ],
)
def test_ids_that_overlap_must_agree(ids, error, folder):
    write_records("r.jsonl", ({"id": at, "references": text} for at, text in enumerate(REF)))
    write_records("x.jsonl", ({"id": at, "hypothesis": text} for at, text in zip(ids, A, strict=True)))
    (entry,) = sweep.score("x.jsonl", "r.jsonl")
    assert error in entry.error if error else entry.scores == {"bleu": sacre_bleu(A)}


@pytest.mark.parametrize("padded", ["p.jsonl", "p.npy", "pr.jsonl"])
def test_padding_must_be_stated(padded, command):
    write_records("x.jsonl", PRED_IDS), write_records("r.jsonl", REF_IDS)
    write_records("p.jsonl", pad(PRED_IDS).tolist()), np.save("p.npy", pad(PRED_IDS).numpy())
    write_records("pr.jsonl", pad([row[0] for row in REF_IDS]).tolist())
    system, references = ("x.jsonl", padded) if padded == "pr.jsonl" else (padded, "r.jsonl")
    refused = command(system, "--ref", references)
    assert refused.status == 1
    assert f"{padded} holds ids whose padding is not stated" in refused.err
    assert "--pad-id" in refused.err
    assert "pad_id" not in refused.err
    assert command(system, "--ref", references, "--pad-id=none").status == 0
    for name, *options in ([system, "--ref", references, "--pad-id=0"], ["x.jsonl", "--ref=r.jsonl"]):
        assert command(name, *options, *QUIET).entries[name]["scores"] == {"bleu": sacre_bleu(A, tokenize="none")}


@pytest.mark.parametrize("name", ["x.txt", "x.jsonl.bak"])
def test_records_under_another_extension(name, command):
    write_records(name, ({"prediction": text} for text in A))
    for arguments in ([name, "--ref=ref.txt"], ["a.txt", "b.txt", "--ref", name]):
        assert command(*arguments).status == 1
        assert command(*arguments).err.count(f"{name}: the lines look like JSON") == 1
    assert not command(write(name, ['{"a": 1}', *A[1:]]), "--ref=ref.txt", *QUIET).err


def test_lines_with_columns(command):
    write("x.txt", (f"{at}\t{text}" for at, text in enumerate(A)))
    for arguments in (["x.txt", "--ref=ref.txt"], ["a.txt", "b.txt", "--ref=ref.txt", "--ref=x.txt"]):
        assert command(*arguments).status == 1
        assert command(*arguments).err.count("x.txt: the lines hold tabs") == 1
    stray = write("stray.txt", ["a\tb", *(f"\t{text}\t" for text in A[1:])])
    code = write_records("code.jsonl", (f"if x:\n\t{text}" for text in A))
    assert not command(stray, code, "--ref=ref.txt", *QUIET).err


LEFTOVERS = ["<pad>", "</s>", "<|im_end|>", "[SEP]", "\u2581", "@@", "<n>", "[X_SEP]", "<unk>", "[UNK]", "<extra_id_0>"]
LEFTOVERS += ["<0x0A>", "</w>", "\u2047", "<|0.00|>", "[/INST]", "<mask>", "<\uff5cend\u2581of\u2581sentence\uff5c>"]


@pytest.mark.parametrize("leftover", LEFTOVERS)
def test_what_a_tokenizer_left_in_the_predictions(leftover, command):
    texts = [f"{text}{leftover} ." for text in A]
    for name in (write("x.txt", texts), write_records("x.jsonl", texts)):
        bad, good = command(name, "a.txt", "--ref=ref.txt", *QUIET).entries.values()
        assert f"{name}: the predictions hold {leftover!r}" in bad["error"]
        assert good["scores"] == {"bleu": sacre_bleu(A)}
    finished = command("x.txt", "--ref=ref.txt", "--as-is", *QUIET)
    assert (finished.entries["x.txt"]["scores"], finished.err) == ({"bleu": sacre_bleu(texts)}, "")
    assert not command("x.txt", "--ref", write("r.txt", (f"{leftover} {text}" for text in REF)), *QUIET).err


@pytest.mark.parametrize(
    ("text", "leftover"),
    [
        ("the ferry ##boat", "##"),
        ("the \u0120ferry \u0120left \u0120us", "\u0120"),
        ("__de__ die", "__de__"),
        ("deu_Latn die", "deu_Latn"),
        ("## A heading, C## and ##1", None),
        ("F'\u0120unju ma' \u0120or\u0121", None),
        ("call __init__ or <b>x</b> [sic]", None),
    ],
)
def test_markers_that_only_their_place_tells_from_text(text, leftover, command):
    finished = command(write("x.txt", [text, *A[1:]]), "--ref=ref.txt", *QUIET)
    assert finished.status == 0  # In one row, it is the model's own error.
    assert f"some predictions hold {leftover!r}" in finished.err if leftover else not finished.err


def test_each_direction_of_wmt22_gets_its_own_rule_and_no_warning(command):
    # sacrebleu's BLEU and rouge_score's ROUGE-L, each under the rule that reads the row.
    figures = {
        "de-en": ("Online-A", 0.501527, 0.716205, "tok:13a|"),
        "en-cs": ("Online-B", 0.459132, 0.664667, "tok:13a|"),
        "en-ru": ("Online-B", 0.350278, 0.594175, "tok:13a|"),
        "en-ja": ("Online-B", 0.419849, 0.575488, ",char|"),
        "en-zh": ("Online-B", 0.799942, 0.852027, "zh"),
    }
    paths = [data_file(f"mt/wmt22.{pair}.{name}.jsonl") for pair, (name, *_) in figures.items()]
    finished = command(*paths, *(f"--test-set={pair}" for pair in figures), "--metrics=bleu,rouge", *QUIET)
    assert not finished.err
    for entry, (_, bleu, rouge, rule) in zip(finished.entries.values(), figures.values(), strict=True):
        assert (entry["scores"]["bleu"], entry["scores"]["rougeL_fmeasure"]) == pytest.approx((bleu, rouge), abs=1e-6)
        assert rule in entry["signatures"]["bleu"]


def test_the_advice_for_rows_names_flags(command):
    ids = write_records("x.jsonl", [[5, 2, 6]])
    err = command(ids, "--ref", write_records("r.jsonl", [[5, 7, 2, 6]]), "--eos-id=2", "--pad-id=0").err
    assert "x.jsonl and 1 more: 1 row had real tokens after the EOS" in err
    assert "prompt_length" not in err


def test_ctc_frames(command):
    frames, labels = write_records("x.jsonl", [[5, 5, 0, 5, 6, 6, 7]]), write_records("r.jsonl", [[5, 5, 6, 7]])
    finished = command(frames, "--ref", labels, "--ctc-blank-id=0", "--pad-id=none", *QUIET)
    assert finished.entries[frames]["scores"] == {"bleu": 1}


def test_other_references_get_a_warning_without_a_baseline(command):
    rows = [{"hypothesis": text, "references": ref} for text, ref in zip(A, REF, strict=True)]
    names = write_records("cut.jsonl", rows[:9]), write_records("x.jsonl", rows), write_records("y.jsonl", rows)
    assert "cut.jsonl has other references than x.jsonl (9 against 30 rows)" in command(*names).err
    assert not command(*names[1:], *QUIET).err
    # A table is copied into papers without what stood on standard error.
    assert "scores do not compare" in command(*names, "--format=latex").out
    assert "scores do not compare" not in command(*names[1:], "--format=latex").out


def test_blank_last_lines_that_count_are_reported(command):
    assert "x.txt: 3 blank last lines count" in command(write("x.txt", [*A[:-3], *[""] * 5]), "--ref=ref.txt").err
    assert not command(write("x.txt", [*A, ""]), "--ref=ref.txt", *QUIET).err


@pytest.mark.parametrize(("systems", "out"), [("run", "run"), ("run/*", "run"), ("run/*.txt", ".")])
def test_results_may_be_saved_beside_the_systems(systems, out, folder):
    write("run/x.txt", A)
    for reused in (False, True):
        (entry,) = sweep.score(systems, "ref.txt", out=out)
        assert (entry.scores, entry.reused) == ({"bleu": sacre_bleu(A)}, reused)


def test_a_pt_file_of_lists(folder):
    torch.save([[], *PRED_IDS[1:]], "x.pt"), torch.save([[1.5]] * 30, "float.pt")
    good, bad = sweep.score(["x.pt", "float.pt"], write_records("r.jsonl", REF_IDS), pad_id=None)
    assert good.scores == {"bleu": sacre_bleu(["", *A[1:]], tokenize="none")}
    assert "a list of rows of ids" in bad.error
    assert "padding is not stated" in sweep.score("x.pt", "x.pt")[0].error, "each batch may have been padded"


@pytest.mark.parametrize("saved", [REF, [{"labels": [1, 2]}] * 30, [torch.ones(15, 2).long()] * 2, [1] * 30, None])
def test_a_pt_file_of_anything_but_rows_of_ids(saved, folder):
    torch.save(saved, "x.pt")
    for pair in (("x.pt", "ref.txt"), ("a.txt", "x.pt")):
        assert sweep.score(*pair, pad_id=0)[0].error.startswith("x.pt must hold a tensor, a list of rows of ids")
