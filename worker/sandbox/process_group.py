"""Makes Linux kill a process group when the judge exits for any reason.

A parent-death signal is not enough: children do not inherit it, and a program clears it by calling exec
from a new thread. Instead, Linux signals the owner of one end of a pipe when the other end closes. Only the
judge holds this pipe, so nothing in the sandbox can disable it.
"""

import fcntl
import os
import signal


class ProcessGroupGuard:
    def __init__(self) -> None:
        self._pipe_fds = os.pipe()

    def attach_group(self, group_id: int) -> None:
        """Call this before the group runs untrusted code. Both ends are armed, as either may close first."""
        for fd in self._pipe_fds:
            fcntl.fcntl(fd, fcntl.F_SETOWN, -group_id)
            fcntl.fcntl(fd, fcntl.F_SETSIG, signal.SIGKILL)
            fcntl.fcntl(fd, fcntl.F_SETFL, os.O_ASYNC)

    def close(self) -> None:
        for fd in self._pipe_fds:
            os.close(fd)
