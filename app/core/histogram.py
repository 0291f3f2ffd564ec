"""Grouping values into bars with round edges."""

import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from itertools import count, pairwise

from pydantic import BaseModel

MAX_BARS = 14
AXIS_CHARACTERS = 44
"""The number of label characters that fit along the axis on a phone."""
LOG_AXIS_RATIO = 20
"""Values that differ by more than this factor get a logarithmic axis."""


class Bar(BaseModel):
    """How many values lie in [low, high), or equal `low` if the two are the same."""

    low: float
    high: float
    count: int


def count_fitting_labels(labels: Iterable[float]) -> int:
    max_label_length = max((len(f"{label:,g}") for label in labels), default=0)
    return min(MAX_BARS, AXIS_CHARACTERS // (max_label_length + 1))


def build_distribution(values: Sequence[float]) -> list[Bar]:
    """Return one bar per distinct value if there are few, as with scores, and otherwise a histogram."""
    counts = Counter(values)
    if len(counts) > count_fitting_labels(counts):
        return build_histogram(values)
    return [Bar(low=value, high=value, count=counts[value]) for value in sorted(counts)]


def build_histogram(values: Sequence[float]) -> list[Bar]:
    """Count `values` in bars whose edges are round numbers."""
    if not values:
        return []
    low, high = min(values), max(values)
    if low == high:
        return [Bar(low=low, high=high, count=len(values))]
    edges = compute_round_edges(low, high, MAX_BARS)
    counts = Counter(bisect_right(edges, value) - 1 for value in values)
    return [Bar(low=a, high=b, count=counts[index]) for index, (a, b) in enumerate(pairwise(edges))]


def needs_log_axis(low: float, high: float) -> bool:
    return 0 < low * LOG_AXIS_RATIO < high


def compute_round_edges(low: float, high: float, max_steps: int) -> list[float]:
    """Return round edges that cover `low` < `high`: linear or, for a wide range, logarithmic."""
    return (_compute_log_edges if needs_log_axis(low, high) else _compute_linear_edges)(low, high, max_steps)


def _generate_round_numbers(
    start_below: float, leading_digits: Sequence[int] = (1, 2, 5)
) -> Iterator[Decimal]:
    for exponent in count(math.floor(math.log10(start_below)) - 1):
        yield from (Decimal(digit).scaleb(exponent) for digit in leading_digits)


def _select_covering_edges(edges: Iterator[Decimal], low: float, high: float) -> list[float]:
    """Return `edges` from the last that is not above `low` to the first that is above `high`."""
    selected_edges: list[float] = []
    for edge in map(float, edges):
        selected_edges = [edge] if edge <= low else [*selected_edges, edge]
        if edge > high:
            break
    return selected_edges


def _compute_linear_edges(low: float, high: float, max_steps: int) -> list[float]:
    min_step = (high - low) / (max_steps - 2)
    step = next(step for step in _generate_round_numbers(min_step) if step >= min_step)
    return _select_covering_edges((step * n for n in count(math.floor(Decimal(low) / step) - 1)), low, high)


def _compute_log_edges(low: float, high: float, max_steps: int) -> list[float]:
    for leading_digits in ((10, 15, 20, 30, 50, 70), (1, 2, 5), (1, 3), (1,)):
        if (
            len(edges := _select_covering_edges(_generate_round_numbers(low, leading_digits), low, high))
            <= max_steps + 1
        ):
            break
    return edges
