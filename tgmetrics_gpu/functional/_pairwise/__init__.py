"""All pairs of a pool of texts: `pairwise` with its routes, and `self_bleu`."""
