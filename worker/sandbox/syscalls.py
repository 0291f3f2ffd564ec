"""The seccomp filter. It blocks what file rules cannot: sockets, signals, chmod and new processes.

An unlisted system call fails with ENOSYS, which libraries treat as an old kernel and work around. It does
not kill the process, so a leftover `system("pause")` does not fail a submission.
"""

import errno
import fcntl
import mmap
import os
import resource
import signal
import termios

from reference.errors import SetupError
from worker.sandbox.policy import Policy

try:
    import pyseccomp as seccomp
    from pyseccomp import EQ, MASKED_EQ, NE, Arg
except RuntimeError as error:
    raise SetupError(
        "No sandbox can be applied without libseccomp. Run `kernelrank install-deps`."
    ) from error

CLONE_SYSCALL: int = seccomp.resolve_syscall(seccomp.Arch.NATIVE, "clone")

_COMMON_SYSCALLS = """
    read write readv writev pread64 pwrite64 lseek close close_range dup dup2 dup3 pipe pipe2 flock fsync
    fdatasync ftruncate fadvise64 sendfile creat unlink unlinkat rename renameat renameat2 umask
    stat lstat fstat newfstatat statx statfs fstatfs access faccessat faccessat2 readlink readlinkat
    getdents getdents64 getcwd chdir fchdir
    brk mprotect munmap mremap madvise mincore msync membarrier
    futex set_robust_list set_tid_address rseq arch_prctl sched_yield sched_getaffinity sched_getparam
    sched_getscheduler sched_get_priority_max sched_get_priority_min getcpu
    rt_sigaction rt_sigprocmask rt_sigreturn rt_sigsuspend rt_sigtimedwait rt_sigpending sigaltstack pause
    restart_syscall alarm setitimer getitimer nanosleep clock_nanosleep clock_gettime clock_getres
    gettimeofday time times getrusage getrlimit sysinfo uname getrandom
    getpid gettid getppid getpgrp getuid geteuid getgid getegid getresuid getresgid getgroups
    poll ppoll select pselect6 epoll_create1 epoll_ctl epoll_wait epoll_pwait eventfd2
    sendto recvfrom recvmsg shutdown getsockname getsockopt
    execve wait4 waitid exit exit_group
"""
_TOOL_SYSCALLS = "vfork mkdir mkdirat rmdir"
_DRIVER_SYSCALLS = "mmap get_mempolicy set_mempolicy mbind mlock munlock timerfd_create timerfd_settime"

_CLONE_THREAD, _CLONE_VFORK, _CLONE_NAMESPACES = 0x10000, 0x4000, 0x7E020000
_PR_SET_NAME, _PR_GET_NAME = 15, 16
_SOCKET_IOCTLS = 0x8900
# The signals that a process may send itself, including glibc's two for threads. SIGKILL is excluded, so that
# it always indicates an external cause.
_SELF_SIGNALS = (
    *(signal_number for signal_number in range(signal.SIGTERM + 1) if signal_number != signal.SIGKILL),
    32,
    33,
)
_FCNTL_COMMANDS = "F_DUPFD F_DUPFD_CLOEXEC F_GETFD F_SETFD F_GETFL F_SETFL F_GETLK F_SETLK F_SETLKW"


def build_syscall_filter(policy: Policy, pid: int) -> seccomp.SyscallFilter:
    """Return the filter for the process whose id will be `pid`."""
    rules = seccomp.SyscallFilter(seccomp.ERRNO(errno.ENOSYS))

    def allow_syscalls(names: str, *conditions: Arg) -> None:
        for name in names.split():  # libseccomp skips those that this architecture lacks
            rules.add_rule(seccomp.ALLOW, name, *conditions)

    allow_syscalls(_COMMON_SYSCALLS)
    allow_syscalls("clone", Arg(0, MASKED_EQ, _CLONE_THREAD | _CLONE_NAMESPACES, _CLONE_THREAD))
    for signal_number in _SELF_SIGNALS:
        allow_syscalls("kill", Arg(0, EQ, pid), Arg(1, EQ, signal_number))
        allow_syscalls("tgkill", Arg(0, EQ, pid), Arg(2, EQ, signal_number))
    allow_syscalls("sched_setaffinity", Arg(0, EQ, 0))
    # pthreads names a thread by its id, and ROCm's runtime cannot start a thread if that call fails. A filter
    # cannot tell this process's threads from the judge's, so the call succeeds and has no effect.
    rules.add_rule(seccomp.ERRNO(0), "sched_setaffinity", Arg(0, NE, 0))
    allow_syscalls("prlimit64", Arg(0, EQ, 0), Arg(2, EQ, 0))
    for limit in (resource.RLIMIT_STACK, resource.RLIMIT_NOFILE):  # RLIMIT_CPU would cause SIGKILL
        allow_syscalls("prlimit64", Arg(0, EQ, 0), Arg(1, EQ, limit))
    for option in (_PR_SET_NAME, _PR_GET_NAME):
        allow_syscalls("prctl", Arg(0, EQ, option))
    for command in _FCNTL_COMMANDS.split():  # not F_SETOWN, which signals other processes
        allow_syscalls("fcntl", Arg(1, EQ, getattr(fcntl, command)))
    # Before its third version, Landlock lets O_RDONLY | O_TRUNC empty a file that is only readable.
    for name, flags_index in (("open", 1), ("openat", 2)):
        allow_syscalls(name, Arg(flags_index, MASKED_EQ, os.O_TRUNC, 0))
        for mode in (os.O_WRONLY, os.O_RDWR):
            allow_syscalls(name, Arg(flags_index, MASKED_EQ, os.O_ACCMODE, mode))

    if policy.runs_tools:
        allow_syscalls(_TOOL_SYSCALLS)
        # The parent waits while a vfork child starts, which rules out a doubling fork bomb.
        allow_syscalls("clone", Arg(0, MASKED_EQ, _CLONE_VFORK | _CLONE_NAMESPACES, _CLONE_VFORK))
    if policy.device_nodes is not None:
        allow_syscalls(_DRIVER_SYSCALLS)
        # Any ioctl whose type differs in some bit from that of sockets, where FIOSETOWN is F_SETOWN again.
        for bit in (0x100 << shift for shift in range(8)):
            allow_syscalls("ioctl", Arg(1, MASKED_EQ, bit, ~_SOCKET_IOCTLS & bit))
    else:
        allow_syscalls("ioctl", Arg(1, EQ, termios.TCGETS))
        allow_syscalls("ioctl", Arg(1, EQ, termios.FIONREAD))
        # Shared anonymous memory can be held without showing in the resident size.
        for flag in (mmap.MAP_SHARED, mmap.MAP_ANONYMOUS):
            allow_syscalls("mmap", Arg(3, MASKED_EQ, flag, 0))
    return rules
