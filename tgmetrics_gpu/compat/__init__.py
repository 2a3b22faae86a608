"""The module paths of earlier releases, which their pickles and `docs/development.md` named."""

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_PREFIX = "tgmetrics_gpu."
# Each old module, and the modules in which its names are looked up, in order.
_MOVED = {
    "functional.evaluate": ("compat.extensions", "core.evaluate"),
    "functional.scorer": ("core.scorer",),
    "functional.table": ("core.table",),
    "inputs.encoder": ("functional._bert_score.encoder",),
    "inputs.lexicon": ("text.lexicon",),
    "inputs.word_classes": ("text.word_classes",),
    "inputs.words": ("text.words",),
    "metrics.bert": ("metrics.classes",),
    "metrics.text": ("compat.extensions", "metrics.classes"),
}


class _MovedModules:
    """A finder and loader for the import system."""

    def find_spec(self, name: str, *_: Any, **__: Any) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name.startswith(_PREFIX) and name[len(_PREFIX) :] in _MOVED else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        for place in _MOVED[module.__name__[len(_PREFIX) :]]:
            for name, value in vars(importlib.import_module(_PREFIX + place)).items():
                if not name.startswith("__"):
                    vars(module).setdefault(name, value)


sys.meta_path.append(_MovedModules())
