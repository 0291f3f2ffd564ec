"""Supervises a sandboxed process: its output, its resource usage and its exit."""

import os
import select
import signal
import socket
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path

import psutil

from reference.ansi import ESCAPE_SEQUENCE, strip_ansi
from reference.result import Verdict
from worker.errors import SubmissionError
from worker.sandbox.launch import launch_process
from worker.sandbox.policy import Policy
from worker.sandbox.process_group import ProcessGroupGuard
from worker.sandbox.support import BUBBLEWRAP, select_sandbox

_POLL_INTERVAL_S = 0.025
_SCAN_INTERVAL_S = 0.25
_MAX_FILES = 10_000
# Extra bytes kept before the tail of an output, to recognise an escape sequence that truncation would split.
_LOOKBEHIND_BYTES = 64


class CapturedOutput:
    """The first and last `keep_bytes` of a process's output, without terminal escape sequences."""

    def __init__(self, keep_bytes: int = 4096) -> None:
        self._keep_bytes = keep_bytes
        self._head, self._tail = b"", b""
        self._total_bytes = 0

    def append(self, data: bytes) -> None:
        remaining_bytes = self._keep_bytes - len(self._head)
        self._head += data[:remaining_bytes]
        self._tail = (self._tail + data[remaining_bytes:])[-self._keep_bytes - _LOOKBEHIND_BYTES :]
        self._total_bytes += len(data)

    def __str__(self) -> str:
        start = max(0, len(self._tail) - self._keep_bytes)
        for sequence in ESCAPE_SEQUENCE.finditer(self._tail.decode("ascii", "replace")):
            if sequence.start() < start < sequence.end():
                start = sequence.end()
        tail = self._tail[start:]
        omitted_bytes = self._total_bytes - len(self._head) - len(tail)
        omission_marker = f"\n[{omitted_bytes:,} bytes omitted]\n".encode() if omitted_bytes else b""
        return strip_ansi((self._head + omission_marker + tail).replace(b"\0", b"").decode(errors="replace"))


