import numpy as np
import pytest

from reference.compare import compute_max_magnitude
from reference.error_map import MAX_CELLS, build_error_map, compute_cell_edges
from reference.spec import load_spec

TOLERANCE = load_spec("conv2d").tolerance
ALL = slice(None)


def map_wrong_indices(shape, *wrong_indices, value=9, axes=()):
    expected = np.ones(shape, np.float32)
    actual = expected.copy()
    for index in wrong_indices:
        actual[index] = value
    return build_error_map(actual, expected, 1, TOLERANCE, axes)


def test_a_correct_output_has_no_map():
    assert map_wrong_indices((3, 4)) is None


def test_a_thin_border_of_a_large_output_is_solid():
    error_map = map_wrong_indices((3, 2, 400, 500), (..., [0, -1], ALL), (..., [0, -1]))
    assert error_map.grid == ["3" * 32, *["3" + "0" * 30 + "3"] * 30, "3" * 32]
    assert error_map.summary == "The output is wrong only on the border, 1 element deep."


@pytest.mark.parametrize(
    ("shape", "index", "expected_suffix"),
    [
        ((2, 3, 23, 9), (..., slice(20, None), ALL), "only in the last 3 of 23 rows."),
        ((2, 6, 5, 5), (1, [2, 4, 5]), "only in the last batch item and in planes 2, 4 to 5."),
        ((40, 100), (ALL, slice(1, None, 2)), "only in columns 1, 3, 5 and so on to 99."),
        ((1000,), [1, 5, 6, 20, 99, 500], "only in 6 of 1,000 elements."),
        ((2, 3, 4, 5, 6), (ALL, ALL, 2), "only in axis-2 slice 2."),
        ((9, 9), (range(9), range(9)), "scattered over the whole output."),
        ((1, 1, 1, 1), ..., "Every element is wrong."),
    ],
)
def test_the_summary_names_the_pattern(shape, index, expected_suffix):
    assert map_wrong_indices(shape, index).summary.endswith(expected_suffix)


def test_summary_uses_custom_axis_names():
    assert "only in the first map." in map_wrong_indices((4, 2, 2), 0, axes=("map", "y", "x")).summary


def test_nan_and_unwritten_elements_are_distinguished():
    error_map = map_wrong_indices((2, 3), (0, 1), value=np.nan)
    assert (error_map.grid, [axis.cells for axis in error_map.axes]) == (["0n0", "000"], ["n0", "0n0"])
    assert error_map.summary.endswith("Each wrong element is NaN or infinite.")
    assert map_wrong_indices((2, 3), 1, value=0).summary.endswith(
        "Each wrong element is zero, as if never written."
    )


@pytest.mark.parametrize("shape", [(700_001,), (33, 20_000), (20_000, 33), (41, 130, 131), (37, 35, 34, 33)])
def test_cells_match_a_naive_count_and_their_number_is_bounded(shape):
    rng = np.random.default_rng(0)
    wrong_mask = np.zeros(shape, bool)
    wrong_mask.flat[rng.integers(wrong_mask.size, size=25)] = True
    error_map = map_wrong_indices(shape, wrong_mask)
    cells = [
        compute_cell_edges(size).searchsorted(index, "right") - 1
        for size, index in zip(shape, wrong_mask.nonzero(), strict=True)
    ]
    for axis, wrong_cells in zip(error_map.axes, cells, strict=True):
        assert len(axis.cells) == MAX_CELLS
        assert {index for index, level in enumerate(axis.cells) if level != "0"} == set(wrong_cells)
    wrong_grid_cells = {
        (y, x) for y, row in enumerate(error_map.grid) for x, level in enumerate(row) if level != "0"
    }
    assert wrong_grid_cells == (set(zip(*cells[-2:], strict=True)) if len(shape) > 1 else set())
    assert len(error_map.model_dump_json()) < 2000


def test_a_map_does_not_depend_on_the_expected_values():
    def map_with_seed(seed):
        expected = np.random.default_rng(seed).uniform(1, 2, (5, 6))
        return build_error_map(expected + np.eye(5, 6), expected, compute_max_magnitude(expected), TOLERANCE)

    assert map_with_seed(1) == map_with_seed(2) is not None
