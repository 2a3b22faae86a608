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


@pytest.mark.parametrize(("target", "strips"), [("sm_90", False), *(for_target(target, True) for target in NVIDIA)])
def test_the_lcs_of_1024_tokens_takes_under_50000_instructions(target, strips):
    """The wavefront is one block of 32 steps, and 1,024 tokens take 1,055 steps.

    No other block runs over six times: three rounds, as `interpreted/test_rows.py` checks, of twice 512 tokens.
    """
    with launches(target) as seen:
        launch_probes("lcs", [(True, strips)])
    blocks = basic_blocks(seen[0])
    (wavefront,) = (block for block in blocks if block.count("shfl.sync.idx.b32") >= 32)
    others = sum(map(len, blocks)) - len(wavefront)
    assert 33 * len(wavefront) + 6 * others < 50_000
