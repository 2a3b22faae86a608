"""Rules for the layout of the kernels and of the tests. `test_layers.py` has those for the source's imports."""

import ast
import re

from tests.helpers import ROOT

METRIC_NAMES = re.compile(
    r"bleu|rouge|lsum|chrf|cider|nist|meteor|squad|bert|perplexity|repetition|q_score|bits_per_byte|error_rate|\b[wc]er\b"
)


def parsed(folder):
    return {path.relative_to(ROOT): ast.parse(path.read_text()) for path in sorted((ROOT / folder).rglob("*.py"))}


def test_no_kernel_has_over_16_parameters():
    """A struct counts as one. The rule holds for the kernels' helpers and launchers too."""
    sizes = {
        f"{path}: {node.name}": len(node.args.args + node.args.kwonlyargs)
        for path, tree in parsed("kernels").items()
        for node in ast.walk(tree)
        if isinstance(node, ast.FunctionDef)
    }
    assert sum(name.endswith("_kernel") for name in sizes) > 20
    assert {name: size for name, size in sizes.items() if size > 16} == {}


def test_no_file_of_kernels_or_primitives_is_named_after_a_metric():
    paths = [
        path.relative_to(ROOT) for folder in ("kernels", "tgmetrics_gpu/ops") for path in (ROOT / folder).rglob("*.py")
    ]
    assert len(paths) > 50
    assert [path for path in paths if METRIC_NAMES.search(str(path))] == []


def imported_names(tree):
    """Also those in the programs that a test gives to another process as a string."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield from re.findall(r"(?m)^\s*(?:from|import) ([\w.]+)", node.value)


def test_tests_import_no_test_module_and_no_benchmark():
    forbidden = re.compile(r"benchmarks\b|tests\.(\w+\.)*test_")
    found = [(path, name) for path, tree in parsed("tests").items() for name in imported_names(tree)]
    assert len(found) > 500
    assert [(str(path), name) for path, name in found if forbidden.match(name)] == []
