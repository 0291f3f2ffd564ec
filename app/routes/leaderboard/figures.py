"""The two charts beside the leaderboard."""

import math
import statistics
from collections.abc import Sequence
from datetime import datetime, tzinfo

from markupsafe import Markup

from app.core.formatting import format_number
from app.core.histogram import build_histogram
from app.features.leaderboard.board import BoardEntry
from app.features.leaderboard.record import Record
from app.features.submissions.solutions import SolutionLine
from app.web.charts import build_column_chart
from app.web.rendering import render_template
from app.web.timeline import Level, Point, build_timeline_chart
from reference.spec import Tier

MAX_POINTS = 100
MAX_LEVEL_RATIO = 1.5
"""A reference line further than this factor from every record is omitted, as it would flatten the chart."""


def render_charts(
    entries: Sequence[BoardEntry],
    records: Sequence[Record],
    tiers: Sequence[Tier],
    solutions: Sequence[SolutionLine],
    frozen_at: datetime | None,
    time_zone: tzinfo,
) -> Markup:
    if not records:
        return Markup()
    # The table shows every tier and solution. The chart has space only for the fastest of each.
    fastest_tiers = sorted(tiers, key=lambda tier: tier.under_ms)[:1]
    levels = [Level(f"{format_number(tier.points)} points", tier.under_ms) for tier in fastest_tiers]
    levels += [Level(f"Staff: {solution.name}", solution.time_ms) for solution in solutions[:1]]
    min_ms, max_ms = records[-1].time_ms / MAX_LEVEL_RATIO, records[0].time_ms * MAX_LEVEL_RATIO
    visible_levels = [level for level in levels if min_ms <= level.time_ms <= max_ms]
    sampled_records = reversed(records[:: -math.ceil(len(records) / MAX_POINTS)])
    points = [Point(record.at, record.time_ms, record.name) for record in sampled_records]
    times_ms = [entry.time_ms for entry in entries]
    return Markup(
        render_template(
            "leaderboard/figures.html",
            time_zone,
            current_record=records[-1],
            record_chart=build_timeline_chart(
                points, time_zone, visible_levels, best_so_far=True, until=frozen_at
            ),
            median_ms=statistics.median(times_ms),
            entry_count=len(times_ms),
            distribution_chart=build_column_chart(build_histogram(times_ms)),
        )
    )
