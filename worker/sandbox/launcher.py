"""The launcher: a single-threaded process that forks, confines and executes programs for the judge.

Usage: python -I -S launcher.py CONTROL_FD CLONE_SYSCALL. worker/sandbox/spawn.py is the judge's end.

The judge has threads, so a fork of it may inherit a lock that is never released. This process has one thread,
and imports only the standard library so that it starts and forks quickly. It exits when the judge does.

1. The judge sends one end of a new stream socket, the channel, over the control socket.
2. The launcher forks a child of the judge, which starts a session and writes its process id to the channel.
3. The judge writes a `Request`, with its descriptors, and shuts down its side.
4. The child confines itself and calls exec, which closes the channel. If a step fails, it writes the error.
"""

import ctypes
import fcntl
import marshal
import os
import resource
import signal
import socket
import sys
from typing import NamedTuple

PID_BYTES = 4
_MAX_FDS = 64
_CLONE_PARENT = 0x8000
_PR_SET_SECCOMP, _PR_SET_NO_NEW_PRIVS, _SECCOMP_MODE_FILTER = 22, 38, 2
_BPF_INSTRUCTION_BYTES = 8
_SYS_LANDLOCK_RESTRICT_SELF = 446  # on every architecture
_CAPABILITY_VERSION_3 = 0x20080522
# Root keeps these two capabilities, to reach an installation in another user's home. Landlock still applies.
_CAP_DAC_OVERRIDE_AND_READ_SEARCH = 0b110

# PyDLL holds the GIL during a call, so the interpreter's state is the same on both sides of a clone.
_libc = ctypes.PyDLL(None, use_errno=True)


class Request(NamedTuple):
    command: list[str]
    environment: dict[str, str]
    directory: str
    limits: dict[int, int]
    """Keyed by `resource.RLIMIT_*` constant."""
    target_fds: list[int]
    """The number that each descriptor of the request gets in the program."""
    seccomp_program: bytes | None
    """If set, a Landlock ruleset follows the other descriptors. If None, `command` applies the sandbox."""


class _FilterProgram(ctypes.Structure):
    _fields_ = (("length", ctypes.c_ushort), ("instructions", ctypes.c_char_p))


def _call_libc(name: str, *arguments: object) -> int:
    """Raise `OSError` on failure. Integers are passed at register width, as variadic functions require."""
    c_arguments = (ctypes.c_long(value) if isinstance(value, int) else value for value in arguments)
    result: int = getattr(_libc, name)(*c_arguments)
    if result < 0:
        raise OSError(ctypes.get_errno(), f"{name}{arguments} failed: {os.strerror(ctypes.get_errno())}")
    return result


def _move_fd_above(fd: int, minimum_fd: int) -> int:
    """Renumber `fd` to at least `minimum_fd`, and mark it close-on-exec."""
    moved_fd = fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, minimum_fd)
    os.close(fd)
    return moved_fd


def _limit_resources(limits: dict[int, int]) -> None:
    for kind, limit in limits.items():
        hard_limit = resource.getrlimit(kind)[1]
        soft_limit = limit if hard_limit == resource.RLIM_INFINITY else min(limit, hard_limit)
        # The hard stack limit stays, because g++ raises its soft limit.
        resource.setrlimit(kind, (soft_limit, hard_limit if kind == resource.RLIMIT_STACK else soft_limit))


def _drop_capabilities() -> None:
    """With no_new_privs, exec does not give them back, even to root."""
    header, sets = (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION_3, 0), (ctypes.c_uint32 * 6)()
    _call_libc("capget", header, sets)
    kept_capabilities = sets[1] & _CAP_DAC_OVERRIDE_AND_READ_SEARCH
    _call_libc("capset", header, (ctypes.c_uint32 * 6)(kept_capabilities, kept_capabilities))


def _apply_sandbox(ruleset_fd: int, seccomp_program: bytes) -> None:
    _call_libc("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    _call_libc("syscall", _SYS_LANDLOCK_RESTRICT_SELF, ruleset_fd, 0)
    _drop_capabilities()
    program = _FilterProgram(len(seccomp_program) // _BPF_INSTRUCTION_BYTES, seccomp_program)
    _call_libc("prctl", _PR_SET_SECCOMP, _SECCOMP_MODE_FILTER, ctypes.byref(program), 0, 0)


def _run_child(channel_fd: int) -> None:
    """Execute the request that arrives on `channel_fd`. Returns only after a failure."""
    try:
        os.setsid()
        os.write(channel_fd, os.getpid().to_bytes(PID_BYTES))
        channel = socket.socket(fileno=channel_fd)
        payload, fds, _, _ = socket.recv_fds(channel, 1 << 16, _MAX_FDS)
        channel.detach()
        while chunk := os.read(channel_fd, 1 << 16):
            payload += chunk
        request = Request(*marshal.loads(payload))

        first_free_fd = max(request.target_fds) + 1
        channel_fd, *fds = (_move_fd_above(fd, first_free_fd) for fd in (channel_fd, *fds))
        for fd, target_fd in zip(fds, request.target_fds, strict=False):
            os.dup2(fd, target_fd)
        os.chdir(request.directory)
        _limit_resources(request.limits)
        if request.seccomp_program is not None:
            _apply_sandbox(fds[-1], request.seccomp_program)
        os.execve(request.command[0], request.command, request.environment)
    except Exception as error:
        os.write(channel_fd, str(error).encode(errors="replace"))


def _reset_inherited_state() -> None:
    """Ignored and blocked signals survive exec. The judge's descriptors may be numbered up to its limit."""
    for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(signal_number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))


def serve_requests(control: socket.socket, clone_syscall: int) -> None:
    _reset_inherited_state()
    while fds := socket.recv_fds(control, 1, 1)[1]:
        # A fork whose child belongs to the judge, which can then wait for it and keep its id reserved.
        if _call_libc("syscall", clone_syscall, _CLONE_PARENT | signal.SIGCHLD, 0, 0, 0, 0) == 0:
            try:
                control.close()
                _run_child(fds[0])
            finally:
                os._exit(127)
        os.close(fds[0])


if __name__ == "__main__":
    serve_requests(socket.socket(fileno=int(sys.argv[1])), int(sys.argv[2]))
