"""Comparing a submission's output with the oracle's."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from reference.arrays import Floats, map_chunks
from reference.spec import Tolerance


@dataclass(frozen=True)
class Mismatch:
    index: tuple[int, ...]
    expected: float
    actual: float
    wrong_count: int
    element_count: int

    def __str__(self) -> str:
        return (
            f"Element {list(self.index)} was {self.actual:.8g}, expected {self.expected:.8g}; "
            f"{self.wrong_count:,} of {self.element_count:,} elements are wrong."
        )


def compute_max_magnitude(array: Floats) -> float:
    return float(max(array.max(), -array.min()))


def find_wrong_elements(
    actual: Floats, expected: Floats, max_magnitude: float, tolerance: Tolerance
) -> NDArray[np.bool_] | None:
    """Return a mask of the elements of `actual` that are outside `tolerance`, or None if there are none."""
    bound = tolerance.of_largest * max_magnitude
    with np.errstate(all="ignore"):
        error = actual - expected
    np.abs(error, out=error)
    # Ask whether the error is within tolerance, so that NaN fails.
    if error.max() <= bound:
        return None
    wrong_mask = ~((error <= bound) | (error <= tolerance.absolute + tolerance.relative * np.abs(expected)))
    return wrong_mask if wrong_mask.any() else None


def find_mismatch(
    actual: Floats,
    expected: Floats,
    max_magnitude: float,
    tolerance: Tolerance,
    order: NDArray[np.intp] | None = None,
) -> Mismatch | None:
    """Return the first wrong element of `actual` with the count of wrong elements, or None.

    `max_magnitude` is the `compute_max_magnitude` of `expected`. With `order`, `actual[i]` is compared with
    `expected[order[i]]`.
    """

    def compare_rows(rows: slice) -> Mismatch | None:
        actual_rows, expected_rows = actual[rows], expected[rows if order is None else order[rows]]
        wrong_mask = find_wrong_elements(actual_rows, expected_rows, max_magnitude, tolerance)
        if wrong_mask is None:
            return None
        chunk_index = tuple(map(int, np.unravel_index(wrong_mask.argmax(), wrong_mask.shape)))
        index = (chunk_index[0] + rows.start, *chunk_index[1:])
        return Mismatch(
            index,
            float(expected_rows[chunk_index]),
            float(actual_rows[chunk_index]),
            int(wrong_mask.sum()),
            actual_rows.size,
        )

    mismatches = [mismatch for mismatch in map_chunks(compare_rows, len(actual), actual[0].size) if mismatch]
    if not mismatches:
        return None
    wrong_count = sum(mismatch.wrong_count for mismatch in mismatches)
    return replace(mismatches[0], wrong_count=wrong_count, element_count=actual.size)
