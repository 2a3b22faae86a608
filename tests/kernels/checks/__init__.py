"""Tools that check Triton kernels without a GPU. `docs/backends.md` describes the three checks."""
