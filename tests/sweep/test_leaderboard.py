"""`--test-set`: checkpoints by test sets."""

import csv
import io
import os

import pytest

from tests.helpers import need
from tests.sweep.samples import REF, A, rows_of, sacre_bleu, save, sentences, spoiled, write
from tgmetrics_gpu import sweep

SETS = {"news": sentences(12, 1), "chat": sentences(8, 2), "news-hard": sentences(10, 3)}
OPTIONS = [f"--test-set={name}=refs/{name}.txt" for name in SETS]


def write_run(pattern, steps):
    """Each step's predictions by test set. Later steps are better."""
    found = {step: {} for step in steps}
    for place, (name, references) in enumerate(SETS.items()):
        write(f"refs/{name}.txt", references)
        for step in steps:
            found[step][name] = spoiled(references, 0.5 + 0.1 * place - 0.4 * step / max(steps), step)
            write(pattern.format(step=step, name=name), found[step][name])
    return found


def table(finished):
    header, _, *rows = (line.split() for line in finished.out.partition("\n\n")[0].splitlines())
    return header, rows


def test_30_checkpoints_on_3_test_sets_give_30_rows_and_a_plot(command, monkeypatch):
    need("matplotlib")
    figures, plot = [], sweep.plot
    monkeypatch.setattr(
        sweep.plotting, "plot", lambda *arguments, **options: figures.append(plot(*arguments, **options))
    )
    run = write_run("run/step-{step}/{name}.txt", range(100, 3001, 100))
    finished = command("run", *OPTIONS, "--plot=plot.svg", "--resamples=20", "--quiet")
    assert (finished.status, finished.err) == (0, "")

    scores = {step: [sacre_bleu(own[name], SETS[name]).expected for name in SETS] for step, own in run.items()}
    best_first = sorted(scores, key=lambda step: -sum(scores[step]))
    header, rows = table(finished)
    assert header == ["#", "checkpoint", *SETS, "mean", "bleu"]
    assert [row[:2] for row in rows] == [[str(at), f"run/step-{step}"] for at, step in enumerate(best_first, 1)]
    for row, step in zip(rows, best_first, strict=True):
        assert list(map(float, row[2:])) == pytest.approx([*scores[step], sum(scores[step]) / 3], abs=5.1e-5)

    panels = figures[0].axes
    assert [panel.get_title() for panel in panels] == [f"{name}: bleu" for name in (*SETS, "mean")]
    (curve,) = panels[-1].lines
    assert list(curve.get_xdata()) == list(run)
    assert list(curve.get_ydata()) == pytest.approx([sum(own) / 3 for own in scores.values()], abs=1e-6)
    assert os.path.getsize("plot.svg")


@pytest.mark.parametrize(
    ("pattern", "checkpoint"),
    [
        ("run/{name}/step-{step}.txt", "run/step-1"),
        ("run/step-{step}.{name}.hyp", "run/step-1"),
        ("run/{name}_ckpt{step}.de-en.txt", "run/ckpt1.de-en"),
        ("run/{step}/samples_{name}_2025-01-31T12-00-0{step}.123456.txt", "run/1/samples"),
        ("chat/run/{step}/out-{name}.txt", "chat/run/1/out"),
    ],
)
def test_a_set_s_name_is_a_folder_or_stands_between_separators(pattern, checkpoint, command):
    write_run(pattern, [1, 2])
    entries = command(pattern.partition("/")[0], *OPTIONS, "--format=json").entries
    assert len(entries) == 6
    for name in SETS:
        entry = entries[pattern.format(step=1, name=name)]
        assert (entry["test_set"], entry["checkpoint"]) == (name, checkpoint)


@pytest.mark.parametrize("baseline", ["run/step-1", "run/step-1/chat.txt", "run/step-1/*"])
def test_each_set_has_its_baseline(baseline, command):
    write_run("run/step-{step}/{name}.txt", [1, 2])
    options = "--format=json", "--resamples=50"
    entries = command("run/step-2", *OPTIONS, f"--baseline={baseline}", *options).entries
    for name in SETS:
        first, second = (f"run/step-{step}/{name}.txt" for step in (1, 2))
        alone = command(second, f"--ref=refs/{name}.txt", f"--baseline={first}", *options).entries[second]
        assert entries[second].pop("mean")["p_values"].keys() == {"bleu"}
        assert entries[second] == alone | {"test_set": name, "checkpoint": "run/step-2"}


