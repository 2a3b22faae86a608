"""The limits by which every back end tells probabilities from logits. This module imports nothing."""

# How far the sum of a token's probabilities may be from 1. Half precision can lose nearly 0.01 of it.
SUM_TOLERANCE = 0.02
# A few logits may add up to 1 by chance. This many values do not, leaving out the last of each token.
ENOUGH_VALUES = 16
# A row with fewer is judged together with its neighbours in a block of this many positions of the batch.
NEIGHBOURS = 512
