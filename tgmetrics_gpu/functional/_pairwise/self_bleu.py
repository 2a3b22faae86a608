"""Self-BLEU (Zhu et al. 2018): each candidate's BLEU against all the others of its pool."""

from typing import Annotated, Any

import torch
from torch import Tensor
from typing_extensions import TypedDict, Unpack

from tgmetrics_gpu import ops
from tgmetrics_gpu._eager import outside_compile
from tgmetrics_gpu._options import Default, declared, lists_options
from tgmetrics_gpu.core.scorer import make_scorer
from tgmetrics_gpu.functional._bleu import BleuOptions, BleuScorer
from tgmetrics_gpu.functional._pairwise.counted import bleu_of_counts
from tgmetrics_gpu.functional._pairwise.flags import report_texts
from tgmetrics_gpu.functional._pairwise.scripts import has_mixed_rules, score_by_script
from tgmetrics_gpu.inputs import Array, Batch, InputOptions, Texts
from tgmetrics_gpu.inputs.pools import BOTH, read_pools
from tgmetrics_gpu.ops.runtime.pools import Pools
from tgmetrics_gpu.ops.words.split import count_letters, script_of


class _LayoutOptions(TypedDict, total=False):
    pred_mask: Annotated[Array | None, Default(None)]
    prompt_length: Annotated[int | Array | None, Default(None)]


class _Arguments(BleuOptions, InputOptions, _LayoutOptions): ...


def _nearest_lengths(lengths: Tensor) -> Tensor:
    """For `[S, K]` lengths, the nearest other one of the pool that is not 0. The shorter wins a tie."""
    ordered, index = lengths.sort(1)
    padded = torch.nn.functional.pad(ordered, (1, 1))
    below, above = padded[:, :-2], padded[:, 2:]
    is_above = (below == 0) | ((above > 0) & (above + below < 2 * ordered))
    return torch.empty_like(lengths).scatter_(1, index, torch.where(is_above, above, below))


def _scores(scorer: BleuScorer, batch: Batch, sources: int) -> Tensor:
    texts = Pools.of([batch.tokens()[0].rows], sources).candidates
    matches, nearest = ops.match_others(scorer.backend, texts, scorer.n_gram), _nearest_lengths(texts.lengths)
    return bleu_of_counts(scorer, matches, texts.lengths.unsqueeze(2), nearest.unsqueeze(2))


@outside_compile
@lists_options
def self_bleu(candidates: Texts, **options: Unpack[_Arguments]) -> Tensor:
    """`[S, K]`: each candidate's BLEU, with the other K - 1 of its source as its references. Lower is more diverse.

    It equals `bleu` with `reduction="none"`, but takes time and memory in proportion to K. K must be at least 2.

    Args:
        candidates: `[S, K, L]` token ids, or S lists of K rows or strings. An empty one scores 0, and is no reference.
        pred_mask, prompt_length: As in `pairwise`.
        **options: BLEU's own, and the input options.

    Example:
        >>> self_bleu([["the cat sat on the mat", "the cat is on the mat", "a dog sat on a rug"]])
        tensor([[0.4273, 0.3799, 0.1623]])
    """
    settings: dict[str, Any] = dict(options)
    layout = {name: settings.pop(name, None) for name in declared(_LayoutOptions)}
    scorer = make_scorer(BleuScorer, settings, self_bleu)
    pools = read_pools(scorer.reader, candidates, None, torch.get_default_device(), **layout)
    if not all(pools.shape):
        return torch.zeros(pools.shape[:2], dtype=torch.float32, device=pools.device)
    if pools.candidates.size == 1:
        raise ValueError(
            "Self-BLEU needs at least two `candidates` for each source, got one. "
            "Put the texts that are to be compared with each other into one pool."
        )

    reader, batch = scorer.reader, pools.as_batch(scorer.reader)
    scores = _scores(scorer, batch, pools.sources)
    if has_mixed_rules(reader.rule, report_texts(scorer, pools, batch.tokens())):
        letters = count_letters(batch.text(BOTH).text, reader.rule.tables(pools.device, False).letters)
        letters = letters.view(*scores.shape, -1)
        scripts = script_of(letters.sum(1, keepdim=True) - letters)
        scores = score_by_script(
            reader.rule, scripts, lambda rule: _scores(scorer, pools.as_batch(reader, rule), pools.sources)
        )
    return scores
