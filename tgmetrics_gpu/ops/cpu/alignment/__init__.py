"""Aligning two texts: common subsequences, edits, and matching in stages."""
