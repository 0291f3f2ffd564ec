"""Reading an assignment's directory: its files, its solutions and its version digests."""

import codecs
import hashlib
import json
from collections.abc import Iterable
from pathlib import Path, PurePath
from typing import NamedTuple

from reference.errors import SetupError
from reference.sources import InvalidSubmissionError, Sources, read_sources
from reference.spec import Spec

TEST_FIELDS = {"workload", "secret_ranges", "tolerance"}
JUDGING_FIELDS = {*TEST_FIELDS, "files", "limits", "timing"}


class Version(NamedTuple):
    tests: str
    """A digest of the tests. Results with different values are not comparable."""
    judging: str
    """A digest of everything that the judge reads: tests, interface, limits and timing settings."""


def is_ignored_file(name: PurePath) -> bool:
    """Return True for hidden files, caches and editor backups."""
    return any(
        part.startswith((".", "#")) or part.endswith(("~", ".bak", ".orig", "__pycache__"))
        for part in name.parts
    )


def list_files(directory: Path, pattern: str = "*") -> dict[str, Path]:
    """Return the files under `directory` that match `pattern` and are not ignored, by relative path."""
    paths = {path.relative_to(directory): path for path in sorted(directory.rglob(pattern)) if path.is_file()}
    return {name.as_posix(): path for name, path in paths.items() if not is_ignored_file(name)}


def read_assignment_sources(spec: Spec, directory: Path) -> Sources:
    try:
        return read_sources(spec, directory)
    except InvalidSubmissionError as error:
        raise SetupError(f"{directory}: {error}") from error


def read_solutions(spec: Spec) -> dict[str, Sources]:
    directories = sorted((spec.folder / "solutions").glob("[!._]*/"))
    return {directory.name: read_assignment_sources(spec, directory) for directory in directories}


def list_data_files(spec: Spec) -> dict[str, Path]:
    """Return the files that the oracle may read: those in `data/`, and any named in `spec.workload`."""
    workload = json.dumps(spec.workload, default=str, ensure_ascii=False)
    files = list_files(spec.folder).items()
    return {name: path for name, path in files if name.startswith("data/") or f'{name}"' in workload}


def compute_version(spec: Spec) -> Version:
    files, data_paths = list_files(spec.folder), list_data_files(spec)
    interface_names = [name for name in files if name == "entry.cpp" or name.startswith("include/")]

    def compute_digest(fields: set[str], source_names: Iterable[str]) -> str:
        hasher = hashlib.sha256(
            json.dumps(spec.model_dump(mode="json", include=fields), sort_keys=True).encode()
        )
        contents = {name: path.read_bytes() for name, path in data_paths.items()}
        for name in files.keys() & source_names:  # ignore byte-order marks and line endings
            contents[name] = files[name].read_bytes().removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n")
        for name in sorted(contents):
            hasher.update(name.encode() + hashlib.sha256(contents[name]).digest())
        return hasher.hexdigest()

    return Version(
        compute_digest(TEST_FIELDS, ["oracle.py"]),
        compute_digest(JUDGING_FIELDS, ["oracle.py", *interface_names]),
    )
