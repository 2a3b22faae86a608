"""Arithmetic on one row's counts, and sums over rows."""
