"""What the command takes and prints."""

import csv
import gzip
import inspect
import io
import json
import os
import re
import sys
from pathlib import Path

import pytest

import tgmetrics_gpu as tg
from tests.helpers import corpus, data_file, need, python, python_without, succeeds
from tests.sweep.samples import FORMATS, REF, REFERENCES, SYSTEMS, A, rows_of, sacre_bleu, save, write
from tgmetrics_gpu import _registry, sweep
from tgmetrics_gpu.cli.arguments import METRICS, make_parser


@pytest.mark.parametrize("pair", ["de-en", "en-zh"])
def test_wmt22_gets_its_published_scores(pair, command):
    published = json.loads(data_file("mt/published.json").read_text())
    files = {str(data_file(f"mt/{name}")): facts for name, facts in published.items() if pair in name}
    path, facts = next(iter(files.items()))
    options = "--metrics=bleu,chrf", f"--tokenize={facts['bleu_tokenize']}", "--format=json"
    first = write("first.txt", (references[0] for references in corpus(path)[1]))
    for label, references in (("all", ()), (facts["reference_order"][0], ("--ref", first))):
        entries = command(*files, *references, *options).entries
        for path, facts in files.items():
            expected = {name: facts["published"][f"{name}-{label}"] / 100 for name in ("bleu", "chrf")}
            assert entries[path]["scores"] == pytest.approx(expected, abs=1e-6)


@pytest.mark.filterwarnings("ignore::tgmetrics_gpu.ScoreWarning")
@pytest.mark.parametrize("name", [name for name in _registry.METRICS if name != "bert_score"])
def test_each_metric_in_batches_equals_its_function_on_the_whole(name, folder):
    options = {"stages": ["exact", "stem"]} if name == "meteor" else {}
    files = {"wer": ["ref.txt"], "cer": ["ref.txt"], "repetition": []}.get(name, list(REFERENCES))
    target = [list(zip(*map(REFERENCES.get, files), strict=True))] if files else []
    options |= {"n_gram": 1} if name == "repetition" else {}
    expected = getattr(tg.functional, name)(A, *target, **options)
    expected = expected if isinstance(expected, dict) else {name: expected}
    (entry,) = sweep.score("a.txt", files, metrics={name: options}, batch_size=7, intervals=True)
    assert entry.scores == {key: value.item() for key, value in expected.items()}
    assert all(low < entry.scores[key] < high for key, (low, high) in entry.intervals.items())


def test_json_is_one_list_in_the_order_given(command):
    finished = command("c.txt", "./a.txt", "--ref=ref.txt", "--format=json")
    signatures = {"bleu": f"bleu|unit:words|n_gram:4|smooth:exp|eff:no|tok:13a|case:mixed|version:{tg.__version__}"}
    counts = {"rows": 30, "warnings": []}
    assert finished.status == 0
    assert json.loads(finished.out) == [
        {"system": "c.txt", "scores": {"bleu": sacre_bleu(SYSTEMS["c.txt"])}, "signatures": signatures} | counts,
        {"system": "./a.txt", "scores": {"bleu": sacre_bleu(A)}, "signatures": signatures} | counts,
    ]
    assert "2/2 systems" in finished.err
    assert command("a.txt", "--ref=ref.txt", "--quiet").err == ""


def test_the_table_is_ranked_and_has_signatures(command):
    arguments = *SYSTEMS, "--ref=ref.txt", "--metrics=bleu,rouge", "--tokenize=none", "--baseline=a.txt"
    entries, lines = command(*arguments, "--format=json").entries, command(*arguments).out.splitlines()
    assert lines[0].split()[2::2] == ["bleu", "rouge1_fmeasure", "rouge2_fmeasure", "rougeL_fmeasure"]
    best = entries["b.txt"]
    assert all(best[part].keys() == best["scores"].keys() for part in ("intervals", "p_values"))
    cell = "{:.4f} [{:.4f}, {:.4f}]".format(best["scores"]["bleu"], *best["intervals"]["bleu"])
    assert lines[2].startswith(f"1  b.txt   {cell}  0.0010*")
    assert re.match(r"2  a.txt .*\]  baseline", lines[3])
    assert lines[4].startswith("3  c.txt")
    assert lines[-2:] == list(best["signatures"].values())


