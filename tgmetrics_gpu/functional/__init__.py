"""Each metric as a function of one batch. Functions keep no state and run no collective."""

from tgmetrics_gpu.functional._bleu import bleu
from tgmetrics_gpu.functional._cider import cider
from tgmetrics_gpu.functional._rouge import rouge

__all__ = ["bleu", "cider", "rouge"]
