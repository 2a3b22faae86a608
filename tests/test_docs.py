"""Every example runs and prints what it says, and generated tables are current."""

import ast
import doctest
import importlib
import json
import pkgutil
import re
import runpy

import pytest

import tgmetrics_gpu as tg
from benchmarks import contest, report
from tests.helpers import ROOT, python, succeeds

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", [page for page in PAGES if "```python" in page.read_text()], ids=lambda p: p.name)
def test_pages(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for block in re.findall(r"(?s)```python\n(.*?)```", page.read_text()):
        exec(block, {})
        printed = capsys.readouterr().out
        for shown in re.findall(r"^print\(.*\n# (.*)", block, re.M):
            assert shown in printed


def test_links_lead_somewhere():
    for page in PAGES:
        for link in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text()):
            assert (page.parent / link).exists(), (page.name, link)


def test_docstrings():
    tried = 0
    for package in ("analysis", "functional", "metrics"):
        for module in pkgutil.iter_modules([str(ROOT / "tgmetrics_gpu" / package)], f"tgmetrics_gpu.{package}."):
            outcome = doctest.testmod(importlib.import_module(module.name))
            assert not outcome.failed
            tried += outcome.attempted
    assert tried > 10


def test_ddp_validation_example():
    example = ROOT / "examples" / "ddp_validation.py"
    output = succeeds(python("-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2", example))
    _, *batch = runpy.run_path(str(example))["validation_set"]().tensors
    assert ast.literal_eval(output.splitlines()[-1]) == {
        "bleu": tg.functional.bleu(*batch, pad_id=0, eos_id=1).item(),
        "cider": tg.functional.cider(*batch, pad_id=0, eos_id=1).item(),
        "rougeL": tg.functional.rouge(*batch, pad_id=0, eos_id=1)["rougeL_fmeasure"].item(),
    }


def test_benchmark_tables_are_current():
    for path, text in report.updated_pages().items():
        assert path.read_text() == text, "run `python -m benchmarks.report`"


def test_benchmarks_refuse_tools_that_disagree_and_name_those_that_are_absent():
    def absent():
        import no_such_peer  # noqa: F401

    entries = {contest.OURS: lambda: lambda: 0.5, "absent": absent}
    result = contest.run(contest.Contest("work", "1x1", entries), tg.BLEUScore().device, 0)
    assert result["skipped"] == {"absent": "no_such_peer is not installed"}
    with pytest.raises(AssertionError, match="other gives 0.6"):
        contest.run(contest.Contest("work", "1x1", entries | {"other": lambda: lambda: 0.6}), tg.BLEUScore().device, 0)


def test_the_gpu_command_on_the_cpu(tmp_path):
    succeeds(
        python("-m", "benchmarks.gpu", "--device=cpu", "--quick", "--steps", "self", "te", "be", "--out", tmp_path)
    )
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert {step: outcome.split()[0] for step, outcome in summary.items()} == {
        "selfcheck": "passed",
        "tests": "skipped:",
        "benchmarks": "passed",
    }
    assert all(
        len(each["tools"]) > 1 or each["skipped"]
        for each in json.loads((tmp_path / "benchmarks.json").read_text())["results"]
    )