def test_options_reach_the_metrics(command):
    def scores(*options):
        return command("a.txt", "--ref=ref.txt", "--format=json", *options).entries["a.txt"]["scores"]

    write("a.txt", upper := [text.upper() for text in A])
    assert scores("--lowercase", "--tokenize=char")["bleu"] == sacre_bleu(upper, lowercase=True, tokenize="char")
    own = scores("--set=bleu.smooth_method=none", "--tokenize=char", "--set=bleu.tokenize=none")
    assert own["bleu"] == sacre_bleu(upper, smooth_method="none", tokenize="none")
    lowered = need("sacrebleu").CHRF(lowercase=True).corpus_score(upper, [REF]).score / 100
    assert scores("--metrics=chrf", "--lowercase") == {"chrf": pytest.approx(lowered, abs=1e-6)}
    plus = need("sacrebleu").corpus_chrf(upper, [REF], word_order=2).score / 100
    assert scores("--metrics=chrf", "--set=chrf.n_word_order=2") == {"chrf": pytest.approx(plus, abs=1e-6)}
    rouge = "--metrics=rouge", "--set=rouge.rouge_keys=rouge3,rougeL", "--set=rouge.output=rouge3_recall"
    assert list(scores(*rouge)) == ["rouge3_recall"]
    (table := tg.NgramTable.fit(SYSTEMS["c.txt"])).save("table.npz")
    expected = tg.functional.cider(upper, REF, table=table).item()
    assert scores("--metrics=cider", "--set=cider.table=table.npz") == {"cider": expected}


@pytest.mark.parametrize(("rows", "count"), [(A[:-2], 28), ([*A, "more", ""], 31), ([], 0)])
def test_a_wrong_number_of_rows_fails_that_system_alone(rows, count, command):
    finished = command("a.txt", write("odd.txt", rows), "b.txt", "--ref=ref.txt", "--format=json")
    message = f"odd.txt has {count} rows, but the references have 30."
    assert finished.status == 1
    assert message in finished.err
    assert finished.entries["odd.txt"] == {"system": "odd.txt", "error": message}
    assert finished.entries["b.txt"]["scores"]["bleu"] == sacre_bleu(SYSTEMS["b.txt"])


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--metrics=blue", "got 'blue'"),
        ("--test-set=a=ref.txt", "cannot be combined with --test-set"),
        ("--test-set==ref.txt", "must be NAME=REF"),
        ("--per-row=rows.xlsx", "must end in .jsonl, .csv, .parquet"),
        ("--per-row=gone/rows.csv", "no folder gone"),
        ("--set=bleu", "METRIC.OPTION=VALUE"),
        ("--set=bleu.ngram=2", "Did you mean `n_gram`?"),
        ("--set=bleu.n_gram=two", "`n_gram` must be an integer"),
        ("--set=rouge.beta=2", "not in --metrics"),
        ("--tokenize=spaces", "got 'spaces'"),
        ("--normalize=nfd", "one of 'nfc', 'basic', 'whisper'"),
        ("--extract=(", "not a valid regular expression"),
        ("--encoding=runes", "got 'runes'"),
        ("--resamples=0", "`resamples` must be"),
        ("--batch-size=0", "`batch_size` must be"),
        ("--device=abacus", "cannot be used"),
        ("--out=ref.txt", "cannot be saved in the folder ref.txt"),
        ("--plot=scores.doc", "must end in .png"),
        ("--plot=gone/scores.png", "no folder gone"),
    ],
)
def test_wrong_usage_is_refused_before_anything_is_scored(option, message, command, scored):
    finished = command("a.txt", "--ref=ref.txt", option)
    assert (finished.status, finished.out, scored) == (2, "", [])
    assert message in finished.err


