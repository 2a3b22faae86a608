"""The benchmarks run, and the tables made from their results are current: `pytest benchmarks`."""

import json

import pytest

import tgmetrics_gpu as tg
from benchmarks import contest, report, targets
from tests.helpers import python, succeeds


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
    results = json.loads((tmp_path / "benchmarks.json").read_text())["results"]
    assert all(len(each["tools"]) > 1 or each["skipped"] for each in results)
    # Perplexity's update is timed only on a GPU.
    contests = {(each["work"], tool) for each in results for tool in (*each["tools"], *each["skipped"])}
    assert [target.work for target in targets.GPU if target[:2] not in contests] == ["One update of perplexity"]
