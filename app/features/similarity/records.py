"""The inputs and results of a comparison."""

from dataclasses import dataclass
from typing import NamedTuple

from reference.sources import Sources

MAX_TOKENS = 20_000
"""The number of tokens compared per file: about 2,000 lines of code, excluding comments."""
MAX_PAIRS = 500
MIN_REPORTED_SIMILARITY = 0.5


class ComparedSubmission(NamedTuple):
    submission_id: int
    user_id: int
    is_current: bool
    """False for a submission from an earlier term."""
    sources: Sources


class Match(NamedTuple):
    """The ids of two submissions, and their most similar file. `first` is from the current term."""

    share: float
    shared_count: int
    file: str
    first: int
    second: int


@dataclass(frozen=True)
class ComparisonResult:
    matches: list[Match]
    """The best match for each pair of users, most similar first, and at most MAX_PAIRS."""
    omitted_count: int
    too_plain: list[int]
    """The ids of the current term's submissions that have too little original code to compare."""
    too_long: list[int]
    boilerplate: bytes
    """The fingerprints that much of the class shares, as a uint64 array."""


@dataclass(frozen=True)
class Passage:
    """Characters `start` to `end` of a text. The matching passage in the other file has the same `number`."""

    number: int
    start: int
    end: int
    first_line: int
    last_line: int


@dataclass(frozen=True)
class Listing:
    name: str
    text: str
    passages: list[Passage]
    """Sorted by `start`."""
    too_long: bool


@dataclass(frozen=True)
class FilePair:
    share: float
    first: Listing
    second: Listing
