"""The directories that are used to grade one submission."""

import fcntl
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from reference.sources import Sources
from reference.spec import BUNDLED, Spec
from worker.sandbox.policy import SYSTEM_PATHS, Policy

# A newer workspace may belong to a judge that has not locked it yet.
_MIN_STALE_AGE_S = 60


@dataclass(frozen=True)
class Workspace:
    spec: Spec
    sources: Sources
    data_directory: Path
    root: Path

    @property
    def kernel_file(self) -> Path:
        """The path of the student's kernel file, relative to each scratch directory."""
        return Path(self.spec.files.kernel_folder, self.spec.files.kernel)

    @property
    def hosts_directory(self) -> Path:
        """The parent of the host programs' scratch directories. The device server reads headers from it."""
        return self.root / "hosts"

    @contextmanager
    def create_scratch_directory(self, parent: Path | None = None) -> Iterator[Path]:
        """Yield a temporary working directory for one process, with only the student's kernel file."""
        with tempfile.TemporaryDirectory(dir=parent or self.root, ignore_cleanup_errors=True) as directory:
            kernel_path = directory / self.kernel_file
            kernel_path.parent.mkdir(parents=True, exist_ok=True)
            kernel_path.write_bytes(self.sources.get(kernel_path.name, b""))
            yield Path(directory)

    def replace_call_timeout(self, timeout_s: float) -> "Workspace":
        """Return a copy of this workspace whose `call_s` limit is `timeout_s`."""
        limits = self.spec.limits.model_copy(update={"call_s": timeout_s})
        return replace(self, spec=self.spec.model_copy(update={"limits": limits}))

    def build_policy(self, scratch_directory: Path, memory_mb: int, *readable_paths: Path) -> Policy:
        """Return the base sandbox policy, which callers extend for each kind of process."""
        limits = self.spec.limits
        return Policy(
            scratch_directory=scratch_directory,
            readable_paths=(*SYSTEM_PATHS, *readable_paths),
            private_directories=(self.data_directory, BUNDLED, self.spec.folder),
            memory_bytes=memory_mb << 20,
            max_threads=limits.threads,
            scratch_bytes=limits.scratch_mb << 20,
            output_bytes=limits.output_mb << 20,
        )


@contextmanager
def _lock_directory(directory: Path) -> Iterator[None]:
    fd = os.open(directory, os.O_RDONLY)
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(fd)


@contextmanager
def open_workspace(spec: Spec, sources: Sources, data_directory: Path) -> Iterator[Workspace]:
    parent = data_directory.resolve() / "scratch"
    parent.mkdir(parents=True, exist_ok=True)
    # A workspace that nobody has locked was left by a judge that was killed.
    for existing_root in parent.iterdir():
        with suppress(OSError):
            if existing_root.stat().st_mtime < time.time() - _MIN_STALE_AGE_S:
                with _lock_directory(existing_root):
                    shutil.rmtree(existing_root)
    with tempfile.TemporaryDirectory(dir=parent) as root, _lock_directory(Path(root)):
        workspace = Workspace(spec, sources, parent.parent, Path(root))
        workspace.hosts_directory.mkdir()
        yield workspace
