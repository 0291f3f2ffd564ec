"""The geometry of a column chart, which the `columns` macro of `charts.html` draws.

Positions are percentages, so a chart fills any width while its text keeps its size.
"""

import math
from collections.abc import Sequence

from pydantic import BaseModel

from app.core.histogram import Bar, count_fitting_labels

BASELINE, MAX_COLUMN_HEIGHT = 86, 76


class Column(BaseModel):
    bar: Bar
    x: float
    y: float
    width: float
    height: float


class Chart(BaseModel):
    columns: list[Column]
    ticks: list[tuple[float, float]]
    """The x position and the value of each axis label."""
    baseline: float = BASELINE


def build_column_chart(bars: Sequence[Bar]) -> Chart:
    if not bars:
        return Chart(columns=[], ticks=[])
    column_pitch = min(92 / len(bars), 16)
    left = (100 - column_pitch * len(bars)) / 2
    max_count = max(1, *(bar.count for bar in bars))
    columns = []
    for index, bar in enumerate(bars):
        height = max(1, MAX_COLUMN_HEIGHT * bar.count / max_count) if bar.count else 0
        x = left + column_pitch * (index + 0.06)
        columns.append(Column(bar=bar, x=x, y=BASELINE - height, width=column_pitch * 0.88, height=height))
    if bars[0].low == bars[0].high:
        ticks = [(left + column_pitch * (index + 0.5), bar.low) for index, bar in enumerate(bars)]
    else:
        edges = [bars[0].low, *(bar.high for bar in bars)]
        ticks = [(left + column_pitch * index, edge) for index, edge in enumerate(edges)]
    max_label_count = count_fitting_labels(value for _, value in ticks)
    return Chart(columns=columns, ticks=ticks[:: math.ceil(len(ticks) / max_label_count)])
