"""Tools that check Triton kernels without a GPU. Each check is shown to fail on a planted fault.

1. Interpretation. Under `TRITON_INTERPRET=1`, results equal those of textbook algorithms, and every probe agrees with
   its twin. Accesses are watched for overruns, races between programs, masked loads without `other`, and loads after a
   store with no barrier.
2. Compilation. The real launchers run on meta tensors with a stub driver, and no variant may spill registers. The tests
   compile every sample variant for sm_90, and `pytest -m other_targets` every kernel for sm_80, sm_100 and gfx942.
   `python -m benchmarks.counts` compiles every variant for all four.
3. No transfers. Calls run on meta tensors, which refuse any read-back, under a mode that refuses uploads. The routes in
   `tests/routes.py` must keep to their budgets of launches and PyTorch operations.
4. No unchecked binary. Whatever binary a call needs, its probe runs the same one.
5. Work inside kernels. In the PTX, a step of a long LCS may take 36 instructions, and one of edit distance 60.

To run them on the oldest Triton, whose AMD back end needs LLVM's linker (`apt install lld-19`):

    pip install --no-deps --target /tmp/triton triton==3.4.0
    PYTHONPATH=/tmp/triton TRITON_HIP_LLD_PATH=/usr/bin/ld.lld-19 pytest tests/kernels
"""
