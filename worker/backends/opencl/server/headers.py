"""Copying the headers that a host program wrote, so that its kernels can include them."""

from contextlib import suppress
from pathlib import Path

# The server must not work in the host's directory, or copy any other file from it: drivers and the dynamic
# loader may look there for configuration and shared objects.
_SUFFIXES = (".cl", ".clh", ".h", ".hpp", ".inc", ".def", ".txt")


def mirror_headers(host_directory: Path, kernel_file: Path) -> None:
    """Replace the OpenCL C files in the working directory with those in `host_directory`.

    A host program cannot create directories, so the parents of the relative `kernel_file` are the only ones.
    """
    for directory in kernel_file.parents:
        for path in _list_headers(directory):
            path.unlink()
        for path in _list_headers(host_directory / directory):
            with suppress(FileNotFoundError, PermissionError):  # the host may have deleted or hidden it
                (directory / path.name).write_bytes(path.read_bytes())


def _list_headers(directory: Path) -> list[Path]:
    return [path for path in directory.glob("*") if path.suffix in _SUFFIXES]
