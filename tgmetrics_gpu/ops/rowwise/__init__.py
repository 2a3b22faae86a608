"""Arithmetic on one row's counts, which a metric writes once and every back end runs."""
