"""Files generated once per installation, under `cache/` in the data directory. It is safe to delete."""

import hashlib
import os
import tempfile
from collections.abc import Callable
from pathlib import Path


def compute_digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def compute_file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def get_cached_directory(
    data_directory: Path, kind: str, key: str, populate: Callable[[Path], object]
) -> Path:
    """Return the cache directory for `kind` and `key`, and call `populate` to fill it if it is missing.

    The directory appears atomically, even if several processes request it at once.
    """
    directory = data_directory / "cache" / kind / key[:32]
    if not directory.exists():
        directory.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=directory.parent) as temporary_directory:
            populate(Path(temporary_directory))
            # After a power loss, a partly written expected output would fail correct submissions.
            for path in filter(Path.is_file, Path(temporary_directory).rglob("*")):
                with path.open("rb") as file:
                    os.fsync(file.fileno())
            try:
                Path(temporary_directory).rename(directory)
            except OSError:
                if not directory.exists():
                    raise
    return directory
