"""Reading a submission's source files for a `Spec`. The selection rules are in `reference.uploads`."""

from collections.abc import Iterable
from pathlib import Path

from reference.spec import Spec
from reference.uploads.entries import Entry, create_file_entry, list_entries
from reference.uploads.entries import InvalidSubmissionError as InvalidSubmissionError
from reference.uploads.names import RequiredFiles
from reference.uploads.selection import SourceSelector

type Sources = dict[str, bytes]


def build_required_files(spec: Spec) -> RequiredFiles:
    return RequiredFiles(spec.files.names, spec.limits.file_kb)


def select_sources(spec: Spec, entries: Iterable[Entry]) -> Sources:
    return {
        name: source.content
        for name, source in SourceSelector(build_required_files(spec), entries).select_sources().items()
    }


def accept_sources(spec: Spec, files: Iterable[tuple[str, bytes]]) -> Sources:
    return select_sources(spec, (create_file_entry(path, content) for path, content in files))


def read_sources(spec: Spec, *paths: Path) -> Sources:
    """Read the required files from `paths`, which are directories, archives or files."""
    return select_sources(spec, list_entries(paths))
