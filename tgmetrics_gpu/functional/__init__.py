"""Each metric as a function of one batch. Functions keep no state and run no collective."""

from tgmetrics_gpu.functional._answer_match import answer_match
from tgmetrics_gpu.functional._bert_score.baseline import bert_score_baseline
from tgmetrics_gpu.functional._bert_score.greedy import bert_score_from_embeddings
from tgmetrics_gpu.functional._bert_score.scorer import bert_score
from tgmetrics_gpu.functional._bits_per_byte import bits_per_byte
from tgmetrics_gpu.functional._bleu import bleu
from tgmetrics_gpu.functional._chrf import chrf
from tgmetrics_gpu.functional._cider import cider
from tgmetrics_gpu.functional._error_rates import cer, wer
from tgmetrics_gpu.functional._meteor import meteor
from tgmetrics_gpu.functional._nist import nist
from tgmetrics_gpu.functional._pairwise.pairwise import pairwise
from tgmetrics_gpu.functional._pairwise.self_bleu import self_bleu
from tgmetrics_gpu.functional._perplexity import perplexity
from tgmetrics_gpu.functional._q_score.scorer import q_score
from tgmetrics_gpu.functional._repetition import repetition
from tgmetrics_gpu.functional._rouge import rouge
from tgmetrics_gpu.functional._squad import squad
from tgmetrics_gpu.functional._ter import ter

__all__ = [
    "answer_match",
    "bert_score",
    "bert_score_baseline",
    "bert_score_from_embeddings",
    "bits_per_byte",
    "bleu",
    "cer",
    "chrf",
    "cider",
    "meteor",
    "nist",
    "pairwise",
    "perplexity",
    "q_score",
    "repetition",
    "rouge",
    "self_bleu",
    "squad",
    "ter",
    "wer",
]
