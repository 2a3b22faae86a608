"""Tests that run under TRITON_INTERPRET=1. `tests/kernels/test_triton.py` starts them."""
