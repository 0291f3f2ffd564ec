"""Assignments that staff added. They are stored in the database, so that workers need no shared disk."""

import hashlib
import io
import tempfile
import zipfile
from pathlib import Path

from sqlalchemy import select
from sqlalchemy.orm import Session

from app.models.assignments import StoredAssignment
from reference.directories import is_ignored_file, list_files
from reference.errors import SetupError

MAX_FILES = 1000
MAX_SIZE_MB = 64
UNPACKED_DIRECTORY_NAME = "assignments"
"""A subdirectory of the data directory, which the sandbox hides from submissions."""


def pack_assignment(directory: Path) -> StoredAssignment:
    """Archive `directory` deterministically: the same files always give the same digest."""
    for path in directory.rglob("*"):
        if path.is_symlink() and not is_ignored_file(path.relative_to(directory)):
            raise SetupError(f"{path} is a link, which could give students a private file. Use a copy.")
    files = list_files(directory)
    size_bytes = sum(path.stat().st_size for path in files.values())
    if len(files) > MAX_FILES or size_bytes > MAX_SIZE_MB << 20:
        raise SetupError(
            f"{directory} contains {len(files):,} files and {size_bytes / (1 << 20):,.1f} MB. "
            f"The limits are {MAX_FILES:,} files and {MAX_SIZE_MB} MB."
        )
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, path in files.items():
            archive.writestr(zipfile.ZipInfo(name), path.read_bytes(), zipfile.ZIP_DEFLATED)
    content = buffer.getvalue()
    return StoredAssignment(slug=directory.name, digest=hashlib.sha256(content).hexdigest(), archive=content)


def unpack_assignment(stored: StoredAssignment, data_directory: Path) -> Path:
    """Extract `stored` under `data_directory`, and return the assignment's directory.

    Each version has its own directory, so a new version never changes the files of a running process.
    """
    version_directory = data_directory / UNPACKED_DIRECTORY_NAME / stored.slug / stored.digest[:32]
    if not version_directory.exists():
        version_directory.parent.mkdir(parents=True, exist_ok=True)
        with (
            tempfile.TemporaryDirectory(dir=version_directory.parent) as temporary_directory,
            zipfile.ZipFile(io.BytesIO(stored.archive)) as archive,
        ):
            archive.extractall(Path(temporary_directory, stored.slug))
            try:
                Path(temporary_directory).rename(version_directory)
            except OSError:
                if not version_directory.exists():  # otherwise another process extracted it first
                    raise
    return version_directory / stored.slug


def unpack_added_assignments(db: Session, data_directory: Path) -> list[Path]:
    return [
        unpack_assignment(stored, data_directory)
        for stored in db.scalars(select(StoredAssignment).order_by(StoredAssignment.slug))
    ]
