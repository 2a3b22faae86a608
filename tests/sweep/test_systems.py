"""The forms that systems and references come in."""

import functools
import io
import os
import pickle
import tarfile

import numpy as np
import pytest
import torch

from tests import made_up
from tests.cases import tiny_encoder
from tests.helpers import need, numbered, pad
from tests.sweep.samples import REF, REFERENCES, SYSTEMS, A, sacre_bleu, sentences, spoiled, write, write_records
from tgmetrics_gpu import ScoreWarning, sweep
from tgmetrics_gpu.functional._bert_score.encoders.encoder import Encoder
from tgmetrics_gpu.sweep import plan
from tgmetrics_gpu.sweep.plan import Limits
from tgmetrics_gpu.text import texts

REF2 = REFERENCES["ref2.txt"]
PRED_IDS, REF_IDS = numbered(A, zip(REF, REF2, strict=True))


def save_ids(path, value):
    if path.endswith(".npy"):
        np.save(path, value.numpy().astype(">i4"))
    elif path.endswith(".safetensors"):
        need("safetensors.torch").save_file(value if isinstance(value, dict) else {"ids": value}, path)
    else:
        torch.save(value, path)
    return path


def test_files_globs_and_folders(folder):
    for name in ("step-1000.txt", "step-900.txt", "deep/[x].txt", ".hidden", "step-900.txt~", "plot.png"):
        write(f"runs/{name}", A)
    write("runs/ref.txt", REF)
    found = ["runs/deep/[x].txt", "runs/step-900.txt", "runs/step-1000.txt"]
    for _ in range(2):
        assert [entry.system for entry in sweep.score("runs", "runs/ref.txt", out="runs/saved")] == found
    entries = sweep.score(["./c.txt", "[ab].txt", "a.txt", "runs/deep/[x].txt", "runs/**/s*0.txt"], "ref.txt")
    assert [entry.system for entry in entries] == ["./c.txt", "a.txt", "b.txt", *found]
    assert entries[2].scores["bleu"] == sacre_bleu(SYSTEMS["b.txt"])


def test_what_cannot_be_found_or_read_is_an_entry_with_an_error(folder):
    os.mkdir("empty"), os.mkfifo("pipe1"), write("table.csv", A), write("none.jsonl", [])
    entries = sweep.score(["gone.txt", "*.hyp", "empty", "pipe*", "table.csv", "none.jsonl"])
    reasons = ["No such file", "matches no file", "holds no file", "is a pipe", "no header line", "is empty"]
    for entry, reason in zip(entries, reasons, strict=True):
        assert entry.error.startswith(entry.system)
        assert reason in entry.error


def test_records_bring_their_own_references_or_take_shared_ones(folder):
    both = [{"hypothesis": text, "references": refs, "output": "?"} for text, *refs in zip(A, REF, REF2, strict=True)]
    one = [{"prediction": text, "target": ref} for text, ref in zip(A, REF2, strict=True)]
    names = write_records("both.jsonl", both), write_records("one.ndjson", one), write_records("named.txt", both)
    *entries, text = sweep.score([*names, "a.txt"])
    expected = sacre_bleu(A, REF, REF2), sacre_bleu(A, REF2), sacre_bleu(A, REF, REF2)
    assert tuple(entry.scores["bleu"] for entry in entries) == expected
    assert text.error == "a.txt has no references of its own. Name them with --ref."
    assert sweep.score("both.jsonl", "ref.txt")[0].scores["bleu"] == sacre_bleu(A)
    assert sweep.score("a.txt", ["one.ndjson", "ref.txt"])[0].scores["bleu"] == sacre_bleu(A, REF2, REF)


def test_a_field_is_never_guessed_between_two(command):
    write_records("two.jsonl", ({"output": ref, "pred": text, "gold": ref} for text, ref in zip(A, REF, strict=True)))
    assert "line 1: name the field that holds the prediction with --field" in command("two.jsonl", "--ref=ref.txt").err
    finished = command("two.jsonl", "--field=pred", "--ref-field=gold", "--format=json")
    assert finished.entries["two.jsonl"]["scores"]["bleu"] == sacre_bleu(A)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"hypothesis": "a', "not JSON"),
        ('{"hypothesis": "a"}, {"hypothesis": "b"}', "not JSON"),
        ('{"hypothesis": null}', "got None"),
        ('{"hypothesis": true}', "got True"),
        ('{"hypothesis": [1.5]}', "list of token ids"),
        ('{"hypothesis": [true]}', "list of token ids"),
        ('{"hypothesis": [1, 2]}', "mixes text and token ids"),
        ('{"prediction": "a"}', "no field 'hypothesis'"),
        ('"a"', "no field 'hypothesis'"),
        ('{"hypothesis": ' + "9" * 5000 + "}", "too many digits"),
    ],
    ids=lambda value: value[:24],
)
def test_a_bad_record_is_named_with_its_line(line, message, folder):
    (entry,) = sweep.score(write("bad.jsonl", ['{"hypothesis": "a"}', "", line]), "ref.txt")
    assert entry.error.startswith("bad.jsonl, line 3: ")
    assert message in entry.error


