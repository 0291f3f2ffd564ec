"""The judge's end of the protocol of worker/sandbox/launcher.py."""

import atexit
import marshal
import os
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from worker.sandbox import launcher
from worker.sandbox.launcher import PID_BYTES, Request
from worker.sandbox.syscalls import CLONE_SYSCALL

_TIMEOUT_S = 60


class _Launcher:
    """One launcher for all threads of this process. It starts on first use, and again if it has died."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._running: tuple[subprocess.Popen[bytes], socket.socket] | None = None

    def fork_child(self) -> tuple[int, socket.socket]:
        """Return the id of a new child of this process, and the channel on which it awaits a request."""
        with self._lock:
            try:
                return self._request_child()
            except ConnectionError:
                self.stop()
                return self._request_child()

    def stop(self) -> None:
        if self._running:
            (process, control), self._running = self._running, None
            control.close()
            process.kill()
            process.wait()

    def _get_control_socket(self) -> socket.socket:
        # In a fork of the judge, `poll` also reports an exit, because the launcher is not its child.
        if self._running and self._running[0].poll() is not None:
            self.stop()
        if self._running is None:
            control, remote = socket.socketpair(type=socket.SOCK_SEQPACKET)
            with remote:
                process = subprocess.Popen(
                    [sys.executable, "-I", "-S", launcher.__file__, str(remote.fileno()), str(CLONE_SYSCALL)],
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    cwd="/",
                    pass_fds=[remote.fileno()],
                    start_new_session=True,  # so that Ctrl-C does not signal it
                )
            self._running = process, control
        return self._running[1]

    def _request_child(self) -> tuple[int, socket.socket]:
        channel, remote = socket.socketpair()
        try:
            with remote:
                socket.send_fds(self._get_control_socket(), [b"\0"], [remote.fileno()])
            channel.settimeout(_TIMEOUT_S)
            if not (reply := channel.recv(PID_BYTES)):
                raise ConnectionError("the launcher exited without starting a process")
        except BaseException:
            channel.close()
            raise
        return int.from_bytes(reply), channel


_launcher = _Launcher()
atexit.register(_launcher.stop)


@dataclass(frozen=True)
class PendingChild:
    """A child that leads its own session, and has not yet called exec."""

    pid: int
    channel: socket.socket

    def execute_request(self, request: Request, fds: Sequence[int]) -> None:
        """Return once the program is running. Raises `OSError` if it cannot be confined or executed."""
        payload = marshal.dumps(tuple(request))
        socket.send_fds(self.channel, [payload[:1]], fds)
        self.channel.sendall(payload[1:])
        self.channel.shutdown(socket.SHUT_WR)
        if error := self.channel.recv(4096):
            raise OSError(error.decode(errors="replace"))


@contextmanager
def spawn_child() -> Iterator[PendingChild]:
    """Yield a new child. It is killed and reaped if the block raises, and is otherwise the caller's."""
    pid, channel = _launcher.fork_child()
    with channel:
        try:
            yield PendingChild(pid, channel)
        except BaseException:
            with suppress(ProcessLookupError, ChildProcessError):
                os.killpg(pid, signal.SIGKILL)
                os.waitpid(pid, 0)
            raise
