"""Finds the system's compiler and headers. Imports are minimal, since `install-deps` runs on every start."""

import shutil
from pathlib import Path


def find_compiler() -> str | None:
    """Return the path of the system's g++. The sandbox cannot read a compiler in any other directory."""
    return shutil.which("g++", path="/usr/local/bin:/usr/bin")


def has_header(name: str) -> bool:
    return any(Path(directory, name).exists() for directory in ("/usr/include", "/usr/local/include"))
