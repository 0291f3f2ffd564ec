"""The data directory, and the secret that seeds an installation's test inputs."""

import os
import secrets
import tempfile
from contextlib import suppress
from pathlib import Path

import platformdirs

from reference.errors import SetupError


def get_data_directory() -> Path:
    """Return `KERNELRANK_DATA` or the user's data directory, creating it with mode 700 if it is missing."""
    directory = Path(os.environ.get("KERNELRANK_DATA") or platformdirs.user_data_dir("kernelrank"))
    directory = directory.expanduser().resolve()
    try:
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise SetupError(
            f"Cannot use the data directory: {error}. Set KERNELRANK_DATA to another."
        ) from error
    return directory


def load_input_secret(data_directory: Path) -> bytes:
    path = data_directory / "input-secret"
    if not path.exists():
        with tempfile.NamedTemporaryFile(dir=data_directory) as temporary_file, suppress(FileExistsError):
            temporary_file.write(secrets.token_hex(32).encode())
            temporary_file.flush()
            os.fsync(temporary_file.fileno())
            os.link(temporary_file.name, path)  # if another process created `path`, use its secret
    return path.read_bytes()
