"""The Q-metrics, and answerability in its two variants."""
