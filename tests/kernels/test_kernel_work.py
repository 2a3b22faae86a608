"""Budgets inside the kernels, read from their compiled code. Other tests compile the same binaries."""

import re

import pytest

from tests.kernels.checks.compiler import TARGETS, launch_probes, launches
from tests.kernels.checks.targets import for_target

NVIDIA = [target for target in TARGETS if target.startswith("sm_")]


def basic_blocks(launch):
    """The opcodes between each two labels of the PTX."""
    code = launch.compiled.asm["ptx"].partition(".entry")[2].partition(".section")[0]
    return [
        re.findall(r"^\s*(?:@!?%p\d+\s+)?([a-z][\w.]*)[^;\n]*;", block, re.M) for block in re.split(r"\n\$L__BB", code)
    ]


@pytest.mark.parametrize("target", [for_target(target) for target in NVIDIA])
@pytest.mark.parametrize(("name", "sums", "most"), [("lcs", 1, 36), ("count_edits", 2, 60)])
def test_a_step_of_a_long_alignment_takes_few_instructions(target, name, sums, most):
    """The sweep's loop takes eight steps, each with sums over the warp, and then passes one barrier."""
    with launches(target) as seen:
        launch_probes(name, [(8,)])
    (loop,) = (block for block in basic_blocks(seen[0]) if sum("redux" in code for code in block) == 8 * sums)
    assert len(loop) <= 8 * most
    assert [code for code in loop if code.startswith("bar") or "shared" in code] == ["bar.sync"]
