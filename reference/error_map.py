"""A low-resolution map and a summary of where an output is wrong. They reveal positions, never values."""

import math
import threading
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from reference.arrays import Floats, map_chunks
from reference.compare import find_wrong_elements
from reference.result import ErrorLevel, ErrorMap, MapAxis
from reference.spec import Tolerance

MAX_CELLS = 32
"""The maximum number of cells along each axis."""
BORDER_WIDTH = 3
"""The number of single-index cells at each end of an axis, so that a wrong border is visible at any size."""
MAX_LISTED_RANGES = 4

type Counts = NDArray[np.integer]
type Mask = NDArray[np.bool_]


def compute_cell_edges(size: int) -> Counts:
    """Return the first index of each cell, followed by `size`."""
    if size <= MAX_CELLS:
        return np.arange(size + 1)
    inner_cell_count = MAX_CELLS - 2 * BORDER_WIDTH
    inner = np.linspace(BORDER_WIDTH, size - BORDER_WIDTH, inner_cell_count + 1).round().astype(np.intp)
    return np.concatenate([np.arange(BORDER_WIDTH), inner, np.arange(size - BORDER_WIDTH + 1, size + 1)])


class MaskHistogram:
    """Counts the true elements of a mask with two or more axes, one chunk of its first axis at a time."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.edges = [compute_cell_edges(size) for size in shape]
        self.axis_counts = [np.zeros(size, np.int32) for size in shape]
        self.grid = np.zeros([len(edges) - 1 for edges in self.edges[-2:]], np.int64)
        """The count in each cell of the last two axes."""
        self._lock = threading.Lock()

    @property
    def total(self) -> int:
        return int(self.grid.sum())

    def add_chunk(self, chunk: slice, mask: Mask) -> None:
        if not mask.any():
            return
        outer_axes = tuple(range(mask.ndim - 2))
        plane, planes = mask.sum(outer_axes, np.int32), mask.sum((-2, -1), np.int32)
        axis_counts = [planes.sum(outer_axes[:axis] + outer_axes[axis + 1 :]) for axis in outer_axes]
        axis_counts += [plane.sum(1, np.int32), plane.sum(0, np.int32)]
        # With only two axes, the chunk is a range of the plane's rows, and overlaps only some rows of cells.
        edges = self.edges[-2] if outer_axes else self.edges[-2].clip(chunk.start, chunk.stop) - chunk.start
        cells = np.flatnonzero(np.diff(edges))
        grid = np.add.reduceat(np.add.reduceat(plane, edges[cells]), self.edges[-1][:-1], axis=1)
        with self._lock:
            self.grid[cells] += grid
            for total, counts in zip(
                [self.axis_counts[0][chunk], *self.axis_counts[1:]], axis_counts, strict=True
            ):
                total += counts

    def count_axis_cells(self, axis: int) -> Counts:
        return np.array([counts.sum() for counts in np.split(self.axis_counts[axis], self.edges[axis][1:-1])])


def _encode_error_levels(wrong: Counts, not_finite: Counts, sizes: Counts) -> str:
    levels = np.select(
        [not_finite > 0, wrong == 0, 4 * wrong < sizes, 4 * wrong < 3 * sizes],
        [ErrorLevel.NOT_FINITE, ErrorLevel.NONE, ErrorLevel.FEW, ErrorLevel.MANY],
        ErrorLevel.MOST,
    )
    return "".join(levels)


def get_axis_names(dimension_count: int, custom_names: Sequence[str] = ()) -> Sequence[str]:
    if len(custom_names) == dimension_count:
        return custom_names
    if dimension_count <= 2:
        return ["element"] if dimension_count == 1 else ["row", "column"]
    middle_names = (
        ["plane"]
        if dimension_count == 4
        else [f"axis-{axis} slice" for axis in range(1, dimension_count - 2)]
    )
    return ["batch item", *middle_names, "row", "column"]


def _describe_indices(name: str, mask: Mask) -> str:
    """Describe the true indices of `mask`, which are some but not all of those of the axis `name`."""
    indices, size = np.flatnonzero(mask), len(mask)
    count, gaps = len(indices), np.diff(indices)
    if (gaps == 1).all() and (indices[0] == 0 or indices[-1] == size - 1):
        end = "first" if indices[0] == 0 else "last"
        return f"the {end} {name}" if count == 1 else f"the {end} {count:,} of {size:,} {name}s"
    if count > MAX_LISTED_RANGES and gaps.min() == gaps.max() > 1:
        return f"{name}s {indices[0]}, {indices[1]}, {indices[2]} and so on to {indices[-1]}"
    breaks = np.flatnonzero(gaps > 1)
    if len(breaks) >= MAX_LISTED_RANGES:
        return f"{count:,} of {size:,} {name}s"
    index_ranges = (
        f"{index_range[0]}" if len(index_range) == 1 else f"{index_range[0]} to {index_range[-1]}"
        for index_range in np.split(indices, breaks + 1)
    )
    return f"{name}{'s' * (count > 1)} {', '.join(index_ranges)}"


def _find_border_width(wrong: MaskHistogram) -> int | None:
    """Return the border's width if every row and column has a wrong element but the interior has none."""
    if not all(counts.all() for counts in wrong.axis_counts[-2:]):
        return None
    widths = range(1, min(BORDER_WIDTH, min(wrong.grid.shape) // 3) + 1)
    return next((width for width in widths if not wrong.grid[width:-width, width:-width].any()), None)


def _describe_errors(
    names: Sequence[str], wrong: MaskHistogram, not_finite_count: int, zero_count: int
) -> Iterator[str]:
    size = math.prod(map(len, wrong.axis_counts))
    axes = zip(names, wrong.axis_counts, strict=False)
    locations = [f"in {_describe_indices(name, counts > 0)}" for name, counts in axes if not counts.all()]
    if width := _find_border_width(wrong):
        locations.append(f"on the border, {width} element{'s' * (width > 1)} deep")
    if wrong.total == size:
        yield "Every element is wrong."
    elif locations:
        yield f"The output is wrong only {' and '.join(locations)}."
    else:
        yield "Wrong elements are scattered over the whole output."
    for count, description in (
        (not_finite_count, "NaN or infinite"),
        (zero_count, "zero, as if never written"),
    ):
        if count == wrong.total:
            yield f"Each wrong element is {description}."
        elif count:
            verb = "is" if count == 1 else "are"
            yield f"{count:,} of the {wrong.total:,} wrong elements {verb} {description}."


def build_error_map(
    actual: Floats, expected: Floats, max_magnitude: float, tolerance: Tolerance, axes: Sequence[str] = ()
) -> ErrorMap | None:
    """Return None if no element is wrong. `axes` has a singular name for each axis, such as "row"."""
    names, shape = get_axis_names(actual.ndim, axes), actual.shape
    if actual.ndim == 1:
        actual, expected = actual[:, None], expected[:, None]
    wrong, not_finite = MaskHistogram(actual.shape), MaskHistogram(actual.shape)

    def count_chunk(chunk: slice) -> int:
        """Add `chunk` to the histograms, and return the number of its wrong elements that are zero."""
        mask = find_wrong_elements(actual[chunk], expected[chunk], max_magnitude, tolerance)
        if mask is None:
            return 0
        wrong.add_chunk(chunk, mask)
        not_finite.add_chunk(chunk, mask & ~np.isfinite(actual[chunk]))
        return int(np.count_nonzero(mask & (actual[chunk] == 0)))

    zero_count = sum(map_chunks(count_chunk, len(actual), actual[0].size))
    if not wrong.total:
        return None
    widths = [np.diff(edges) for edges in wrong.edges]
    axis_cells = [
        _encode_error_levels(
            wrong.count_axis_cells(axis),
            not_finite.count_axis_cells(axis),
            widths[axis] * (actual.size // size),
        )
        for axis, size in enumerate(shape)
    ]
    cell_sizes = np.outer(*widths[-2:]) * math.prod(shape[:-2])
    grid = list(map(_encode_error_levels, wrong.grid, not_finite.grid, cell_sizes))
    return ErrorMap(
        summary=" ".join(_describe_errors(names, wrong, not_finite.total, zero_count)),
        axes=[
            MapAxis(name=name, size=size, cells=cells)
            for name, size, cells in zip(names, shape, axis_cells, strict=True)
        ],
        grid=grid if len(shape) > 1 else [],
    )
