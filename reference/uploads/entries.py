"""The files of an upload, and the limits on their number and size."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from io import BytesIO
from pathlib import Path
from typing import IO, NamedTuple

from reference.uploads.names import is_ignored_path

MB = 1024 * 1024
MAX_UPLOAD_MB = 100
"""The maximum size of one request to the service, or of one archive."""
MAX_FILES_PER_REQUEST = 1000
"""The maximum number of files in one request, which is the limit of Starlette's form parser."""
MAX_ENTRIES = 20_000
"""The maximum number of entries in the directories or archives of one upload."""
MAX_UNPACKED_MB = 500
MAX_INDEX_MB = 8
"""The maximum total size of the file names and attributes in the archives of one upload."""
SIZE_LIMIT_HINT = "Leave out build outputs and data, or send only the source files."


class InvalidSubmissionError(Exception):
    """The files cannot be judged. The message names the file and the fix."""


class Entry(NamedTuple):
    path: str
    """Uses forward slashes. A path without a slash is a file that the student selected individually."""
    open: Callable[[], IO[bytes]] = BytesIO
    link: str | None = None
    """The target, if this is a link. It is absolute, or relative to the same root as `path`."""


def create_file_entry(path: str, content: bytes) -> Entry:
    return Entry(path.replace("\\", "/"), partial(BytesIO, content))


def create_link_entry(path: str, target: str) -> Entry:
    return Entry(path, link=posixpath.join(posixpath.dirname(path), target.replace("\\", "/")))


def _create_opener(path: Path) -> Callable[[], IO[bytes]]:
    return lambda: path.open("rb")


def _list_directory_entries(directory: Path) -> Iterator[Entry]:
    root_name = directory.resolve().name
    root_name = "." if is_ignored_path(root_name) or not root_name else root_name
    entry_count = 0
    for parent, subdirectories, files in os.walk(directory):
        subdirectories[:] = sorted(name for name in subdirectories if not is_ignored_path(name))
        if (entry_count := entry_count + len(subdirectories) + len(files)) > MAX_ENTRIES:
            raise InvalidSubmissionError(
                f"{directory.resolve()} holds over {MAX_ENTRIES:,} files. Name the source folder itself."
            )
        for path in (Path(parent, name) for name in sorted(files)):
            name = f"{root_name}/{path.relative_to(directory).as_posix()}"
            if path.is_symlink():
                yield create_link_entry(name, str(path.readlink()))
            elif path.is_file():
                yield Entry(name, _create_opener(path))


def list_entries(paths: Iterable[Path]) -> Iterator[Entry]:
    """Yield the files in `paths`, recursing into directories. Follow a link only if it is in `paths`."""
    for path in paths:
        if path.is_dir():
            yield from _list_directory_entries(path)
        elif path.is_file():
            yield Entry(path.name, _create_opener(path))
        else:
            raise InvalidSubmissionError(f"There is no file or folder {path}.")
