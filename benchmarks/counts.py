"""What can be counted of the GPU's work without one: `python -m benchmarks.counts --help`. None of it is a time."""

import argparse
import json
import random
import re
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
import triton

from benchmarks import report
from benchmarks.routes import ROUTES, Route
from benchmarks.workloads import WORKLOADS
from tests.kernels.checks.compiler import TARGETS, Launch, launch_probes, launches, triton_primitives
from tests.kernels.checks.transfers import operations_without_transfers, read_backs

Row = dict[str, Any]
META = torch.device("meta")


def _python_calls(step: Callable[[], None]) -> int:
    """Of the package's own functions."""
    files = []
    sys.setprofile(lambda frame, event, _: files.append(frame.f_code.co_filename) if event == "call" else None)
    try:
        step()
    finally:
        sys.setprofile(None)
    return sum("tgmetrics_gpu" in Path(file).parts for file in files)


def count(step: Callable[[], Any]) -> Row:
    """What a step on meta tensors asks of the device. It raises if the step would upload, or wait unforeseen."""
    with launches(), read_backs():
        step()  # Constants go to the device once.
        calls = _python_calls(step)
    with launches() as seen, read_backs() as waits:
        operations = [operation for operation in operations_without_transfers(step) if not operation.is_view]
    allocations = [operation for operation in operations if not operation._schema.is_mutable]
    return {
        "Triton launches": len(seen),
        "PyTorch operations": sum("empty" not in str(operation) for operation in operations),
        "waits": len(waits),
        "allocations": len(allocations),
        "Python calls": calls,
    }


def count_calls(route: Route, *batch: Any, **options: Any) -> dict[str, Row]:
    settings = {**route.options(), "backend": "triton"}
    metric = route.metric(**settings)
    return {
        "`update`": count(lambda: metric.update(*batch, **options)),
        "a call": count(lambda: metric(*batch, **options)),
        "a call for each row": count(lambda: metric(*batch, reduction="none", **options)),
        "the function": count(lambda: route.function(*batch, **settings, **options)),
        "the function for each row": count(lambda: route.function(*batch, reduction="none", **settings, **options)),
    }


def events(counted: Row) -> int:
    return counted["Triton launches"] + counted["PyTorch operations"] + counted["waits"]


def updates() -> Iterator[Row]:
    for name, route in ROUTES.items():
        calls = count_calls(route, *route.batch())
        own = {f"{key} of `update`": calls["`update`"][key] for key in ("waits", "allocations", "Python calls")}
        yield {"events": name, **{call: events(calls[call]) for call in list(calls)[:4]}, **own}


def run_changing_steps(name: str, steps: int) -> None:
    """Batches of 1 to 64 rows and 1 to 1,024 columns, at any alignment."""
    rng, metric = random.Random(0), WORKLOADS[name].make(backend="triton")
    for _ in range(steps):
        rows, widths = rng.randint(1, 64), [rng.randint(1, 2 ** rng.randint(4, 10)) for _ in range(2)]
        batch = [
            torch.empty(rows, 1 + w, dtype=torch.int64, device=META)[:, rng.randint(0, 1) :][:, :w] for w in widths
        ]
        if name == "Perplexity":
            batch[0] = torch.empty(rows, widths[1], 50_257, device=META)
        metric.update(*batch)


def compilations() -> Iterator[Row]:
    for name in ("BLEU on ids", "ROUGE on ids", "CIDEr on ids, with a table", "Perplexity"):
        with launches("sm_90") as seen:
            run_changing_steps(name, 1000)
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
        with launches(target) as seen:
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