def test_records_in_another_order_than_the_references_are_refused(folder):
    rows = [{"id": at, "hypothesis": text, "references": [REF[at]]} for at, text in enumerate(A)]
    good, shuffled = sweep.score([write_records("x.jsonl", rows), write_records("y.jsonl", rows[::-1])], "x.jsonl")
    assert good.scores["bleu"] == sacre_bleu(A)
    assert "in another order" in shuffled.error


@pytest.mark.parametrize("suffix", ["npy", "safetensors", "pt"])
def test_saved_ids(suffix, command):
    system = save_ids(f"a.{suffix}", pad(PRED_IDS))
    slots = [pad([row[slot] for row in REF_IDS]) for slot in (0, 1)]
    apart = [
        save_ids(f"ref0.{suffix}", slots[0]),
        save_ids(f"ref1.{suffix}", torch.nn.functional.pad(slots[1], (0, 3))),
    ]
    for references in (apart, [save_ids(f"refs.{suffix}", torch.stack(slots, 1))], [write_records("r.jsonl", REF_IDS)]):
        arguments = [f"--ref={name}" for name in references]
        entry = command(system, *arguments, "--pad-id=0", "--batch-size=7", "--format=json").entries[system]
        assert entry["scores"]["bleu"] == sacre_bleu(A, REF, REF2, tokenize="none")
        assert "unit:ids" in entry["signatures"]["bleu"]
    assert "padding is not stated" in command(system, *arguments).err
    assert "bare ids" in command(system, "--ref=ref.txt", "--pad-id=0").err


def test_ids_in_dicts_ragged_lists_and_records(folder):
    names = [
        save_ids("dict.pt", {"sequences": pad(PRED_IDS), "step": 7}),
        save_ids("dict.safetensors", {"predictions": pad(PRED_IDS), "lengths": torch.ones(3)}),
        save_ids("ragged.pt", [torch.tensor(row) for row in PRED_IDS]),
        write_records("a.jsonl", PRED_IDS),
    ]
    entries = sweep.score(names, write_records("refs.jsonl", REF_IDS), pad_id=0)
    assert [entry.scores["bleu"] for entry in entries] == [sacre_bleu(A, REF, REF2, tokenize="none")] * 4


def test_ids_with_their_tokenizer_are_scored_as_words(command):
    need("transformers")
    tokenizer = made_up.for_transformers(made_up.train_tokenizer("byte-level", REF, 280))
    tokenizer.save_pretrained("tokenizer")
    save_ids("a.npy", tokenizer(A, padding=True, return_tensors="pt").input_ids)
    finished = command("a.npy", "a.txt", "--ref=ref.txt", "--tokenizer=tokenizer", "--format=json")
    assert [entry["scores"]["bleu"] for entry in finished.entries.values()] == [sacre_bleu(A)] * 2


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("ran",)


def test_pickled_code_is_never_run(folder):
    torch.save(MakesAFolder(), "code.pt")
    (folder / "bare.pt").write_bytes(pickle.dumps(MakesAFolder()))
    np.save("code.npy", np.array([MakesAFolder()]), allow_pickle=True)
    entries = sweep.score(["code.pt", "bare.pt", "code.npy"], "ref.txt", pad_id=0)
    assert all(entry.error.startswith(entry.system) for entry in entries)
    assert "pickled objects" in entries[0].error
    assert not os.path.exists("ran")


def save_as_tar(saved, path):
    """PyTorch's first format, which before 2.6 was unpickled in full even with `weights_only=True`."""
    with tarfile.open(path, "w") as archive:
        for name, parts in {"storages": [0, []], "tensors": [0], "pickle": [saved]}.items():
            member, contents = tarfile.TarInfo(name), b"".join(map(pickle.dumps, parts))
            member.size = len(contents)
            archive.addfile(member, io.BytesIO(contents))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("role", ["system", "references"])
@pytest.mark.parametrize(
    "save",
    [torch.save, functools.partial(torch.save, _use_new_zipfile_serialization=False), save_as_tar],
    ids=["zip", "legacy", "tar"],
)
def test_no_format_of_pt_file_runs_code(save, role, folder, monkeypatch):
    monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")  # Clusters set this to keep old programs working.
    save({"ids": MakesAFolder()}, "code.pt")
    save_ids("ids.npy", pad(PRED_IDS))
    system, references = ("code.pt", "ids.npy") if role == "system" else ("ids.npy", "code.pt")
    (entry,) = sweep.score([system], references, pad_id=0)
    assert "code.pt" in entry.error
    assert not os.path.exists("ran")
    torch.load("code.pt", weights_only=False)  # The file does hold working code.
    assert os.path.exists("ran")


