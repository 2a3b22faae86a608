"""Each metric as a function of one batch. Functions keep no state and run no collective."""

from tgmetrics_gpu.functional._bert_score import bert_score
from tgmetrics_gpu.functional._bleu import bleu
from tgmetrics_gpu.functional._cider import cider
from tgmetrics_gpu.functional._greedy import bert_score_from_embeddings
from tgmetrics_gpu.functional._perplexity import perplexity
from tgmetrics_gpu.functional._rouge import rouge
from tgmetrics_gpu.functional.bert_tools import bert_score_baseline

__all__ = ["bert_score", "bert_score_baseline", "bert_score_from_embeddings", "bleu", "cider", "perplexity", "rouge"]
