from xml.etree import ElementTree

import pytest
import torch

import tgmetrics_gpu as tg
from tests.helpers import need
from tests.sweep.samples import A, write
from tgmetrics_gpu import sweep
from tgmetrics_gpu.sweep.names import find_step


@pytest.fixture(autouse=True)
def _matplotlib():
    need("matplotlib")


def entry(name, score, **others):
    return sweep.Entry(name, {"bleu": score}, intervals={"bleu": (score - 0.125, score + 0.25)}, **others)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("lr3/step-500.txt", ("lr3/step-*.txt", 500, "step")),
        ("run2/checkpoint-1500/wmt22.txt", ("run2/checkpoint-*/wmt22.txt", 1500, "step")),
        ("global_step_1.5k.npy", ("global_step_*.npy", 1500, "step")),
        ("epoch=3-step=400.jsonl", ("epoch=*-step=*.jsonl", 400, "step")),
        ("Epoch07.txt", ("Epoch*.txt", 7, "epoch")),
        ("2024/000300.txt", ("2024/*.txt", 300, "step")),
        ("wmt22.de-en.LT22.jsonl", None),
        ("jupiter2.txt", None),
        ("lr/0.001.txt", None),
    ],
)
def test_steps_in_names(name, expected):
    assert find_step(name) == expected


def test_systems_are_ranked_with_their_intervals(tmp_path):
    entries = [entry("out/a", 0.25), entry("out/b", 0.5), sweep.Entry("out/c", error="failed")]
    (panel,) = sweep.plot(entries, tmp_path / "plot.png").axes
    assert [label.get_text() for label in panel.get_yticklabels()] == ["b", "a"]
    drawn = [line.get_xydata().tolist() for line in panel.lines]
    assert drawn == [[[0.375, 0], [0.75, 0]], [[0.5, 0]], [[0.125, 1], [0.5, 1]], [[0.25, 1]]]
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_steps_become_curves(tmp_path):
    scores = {"x/step-1000": 0.5, "x/step-900": 0.25, "y/step-900": 0.75}
    entries = [*map(entry, scores, scores.values()), entry("old", 0.375, is_baseline=True)]
    figure = sweep.plot(entries, tmp_path / "plot.pdf")
    x, y, level = (line.get_xydata().tolist() for line in figure.axes[0].lines)
    assert (x, y, level[0][1]) == ([[900, 0.25], [1000, 0.5]], [[900, 0.75]], 0.375)
    band = {tuple(corner) for corner in figure.axes[0].collections[0].get_paths()[0].vertices.tolist()}
    assert band == {(900, 0.125), (900, 0.5), (1000, 0.375), (1000, 0.75)}
    assert [text.get_text() for text in figure.legends[0].get_texts()] == ["x/step-*", "y/step-*", "old (baseline)"]


@pytest.mark.parametrize("steps", [False, True])
def test_markup_in_a_name_stays_text(steps, command):
    names = [r"$\frac{a$", "_<script>&amp;", "$x^2$", "\u4e2d\u6587"]
    paths = [write(f"{name}{end}", A) for name in names for end in (("-step1", "-step2") if steps else ("",))]
    paths.append(write("\x01\ufffe\udcff-step1", A))
    finished = command(*paths, "--ref=ref.txt", "--plot=plot.svg", "--format=json")
    assert finished.status == 0
    assert "intervals" not in finished.entries[paths[0]]
    elements = ElementTree.parse("plot.svg").iter("{http://www.w3.org/2000/svg}text")
    texts = {element.text.lstrip("\u200b") for element in elements}
    assert {name + "-step*" * steps for name in names} <= texts
    assert any("95% bootstrap intervals" in text for text in texts)


def test_the_name_of_a_group_stays_text_in_a_metric_s_plot():
    need("matplotlib").use("agg")
    figure, axes = tg.BLEUScore().plot({"$5_$10": torch.tensor(0.5), "_other": torch.tensor(0.25)})
    figure.canvas.draw()
    assert [text.get_text().lstrip("\u200b") for text in axes.get_legend().get_texts()] == [r"\$5_\$10", "_other"]
    need("matplotlib.pyplot").close(figure)
