"""The tests of log-probabilities and bits per byte that take an `engine`, with the kernels in the interpreter."""

# ruff: noqa: F401
import pytest

from tests.functional.test_bits_per_byte import (
    test_a_label_that_the_tokenizer_lacks_raises,
    test_causal_rows_as_collators_make_them,
)
from tests.functional.test_log_probs import (
    batch,
    test_a_mask_in_the_place_of_the_target_is_refused,
    test_bad_values_raise_from_compute,
    test_it_equals_perplexity_from_logits,
)

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
