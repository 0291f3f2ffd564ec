from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from hypothesis import given
from hypothesis import strategies as st

from app.core.histogram import MAX_BARS, build_distribution, build_histogram
from app.web.charts import build_column_chart
from app.web.rendering import templates
from app.web.timeline import MAX_DATES, Level, Point, build_timeline_chart

ZONE = ZoneInfo("America/Chicago")
START = datetime(2030, 3, 8, 15, tzinfo=UTC)  # daylight saving time starts two days later
TIMES = st.just(0.0) | st.floats(1e-4, 1e6)


@given(st.lists(TIMES, max_size=40), st.sampled_from([build_histogram, build_distribution]))
def test_every_value_is_in_one_bar_and_every_bar_inside_the_chart(values, build_bars):
    bars = build_bars(values)
    assert len(bars) <= MAX_BARS
    assert sum(bar.count for bar in bars) == len(values)
    for bar in bars:
        assert bar.count == sum(bar.low <= value < bar.high or bar.low == value for value in values)
    for column in build_column_chart(bars).columns:
        assert 0 <= column.x < column.x + column.width <= 100
        assert column.y > 0


def test_edges_are_round_and_logarithmic_when_values_are_far_apart():
    assert [bar.low for bar in build_histogram([0.31, 0.7, 1.25])][:3] == [0.3, 0.4, 0.5]
    assert [bar.low for bar in build_histogram([0.3, 60])] == [
        0.3,
        0.5,
        0.7,
        1,
        1.5,
        2,
        3,
        5,
        7,
        10,
        15,
        20,
        30,
        50,
    ]
    assert [bar.low for bar in build_histogram([0.3, 90])] == [0.2, 0.5, 1, 2, 5, 10, 20, 50]


@given(st.lists(st.tuples(st.integers(0, 10**8), TIMES), min_size=1, max_size=9), st.lists(TIMES, max_size=4))
def test_a_timeline_contains_every_point_and_level_in_order(samples, levels):
    points = [Point(START + timedelta(seconds=seconds), time_ms) for seconds, time_ms in samples]
    chart = build_timeline_chart(points, ZONE, [Level("Line", time_ms) for time_ms in levels])
    assert 1 <= len(chart.dates) <= MAX_DATES + 1
    for positions in ([dot.x for dot in chart.dots], [x for x, _ in chart.dates]):
        assert [0, *positions, 100] == sorted([0, *positions, 100])
    plotted = [(dot.point.time_ms, dot.y) for dot in chart.dots] + [
        (rule.level.time_ms, rule.y) for rule in chart.reference_lines
    ]
    heights = [100, *(y for _, y in sorted(plotted)), 0]
    assert heights == sorted(heights, reverse=True)


def test_a_timeline_steps_down_at_each_best_and_is_dated_in_the_zone():
    times = [(100, False), (1, True), (500, False), (10, False)]
    points = [
        Point(START + timedelta(days=index), time_ms, muted=muted)
        for index, (time_ms, muted) in enumerate(times)
    ]
    chart = build_timeline_chart(points, ZONE, best_so_far=True)
    first, *_, last = chart.dots
    assert chart.steps == f"M{first.x} {first.y}H{last.x}V{last.y}H100"
    assert chart.logarithmic
    assert [label for _, label in chart.dates] == ["9 Mar", "10 Mar", "11 Mar"]
    hours = build_timeline_chart(points[:1], ZONE, until=START + timedelta(hours=20))
    assert [label for _, label in hours.dates] == ["8 Mar 12:00", "18:00", "9 Mar 00:00"]
    assert build_timeline_chart([], ZONE) is None


def test_timeline_labels_are_escaped():
    chart = build_timeline_chart([Point(START, 2, '"><b>', "/submissions/1")], ZONE, [Level("<b>", 3)])
    html = templates.get_template("charts.html").module.timeline(chart, "Times")
    assert "<b>" not in html
    assert '<a href="/submissions/1" aria-label="&#34;&gt;&lt;b&gt;: 2.0000' in html
