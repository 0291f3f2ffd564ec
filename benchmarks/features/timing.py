"""Records durations and formats them as Markdown tables."""

import math
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from statistics import median

INTERFACES = PAGE, API, COMMAND = "Page", "API", "Command line"
SLOW_THRESHOLD_S = 0.1
"""Uploads are sent during calls that exceed this. Slower first calls and uploads are reported."""
MIN_LISTED_ROUTES = 25
STUDENT_TARGET_S, STAFF_TARGET_S = 0.1, 1.0
"""The p95 latency targets. Public routes have the student target."""


@dataclass
class FeatureTimings:
    calls_s: dict[tuple[str, str], list[float]] = field(default_factory=lambda: defaultdict(list))
    """Durations keyed by (interface, route or command)."""
    jobs_s: list[float] = field(default_factory=list)
    """Durations from a response to the end of the job that its request started."""
    uploads_s: list[float] = field(default_factory=list)

    def compute_median_s(self, interface: str) -> float | None:
        """Return the slowest route's median. The first call is excluded unless it is the only one."""
        samples = (
            times for (call_interface, _), times in self.calls_s.items() if call_interface == interface
        )
        return max((median(times[1:] or times) for times in samples), default=None)

    def find_slow_first_call_s(self) -> float | None:
        """Return the slowest first call that exceeds both SLOW_THRESHOLD_S and twice its median."""
        calls = (times for times in self.calls_s.values() if times[1:])
        return max(
            (sample[0] for sample in calls if sample[0] > max(SLOW_THRESHOLD_S, 2 * median(sample[1:]))),
            default=None,
        )


class Timings:
    def __init__(self) -> None:
        self.rows: dict[str, FeatureTimings] = defaultdict(FeatureTimings)
        self.requests_s: dict[tuple[str, float], list[float]] = defaultdict(list)
        """Request durations by (route, p95 target), including first calls and calls during a job."""
        self.clock: Callable[[], float] = time.perf_counter
        self.upload: Callable[[], object] | None = None

    @contextmanager
    def measure_duration(self, feature: str, interface: str | None = None, route: str = "") -> Iterator[None]:
        """Record the duration of the block as a call, or as a job if `interface` is None."""
        row, finished = self.rows[feature], threading.Event()
        with ThreadPoolExecutor(1) as pool:
            upload_future = pool.submit(self._upload_until_finished, row, finished)
            started_at = self.clock()
            try:
                yield
                (row.calls_s[interface, route] if interface else row.jobs_s).append(self.clock() - started_at)
            finally:
                finished.set()
        upload_future.result()

    def _upload_until_finished(self, row: FeatureTimings, finished: threading.Event) -> None:
        while self.upload and not finished.wait(SLOW_THRESHOLD_S):
            started_at = time.perf_counter()
            self.upload()
            row.uploads_s.append(time.perf_counter() - started_at)


def compute_percentile_s(times_s: Sequence[float], quantile: float) -> float:
    return sorted(times_s)[math.ceil(quantile * len(times_s)) - 1]


def _format_markdown(lines: list[list[str]]) -> str:
    header, *rows = lines
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (header, ["---"] * len(header), *rows))


def _format_ms(*times_s: float | None) -> str:
    if all(sample is None for sample in times_s):
        return ""
    return " / ".join("-" if sample is None else f"{1000 * sample:,.0f}" for sample in times_s)


def format_feature_table(timings_by_size: Mapping[str, Timings]) -> str:
    """Return a Markdown table. Its last three columns describe the last size in `timings_by_size`."""
    *_, (size, last_timings) = timings_by_size.items()
    lines = [["Feature", *INTERFACES, f"Job, {size}", f"First call, {size}", f"Upload delay, {size}"]]
    for feature, row in last_timings.rows.items():
        medians = (
            _format_ms(
                *(
                    timings.rows[feature].compute_median_s(call_interface)
                    for timings in timings_by_size.values()
                )
            )
            for call_interface in INTERFACES
        )
        upload_delay_s = max((sample for sample in row.uploads_s if sample > SLOW_THRESHOLD_S), default=None)
        lines.append(
            [
                feature,
                *medians,
                _format_ms(median(row.jobs_s) if row.jobs_s else None),
                _format_ms(row.find_slow_first_call_s()),
                _format_ms(upload_delay_s),
            ]
        )
    return _format_markdown(lines)


def format_route_table(timings: Timings) -> str:
    """Compare each route's p95 with its target. With under 20 requests, the p95 is the maximum."""
    sections = []
    for label, target_s in ("Student and public", STUDENT_TARGET_S), ("Staff", STAFF_TARGET_S):
        samples = {
            route: times for (route, limit_s), times in timings.requests_s.items() if limit_s == target_s
        }
        p95_s = {route: compute_percentile_s(times, 0.95) for route, times in samples.items()}
        miss_count = sum(value_s >= target_s for value_s in p95_s.values())
        lines = [["Route", "Requests", "Median", "p95", "Slowest"]]
        for route in sorted(p95_s, key=p95_s.__getitem__, reverse=True)[: max(miss_count, MIN_LISTED_ROUTES)]:
            cells = (
                _format_ms(compute_percentile_s(samples[route], quantile)) for quantile in (0.5, 0.95, 1)
            )
            lines.append([f"`{route}`", str(len(samples[route])), *cells])
        sections.append(
            f"{label} routes that miss the target of a p95 under {_format_ms(target_s)} ms: "
            f"{miss_count} of {len(samples)}.\n\n{_format_markdown(lines)}"
        )
    return "\n\n".join(sections)
