"""The permissions and limits of a sandboxed process, for both Landlock and bubblewrap."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

SYSTEM_PATHS = tuple(map(Path, ("/usr", "/bin", "/lib", "/lib64", "/etc/ld.so.cache", "/dev/urandom")))
STACK_BYTES = 8 << 20
"""The stack size of each thread, regardless of the judge's limit.

On PoCL it also bounds the private arrays of a work-group.
"""


class Grant(NamedTuple):
    path: Path
    writable: bool


@dataclass(frozen=True)
class Policy:
    scratch_directory: Path
    """The working directory, which is the only writable directory."""
    readable_paths: tuple[Path, ...]
    private_directories: tuple[Path, ...]
    """Directories that stay inaccessible even if they are under one of `readable_paths`."""
    memory_bytes: int
    max_threads: int
    scratch_bytes: int
    output_bytes: int
    address_space_bytes: int | None = None
    """A hard limit in addition to the polled `memory_bytes`. Drivers reserve too much memory to have one."""
    runs_tools: bool = False
    """Whether the process may start programs and create directories, as compilers do."""
    device_nodes: tuple[Path, ...] | None = None
    """The device nodes that a device server may open. None for any other process."""

    def list_grants(self) -> Iterator[Grant]:
        private_directories = [directory.resolve() for directory in self.private_directories]
        for path in _exclude_private(self.readable_paths, private_directories):
            yield Grant(path, writable=False)
        for path in (self.scratch_directory, Path("/dev/null"), *(self.device_nodes or ())):
            yield Grant(path, writable=True)


def _exclude_private(paths: Iterable[Path], private_directories: list[Path]) -> Iterator[Path]:
    """Yield paths that cover `paths` except `private_directories`.

    Landlock has no deny rule, so a directory that contains a private one is granted entry by entry.
    """
    for path in paths:
        resolved_path = path.resolve()
        if resolved_path in private_directories or not path.exists():
            continue
        if any(directory.is_relative_to(resolved_path) for directory in private_directories):
            entries = [
                entry for entry in path.iterdir() if not _is_link_to_private(entry, private_directories)
            ]
            yield from _exclude_private(entries, private_directories)
        else:
            yield path


def _is_link_to_private(entry: Path, private_directories: list[Path]) -> bool:
    resolved_path = entry.resolve()
    return entry.is_symlink() and any(
        resolved_path.is_relative_to(directory) or directory.is_relative_to(resolved_path)
        for directory in private_directories
    )
