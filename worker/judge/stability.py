"""Locks a device for timing, and detects interference from other processes that use it."""

import fcntl
import json
import os
import statistics
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from reference.stages import Progress, ProgressCallback, Stage
from worker.judge.backend import Device
from worker.judge.cache import compute_digest

# A fixed path, independent of TMPDIR, so that all users and data directories share the locks.
_LOCK_DIRECTORY = Path("/tmp")
_HISTORY_LENGTH = 15
# The largest accepted ratio of a probe time to the baseline. A CPU shares its cores with the operating
# system.
_MAX_SLOWDOWN = {"gpu": 1.15, "cpu": 1.5, "other": 1.5}


@contextmanager
def lock_device(device: Device, progress: ProgressCallback) -> Iterator[None]:
    """Lock `device` against every other judge on this machine."""
    path = _LOCK_DIRECTORY / f"kernelrank-{compute_digest(device.name, device.key)[:16]}.lock"
    try:  # in /tmp, O_CREAT fails on a file that another user owns
        fd = os.open(path, os.O_RDONLY | os.O_NOFOLLOW)
    except FileNotFoundError:
        fd = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_CREAT)
        os.fchmod(fd, 0o444)
    try:
        try:
            fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            progress(Progress(Stage.WAITING_FOR_DEVICE))
            fcntl.flock(fd, fcntl.LOCK_EX)
        yield
    finally:
        os.close(fd)


class ProbeHistory:
    """The probe kernel's best time on a device in each recent grading. Use it while the device is locked."""

    def __init__(self, data_directory: Path, device: Device) -> None:
        self._path = data_directory / "cache" / "probes" / f"{compute_digest(device)[:32]}.json"
        self._previous_times_ns: list[int] = json.loads(self._path.read_text()) if self._path.exists() else []
        self._current_times_ns: list[int] = []
        self._max_slowdown = _MAX_SLOWDOWN[device.kind]

    def record_time(self, time_ns: int) -> int:
        self._current_times_ns.append(time_ns)
        return time_ns

    def is_disturbed(self, time_ns: int) -> bool:
        baseline_ns = min(self._current_times_ns)
        if self._previous_times_ns:  # detects interference that lasts for the whole grading
            baseline_ns = min(baseline_ns, statistics.median_low(self._previous_times_ns))
        return time_ns > baseline_ns * self._max_slowdown

    def save_history(self) -> None:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        temporary_path = self._path.with_suffix(".draft")
        with temporary_path.open("w") as file:
            json.dump([*self._previous_times_ns, min(self._current_times_ns)][-_HISTORY_LENGTH:], file)
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(self._path)
