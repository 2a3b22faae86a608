"""BERTScore: greedy matching, the encoder, baselines and the plot."""

from tgmetrics_gpu.functional._bert_score.scorer import BertScorer as BertScorer  # Pickles name it here.
