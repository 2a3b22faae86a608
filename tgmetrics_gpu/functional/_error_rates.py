"""Word and character error rates, as jiwer computes them."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor
from typing_extensions import Unpack

from tgmetrics_gpu import ops
from tgmetrics_gpu._options import lists_options
from tgmetrics_gpu.core import FunctionOptions, PairScorer, evaluate_function, register
from tgmetrics_gpu.core.scorer import NoOptions
from tgmetrics_gpu.inputs import Batch, InputOptions, Reader, Texts, WordRule
from tgmetrics_gpu.ops.edits import EDITS
from tgmetrics_gpu.ops.formulas import rate_formula
from tgmetrics_gpu.text.rules import CHARACTER_RULES


class ErrorRateScorer(PairScorer):
    """Statistics: the edits, the reference's length, and the prediction's."""

    default_rule: ClassVar[WordRule]
    spec, size = EDITS, EDITS.size
    higher_is_better = False

    def __init__(self, inputs: InputOptions, own: NoOptions) -> None:
        super().__init__(Reader(inputs, self.default_rule))

    def read(self, preds: Any, target: Any, options: Mapping[str, Any], default_device: torch.device) -> Batch:
        batch = super().read(preds, target, options, default_device)
        if (references := batch.sides["target"].shape[1]) > 1:
            raise ValueError(
                f"{self.name} takes one reference for each prediction, but `target` has up to {references} in a row. "
                "Pass one of them, such as the first. If they are the words of one text, join them with spaces."
            )
        return batch

    def formula(self, sums: Tensor, rows: Tensor, per_sample: bool) -> Tensor:
        return rate_formula(sums)

    def fused_formula(self, statistics: Tensor, count: Tensor | None) -> Tensor:
        return ops.rate_scores(self.backend, statistics)

    def host_formula(self, sums: list[int], rows: int) -> list[float]:
        return [sums[0] / max(sums[1], 1)]

    def details(self, sums: Sequence[int]) -> dict[str, Any]:
        edits, target_length, pred_length = map(int, sums)
        return {"edits": edits, "pred_length": pred_length, "target_length": target_length}


@register("wer")
class WordErrorScorer(ErrorRateScorer):
    name, default_rule = "wer", WordRule("none", False, by_script=True)


@register("cer")
class CharErrorScorer(ErrorRateScorer):
    name, default_rule, splitting_options = "cer", WordRule("char+space", False, by_script=True), ("tokenize",)

    def __init__(self, inputs: InputOptions, own: NoOptions) -> None:
        super().__init__(inputs, own)
        if isinstance(rule := self.reader.rule.tokenize, str) and rule not in CHARACTER_RULES:
            raise ValueError(
                f"cer compares characters, and `tokenize={rule!r}` makes words. Leave it out, pass 'char' to ignore "
                "white space, or use `wer`."
            )


@lists_options
def wer(preds: Texts, target: Texts, **options: Unpack[FunctionOptions]) -> Tensor:
    """Word error rate, equal to jiwer's: all rows' edits over all their references' words. It can exceed 1.

    Words are split at white space and keep their case. Bare ids are compared as they are.

    Args:
        preds: Token ids, CTC frames or strings, as in `bleu`.
        target: One reference for each prediction. Against an empty one, every word is an insertion; with no
            reference words at all, the result is the number of edits.
        reduction: `corpus` for one score, or `none` for `[B]` scores.
        **options: The input options, and those of `update`.

    Example:
        >>> wer(["the cat sit on mat today now"], ["the cat sat on the mat"])
        tensor(0.6667)
    """
    return evaluate_function(wer, WordErrorScorer, preds, target, options)


@lists_options
def cer(preds: Texts, target: Texts, **options: Unpack[FunctionOptions]) -> Tensor:
    """Character error rate, equal to jiwer's: `wer` over code points. Each bare id is taken for a character.

    White space is stripped from both ends and counts elsewhere, unless `tokenize="char"`.

    Example:
        >>> cer(["ab"], ["a b"])
        tensor(0.3333)
    """
    return evaluate_function(cer, CharErrorScorer, preds, target, options)
