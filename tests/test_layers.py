"""Imports run one way, as `docs/development.md` maps them. Those inside functions count too."""

import ast
import graphlib
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
PACKAGE = "tgmetrics_gpu"
# A part may import itself, and those on earlier lines. `helpers` are the private modules at the package's top.
LAYERS = [
    {"helpers"},
    {"kernels"},
    {"files"},
    {"ops"},
    {"text"},
    {"inputs"},
    {"core"},
    {"functional", "stored"},
    {"metrics"},
    {"integrations", "analysis", "report"},
    {"sweep"},
    {"__init__"},
    {"cli"},
    {"__main__"},
]
LEVELS = {part: level for level, layer in enumerate(LAYERS) for part in layer}


def modules():
    """Each module's file, by its name. A package's name ends in `__init__`."""
    files = {path.relative_to(ROOT): path for path in (ROOT / PACKAGE).rglob("*.py")}
    files |= {PACKAGE / path.relative_to(ROOT): path for path in (ROOT / "kernels").rglob("*.py")}
    return {".".join(name.with_suffix("").parts): path for name, path in files.items()}


MODULES = modules()


def imports(module, source):
    """The package's modules that the source imports."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            choices = [[alias.name] for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            home = ".".join([*module.split(".")[: -node.level], *filter(None, [node.module])])
            choices = [[f"{home}.{alias.name}", home] for alias in node.names]
        else:
            continue
        for names in choices:
            if names[0].partition(".")[0] == PACKAGE:
                yield next(full for name in names for full in (name, f"{name}.__init__") if full in MODULES)


def part_of(module):
    name = module.split(".")[1]
    return "helpers" if name.startswith("_") and not name.startswith("__") else name


def breaches(module, imported):
    own = part_of(module)
    return sorted(other for other in imported if part_of(other) != own and LEVELS[part_of(other)] >= LEVELS[own])


@pytest.fixture(scope="module")
def graph():
    return {module: set(imports(module, path.read_text(encoding="utf-8"))) for module, path in MODULES.items()}


def test_every_folder_has_a_layer_and_is_on_the_map():
    assert set(map(part_of, MODULES)) == set(LEVELS)
    page = (ROOT / "docs" / "development.md").read_text(encoding="utf-8")
    assert [part for part in set(LEVELS) - {"helpers", "__init__", "__main__"} if f"{part}/`" not in page] == []


def test_no_layer_imports_a_later_one_or_its_neighbour(graph):
    assert {module: found for module, imported in graph.items() if (found := breaches(module, imported))} == {}


def test_no_modules_import_each_other_in_a_ring(graph):
    assert set(graphlib.TopologicalSorter(graph).static_order()) == set(MODULES)


@pytest.mark.parametrize(
    ("source", "found"),
    [
        ("def late():\n    from tgmetrics_gpu.cli.console import say", ["cli.console"]),
        ("from tgmetrics_gpu import _checks, analysis, ops", ["analysis.__init__"]),
        ("from tgmetrics_gpu import BLEUScore", ["__init__"]),
        ("import torch, tgmetrics_gpu.cli.demo as demo", ["cli.demo"]),
        ("from ..integrations import thoughts\nfrom . import charts", ["integrations.thoughts"]),
    ],
)
def test_a_planted_breach_is_found(source, found):
    module = f"{PACKAGE}.report.marks"
    assert breaches(module, imports(module, source)) == [f"{PACKAGE}.{name}" for name in found]


def test_the_tests_mirror_the_source():
    folders = set(LEVELS) - {"helpers", "__init__", "__main__"}
    assert [folder for folder in folders if not list((ROOT / "tests" / folder).rglob("test_*.py"))] == []
