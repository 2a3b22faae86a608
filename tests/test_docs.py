"""Every example runs and prints what it says, and generated tables are current."""

import ast
import doctest
import importlib
import itertools
import re
import runpy
import shlex
from pathlib import Path

import pytest

import tgmetrics_gpu as tg
from tests.helpers import ROOT, need, python, succeeds
from tests.sweep.samples import REF, SYSTEMS, A, write, write_records
from tgmetrics_gpu.cli import main

GENERATED = [*sorted((ROOT / "docs/api").glob("*.md")), ROOT / "benchmarks/results/README.md"]
PAGES = [page for page in (*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/**/*.md"))) if page not in GENERATED]
EXAMPLES = sorted((ROOT / "examples").glob("*.py"))


def blocks(page, language):
    """A `python` block runs alone, a `py` block is part of an example, and `sh` and `console` blocks hold commands."""
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", page.read_text())


def shown_output(block):
    """The comments that stand directly under a statement that prints."""
    lines = block.splitlines()
    for statement in ast.parse(block).body:
        if "print(" in ast.unparse(statement):
            below = itertools.takewhile(lambda line: line.startswith("# "), lines[statement.end_lineno :])
            yield from (line[2:] for line in below)


def commands(page):
    """The arguments of each `score` and `correlate`, without the launcher before them or a redirection."""
    script = "".join(blocks(page, "sh")).replace("\\\n", "")
    return [shlex.split(line) for line in re.findall(r"tgmetrics(?:_gpu)? ((?:score|correlate) [^>\n]*)", script)]


@pytest.fixture
def in_a_clone(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("examples").symlink_to(ROOT / "examples")


def on_two_ranks(script):
    return succeeds(python("-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2", script))


@pytest.mark.usefixtures("in_a_clone")
@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
def test_pages(page, capsys):
    for block in blocks(page, "python"):
        if "init_process_group" in block:
            printed = on_two_ranks(Path(write("script.py", [block])).resolve())
        else:
            exec(block, {})
            printed = capsys.readouterr().out
        for shown in shown_output(block):
            assert shown in printed
            printed = printed.partition(shown)[2]


@pytest.mark.usefixtures("in_a_clone")
@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "console")], ids=lambda page: page.name)
def test_commands_with_their_output(page, capsys):
    for block in blocks(page, "console"):
        command, _, shown = block.partition("\n")
        assert main(shlex.split(command.removeprefix("$ tgmetrics"))) == 0
        assert capsys.readouterr().out.startswith(shown)


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)], ids=lambda page: page.name)
def test_commands(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    sets = {f"sets/step-{step}/{name}.txt": A for step in (500, 1000) for name in ("news", "chat")}
    for name, lines in {**SYSTEMS, **sets, "runs/a.txt": A, "ref.txt": REF, "news.txt": REF, "chat.txt": REF}.items():
        write(name, lines)
    rated = ({"hypothesis": A[at], "references": REF[at], "human": {"answerability": at}} for at in range(9))
    write_records("rated.jsonl", rated)
    for arguments in commands(page):
        assert main([*arguments, "--resamples=20"]) == 0, arguments
        assert re.search(r"0\.\d{3}", capsys.readouterr().out), arguments


def test_excerpts_are_from_the_examples():
    sources = [" ".join(example.read_text().split()) for example in EXAMPLES]
    for page in PAGES:
        for block in blocks(page, "py"):
            assert any(" ".join(block.split()) in source for source in sources), (page.name, block)


def test_every_example_is_tested_and_linked():
    tests = "".join(path.read_text() for path in (ROOT / "tests").rglob("*.py"))
    pages = "".join(page.read_text() for page in PAGES)
    for example in EXAMPLES:
        assert re.search(rf'(run_example\(|import_module\(|"examples" / )"{example.stem}\b', tests), example.name
        assert f"examples/{example.name})" in pages


def test_every_guide_opens_with_an_example_that_runs():
    for page in (ROOT / "docs/getting-started.md", *(ROOT / "docs/guides").glob("*.md")):
        assert re.search(r"(?m)^(## |```\w+)", page.read_text())[0] in ("```python", "```console"), page.name


def test_the_api_pages_are_current():
    need("griffe")
    for path, text in runpy.run_path(str(ROOT / "docs/generate_api.py"))["pages"]().items():
        assert path.read_text() == text, "run `python docs/generate_api.py`"


def test_links_lead_somewhere():
    for page in (*PAGES, *GENERATED):
        for link, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / link if link else page
            assert target.exists(), (page.name, link)
            if anchor:
                headings = re.findall(r"(?m)^#+ (.*)", target.read_text().lower())
                assert anchor in [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings], page.name


def test_docstrings():
    tried = 0
    for path in (ROOT / "tgmetrics_gpu").rglob("*.py"):
        if ">>> " in path.read_text():
            outcome = doctest.testmod(importlib.import_module(".".join(path.relative_to(ROOT).with_suffix("").parts)))
            assert not outcome.failed
            tried += outcome.attempted
    # The public classes name a package as their module, where `doctest` looks once they have been loaded.
    for package in (tg, tg.integrations):
        assert all(getattr(package, name) for name in package.__all__)
        failed, attempted = doctest.testmod(package)
        assert attempted > 0 == failed
    assert tried > 10


def test_ddp_validation_example():
    example = ROOT / "examples" / "ddp_validation.py"
    output = on_two_ranks(example)
    _, *batch = runpy.run_path(str(example))["validation_set"]().tensors
    assert ast.literal_eval(output.splitlines()[-1]) == {
        "bleu": tg.functional.bleu(*batch, pad_id=0, eos_id=1).item(),
        "cider": tg.functional.cider(*batch, pad_id=0, eos_id=1).item(),
        "rougeL": tg.functional.rouge(*batch, pad_id=0, eos_id=1)["rougeL_fmeasure"].item(),
    }
