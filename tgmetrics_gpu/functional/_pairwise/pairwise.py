"""`pairwise`: it checks the metric, and picks a route."""

from collections.abc import Callable
from typing import Any, cast

import torch
from torch import Tensor

from tgmetrics_gpu import _checks
from tgmetrics_gpu._eager import outside_compile
from tgmetrics_gpu._overrides import overrides
from tgmetrics_gpu.core import Scorer
from tgmetrics_gpu.functional._bert_score.pairs import bert_score_pairs
from tgmetrics_gpu.functional._bert_score.scorer import BertScorer
from tgmetrics_gpu.functional._bleu import BleuScorer
from tgmetrics_gpu.functional._chrf import ChrfScorer
from tgmetrics_gpu.functional._error_rates import CharErrorScorer, ErrorRateScorer, WordErrorScorer
from tgmetrics_gpu.functional._pairwise import counted
from tgmetrics_gpu.functional._pairwise.flags import report_texts
from tgmetrics_gpu.functional._pairwise.plain import score_as_rows
from tgmetrics_gpu.functional._pairwise.scripts import has_mixed_rules, score_by_script
from tgmetrics_gpu.functional._rouge import RougeScorer
from tgmetrics_gpu.inputs import Array, Texts
from tgmetrics_gpu.inputs.pools import read_pools
from tgmetrics_gpu.ops.words.split import script_in

# By exact type: a subclass may score in its own way.
_ROUTES: dict[type, Callable[..., counted.Scored]] = {
    BleuScorer: counted.bleu_pairs,
    ChrfScorer: counted.chrf_pairs,
    RougeScorer: counted.rouge_pairs,
    WordErrorScorer: counted.error_rate_pairs,
    CharErrorScorer: counted.error_rate_pairs,
    BertScorer: bert_score_pairs,
}


def _check_metric(metric: Any) -> tuple[Scorer, str | None]:
    """Its scorer, and the name of its one result."""
    scorer = getattr(metric, "scorer", None)
    if not isinstance(scorer, Scorer) or scorer.reader.takes != "text":
        raise TypeError(
            f"`metric` must be a text metric's object, such as `tg.CHRFScore()`, got {_checks.show(metric)}."
        )
    if not scorer.reader.needs_references:
        raise TypeError(f"{scorer.name} takes no references, so has no pairs. Call it with `reduction='none'`.")
    if scorer.keys and metric.output is None:
        raise ValueError(
            f"A pair has one score, but `metric` gives {', '.join(scorer.keys)}. "
            f"Pick one when you make it, such as with `output={scorer.keys[-1]!r}`."
        )
    if scorer.corpus:
        raise ValueError(
            f"`metric` would take the statistics of {scorer.name} from each pair alone. "
            f"To freeze them, pass {scorer.corpus.frozen_by}."
        )
    return scorer, metric.output


def _fast_route(metric: Any) -> Callable[..., counted.Scored] | None:
    """None if the metric has none, or if a user has replaced a method that scores."""
    is_replaced = overrides(metric, "update", "forward", "compute")
    return None if is_replaced or (metric.output or "").startswith("rougeLsum") else _ROUTES.get(type(metric.scorer))


@outside_compile
def pairwise(
    metric: torch.nn.Module,
    candidates: Texts,
    references: Texts | None = None,
    *,
    pred_mask: Array | None = None,
    target_mask: Array | None = None,
    prompt_length: int | Array | None = None,
) -> Tensor:
    """`[S, K, R]`: for each of S sources, the score of each of its K candidates against each of R references alone.

    A cell equals `metric([candidate], [reference], reduction="none")`. The exception is an error rate without
    `references`: a text scores 1 against an empty candidate, as that does against the text. For minimum Bayes risk,
    take `.mean(-1).argmax(-1)`, or `argmin` for an error rate.

    BLEU, chrF, ROUGE-N, ROUGE-L, the error rates and BERTScore prepare each text once. Any other metric, and a subclass
    with its own `update`, scores each pair as a row of an ordinary batch, which is far slower. On a GPU a call waits
    once for its warnings, and with `tokenizer` once more, which a CUDA graph cannot capture.

    A call whose result and counts would pass 4 GiB is refused before any text is read. A pair takes 20 bytes, and 20
    for each order, in BLEU; 4, and 4 for each order, in chrF; 48 in ROUGE-L and the error rates; 4 in BERTScore; and
    else 8. The same limit holds for a kernel's scratch memory, and for one source's embeddings.

    Args:
        metric: A text metric with one result. Its state is neither read nor changed, and no collective is run. CIDEr
            and NIST need a `table`, and BERTScore's `idf` must be texts.
        candidates: `[S, K, L]` token ids, or S lists of K rows or strings. They are the metric's `preds`.
        references: The same with R for each source, as its `target`. By default the candidates as they are scored:
            without their prompts, thoughts and CTC repeats. `pred_mask` then serves both sides.
        pred_mask: Shaped like `candidates`; true where a position counts.
        target_mask: The same for `references`.
        prompt_length: Leading columns of `candidates` to leave out: one number, `[S]` or `[S, K]`.

    Example:
        >>> import tgmetrics_gpu as tg
        >>> pairwise(tg.ROUGEScore(output="rouge1_precision"), [["a cat", "a cat sat down", "a dog"]])
        tensor([[[1.0000, 1.0000, 0.5000],
                 [0.5000, 1.0000, 0.2500],
                 [0.5000, 0.5000, 1.0000]]])
    """
    scorer, output = _check_metric(metric)
    reader = scorer.reader
    device = cast(torch.device, metric.device)
    device = torch.get_default_device() if device.type == "meta" else device
    layout = {"pred_mask": pred_mask, "target_mask": target_mask, "prompt_length": prompt_length}
    pools = read_pools(reader, candidates, references, device, **layout)
    if not all(pools.shape):
        return torch.zeros(pools.shape, dtype=torch.float32, device=pools.device)
    if (route := _fast_route(metric)) is None:
        scores, sides = score_as_rows(metric, pools), None
    else:
        scores, sides = route(scorer, pools.as_batch(reader), pools.shape, output)
        if has_mixed_rules(reader.rule, report_texts(scorer, pools, sides)):
            scripts = script_in(sides[-1].flags).view(pools.sources, 1, -1)
            scores = score_by_script(
                reader.rule, scripts, lambda rule: route(scorer, pools.as_batch(reader, rule), pools.shape, output)[0]
            )
    if references is None and isinstance(scorer, ErrorRateScorer):
        # The rate against an empty text is the number of edits, which would make an empty candidate the best choice.
        lengths = (sides or pools.as_batch(reader).tokens())[-1].rows.lengths
        is_empty = lengths.view(pools.sources, 1, -1) <= reader.keep_eos  # A kept EOS is no text.
        scores.clamp_(max=torch.where(is_empty, 1.0, torch.inf).to(scores))
    return scores
