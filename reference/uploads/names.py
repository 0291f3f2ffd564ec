"""Classifying uploaded files by name.

The patterns ignore case, and are valid in JavaScript too: the drop zone and the Gradescope forwarder use
them to skip irrelevant files.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import PurePosixPath

IGNORED_PATH_PATTERN = r"(?:^|/)(?:\.(?!\.?/)|(?:__MACOSX|__pycache__|node_modules)(?:/|$))"
"""Matches anywhere in a path: hidden files and directories, and directories that tools generate."""
ARCHIVE_PATTERN = r"\.(?:zip|tar|tgz|gz|bz2|tbz2?|xz|txz|zst|rar|7z)$"
# The suffixes that browsers, Finder, Explorer and Linux file managers add to the name of a duplicate.
COPY_SUFFIX_PATTERN = r"(?: ?\(\d{1,3}\)|[ -]\d{1,2}|(?: -)? copy| \((?:another )?copy(?: \d{1,2})?\)){0,4}"
MAX_DISPLAYED_PATH_LENGTH = 120


def _build_name_pattern(name: str) -> str:
    stem, suffix = re.escape(PurePosixPath(name).stem), re.escape(PurePosixPath(name).suffix)
    return rf"(?:^|/)(?:copy of )?{stem}{COPY_SUFFIX_PATTERN}{suffix}(?:{COPY_SUFFIX_PATTERN}\.txt)?$"


class RequiredFiles:
    """The names of the files that an assignment requires, and the size limit for each."""

    def __init__(self, names: Iterable[str], file_kb: int) -> None:
        self.names, self.file_kb = tuple(names), file_kb
        self._patterns = {name: re.compile(_build_name_pattern(name), re.IGNORECASE) for name in self.names}

    @property
    def pattern(self) -> str:
        return "|".join(map(_build_name_pattern, self.names))

    def match_name(self, path: str) -> str | None:
        """Return the required name that `path` matches, ignoring case and copy suffixes, or None."""
        file_name = path.rpartition("/")[2]
        matches = [name for name, pattern in self._patterns.items() if pattern.match(file_name)]
        return max(matches, key=len, default=None)

    def match_suffix(self, path: str) -> str | None:
        """Return the first required name with the same file extension as `path`, or None."""
        matches = (name for name in self.names if path.lower().endswith(PurePosixPath(name).suffix.lower()))
        return next(matches, None)


def is_ignored_path(path: str) -> bool:
    return bool(re.search(IGNORED_PATH_PATTERN, path, re.IGNORECASE))


def is_archive(path: str) -> bool:
    return bool(re.search(ARCHIVE_PATTERN, path, re.IGNORECASE))


def format_path(path: str) -> str:
    """Truncate `path` and replace its non-printable characters, for use in an error message."""
    truncated = path if len(path) <= MAX_DISPLAYED_PATH_LENGTH else "..." + path[-MAX_DISPLAYED_PATH_LENGTH:]
    return "".join(
        character if character.isprintable() else "?" for character in truncated.removeprefix("./")
    )
