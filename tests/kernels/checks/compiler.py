"""Compile what the real launchers launch, for a GPU that is not there, and read the machine code."""

import contextlib
import re
import subprocess
import tempfile
from collections import defaultdict
from dataclasses import dataclass
from unittest import mock

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.runtime import driver
from triton.runtime.jit import JITFunction

import tgmetrics_gpu.functional  # noqa: F401 (Each metric adds its steps to the sample keys.)
from tgmetrics_gpu.ops.runtime.dispatch import PRIMITIVES
from tgmetrics_gpu.ops.runtime.probes import copy_to

META = torch.device("meta")
TARGETS = {
    "sm_80": GPUTarget("cuda", 80, 32),
    "sm_90": GPUTarget("cuda", 90, 32),
    "sm_100": GPUTarget("cuda", 100, 32),
    "gfx942": GPUTarget("hip", "gfx942", 64),
}


class _StubDriver:
    def __init__(self, target):
        self.target = target

    def get_current_device(self):
        # Triton keeps compiled kernels by device, so each target poses as a device of its own.
        return self.target

    def get_current_stream(self, device=None):
        return 0

    def get_current_target(self):
        return TARGETS[self.target or "sm_90"]


@dataclass
class Launch:
    name: str
    constants: dict
    types: str
    """The dtype of each pointer, or None, which specialises a kernel too."""
    compiled: object = None

    @property
    def binary(self):
        """What decides which binary runs."""
        return self.name, str(self.constants), self.types

    def _dump(self, flag):
        with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
            file.write(self.compiled.asm["cubin"])
            file.flush()
            return subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, flag, file.name], text=True)

    def resources(self):
        """Registers a thread, bytes spilled to local memory, and bytes of shared memory."""
        if "cubin" in self.compiled.asm:
            usage = dict(re.findall(r"(\w+):(\d+)", self._dump("-res-usage")))
            registers, spilled = int(usage["REG"]), int(usage["STACK"]) + int(usage["LOCAL"])
        else:
            usage = dict(re.findall(r"\.(\w+):\s+(\d+)", self.compiled.asm["amdgcn"]))
            # The compiler may reserve a few bytes in case of need, and then never touch them.
            touches_scratch = re.search(r"^\s*scratch_(load|store)", self.compiled.asm["amdgcn"], re.M)
            registers, spilled = (
                int(usage["vgpr_count"]),
                int(usage["private_segment_fixed_size"]) * bool(touches_scratch),
            )
        return {"registers": registers, "spilled": spilled, "shared": self.compiled.metadata.shared}

    def instructions(self):
        """How often each opcode stands in the SASS."""
        counts = defaultdict(int)
        for opcode in re.findall(r"^\s+/\*[0-9a-f]{4,}\*/\s+(?:@!?U?P\d+ )?([\w.]+)", self._dump("-sass"), re.M):
            counts[opcode] += 1
        return counts


@contextlib.contextmanager
def launches(target=None):
    """Record each launch in place of running it. With a target, compile it too."""
    seen, stub = [], _StubDriver(target)
    run = JITFunction.run

    def record(self, *args, grid, warmup, **kwargs):
        assert all(0 < size <= limit for size, limit in zip(grid, (2**31 - 1, 65535, 65535), strict=False))
        compiled = run(self, *args, grid=grid, warmup=True, **kwargs) if target else None
        pointers = [getattr(arg, "dtype", None) for arg in args if not isinstance(arg, int)]
        seen.append(Launch(self.__name__, kwargs, " ".join(map(str, pointers)).replace("torch.", ""), compiled))

    with (
        mock.patch.object(JITFunction, "run", record),
        mock.patch.object(type(driver), "active", property(lambda _: stub), create=True),
    ):
        yield seen


def triton_primitives():
    return [name for name, primitive in PRIMITIVES.items() if primitive.triton]


def launch_probes(name, keys=None):
    primitive = PRIMITIVES[name]
    for key in keys or primitive.sample_keys:
        for args in primitive.probe(key):
            primitive.triton(*copy_to(META, args))


def keys_to_compile(name, target):
    """The specialisations that the tests have time to compile for a target. `benchmarks.counts` does them all."""
    keys = list(PRIMITIVES[name].sample_keys)
    if target == "sm_90" or name in ("best_cosines", "hidden_losses"):  # Tensor cores differ between targets.
        return keys
    if name in ("row_statistics", "row_scores"):  # Each key is another step, with code of its own.
        return keys
    return keys if target == "gfx942" or len(keys) == 1 else [keys[0], keys[-1]]


def assert_no_spills(seen):
    assert seen, "nothing was launched"
    for launch in {id(launch.compiled): launch for launch in seen}.values():
        used = launch.resources()
        assert used["spilled"] == 0, f"{launch.name} {launch.constants} spills: {used}"
        # The least that an NVIDIA card from sm_80 on has, and what gfx942 has.
        most = (99 if "cubin" in launch.compiled.asm else 64) * 1024
        assert used["shared"] <= most, f"{launch.name} {launch.constants} needs too much shared memory"
        columns = getattr(launch.compiled.metadata, "tmem_size", None) or 0
        assert columns <= 512, f"{launch.name} {launch.constants} needs too much tensor memory"
