"""Starting sandboxed processes from a judge that has threads."""

import fcntl
import os
import resource
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

from tests.support.assignments import ROOT
from worker.errors import JudgeError
from worker.sandbox.policy import SYSTEM_PATHS, Policy
from worker.sandbox.process import CapturedOutput, SandboxedProcess, supervise_processes


@pytest.fixture(params=["landlock", "bubblewrap"])
def policy(request, tmp_path, monkeypatch):
    monkeypatch.setenv("KERNELRANK_SANDBOX", request.param)
    return Policy(tmp_path, SYSTEM_PATHS, (), 1 << 30, 8, 1 << 20, 1 << 20)


def run_command(policy, *command, fds=()):
    """Return the exit code and the output."""
    process = SandboxedProcess("It", command, policy, CapturedOutput(), {}, fds)
    try:
        assert supervise_processes([process], time.monotonic() + 60)
    finally:
        process.kill()
    return process.get_exit_code(), str(process.output)


def run_script(policy, body):
    """Run `body` in a new judge process, and return what it printed."""
    script = f"""if True:
        import os, pathlib, signal, sys, threading, time
        from tests.worker.sandbox.test_launcher import SYSTEM_PATHS, SandboxedProcess, CapturedOutput, Policy
        from tests.worker.sandbox.test_launcher import run_command, supervise_processes
        policy = Policy(pathlib.Path(sys.argv[1]), SYSTEM_PATHS, (), 1 << 30, 8, 1 << 20, 1 << 20)
        {body}
    """
    command = [sys.executable, "-c", script, policy.scratch_directory]
    completed_process = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=60)
    assert completed_process.stderr == ""
    return completed_process.stdout


def find_launcher():
    children = [child for child in psutil.Process().children() if child.status() != psutil.STATUS_ZOMBIE]
    (launcher,) = (child for child in children if "launcher.py" in " ".join(child.cmdline()))
    return launcher


def test_no_python_of_the_judge_runs_between_fork_and_exec(policy):
    body = """
        os.register_at_fork(after_in_child=lambda: os._exit(99))
        print(run_command(policy, "/bin/true"))
    """
    assert run_script(policy, body) == "(0, '')\n"


def test_program_inherits_no_ignored_or_blocked_stop_signal(policy):
    body = """
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        for name in ("INT", "TERM", "PIPE"):
            print(run_command(policy, "/bin/sh", "-c", f"kill -{name} $$")[0])
    """
    assert run_script(policy, body).split() == ["-2", "-15", "-13"]


def test_process_outlives_the_thread_that_started_the_launcher(policy):
    body = """
        started = []
        def start_process():
            started.append(SandboxedProcess("It", ["/bin/sleep", "1"], policy, CapturedOutput(), {}))
            time.sleep(0.3)
        thread = threading.Thread(target=start_process)
        thread.start()
        thread.join()
        supervise_processes(started, time.monotonic() + 30)
        print(started[0].get_exit_code(), run_command(policy, "/bin/true")[0])
    """
    assert run_script(policy, body) == "0 0\n"


def test_concurrent_launches_keep_their_own_output_and_leak_no_descriptor(policy):
    def echo_index(index):
        return run_command(policy, "/bin/sh", "-c", f"echo {index}; exit {index}")

    echo_index(0)
    fd_count = psutil.Process().num_fds()
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(echo_index, range(40))) == [(index, f"{index}\n") for index in range(40)]
    assert psutil.Process().num_fds() <= fd_count
    assert find_launcher().num_threads() == 1


def test_program_gets_exactly_the_requested_descriptors(policy):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (limits[1], limits[1]))
    high_fd = fcntl.fcntl(1, fcntl.F_DUPFD_CLOEXEC, 1500)  # above the program's own RLIMIT_NOFILE
    try:
        proc_policy = replace(policy, readable_paths=(*SYSTEM_PATHS, Path("/proc/self")))
        exit_code, output = run_command(proc_policy, "/bin/ls", "/proc/self/fd", fds=[high_fd])
    finally:
        os.close(high_fd)
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert (exit_code, sorted(map(int, output.split()))) == (0, [0, 1, 2, 3, high_fd])  # ls opens 3


def test_killed_launcher_is_replaced_and_running_programs_continue(policy):
    process = SandboxedProcess("It", ["/bin/sleep", "30"], policy, CapturedOutput(), {})
    try:
        find_launcher().send_signal(signal.SIGKILL)
        assert run_command(policy, "/bin/echo", "again") == (0, "again\n")
        assert process.get_exit_code() is None
    finally:
        process.kill()


def test_failed_launch_is_a_judge_error_and_leaves_no_child(policy):
    run_command(policy, "/bin/true")
    children = set(psutil.Process().children())
    with pytest.raises(JudgeError, match=r"Cannot start /bin/true in the sandbox: .*No such file"):
        run_command(replace(policy, scratch_directory=policy.scratch_directory / "missing"), "/bin/true")
    assert set(psutil.Process().children()) <= children
