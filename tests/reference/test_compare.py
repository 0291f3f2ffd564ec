import numpy as np
import pytest

from reference.compare import compute_max_magnitude, find_mismatch
from reference.spec import load_spec

TOLERANCE = load_spec("conv2d").tolerance


def compare_arrays(actual, expected, order=None):
    expected = np.array(expected, float)
    return find_mismatch(np.array(actual, float), expected, compute_max_magnitude(expected), TOLERANCE, order)


@pytest.mark.parametrize(
    ("actual", "expected", "passes"),
    [
        ([0.0019, -100], [0, -100], True),  # within 2e-5 of the largest
        ([0.0021, -100], [0, -100], False),
        ([0.100010], [0.1], True),  # within the course's rule alone
        ([0.100012], [0.1], False),
        ([np.nan, 1], [0, 1], False),
        ([np.inf, 1], [0, 1], False),
    ],
)
def test_elements_pass_only_within_tolerance(actual, expected, passes):
    assert (compare_arrays(actual, expected) is None) == passes


def test_first_wrong_element_and_count_span_the_chunks_of_a_shuffled_batch():
    rng = np.random.default_rng(0)
    expected, order = rng.normal(size=(40, 3, 20_000)), rng.permutation(40)
    actual = expected[order]
    assert compare_arrays(actual, expected, order) is None
    actual[17, 2, 5] = actual[39, 0, 0] = 9
    mismatch = compare_arrays(actual, expected, order)
    assert (mismatch.index, mismatch.expected, mismatch.actual) == ((17, 2, 5), expected[order[17], 2, 5], 9)
    assert (mismatch.wrong_count, mismatch.element_count) == (2, actual.size)
