"""What can be counted of the GPU's work without one: `python -m benchmarks.counts --help`. None of it is a time.

Calls run on meta tensors, and resources are read from the compiled code. An event is a Triton launch, a wait, or a
PyTorch operation other than a view or an empty tensor. A function on a real device adds one wait. No word is new, and
each tokenizer's longest token has 128 bytes, as GPT-2's does. Python calls, of this package's own functions, stand for
the host's work. The changing steps have 1 to 64 rows of 1 to 1,024 ids. A kernel's row shows the most that any of its
sample variants takes.
"""

import argparse
import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path

import triton

from benchmarks import report
from tests.kernels.checks.compiler import TARGETS, Launch, launch_probes, launches, triton_primitives
from tests.kernels.checks.events import Row, count_calls, events, run_changing_steps
from tests.kernels.checks.transfers import read_backs
from tests.routes import ROUTES


def updates() -> Iterator[Row]:
    for name, route in ROUTES.items():
        calls = count_calls(route, *route.batch())
        own = {f"{key} of `update`": calls["`update`"][key] for key in ("waits", "allocations", "Python calls")}
        yield {"events": name, **{call: events(calls[call]) for call in list(calls)[:4]}, **own}


def compilations() -> Iterator[Row]:
    for name in ("BLEU on ids", "ROUGE on ids", "CIDEr with a table on ids", "Perplexity"):
        with launches("sm_90") as seen:
            run_changing_steps(ROUTES[f"{name}, 32x128"], 1000)
        yield {"1,000 changing steps": name, "compilations": len({launch.compiled.hash for launch in seen})}


def _widest_load(launch: Launch) -> int:
    """From global memory, in bits."""
    if "cubin" not in launch.compiled.asm:
        loads = re.findall(r"(?:global|buffer)_load_[us]?(byte|short|dword)x?(\d*)", launch.compiled.asm["amdgcn"])
        bits = {"byte": 8, "short": 16, "dword": 32}
        return max((bits[unit] * int(count or 1) for unit, count in loads), default=0)
    loads = [opcode for opcode in launch.instructions() if opcode.startswith("LDG") and opcode != "LDGDEPBAR"]
    return max(int((re.findall(r"\.[US]?(\d+)", opcode) or [32])[-1]) for opcode in loads)


def specialisations() -> Iterator[Row]:
    """Each one that the probes of `tgmetrics selfcheck` launch."""
    for target in TARGETS:
        with launches(target) as seen, read_backs():
            for name in triton_primitives():
                launch_probes(name)
        for launch in {launch.compiled.hash: launch for launch in seen}.values():
            constants = " ".join(f"{key}={value}" for key, value in launch.constants.items() if key.isupper())
            which = {"kernel": launch.name, "target": target, "constants": constants, "types": launch.types}
            yield {**which, **launch.resources(), "load_bits": _widest_load(launch)}


def by_kernel(rows: list[Row]) -> Iterator[Row]:
    for kernel in dict.fromkeys(row["kernel"] for row in rows):
        own = [row for row in rows if row["kernel"] == kernel]

        def most(key: str, own: list[Row] = own) -> str:
            return " / ".join(str(max(row[key] for row in own if row["target"] == target)) for target in TARGETS)

        yield {
            "kernel": f"`{kernel.removeprefix('_').removesuffix('_kernel')}`",
            "specialisations": sum(row["target"] == "sm_90" for row in own),
            "registers": most("registers"),
            "spilled bytes": most("spilled"),
            "shared bytes": most("shared"),
            "widest load, bits": most("load_bits"),
        }


def main() -> None:
    parser = argparse.ArgumentParser(description="Count launches, allocations, compilations and kernels' resources.")
    parser.add_argument("--out", type=Path, help="write the results, with each specialisation, to this JSON file")
    arguments = parser.parse_args()
    each = list(specialisations())
    tables = [list(updates()), list(compilations()), list(by_kernel(each))]
    print(*report.tables(tables), sep="\n")
    if arguments.out:
        arguments.out.parent.mkdir(parents=True, exist_ok=True)
        head = json.dumps({"triton": triton.__version__, "targets": list(TARGETS), "tables": tables}, indent=1)
        lines = ",\n  ".join(map(json.dumps, each))
        arguments.out.write_text(f'{head[:-2]},\n "specialisations": [\n  {lines}\n ]\n}}\n')
    if any(row["spilled"] for row in each):
        sys.exit("A kernel spills.")


if __name__ == "__main__":
    main()
