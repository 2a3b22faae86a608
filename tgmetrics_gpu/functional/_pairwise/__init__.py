"""`pairwise` and `self_bleu`, which compare all texts of a pool: the candidates and references of one source."""
