"""Each token's best cosine with another text's tokens."""