@pytest.mark.parametrize("device", ["abacus", "meta"])
def test_a_wrong_device_is_refused_from_python_too(device, folder):
    with pytest.raises(ValueError, match=f"`device='{device}'` cannot be used .* Try `device='cpu'`"):
        sweep.score("a.txt", "ref.txt", device=device)


def test_a_name_like_a_formula_stays_text_in_csv(command):
    names = ["=1+1", "+SUM(A1)", "-2+3", "@cmd", "\t=1", " =1"]
    plain = 'x;=1,"y"\nz'
    for name in [*names, plain]:
        write(name, A)
    finished = command("--ref=ref.txt", "--format=csv", "--baseline", plain, "--", plain, *names, "=gone")
    first, *rows, gone = csv.DictReader(io.StringIO(finished.out))
    assert [row["system"] for row in [first, *rows]] == [plain, *(f"'{name}" for name in names)]
    assert list(first) == ["system", "bleu", "bleu_low", "bleu_high", "bleu_p", "bleu_signature", "error"]
    assert (float(first["bleu"]), first["error"]) == (sacre_bleu(A), "")
    assert (gone["bleu"], gone["error"][:6]) == ("", "'=gone")


def test_markup_in_a_name_stays_text_in_the_table(command):
    names = {"[bold]<b>*a*|$x$": "[bold]<b>*a*|$x$", "\x1b[31mred\nline\u202e": r"\x1b[31mred\nline\u202e"}
    finished = command(*(write(name, A) for name in names), "gone\x1b[2J", "--ref=ref.txt")
    assert [line.split()[1] for line in finished.out.splitlines()[2:4]] == list(names.values())
    assert "\x1b" not in finished.out + finished.err


def test_help_is_complete_and_loads_nothing_heavy():
    program = (
        "import atexit, sys; atexit.register(lambda: print(*sys.modules)); import tgmetrics_gpu.cli as c; c.main()"
    )
    *text, modules = succeeds(python("-c", program, "score", "--help")).splitlines()
    assert not {"torch", "numpy"} & set(modules.split())
    assert set(METRICS) == set(_registry.METRICS)
    options = "--ref --metrics --set --tokenize --lowercase --tokenizer --device --baseline --out --plot --format"
    assert set(options.split()) <= set(" ".join(text).split())


def test_a_sweep_needs_no_optional_package_and_no_torchmetrics(folder):
    (folder / "site").mkdir(), write("ids.safetensors", ["?"])
    without = ["torchmetrics", "numba", "triton", "matplotlib", "safetensors", "transformers", "nltk", "pyarrow"]
    arguments = folder / "a.txt", folder / "ids.safetensors", "--ref", folder / "ref.txt", "--format=json"
    finished = python_without(without, folder / "site", "-m", "tgmetrics_gpu", "score", *arguments)
    text, ids = json.loads(finished.stdout)
    assert text["scores"]["bleu"] == sacre_bleu(A)
    assert "pip install safetensors" in ids["error"]


@pytest.mark.gpu
def test_a_gpu_gives_the_result_of_the_cpu():
    options = {"metrics": ["bleu", "chrf", "rouge"], "tokenize": "intl", "baseline": "a.txt"}
    on_gpu, on_cpu = (sweep.score(SYSTEMS, reference_rows=REF, device=device, **options) for device in ("cuda", "cpu"))
    assert on_gpu == on_cpu


def test_standard_input_and_pipes(command, monkeypatch):
    def piped(name, *arguments):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(Path(name).read_bytes())))
        return command("-", *arguments, "--format=json").entries["-"]["scores"]

    assert piped("a.txt", "--ref=ref.txt", "--out=saved") == {"bleu": sacre_bleu(A)}
    for kind in FORMATS:
        assert piped(save(f"x.{kind}", rows_of(prediction=A, reference=REF))) == {"bleu": sacre_bleu(A)}
    assert piped(save("x.csv", rows_of(mt=A)), "--ref=ref.txt", "--field=mt") == {"bleu": sacre_bleu(A)}
    reader, writer = os.pipe()
    os.write(writer, gzip.compress(Path("ref.txt").read_bytes())), os.close(writer)
    entries = sweep.score(["b.txt", "a.txt"], f"/dev/fd/{reader}")
    os.close(reader)
    assert entries[1].scores == {"bleu": sacre_bleu(A)}


