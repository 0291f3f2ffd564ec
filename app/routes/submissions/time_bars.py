"""A bar chart of a submission's time by kernel, compared with the staff solutions and the device's peak.

Positions are percentages of the chart's width.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Literal, NamedTuple

from app.features.submissions.solutions import SolutionLine
from reference.result import Result

MAX_PARTS = 10
MAX_SCALE_FACTOR = 2.5
"""A solution that is slower by more than this factor is clipped, so the student's bars stay readable."""

type PartKind = Literal["kernel", "host", "total", "solution", "peak"]


class Part(NamedTuple):
    kind: PartKind
    name: str
    time_ms: float
    layer: str = ""


class TimeBar(NamedTuple):
    part: Part
    x: float
    width: float
    is_clipped: bool
    ratio: float
    """`part.time_ms` divided by the submission's time."""


def _list_parts(result: Result) -> list[Part]:
    parts = [
        Part("kernel", kernel.name, kernel.time_ms, layer.name)
        for layer in result.layers
        for kernel in layer.kernels
    ]
    if len(parts) > MAX_PARTS:
        by_name: dict[str, float] = defaultdict(float)
        for part in parts:
            by_name[part.name] += part.time_ms
        slowest_first = sorted(by_name, key=by_name.__getitem__, reverse=True)
        parts = [Part("kernel", name, by_name[name]) for name in slowest_first]
    if len(parts) > MAX_PARTS:
        remaining_parts = parts[MAX_PARTS - 1 :]
        parts[MAX_PARTS - 1 :] = [
            Part("kernel", f"{len(remaining_parts)} others", sum(part.time_ms for part in remaining_parts))
        ]
    return [*parts, Part("host", "Host work", result.host_ms)] if result.host_ms else parts


def build_time_bars(result: Result, solutions: Sequence[SolutionLine]) -> list[TimeBar]:
    """Return the bars of the consecutive parts, then of the total, then of the references, slowest first."""
    total_ms = result.time_ms
    if not total_ms:
        return []
    references = [Part("solution", reference.name, reference.time_ms) for reference in solutions]
    if result.peak_gflops:
        megaflops = sum(layer.gflops * layer.kernel_ms for layer in result.layers)
        references.append(Part("peak", "Device's peak", megaflops / result.peak_gflops))
    references.sort(key=lambda reference: reference.time_ms, reverse=True)
    unclipped_times_ms = [
        reference.time_ms for reference in references if reference.time_ms <= MAX_SCALE_FACTOR * total_ms
    ]
    scale_ms = 1.04 * max([total_ms, *unclipped_times_ms])

    def build_bar(part: Part, start_ms: float = 0) -> TimeBar:
        x, width = 100 * start_ms / scale_ms, 100 * part.time_ms / scale_ms
        return TimeBar(part, x, min(width, 100), width > 100, part.time_ms / total_ms)

    bars, start_ms = [], 0.0
    for part in _list_parts(result):
        bars.append(build_bar(part, start_ms))
        start_ms += part.time_ms
    return [*bars, build_bar(Part("total", "This submission", total_ms)), *map(build_bar, references)]
