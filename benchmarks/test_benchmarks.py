"""The benchmarks run, and the tables made from their results are current: `pytest benchmarks`."""

import json
import sys
import time

import pytest

import tgmetrics_gpu as tg
from benchmarks import contest, gpu, report, targets
from tests.helpers import need, python, succeeds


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


def test_small_calls_run_and_each_target_has_its_contest(tmp_path):
    succeeds(
        python("-m", "benchmarks.run", "--suites=calls", "--one-thread", "--quick", "--out", tmp_path / "calls.json")
    )
    works = {target.work for target, _ in targets.measured(json.loads((tmp_path / "calls.json").read_text()))}
    assert [target.work for target in targets.ONE_THREAD if target.work not in works] == ["BERTScore in a sweep"]


def test_the_survey_prints_its_worst_ratios_first():
    part = "--metrics=^[WC]ER", "--rows=8", "--lengths=short", "--languages", "English", "Chinese"
    table = succeeds(python("-m", "benchmarks.survey", "--quick", *part)).partition("\n\n")[0].splitlines()[2:]
    ratios = [float(line.split("|")[-2].replace(",", "")) for line in table]
    assert len(ratios) == 21
    assert ratios == sorted(ratios)


def test_counts_list_the_resources_of_a_primitive_that_reads_back(monkeypatch):
    need("triton")
    from benchmarks import counts

    monkeypatch.setattr(counts, "TARGETS", ["sm_90"])
    monkeypatch.setattr(counts, "triton_primitives", lambda: ["decode_sides"])
    rows = list(counts.by_kernel(list(counts.specialisations())))
    assert {row["kernel"]: row["spilled bytes"] for row in rows}["`decode`"] == "0"


def test_the_gpu_command_on_the_cpu(tmp_path):
    steps = "compare", "times", "kernels", "selfcheck", "tests", "benchmarks"
    succeeds(python("-m", "benchmarks.gpu", "--device=cpu", "--quick", "--steps", *steps, "--out", tmp_path))
    summary = json.loads((tmp_path / "summary.json").read_text())
    outcomes = {(step.partition("-")[0], outcome.split()[0]) for step, outcome in summary.items()}
    assert outcomes == {(step, "skipped:" if step == "tests" else "passed") for step in steps}

    records = [json.loads(line) for line in (tmp_path / "results.jsonl").read_text().splitlines()]
    assert {record.get("kind") for record in records} == {None, *steps[:3]}
    assert {record.get("agrees") for record in records} == {None, True}
    assert {record["unit"] for record in records if "met" in record} == {"ms", "x", "%"}

    results = json.loads((tmp_path / "benchmarks.json").read_text())["results"]
    assert all(len(each["tools"]) > 1 or each["skipped"] for each in results)
    # Perplexity's update is timed only on a GPU.
    contests = {(each["work"], tool) for each in results for tool in (*each["tools"], *each["skipped"])}
    assert [target.work for target in targets.GPU if target[:2] not in contests] == ["One update of perplexity"]


@pytest.mark.parametrize(
    ("second", "outcome", "last"), [("os._exit(9)", "FAILED (1,", 2), ("time.sleep(60)", "FAILED: out", 0)]
)
def test_a_case_that_crashes_or_hangs_loses_no_earlier_result(tmp_path, second, outcome, last):
    code = f"""
import os, sys, time
for case in range(int(sys.argv[2]) if sys.argv[1:] else 0, 3):
    print({gpu.BEGINS!r}, case)
    if case == 1:
        {second}
    print("result", case)
"""
    found = gpu.run(gpu.Step("step", [sys.executable, "-c", code]), tmp_path, time.monotonic() + (60 if last else 2))
    assert found.startswith(outcome)
    results = [line for line in (tmp_path / "log.txt").read_text().splitlines() if "result" in line]
    assert results == [f"step: result {case}" for case in sorted({0, last})]
