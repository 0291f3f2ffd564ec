"""Formatting numbers for pages and messages."""


def format_milliseconds(time_ms: float) -> str:
    return f"{time_ms:,.{4 if time_ms < 10 else 3}f}\N{NO-BREAK SPACE}ms"


def format_number(value: float) -> str:
    return f"{value:,.10g}"


def format_percent(fraction: float) -> str:
    return f"{fraction:.1%}"


def format_count(count: float, noun: str) -> str:
    """Return "1 minute" or "1,200 minutes". The plural of `noun` must be formed with "s"."""
    return f"{format_number(count)} {noun}{'' if count == 1 else 's'}"