@pytest.mark.parametrize("file", ["{name}.txt", "{name}/pred.txt"])
def test_a_baseline_may_be_named_without_the_common_folder(file, command):
    write_run("run/step-{step}/" + file, [1, 2])
    short, whole = (command("run", *OPTIONS, "--resamples=20", f"--baseline={at}step-1") for at in ("", "run/"))
    assert (short.status, short.out) == (0, whole.out)
    assert "baseline" in short.out


def test_sets_may_have_different_baselines_but_not_two(command):
    write_run("run/step-{step}/{name}.txt", [1, 2])
    arguments = "run", *OPTIONS, "--resamples=20", "--baseline=run/step-1/news.txt", "--baseline=run/step-2/chat.txt"
    assert "The test set news-hard has two baselines" in command(*arguments).err
    finished = command(*arguments, "--baseline=run/step-2/news-hard.txt")
    assert {row[1]: row.count("baseline") for row in table(finished)[1]} == {"run/step-1": 1, "run/step-2": 2}


def test_a_bad_or_missing_file_costs_only_its_cell_and_the_mean(command):
    write_run("run/step-{step}/{name}.txt", [1, 2, 3])
    write("run/step-3/chat.txt", ["short"]), os.remove("run/step-2/news.txt"), write("run/step-1/newsy.txt", A)
    finished = command("run", *OPTIONS)
    first, second, third = table(finished)[1]
    assert (first[:2], len(first)) == (["1", "run/step-1"], 6)
    assert (second[:2], len(second)) == (["run/step-2", "missing"], 4)
    assert (third[::2], len(third)) == (["run/step-3", "failed"], 4)
    assert finished.status == 1
    assert "run/step-1/newsy.txt must have the name of one test set in its path" in finished.err


def test_files_that_would_share_a_cell_get_rows_of_their_own(command):
    write_run("run/{name}.de.txt", [1]), write_run("run/{name}.fr.txt", [1])
    assert [(row[1], len(row)) for row in table(command("run", *OPTIONS))[1]] == [("run/de.txt", 6), ("run/fr.txt", 6)]


def test_the_lowest_mean_error_rate_is_first(command):
    write_run("run/step-{step}/{name}.txt", [1, 9])
    finished = command("run", *OPTIONS, "--metrics=wer")
    assert [row[1] for row in table(finished)[1]] == ["run/step-9", "run/step-1"]


def test_a_test_set_may_take_the_records_own_references(command):
    save("x/=dev.jsonl", rows_of(predict=A, label=REF)), save("x/=test.jsonl", rows_of(predict=A[:9], label=REF[:9]))
    os.chdir("x")
    finished = command("*.jsonl", "--test-set=dev", "--test-set=test", "--format=csv", "--quiet")
    dev, test = csv.DictReader(io.StringIO(finished.out))
    assert (dev["test_set"], float(dev["bleu"]), dev["system"]) == ("dev", sacre_bleu(A), "'=dev.jsonl")
    assert (test["test_set"], float(test["bleu"]), finished.err) == ("test", sacre_bleu(A[:9], REF[:9]), "")


@pytest.mark.parametrize(
    "pattern", ["run/{model}/{{name}}.txt", "run/{{name}}/{model}.txt", "run/{model}.{{name}}.txt"]
)
def test_a_model_may_have_a_set_s_name_in_its_own(pattern, command):
    models = "llama", "llama-chat"
    for model in models:
        write_run(pattern.format(model=model), [1])
    entries = command("run", *OPTIONS, "--format=json").entries
    for model in models:
        for name in SETS:
            entry = entries[pattern.format(model=model).format(name=name)]
            assert (entry["test_set"], entry["checkpoint"]) == (name, f"run/{model}")


def test_the_latest_run_of_a_task_keeps_its_cell(command):
    write_run("run/m/samples_{name}_2025-01-31T12-00-00.5.txt", [1])
    write("run/m/samples_news_2025-02-01T09-00-00.5.txt", SETS["news"])
    ranked, earlier = table(command("run", *OPTIONS))[1]
    assert ranked[:3] == ["1", "run/m/samples", "1.0000"]
    assert earlier[0] == "run/m/samples_news_2025-01-31T12-00-00.5.txt"