class SandboxedProcess:
    def __init__(
        self,
        display_name: str,
        command: Sequence[str | Path],
        policy: Policy,
        output: CapturedOutput,
        environment: Mapping[str, str],
        fds: Sequence[int] = (),
    ) -> None:
        """`display_name` is the subject of error messages, such as "The compiler"."""
        self.display_name, self.policy, self.output = display_name, policy, output
        self._uses_bubblewrap = select_sandbox() == BUBBLEWRAP
        self._group_guard = ProcessGroupGuard()
        self._output_fd, write_fd = os.pipe()
        try:
            self._pid = launch_process(command, policy, environment, fds, write_fd, self._group_guard)
        except BaseException:
            self._group_guard.close()
            os.close(self._output_fd)
            raise
        finally:
            os.close(write_fd)
        self._reaped_code: int | None = None
        self.output_pipe: int | None = self._output_fd
        os.set_blocking(self.output_pipe, False)
        self._processes = [psutil.Process(self._pid)]
        self.printed_bytes = 0
        self._next_poll_at = self._next_scan_at = time.monotonic() + _POLL_INTERVAL_S

    def get_exit_code(self) -> int | None:
        """Return the exit status, the negated number of the terminating signal, or None if still running."""
        exit_status = self._reaped_code
        if exit_status is None:
            # Do not reap the process, so that its id cannot be reused before `kill` signals it.
            wait_result = os.waitid(os.P_PID, self._pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
            if wait_result is None:
                return None
            exit_status = (
                wait_result.si_status if wait_result.si_code == os.CLD_EXITED else -wait_result.si_status
            )
        return (
            128 - exit_status
            if self._uses_bubblewrap and 128 < exit_status <= 128 + signal.SIGSYS
            else exit_status
        )

    def suspend(self) -> None:
        os.killpg(self._pid, signal.SIGSTOP)

    def kill(self) -> None:
        """Kill the process and all its descendants. seccomp prevents them from leaving its process group."""
        if self._reaped_code is None:
            os.killpg(self._pid, signal.SIGKILL)
            self._reaped_code = os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1])
            self._group_guard.close()
            while self._read_output():
                pass
            self.output_pipe = None
            os.close(self._output_fd)
            self._wait_for_descendants()

    def get_cpu_time_ns(self) -> int | None:
        """Return the total CPU time of the process's threads, or None if it has exited."""
        if self._uses_bubblewrap:
            self._refresh_descendants()
        try:
            # The clock id that clock_getcpuclockid(3) gives for a process.
            total_ns = sum(
                time.clock_gettime_ns(~process.pid << 3 | 2)
                for process in self._processes[: self._count_program_processes()]
            )
        except OSError:
            return None
        is_complete = len(self._processes) >= self._count_program_processes()
        return total_ns if is_complete and self.get_exit_code() is None else None

    def drain_output(self) -> None:
        while self._read_output():
            if self.printed_bytes > self.policy.output_bytes:
                raise self._build_limit_error(
                    f"printed more than the limit of {self.policy.output_bytes >> 20:,} MB"
                )

    def check_limits(self) -> None:
        """Raise `SubmissionError` if the process has exceeded its memory, thread or disk limit."""
        now, policy = time.monotonic(), self.policy
        if now < self._next_poll_at:
            return
        self._next_poll_at = now + _POLL_INTERVAL_S
        if now >= self._next_scan_at:
            self._next_scan_at = now + _SCAN_INTERVAL_S
            if policy.runs_tools or self._uses_bubblewrap:
                self._refresh_descendants()
            self.check_disk_usage()
        resident_bytes = thread_count = 0
        for process in self._processes:
            with suppress(psutil.NoSuchProcess):
                resident_bytes += process.memory_info().rss
                thread_count += process.num_threads()
        if resident_bytes > policy.memory_bytes:
            raise self._build_limit_error(
                f"used more than the limit of {policy.memory_bytes >> 20:,} MB of memory"
            )
        if thread_count > policy.max_threads:
            raise self._build_limit_error(f"ran more than the limit of {policy.max_threads:,} threads")

    def check_disk_usage(self) -> None:
        file_sizes = chain(
            _list_file_sizes(self.policy.scratch_directory),
            _list_deleted_file_sizes(self.policy.scratch_directory, self._processes),
        )
        sizes = list(islice(file_sizes, _MAX_FILES + 1))
        if len(sizes) > _MAX_FILES or sum(sizes) >= self.policy.scratch_bytes:
            limit_mb = self.policy.scratch_bytes >> 20
            raise self._build_limit_error(
                f"reached the disk limit of {limit_mb:,} MB or {_MAX_FILES:,} files"
            )

    def _count_program_processes(self) -> int:
        """Return how many of `_processes` make up the program. bubblewrap adds a monitor and an init."""
        return 3 if self._uses_bubblewrap else 1

    def _build_limit_error(self, violation: str) -> SubmissionError:
        return SubmissionError(Verdict.MEMORY_LIMIT, f"{self.display_name} {violation}.")

    def _refresh_descendants(self) -> None:
        with suppress(psutil.NoSuchProcess):
            self._processes[1:] = self._processes[0].children(recursive=True)

    def _wait_for_descendants(self) -> None:
        """Wait until the descendants have exited, and so no longer access shared memory or files."""
        for process in self._processes[1:]:
            with suppress(psutil.NoSuchProcess):
                deadline = time.monotonic() + 5
                while process.status() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline:
                    time.sleep(0.001)

    def _read_output(self) -> bool:
        if self.output_pipe is None:
            return False
        try:
            data = os.read(self.output_pipe, 1 << 16)
        except BlockingIOError:
            return False
        if not data:
            self.output_pipe = None
        self.printed_bytes += len(data)
        self.output.append(data)
        return bool(data)


def _list_file_sizes(directory: Path) -> Iterator[int]:
    for parent, directories, files in os.walk(directory):
        for name in (*directories, *files):
            with suppress(OSError):
                yield Path(parent, name).lstat().st_size


def _list_deleted_file_sizes(directory: Path, processes: Sequence[psutil.Process]) -> Iterator[int]:
    """Yield the size of each file in `directory` that is unlinked but still open in one of `processes`."""
    for process in processes:
        with suppress(OSError):
            for link in Path(f"/proc/{process.pid}/fd").iterdir():
                with suppress(OSError):
                    if link.readlink().is_relative_to(directory) and not (status := link.stat()).st_nlink:
                        yield status.st_size


def supervise_processes(
    processes: Sequence[SandboxedProcess], deadline: float, control_socket: socket.socket | None = None
) -> bool:
    """Drain output and enforce limits until `control_socket` is readable or one of `processes` exits.

    Return False if `deadline` passes first.
    """
    while True:
        poll = select.poll()
        for source in (control_socket, *(process.output_pipe for process in processes)):
            if source is not None:
                poll.register(source, select.POLLIN)
        # A closed pipe nearly always means that the process is exiting.
        is_exiting = any(process.output_pipe is None for process in processes)
        ready_fds = {fd for fd, _ in poll.poll(1 if is_exiting else _POLL_INTERVAL_S * 1000)}
        for process in processes:
            if process.output_pipe in ready_fds:
                process.drain_output()
            process.check_limits()
        if (control_socket and control_socket.fileno() in ready_fds) or any(
            process.get_exit_code() is not None for process in processes
        ):
            return True
        if time.monotonic() > deadline:
            return False


def describe_exit(exit_status: int) -> str:
    if exit_status >= 0:
        return f"exited with status {exit_status}"
    name = (
        signal.Signals(-exit_status).name if -exit_status in set(signal.Signals) else f"signal {-exit_status}"
    )
    return f"was terminated by {name} ({signal.strsignal(-exit_status)})"
