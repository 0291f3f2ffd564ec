"""Starts a process under a policy, with Landlock if the kernel supports it and otherwise bubblewrap."""

import ctypes
import os
import resource
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import landlock
from landlock import FSAccess

from worker.errors import JudgeError
from worker.sandbox.launcher import Request
from worker.sandbox.policy import STACK_BYTES, Policy
from worker.sandbox.process_group import ProcessGroupGuard
from worker.sandbox.spawn import spawn_child
from worker.sandbox.support import BUBBLEWRAP_FLAGS, LANDLOCK, select_sandbox
from worker.sandbox.syscalls import build_syscall_filter

_BUBBLEWRAP_CHILD_PID = 2
_MAX_OPEN_FILES = 1024


def _get_resource_limits(policy: Policy) -> dict[int, int]:
    limits = {
        resource.RLIMIT_CORE: 1,  # Linux ignores 0 if core dumps are piped to a program
        resource.RLIMIT_STACK: STACK_BYTES,
        resource.RLIMIT_NOFILE: _MAX_OPEN_FILES,
        resource.RLIMIT_FSIZE: policy.scratch_bytes,
        resource.RLIMIT_AS: policy.address_space_bytes,
    }
    return {kind: limit for kind, limit in limits.items() if limit is not None}


@contextmanager
def _open_ruleset(policy: Policy, pid: int) -> Iterator[int]:
    """Yield the descriptor of a Landlock ruleset for the process `pid`."""
    ctypes.set_errno(0)  # the library reads errno even after a call that succeeded
    ruleset = landlock.Ruleset()
    try:
        read_rights = FSAccess.READ_FILE | FSAccess.READ_DIR | FSAccess.EXECUTE
        all_rights, file_rights = FSAccess.all(), FSAccess.all_file()
        for path, writable in policy.list_grants():
            rights = all_rights if writable else read_rights
            target = Path(f"/proc/{pid}") if path == Path("/proc/self") else path
            ruleset.allow(target, rules=rights if target.is_dir() else rights & file_rights)
        if policy.device_nodes is not None:
            ruleset.allow("/", rules=FSAccess.READ_DIR)  # PoCL aborts if it cannot open the root
        yield ruleset._fd
    finally:
        os.close(ruleset._fd)  # the library has no accessor for it, and never closes it


def _list_symlinks(path: Path) -> Iterator[Path]:
    """Yield each symbolic link that is followed when `path` is resolved, with its parent resolved."""
    for prefix in (*path.parents, path):
        if prefix.is_symlink():
            link = prefix.parent.resolve() / prefix.name
            yield link
            yield from _list_symlinks(link.parent / link.readlink())


def _build_bubblewrap_command(policy: Policy, filter_fd: int) -> list[str]:
    command = [
        shutil.which("bwrap") or "bwrap",
        *BUBBLEWRAP_FLAGS,
        "--cap-drop",
        "ALL",
        "--seccomp",
        str(filter_fd),
    ]
    grants = list(policy.list_grants())
    if any(path.is_relative_to("/proc") for path, _ in grants):
        command += ["--proc", "/proc"]  # a new procfs, with only the sandbox's processes
    grants = [grant for grant in grants if not grant.path.is_relative_to("/proc")]
    # Like a Landlock rule, a grant must hold under every name of its file. So it is mounted at its resolved
    # path, and the symbolic links that lead there are recreated unless a mount already contains them.
    mounts = {path.resolve(): writable for path, writable in grants}
    for path, writable in mounts.items():
        option = "--dev-bind" if path.is_relative_to("/dev") else "--bind" if writable else "--ro-bind"
        command += [option, str(path), str(path)]
    for link in sorted({link for path, _ in grants for link in _list_symlinks(path)}):
        if mounts.keys().isdisjoint(link.parents):
            command += ["--symlink", str(link.readlink()), str(link)]
    return [*command, "--remount-ro", "/", "--chdir", str(policy.scratch_directory), "--"]


def launch_process(
    command: Sequence[str | Path],
    policy: Policy,
    environment: Mapping[str, str],
    fds: Sequence[int],
    output_fd: int,
    group_guard: ProcessGroupGuard,
) -> int:
    """Start `command` as a child that leads a new session, and return its process id.

    It has no input, writes its output and errors to `output_fd`, and inherits `fds` under their numbers.
    """
    uses_landlock = select_sandbox() == LANDLOCK
    try:
        with spawn_child() as child, ExitStack() as stack:
            group_guard.attach_group(child.pid)
            filter_file = stack.enter_context(tempfile.TemporaryFile())
            build_syscall_filter(policy, child.pid if uses_landlock else _BUBBLEWRAP_CHILD_PID).export_bpf(
                filter_file
            )
            filter_file.seek(0)
            null_device = stack.enter_context(Path(os.devnull).open("r+b", buffering=0))
            inherited_fds = {0: null_device.fileno(), 1: output_fd, 2: output_fd} | {fd: fd for fd in fds}
            if uses_landlock:
                prefix, ruleset_fds = [], [stack.enter_context(_open_ruleset(policy, child.pid))]
            else:
                prefix, ruleset_fds = _build_bubblewrap_command(policy, filter_file.fileno()), []
                inherited_fds[filter_file.fileno()] = filter_file.fileno()
            request = Request(
                command=[*prefix, *map(str, command)],
                environment={
                    "HOME": str(policy.scratch_directory),
                    "TMPDIR": str(policy.scratch_directory),
                    **environment,
                },
                directory=str(policy.scratch_directory),
                limits=_get_resource_limits(policy),
                target_fds=list(inherited_fds),
                seccomp_program=filter_file.read() if uses_landlock else None,
            )
            child.execute_request(request, [*inherited_fds.values(), *ruleset_fds])
    except OSError as error:
        raise JudgeError(f"Cannot start {command[0]} in the sandbox: {error}") from error
    return child.pid
