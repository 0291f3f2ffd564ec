"""The geometry of a chart of times against dates, which the `timeline` macro of `charts.html` draws.

Positions are percentages of the plot, so it fills any width while its text keeps its size.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta, tzinfo
from itertools import count, takewhile
from typing import NamedTuple

from app.core.histogram import compute_round_edges, needs_log_axis

MAX_TIME_STEPS, MAX_DATES = 6, 4
"""The number of labels that fit along each axis on a phone."""
LABEL_HEIGHT = 9
MARGIN = 3
"""Keeps the first and last points off the plot's edges."""
SHORTEST_SPAN_S = 600
DATE_STEPS = [
    *(timedelta(minutes=minutes) for minutes in (5, 10, 15, 30, 60, 120, 180, 360, 720)),
    *(timedelta(days=days) for days in (1, 2, 3, 4, 7, 14, 28, 56, 91)),
]


class Point(NamedTuple):
    at: datetime
    time_ms: float
    label: str = ""
    link: str = ""
    muted: bool = False
    """Drawn hollow and left out of the best so far, as for work that does not count."""


class Level(NamedTuple):
    """A horizontal reference line."""

    label: str
    time_ms: float


class Dot(NamedTuple):
    x: float
    y: float
    point: Point


class ReferenceLine(NamedTuple):
    y: float
    level: Level
    side: str | None
    """The side of the label, "end" or "start", or None if it would overlap a neighbouring label."""


@dataclass(frozen=True)
class Timeline:
    dots: list[Dot]
    steps: str
    """The best so far as an SVG path, or empty."""
    reference_lines: list[ReferenceLine]
    times: list[tuple[float, float]]
    dates: list[tuple[float, str]]
    logarithmic: bool


class TimeAxis:
    def __init__(self, times_ms: Sequence[float]) -> None:
        low, high = min(times_ms), max(times_ms)
        if high - low <= high / 100:
            low, high = low * 0.99, high * 1.01 or 1
        self.logarithmic = needs_log_axis(low, high)
        self.edges = compute_round_edges(low, high, MAX_TIME_STEPS)
        self.ticks = [(self.compute_y(ms), ms) for ms in self.edges[:: math.ceil(len(self.edges) / 8)]]

    def compute_y(self, time_ms: float) -> float:
        values = (self.edges[0], time_ms, self.edges[-1])
        bottom, value, top = map(math.log, values) if self.logarithmic else values
        return round(100 * (top - value) / (top - bottom), 2)


class DateAxis:
    def __init__(self, first: datetime, last: datetime) -> None:
        padding_s = max(0, SHORTEST_SPAN_S - (last.timestamp() - first.timestamp())) / 2
        self.start_s, self.stop_s = first.timestamp() - padding_s, last.timestamp() + padding_s

    def compute_x(self, at: datetime) -> float:
        fraction = (at.timestamp() - self.start_s) / (self.stop_s - self.start_s)
        return round(MARGIN + (100 - 2 * MARGIN) * fraction, 2)

    def build_ticks(self, zone: tzinfo) -> list[tuple[float, str]]:
        """Return ticks at round times in `zone`. The first tick of each day includes the date."""
        min_step = timedelta(seconds=self.stop_s - self.start_s) / MAX_DATES
        step = next((step for step in DATE_STEPS if step > min_step), timedelta(days=min_step.days + 1))
        midnight = datetime.fromtimestamp(self.start_s, zone).replace(
            hour=0, minute=0, second=0, microsecond=0
        )
        tick_times = takewhile(
            lambda at: at.timestamp() <= self.stop_s, (midnight + n * step for n in count())
        )
        ticks, previous_day = {}, ""
        for at in tick_times:
            # The round trip turns an hour that daylight saving skips into the next hour.
            local_time = datetime.fromtimestamp(at.timestamp(), zone)
            if local_time.timestamp() < self.start_s or self.compute_x(local_time) in ticks:
                continue
            day = f"{local_time.day} {local_time:%b}"
            if step.days:
                ticks[self.compute_x(local_time)] = f"{local_time:%b %Y}" if step > DATE_STEPS[-1] else day
            else:
                ticks[self.compute_x(local_time)] = (
                    f"{local_time:%H:%M}" if day == previous_day else f"{day} {local_time:%H:%M}"
                )
            previous_day = day
        return sorted(ticks.items())


def _build_step_path(dots: Iterable[Dot]) -> str:
    path, best_ms = "", math.inf
    for x, y, point in dots:
        if not point.muted and point.time_ms < best_ms:
            path, best_ms = f"{path}H{x}V{y}" if path else f"M{x} {y}", point.time_ms
    return path and f"{path}H100"


def _build_reference_lines(levels: Iterable[Level], axis: TimeAxis) -> list[ReferenceLine]:
    rules, last_label_y = [], {"end": -math.inf, "start": -math.inf}
    for level in sorted(levels, key=lambda level: -level.time_ms):
        y = axis.compute_y(level.time_ms)
        if side := next((side for side, last in last_label_y.items() if y - last >= LABEL_HEIGHT), None):
            last_label_y[side] = y
        rules.append(ReferenceLine(y, level, side))
    return rules


def build_timeline_chart(
    points: Iterable[Point],
    zone: tzinfo,
    levels: Sequence[Level] = (),
    *,
    best_so_far: bool = False,
    until: datetime | None = None,
) -> Timeline | None:
    """Return None without `points`. The axes cover every point and level, and extend to `until`."""
    if not (sorted_points := sorted(points, key=lambda point: point.at)):
        return None
    times = TimeAxis([point.time_ms for point in sorted_points] + [level.time_ms for level in levels])
    dates = DateAxis(sorted_points[0].at, max(sorted_points[-1].at, until or sorted_points[-1].at))
    dots = [Dot(dates.compute_x(point.at), times.compute_y(point.time_ms), point) for point in sorted_points]
    steps = _build_step_path(dots) if best_so_far else ""
    return Timeline(
        dots,
        steps,
        _build_reference_lines(levels, times),
        times.ticks,
        dates.build_ticks(zone),
        times.logarithmic,
    )
