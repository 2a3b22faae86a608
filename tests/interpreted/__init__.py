"""Tests that run under TRITON_INTERPRET=1. `tests/test_triton.py` starts them."""