@pytest.mark.parametrize("suffix", ["npy", "safetensors", "pt"])
def test_unfit_or_damaged_tensors(suffix, folder):
    whole = (folder / save_ids(f"whole.{suffix}", pad(PRED_IDS))).read_bytes()
    (folder / f"cut.{suffix}").write_bytes(whole[:-40])
    (folder / f"empty.{suffix}").write_bytes(b"")
    save_ids(f"flat.{suffix}", torch.arange(30))
    np.save("float.npy", np.ones((30, 2))), save_ids("float.pt", torch.ones(30, 2, dtype=torch.bfloat16))
    expected = {"cut": "damaged", "empty": "damaged", "flat": "got [30]", "float": "integer token ids"}
    names = [f"cut.{suffix}", f"empty.{suffix}", f"flat.{suffix}", "float.npy", "float.pt"]
    for entry in sweep.score(names, f"whole.{suffix}", pad_id=0):
        assert expected[entry.system.partition(".")[0]] in entry.error


def test_bad_references_fail_every_system_and_are_named_once(command):
    finished = command("a.txt", "b.txt", "--ref=ref.txt", "--ref", write("short.txt", REF[:7]), "--format=json")
    assert finished.status == 1
    assert finished.err.count("short.txt has 7 rows, but ref.txt has 30.") == 1
    assert all("scores" not in entry for entry in finished.entries.values())
    assert "holds no references" in command("a.txt", "--ref", write("blank.txt", ["", ""])).err


def test_references_with_no_word_give_an_error_and_not_0(folder):
    (entry,) = sweep.score("a.txt", write("dots.txt", ["..."] * 30), metrics=["bleu", "rouge"])
    assert entry.error == "a.txt cannot be scored by rouge: no row has a reference with a token that it counts."
    assert list(entry.scores) == list(entry.signatures) == ["bleu"]


def test_references_that_the_tokenizer_cannot_spell_are_refused(folder):
    need("transformers")
    tokenizer = made_up.for_transformers(made_up.train_tokenizer("byte-level", REF, 280))
    ids = tokenizer(REF).input_ids
    references = [[*row, len(tokenizer) + 5] for row in ids]
    (entry,) = sweep.score({"x": A}, reference_rows=references, tokenizer=tokenizer, metrics=["bleu", "chrf"])
    assert entry.error.startswith("x cannot be scored by bleu, chrf: 30 rows had the tokenizer's unknown token")
    assert not entry.scores


def test_a_warning_is_given_once_for_all_systems(folder):
    with pytest.warns(ScoreWarning, match="a.txt and 2 more: 1 row had no reference") as caught:
        entries = sweep.score(list(SYSTEMS), write("holed.txt", ["", *REF[1:]]), metrics=["bleu", "cider"])
    assert len(caught) == 1
    assert entries[0].scores["bleu"] == sacre_bleu(A[1:], REF[1:])


@pytest.fixture
def encoded(monkeypatch):
    """The side and the rows of each batch of strings that is encoded."""
    calls, original = [], texts.from_strings
    monkeypatch.setattr(texts, "from_strings", lambda *args: calls.append((args[0], args[2][0])) or original(*args))
    return calls


def test_references_are_prepared_once_and_predictions_once_for_all_metrics(folder, encoded):
    sweep.score(list(SYSTEMS), "ref.txt", metrics=["bleu", "rouge"], tokenize="unicode", batch_size=20)
    assert sorted(encoded) == [("preds", 10)] * 3 + [("preds", 20)] * 3 + [("target", 10), ("target", 20)]


def test_references_too_large_to_keep_are_streamed(folder, encoded, monkeypatch):
    monkeypatch.setattr(plan, "CPU_LIMITS", Limits(batch_rows=1000, batch_cost=2000, cache_cost=4000))
    reference = sentences(100)
    systems = {write(f"big/{at}.txt", lines): lines for at in range(7) for lines in [spoiled(reference, 0.3, at)]}
    entries = sweep.score("big", write("large.txt", reference))
    assert [entry.scores["bleu"] for entry in entries] == [sacre_bleu(lines, reference) for lines in systems.values()]
    assert max(rows for _, rows in encoded) < 30
    # Rounds of 1, 2 and 4 systems.
    assert sum(rows for side, rows in encoded if side == "target") == 3 * 100


def test_one_row_with_many_references_does_not_pad_the_others(folder, encoded):
    references = [[text] for text in REF[:-1]] + [[REF[-1], *["a"] * 3000]]
    entries = sweep.score({"x": A, "y": A}, reference_rows=references, intervals=True, resamples=2)
    assert [entry.scores for entry in entries] == [{"bleu": sacre_bleu(A, REF, [None] * 29 + ["a"])}] * 2
    assert 0 < max(rows for side, rows in encoded if side == "target") < 30


def test_a_model_embeds_the_references_once_for_all_systems(monkeypatch):
    lengths, embed = [], Encoder.embed
    monkeypatch.setattr(Encoder, "embed", lambda *args: lengths.append(int(args[1].lengths.max())) or embed(*args))
    systems = {"x": ["the"], "y": ["cat"], "z": ["ran"]}
    entries = sweep.score(systems, reference_rows=["the cat ran " * 3], metrics={"bert_score": tiny_encoder()})
    assert all(entry.scores for entry in entries)
    assert sum(length >= 9 for length in lengths) == 1
