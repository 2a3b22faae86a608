"""BERTScore: greedy matching, the encoder, baselines and the plot."""
