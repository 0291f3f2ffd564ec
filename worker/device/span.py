"""The time interval of a device command."""

from typing import NamedTuple


class Span(NamedTuple):
    """The start and end of a command, on the device's clock."""

    start_ns: int
    end_ns: int
