"""Matching and counting n-grams: in pairs, with weights, in a corpus and in pools."""
