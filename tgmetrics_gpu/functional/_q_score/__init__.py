"""The Q-metrics, and answerability in its two variants."""

from tgmetrics_gpu.functional._q_score.scorer import QScorer as QScorer  # Pickles name it here.