def test_entries_carry_their_rows_and_warnings_and_each_kind_is_printed_once(command):
    write("x.txt", [*A[:-1], ""]), write("y.txt", [*A[:-2], "", ""]), write("holed.txt", ["", *REF[1:]])
    finished = command("x.txt", "y.txt", "--ref=holed.txt", "--quiet", "--format=json")
    entry = finished.entries["y.txt"]
    assert (entry["rows"], [text[:14] for text in entry["warnings"]]) == (29, ["y.txt: 2 blank", "y.txt: 1 row h"])
    blank, absent = finished.err.splitlines()
    assert "x.txt (like 1 more): 1 blank last line" in blank
    assert "x.txt and 1 more: 1 row had no reference" in absent


def test_an_infinite_score_is_valid_json(command):
    finished = command(save("Infinity.jsonl", [{"logprobs": [-9999]}]), "--metrics=perplexity", "--format=json")
    (entry,) = json.loads(finished.out, parse_constant=pytest.fail)
    assert (entry["system"], entry["scores"]) == ("Infinity.jsonl", {"perplexity": float("inf")})


def test_no_flag_is_ignored(command):
    names = write("x.txt", ["a b"]), "--ref", write("r.txt", ["ab c"]), "--quiet", "--format=json"
    assert command(*names, "--metrics=cer", "--tokenize=char").entries["x.txt"]["scores"] == pytest.approx(
        {"cer": 1 / 3}
    )
    assert "--tokenize has no effect on cer, chrf" in command(*names, "--metrics=cer,chrf", "--tokenize=zh").err
    assert command("a.txt", "b.txt", "--ref=ref.txt", "--baseline=a.txt", "--baseline=b.txt").status == 2


def test_python_takes_every_option_of_the_command():
    given = vars(make_parser().parse_args(["score", "x", "--tokenizer=t", "--normalize=nfc", "--pad-id=0"]))
    own = {"command", "format", "set", "test_set"}
    assert given.keys() - inspect.signature(sweep.score).parameters.keys() == own


def test_extract_and_normalize(command):
    texts = ["<think>A: Rome</think>So, A: the Nile!", "A: 18", "The answer is 7", "A: Oslo"]
    names = write("x.txt", texts), "--ref", write("r.txt", ["the nile", "9 + 9. A: 18", "7", "Bergen"])
    options = "--extract=A: (.*)", "--normalize=basic", "--metrics=wer,answer_match,cider", "--format=json"
    entry = command(*names, *options).entries["x.txt"]
    answers, golds = ["the nile", "18", "", "oslo"], ["the nile", "18", "7", "bergen"]
    # `normalize` goes first in answer match, as in Python, so there the expression finds nothing.
    in_python = tg.functional.answer_match(texts, golds, extract="A: (.*)", normalize="basic")
    expected = {"wer": 2 / 5, "answer_match": in_python.item(), "cider": tg.functional.cider(answers, golds).item()}
    assert entry["scores"] == pytest.approx(expected)
    assert "normalize:basic|extract:A: (.*)|" in entry["signatures"]["wer"]


def test_controls_in_names_groups_and_texts_stay_text_in_csv(command):
    name = save("\x1b[2J\u202e.jsonl", rows_of(prediction=["a\x1b\u200c\nb"], reference=["=a"], kind=["\u202e\x9b"]))
    written = command(name, "--format=csv", "--group-by=kind", "--per-row=rows.csv").out + Path("rows.csv").read_text()
    assert not re.search("[\x1b\x9b\u202e]", written)
    assert "a\\x1b\u200c\nb" in written
