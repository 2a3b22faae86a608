"""Each token's loss from logits or hidden states, and the labels that count."""
