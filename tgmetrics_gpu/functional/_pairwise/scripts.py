"""Pools whose texts are of several scripts.

Each text is first split by the default rule of its own script. That is right if all texts of a source take one rule.
Otherwise a candidate must follow each of its references, so the pool is scored once more for each rule.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from tgmetrics_gpu.inputs import WordRule
from tgmetrics_gpu.ops.runtime.transfers import to_device
from tgmetrics_gpu.ops.words.split import script_in


def has_mixed_rules(rule: WordRule, flags: np.ndarray | None) -> bool:
    """Whether the texts of some source take different rules. `flags` has a row for each source."""
    if flags is None or not rule.by_script:
        return False
    rules = np.array([rule.rules.index(name) for name in rule.rules])[script_in(flags)]
    return bool((rules != rules[:, :1]).any())


def score_by_script(rule: WordRule, scripts: Tensor, score: Callable[[WordRule], Tensor]) -> Tensor:
    """Each cell of `score(rule)` under the rule of its script in `scripts`, which broadcasts to the scores."""
    rules = to_device(np.array([rule.rules.index(name) for name in rule.rules]), scripts.device)[scripts]
    first, *others = rules.unique().tolist()
    scores = score(WordRule(rule.rules[first], rule.lowercase))
    for other in others:
        torch.where(rules == other, score(WordRule(rule.rules[other], rule.lowercase)), scores, out=scores)
    return scores
