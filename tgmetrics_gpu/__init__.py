"""Text generation metrics on padded token-id tensors, on the GPU, exact over any number of ranks."""

import importlib
from typing import TYPE_CHECKING, Any

from tgmetrics_gpu import compat as compat  # Serves the module paths of earlier releases.
from tgmetrics_gpu._version import __version__
from tgmetrics_gpu._warnings import BackendWarning, ScoreError, ScoreWarning

if TYPE_CHECKING:
    from tgmetrics_gpu import analysis, functional, integrations, sweep
    from tgmetrics_gpu.core.table import NgramTable
    from tgmetrics_gpu.metrics import (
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
        WordErrorRate,
    )

__all__ = [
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
    "WordErrorRate",
    "__version__",
    "analysis",
    "functional",
    "integrations",
    "sweep",
]


def __getattr__(name: str) -> Any:
    # Names load on first use: torchmetrics takes seconds to import, and brings optional packages with it.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if name.islower():
        return importlib.import_module(f"{__name__}.{name}")
    module = "core.table" if name == "NgramTable" else "metrics"
    globals()[name] = getattr(importlib.import_module(f"{__name__}.{module}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
