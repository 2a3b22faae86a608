"""What `tgmetrics score` prints for programs: JSON or CSV."""

import io
import json
from collections.abc import Sequence
from typing import Any

from tgmetrics_gpu.files.csv_output import write_csv
from tgmetrics_gpu.sweep.entry import Entry

_PLACE = ("test_set", "checkpoint")


def _present(entry: Entry, names: Sequence[str]) -> dict[str, Any]:
    return {name: getattr(entry, name) for name in names if getattr(entry, name)}


def as_json(entries: Sequence[Entry]) -> str:
    def fields(entry: Entry) -> dict[str, Any]:
        names = "scores", "signatures", "intervals", "p_values", "groups", "error"
        return {"system": entry.system, **_present(entry, _PLACE + names)}

    lines = ",\n".join(f" {json.dumps(fields(entry))}" for entry in entries)
    return f"[\n{lines}\n]\n"


def as_csv(entries: Sequence[Entry]) -> str:
    rows: list[dict[str, Any]] = []
    for entry in entries:
        names = {"system": entry.system, **_present(entry, _PLACE)}
        signatures = {f"{name}_signature": signature for name, signature in entry.signatures.items()}
        row = names | entry.scores
        for key, (low, high) in entry.intervals.items():
            row |= {f"{key}_low": low, f"{key}_high": high, f"{key}_p": entry.p_values.get(key)}
        rows.append(row | signatures | {"error": entry.error})
        rows += (names | {"group": label} | scores | signatures for label, scores in entry.groups.items())
    found = dict.fromkeys(column for row in rows for column in row if column != "error")
    first = [column for column in ("system", *_PLACE, "group") if column in found]
    write_csv(text := io.StringIO(), [*dict.fromkeys([*first, *found]), "error"], rows)
    return text.getvalue()


FORMATS = {"json": as_json, "csv": as_csv}
