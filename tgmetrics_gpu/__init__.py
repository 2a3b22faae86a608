"""Text generation metrics on padded token-id tensors, on the GPU, exact over any number of ranks."""

import importlib
from typing import TYPE_CHECKING, Any

from tgmetrics_gpu._version import __version__
from tgmetrics_gpu._warnings import BackendWarning, ScoreError, ScoreWarning
from tgmetrics_gpu.stored import old_names as _old_names

if TYPE_CHECKING:
    from tgmetrics_gpu import analysis, functional, integrations, sweep
    from tgmetrics_gpu.core.table import NgramTable
    from tgmetrics_gpu.metrics import (
        AnswerMatch,
        BERTScore,
        BitsPerByte,
        BLEUScore,
        CharErrorRate,
        CHRFScore,
        CIDErScore,
        METEORScore,
        MetricCollection,
        NISTScore,
        Perplexity,
        QScore,
        RepetitionRate,
        ROUGEScore,
        SQuADScore,
        TranslationEditRate,
        WordErrorRate,
        compare,
        synced,
        text_metric,
    )

__all__ = [
    "AnswerMatch",
    "BERTScore",
    "BLEUScore",
    "BackendWarning",
    "BitsPerByte",
    "CHRFScore",
    "CIDErScore",
    "CharErrorRate",
    "METEORScore",
    "MetricCollection",
    "NISTScore",
    "NgramTable",
    "Perplexity",
    "QScore",
    "ROUGEScore",
    "RepetitionRate",
    "SQuADScore",
    "ScoreError",
    "ScoreWarning",
    "TranslationEditRate",
    "WordErrorRate",
    "__version__",
    "analysis",
    "compare",
    "functional",
    "integrations",
    "sweep",
    "synced",
    "text_metric",
]

_old_names.install()


def __getattr__(name: str) -> Any:
    # Names load on first use: torchmetrics takes seconds to import, and brings optional packages with it.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if name in ("analysis", "functional", "integrations", "sweep"):
        return importlib.import_module(f"{__name__}.{name}")
    module = "core.table" if name == "NgramTable" else "metrics"
    globals()[name] = getattr(importlib.import_module(f"{__name__}.{module}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
