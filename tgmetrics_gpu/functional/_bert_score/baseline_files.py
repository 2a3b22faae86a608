"""BERTScore's rescaling baselines: the built-in ones, and files in bert_score's format."""

import os
from collections.abc import Iterator
from typing import Any

from tgmetrics_gpu._checks import show
from tgmetrics_gpu.files import File, replacing
from tgmetrics_gpu.files.tables import Table, to_number
from tgmetrics_gpu.functional._bert_score.encoders.defaults import BASELINES
from tgmetrics_gpu.functional._bert_score.greedy import check_baseline

_COLUMNS = ("layer", "p", "r", "f")


def _rows(file: File) -> Iterator[tuple[Any, ...]]:
    for block in Table(file, file.lines(), _COLUMNS):
        yield from zip(block.numbers, *map(block.column, _COLUMNS), strict=True)


def find_baseline(path: object, lang: str, model: str, layers: int) -> tuple[float, ...]:
    if path is None:
        if (lang, model, layers) not in BASELINES:
            raise ValueError(
                f"There is no built-in baseline for {model!r} at layer {layers} in language {lang!r}. "
                "Pass `baseline_path`: a file of bert_score's, or one that `functional.bert_score_baseline` wrote."
            )
        return BASELINES[lang, model, layers]
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"`baseline_path` must be a path, got {show(path)}.")

    found: dict[float, list[float]] = {}
    for line, *cells in _rows(File(path)):
        if twice := [column for column, cell in zip(_COLUMNS, cells, strict=True) if isinstance(cell, list)]:
            raise ValueError(f"{path} has more than one column {twice[0].upper()}. Keep the one that is meant.")
        layer, *values = (to_number(cell, path, line) for cell in cells)
        if found.setdefault(layer, values) != values:
            raise ValueError(f"{path}, line {line}: layer {layer:g} has other values on an earlier line.")
    if layers not in found:
        raise ValueError(f"{path} has no baseline for layer {layers}. Pass another `baseline_path` or `num_layers`.")
    try:
        return check_baseline(found[layers])
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def write_baseline(path: str | os.PathLike[str], layers: int, baseline: tuple[float, ...]) -> None:
    with replacing(os.fspath(path)) as file:
        file.write(f"{','.join(_COLUMNS).upper()}\n{layers},{','.join(map(repr, baseline))}\n".encode())
