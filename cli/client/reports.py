"""Rendering results, submissions and leaderboards on any `Screen`."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import datetime

from cli.client.connection import Json
from cli.client.screen import Row, Screen

MAX_LISTED_FAILURES = 5
GROUP_SEPARATOR = " & "
"""Joins the aliases in the name of a group's entry. No alias contains an ampersand."""


def _format_label(name: str) -> str:
    return name.replace("_", " ").capitalize()


def _format_ms(time_ms: float | None) -> str:
    return "" if time_ms is None else f"{time_ms:,.3f}"


def _format_local_time(timestamp: str) -> str:
    return f"{datetime.fromisoformat(timestamp.replace('Z', '+00:00')).astimezone():%Y-%m-%d %H:%M}"


def _build_kernel_rows(result: Json) -> Iterator[Row]:
    for layer in result["layers"]:
        for kernel in layer["kernels"]:
            sizes = filter(None, (kernel["global_size"], kernel["local_size"]))
            yield (
                layer["name"],
                kernel["name"],
                f"{kernel['launches']:,}",
                " / ".join("x".join(map(str, size)) for size in sizes),
                _format_ms(kernel["time_ms"]),
                f"{kernel['share']:.0%}",
                f"{kernel['gflops']:,.1f}" if kernel["gflops"] else "",
            )
        if len(layer["kernels"]) > 1:
            yield layer["name"], "all", "", "", _format_ms(layer["kernel_ms"]), "", f"{layer['gflops']:,.1f}"
        if layer["host_ms"]:
            yield layer["name"], "host CPU time", "", "", _format_ms(layer["host_ms"]), "", ""


def _build_summary_rows(result: Json) -> Iterator[Row]:
    yield "Points", f"{result['points']:g}"
    tests, inference_suffix = result["tests"], ""
    if tests and result["accuracy"] is not None:
        # The inference test is appended only after the other tests pass, so it is reported separately.
        tests, inference_suffix = tests[:-1], f", and {tests[-1]['name']}"
    yield "Tests", f"{sum(test['passed'] for test in tests)} of {len(tests)} passed{inference_suffix}"
    if result["accuracy"] is not None:
        yield "Accuracy", f"{result['accuracy']:.3f}"
    if result["time_ms"] is not None:
        count, relative_range = len(result["samples_ms"]), result["spread"] or 0
        samples = f"median of {count} sample{'s' * (count != 1)}, relative range {relative_range:.2%}"
        yield "Time", f"{_format_ms(result['time_ms'])} ms ({samples})"
    yield "Device", result["device"] + (f" ({result['driver']})" if result["driver"] else "")
    for flag in result["flags"]:
        yield "Flag", flag["message"]


def show_result(screen: Screen, result: Json) -> None:
    def show_section(title: str, lines: list[str]) -> None:
        if lines:
            screen.print_line(f"\n{title}", "bold")
            screen.print_line("\n".join(lines))

    screen.print_line(
        _format_label(result["verdict"]), "bold green" if result["verdict"] == "correct" else "bold red"
    )
    screen.print_line(result["message"] + "\n")
    screen.print_table(list(_build_summary_rows(result)))
    if result["layers"]:
        screen.print_line()
        headings = "Layer", "Device work", "Runs", "Global / local", "ms", "Share", "GFLOP/s"
        screen.print_table(list(_build_kernel_rows(result)), headings, numeric_columns=range(2, 7))
    show_section("Oclgrind found", result["diagnostics"])
    if result["verdict"] == "wrong_answer":
        failures = [
            f"{test['name']} ({test['shape']}): {test['message']}"
            for test in result["tests"]
            if not test["passed"]
        ]
        omitted_count = len(failures) - MAX_LISTED_FAILURES
        show_section(
            "Failed tests",
            failures[:MAX_LISTED_FAILURES]
            + [f"and {omitted_count} more; --json lists all"] * (omitted_count > 0),
        )
    show_section("Program output", result["output"].splitlines())


def format_status(report: Json) -> str:
    if report["parked"]:
        return "Grading failed; waiting for staff"
    if report["queue_position"]:
        return f"Queued: position {report['queue_position']}"
    return _format_label(report["status"]) + (f": {report['stage']}" if report["stage"] else "")


def show_submission(screen: Screen, report: Json) -> None:
    if report["result"]:
        show_result(screen, report["result"])
    else:
        screen.print_line(format_status(report), "bold")
    screen.print_line()
    if report["check"]:
        screen.print_line("This was only a check: it is neither ranked nor graded.")
    elif standing := report["standing"]:
        text = f"Rank {standing['rank']} of {standing['out_of']} with {_format_ms(standing['time_ms'])} ms"
        if standing["submission_id"] != report["id"]:
            text += f" (submission {standing['submission_id']})"
        screen.print_line(f"{text}, bonus {standing['bonus']:+g}", "bold")
    screen.print_line(f"Submission {report['id']}: {report['url']}")


def show_history(screen: Screen, submissions: list[Json]) -> None:
    rows = [
        (
            str(submission["id"]),
            _format_local_time(submission["submitted_at"]),
            _format_label(submission["verdict"] or submission["status"]),
            _format_ms(submission["time_ms"]),
            "check" if submission["check"] else "late" if submission["late"] else "",
        )
        for submission in submissions
    ]
    screen.print_table(rows, ("ID", "Submitted (your time)", "Result", "ms", ""), numeric_columns=(0, 3))


def show_leaderboard(screen: Screen, slug: str, leaderboard: Json, own_alias: str | None, top: int) -> None:
    states = [state for state in ("frozen", "provisional", "final") if leaderboard[state]]
    screen.print_line(", ".join([f"{slug} on {leaderboard['device']}", *states]), "bold")
    entries = leaderboard["entries"]

    def is_own_entry(entry: Json) -> bool:
        return own_alias in entry["name"].split(GROUP_SEPARATOR)

    rows = [
        (
            str(entry["rank"]),
            entry["name"] + " (you)" * is_own_entry(entry),
            _format_ms(entry["time_ms"]),
            f"{entry['bonus']:+g}",
        )
        for index, entry in enumerate(entries)
        if not top or index < top or is_own_entry(entry)
    ]
    if rows:
        screen.print_table(rows, ("Rank", "Name", "ms", "Bonus"), numeric_columns=(0, 2, 3))
    else:
        screen.print_line("Nobody is ranked yet.")
    if len(rows) < len(entries):
        screen.print_line(f"and {len(entries) - len(rows):,} more; --top 0 lists all")
    if leaderboard["solutions"]:
        screen.print_line()
        solution_rows = [
            (solution["name"], _format_ms(solution["time_ms"])) for solution in leaderboard["solutions"]
        ]
        screen.print_table(solution_rows, ("Staff solution", "ms"), numeric_columns=(1,))
