"""The test of additive masks, with the kernels in the interpreter."""

import pytest

from tests.inputs.test_masks import test_an_additive_mask_of_integers_is_refused  # noqa: F401

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
