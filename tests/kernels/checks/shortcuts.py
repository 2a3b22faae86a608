"""Quicker ways to the same results, for the slowest parts of Triton's interpreter. None replaces code of ours.

`tests/kernels/interpreted/test_shortcuts.py` compares them with the interpreter's own.
"""

import contextlib
import dataclasses
from unittest import mock

import numpy as np
import triton.language as tl
from triton.runtime import interpreter
from triton.runtime.interpreter import GridExecutor, ScanOps, TensorHandle, interpreter_builder


def wrap(owner, name, hook):
    """A patch that calls `hook` in place of the attribute, with the original as its first argument."""
    original = getattr(owner, name)
    return mock.patch.object(owner, name, lambda *args, **options: hook(original, *args, **options))


def _like(block, data):
    return tl.tensor(TensorHandle(data, block.dtype), block.type)


def _scan(self, blocks):
    """Combine whole blocks at doubling distances, where the interpreter would combine one element at a time."""
    (block,) = blocks
    (size,) = block.handle.data.shape
    data, distance = block.handle.data.copy(), 1
    while distance < size:
        combined = self.combine_fn.fn(_like(block, np.roll(data, distance)), _like(block, data))
        data[distance:] = combined.handle.data[distance:]
        distance *= 2
    return [_like(block, data)]


@contextlib.contextmanager
def shortcuts():
    patched_modules, numpy_dtypes, block_types = set(), {}, {}

    def launch(original, self, *args, **options):
        patched_modules.clear()
        return original(self, *args, **options)

    def patch_language(original, function):
        # Once a launch is enough. The interpreter would patch `triton.language` anew at every call of a helper.
        if function.__module__ in patched_modules:
            return None
        patched_modules.add(function.__module__)
        return original(function)

    def numpy_dtype(original, dtype):
        if dtype.name not in numpy_dtypes:
            numpy_dtypes[dtype.name] = original(dtype)
        return numpy_dtypes[dtype.name]

    def make_block_type(original, self, element, shape):
        # Every operation builds and validates several types, nearly always ones that it has met before.
        key = element.name, *(getattr(size, "value", size) for size in shape)
        if key not in block_types:
            original(self, element, shape)
            block_types[key] = vars(self)
        vars(self).update(block_types[key])

    # The interpreter works out whether each integer operation overflows, and then never looks at the answer.
    options = dataclasses.replace(interpreter_builder.options, sanitize_overflow=False)
    with (
        wrap(GridExecutor, "__call__", launch),
        wrap(interpreter, "_patch_lang", patch_language),
        wrap(tl.block_type, "__init__", make_block_type),
        wrap(interpreter, "_get_np_dtype", numpy_dtype),
        mock.patch.object(interpreter_builder, "options", options),
        mock.patch.object(ScanOps, "generic_scan", _scan),
    ):
        yield
