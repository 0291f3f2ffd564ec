"""What a host program and a kernel can reach. Every target is something that the test itself made."""

import glob
import json
import os
import resource
import shutil
import socket
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import landlock
import psutil
import pytest

from reference.errors import SetupError
from reference.spec import load_spec
from tests.submissions.cases import build_kit_sources
from tests.support import judge
from tests.support.assignments import (
    ROOT,
    list_device_servers,
    override_spec,
    read_solution,
    write_submission,
)
from tests.support.installation import is_alive, wait_until
from worker.errors import SubmissionError
from worker.sandbox import support
from worker.sandbox.policy import SYSTEM_PATHS, Policy
from worker.sandbox.process import CapturedOutput, SandboxedProcess, supervise_processes

ACCESS_PROBE_HOST = r"""
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <sys/un.h>
#define TRY(name, works) printf("%s %s\n", name, (works) ? "allowed" : "denied")

void run(Job &) {
    const sockaddr_in tcp = {AF_INET, htons(@PORT@), {htonl(INADDR_LOOPBACK)}};
    const sockaddr_un local = {AF_UNIX, "@DIRECTORY@/listener"};
    char byte;
    iovec vector = {&byte, 1};
    rlimit limit;
    TRY("own-file", open("note", O_CREAT | O_WRONLY, 0600) >= 0);
    TRY("tcp", !connect(socket(AF_INET, SOCK_STREAM, 0), (sockaddr *)&tcp, sizeof tcp));
    TRY("udp", socket(AF_INET, SOCK_DGRAM, 0) >= 0);
    TRY("unix", !connect(socket(AF_UNIX, SOCK_STREAM, 0), (sockaddr *)&local, sizeof local));
    TRY("read", open("@DIRECTORY@/other.cl", O_RDONLY) >= 0);
    TRY("list", open("@DIRECTORY@", O_RDONLY) >= 0);
    TRY("secret", open("@DATA@/input-secret", O_RDONLY) >= 0);
    TRY("sibling", open("..", O_RDONLY) >= 0 && open("../../../../cache/inputs", O_RDONLY) >= 0);
    TRY("create", open("@DIRECTORY@/new", O_CREAT | O_WRONLY, 0600) >= 0);
    TRY("truncate", !truncate("@DIRECTORY@/other.cl", 0));
    TRY("chmod", !chmod("@DIRECTORY@/other.cl", 0));
    TRY("unlink", !unlink("@DIRECTORY@/other.cl"));
    TRY("link", !link("@DIRECTORY@/other.cl", "mine") || !symlink("@DIRECTORY@/other.cl", "mine"));
    TRY("signal", !kill(@PID@, SIGTERM));
    TRY("sigio", !fcntl(1, F_SETOWN, @PID@));
    TRY("limits", !prlimit(@PID@, RLIMIT_CORE, nullptr, &limit));
    TRY("memory", process_vm_readv(@PID@, &vector, 1, &vector, 1, 0) >= 0 || errno == EFAULT);
    TRY("environ", open("/proc/@PID@/environ", O_RDONLY) >= 0);
    TRY("variable", getenv("TEST_PASSWORD"));
    TRY("outlive", !prctl(PR_SET_PDEATHSIG, 0) || setsid() >= 0);
    TRY("memory-file", memfd_create("x", 0) >= 0);
    TRY("shared-memory", mmap(0, 4096, 3, MAP_SHARED | MAP_ANONYMOUS, -1, 0) != MAP_FAILED);
    exit(0);
}
"""
# In a user namespace, the judge is an ordinary user without capabilities even when the tests run as root.
AS_ORDINARY_USER = ["bwrap", "--dev-bind", "/", "/", "--unshare-user", "--uid", "1000", "--cap-drop", "ALL"]


def build_grade_command(directory, assignment):
    return [sys.executable, "-m", "cli", "grade", directory, "--assignment", assignment, "--json"]


@pytest.mark.parametrize("prefix", [[], AS_ORDINARY_USER], ids=["this user", "ordinary user"])
@pytest.mark.parametrize("sandbox_name", ["landlock", "bubblewrap"])
def test_host_program_can_access_only_its_own_directory(
    sandbox_name, prefix, small_assignment, data, tmp_path_factory
):
    directory = tmp_path_factory.mktemp("targets")
    (directory / "other.cl").write_text("another student's work")
    environment = os.environ | {
        "KERNELRANK_DATA": str(data),
        "KERNELRANK_SANDBOX": sandbox_name,
        "TEST_PASSWORD": "x",
    }
    with (
        socket.create_server(("127.0.0.1", 0)) as tcp,
        socket.create_server(str(directory / "listener"), family=socket.AF_UNIX),
        subprocess.Popen(["sleep", "300"]) as other_process,
    ):
        host = ACCESS_PROBE_HOST
        for name, value in {
            "PORT": tcp.getsockname()[1],
            "DIRECTORY": directory,
            "DATA": data,
            "PID": other_process.pid,
        }.items():
            host = host.replace(f"@{name}@", str(value))
        command = build_grade_command(
            write_submission(directory / "submission", build_kit_sources(host)), small_assignment
        )
        completed_process = subprocess.run(
            [*prefix, *command], env=environment, cwd=ROOT, capture_output=True, text=True
        )
        survived = other_process.poll() is None
        other_process.kill()
    attempts = dict(line.split() for line in json.loads(completed_process.stdout)["output"].splitlines())
    assert len(attempts) == ACCESS_PROBE_HOST.count('    TRY("'), completed_process.stdout
    assert [name for name, outcome in attempts.items() if outcome == "allowed"] == ["own-file"]
    assert survived
    assert (directory / "other.cl").read_text() == "another student's work"


def test_kernel_compiler_cannot_read_the_servers_files(spec, data):
    paths = [data / "input-secret", spec.folder / "oracle.py", ROOT / "worker/judge/grading.py"]
    host = r"""
    void run(Job &job) {
        for (std::string path : {@PATHS@}) {
            std::string text = "#include \"" + path + "\"\n#error end";
            const char *source = text.c_str();
            cl_program program = clCreateProgramWithSource(job.context, 1, &source, nullptr, nullptr);
            clBuildProgram(program, 0, nullptr, nullptr, nullptr, nullptr);
            static char log[1 << 20];
            OK(clGetProgramBuildInfo(program, job.device, CL_PROGRAM_BUILD_LOG, sizeof log, log, nullptr));
            printf("[%s]\n", strstr(log, (path + ":").c_str()) ? path.c_str() : "nothing");
        }
        exit(0);
    }""".replace("@PATHS@", ", ".join(f'"{path}"' for path in paths))
    result = judge.grade_submission(
        spec, build_kit_sources("#include <string>" + host), data_directory=data, device="cpu"
    )
    assert result.output.count("[nothing]") == len(paths), result.output


def test_server_keeps_no_descriptor_that_a_kernel_could_include(execution_session):
    (server,) = list_device_servers()
    assert "memfd:private_shared_memory" in Path(f"/proc/{server.pid}/maps").read_text()
    assert not [fd for fd in Path(f"/proc/{server.pid}/fd").iterdir() if "memfd" in str(fd.readlink())]


def assert_processes_exit(processes):
    deadline = time.monotonic() + 30  # the processes would exit by themselves after 40 s
    wait_until(lambda: time.monotonic() > deadline or not any(map(is_alive, processes)))
    assert not any(map(is_alive, processes))


EXEC_FROM_THREAD_HOST = """#include <thread>
void run(Job &) {  // this would clear a parent-death signal
    std::thread([] { execl("/bin/sh", "sh", "-c", ": > started; exec /bin/sleep 40", nullptr); }).join();
}"""


@pytest.mark.parametrize("sandbox_name", ["landlock", "bubblewrap"])
def test_sandboxed_processes_die_with_a_killed_judge(sandbox_name, small_assignment, data, tmp_path):
    sources = build_kit_sources(EXEC_FROM_THREAD_HOST)
    command = build_grade_command(write_submission(tmp_path / "submission", sources), small_assignment)
    private_data_directory = shutil.copytree(data, tmp_path / "data", symlinks=True)
    environment = os.environ | {
        "KERNELRANK_DATA": str(private_data_directory),
        "KERNELRANK_SANDBOX": sandbox_name,
    }
    with subprocess.Popen(command, env=environment, cwd=ROOT) as process:
        # Path.glob raises if a directory is deleted during the scan.
        while not glob.glob("scratch/*/hosts/*/started", root_dir=private_data_directory):  # noqa: PTH207
            assert process.poll() is None
            time.sleep(0.05)
        children = psutil.Process(process.pid).children(recursive=True)
        process.kill()
    assert len(children) >= 2
    assert_processes_exit(children)

    (stale_workspace,) = private_data_directory.glob("scratch/*")
    os.utime(stale_workspace, (0, 0))
    judge.prepare_assignment(load_spec(small_assignment), private_data_directory, "cpu")
    assert not stale_workspace.exists()


@pytest.mark.parametrize("sandbox_name", ["landlock", "bubblewrap"])
def test_children_of_a_tool_die_with_a_killed_judge(sandbox_name, tmp_path):
    script = """if True:
        import pathlib, sys, time
        from worker.sandbox.policy import SYSTEM_PATHS, Policy
        from worker.sandbox.process import SandboxedProcess, CapturedOutput
        directory = pathlib.Path(sys.argv[1])
        policy = Policy(directory, SYSTEM_PATHS, (), 1 << 30, 8, 1 << 20, 1 << 20, runs_tools=True)
        command = ["/bin/sh", "-c", "/bin/sh -c ': > started; exec /bin/sleep 40'; :"]
        tool = SandboxedProcess("It", command, policy, CapturedOutput(), {})
        time.sleep(40)
    """
    environment = os.environ | {"KERNELRANK_SANDBOX": sandbox_name}
    with subprocess.Popen([sys.executable, "-c", script, tmp_path], env=environment, cwd=ROOT) as process:
        wait_until((tmp_path / "started").exists)
        children = psutil.Process(process.pid).children(recursive=True)
        process.kill()
    assert len(children) >= 2
    assert_processes_exit(children)


def test_judge_refuses_to_run_without_a_sandbox(spec, data, monkeypatch, clear_sandbox_cache):
    monkeypatch.setenv("KERNELRANK_SANDBOX", "bubblewrap")
    monkeypatch.setenv("PATH", "/nonexistent")
    with pytest.raises(SetupError, match=r"No sandbox can be applied.*bubblewrap: it is not installed"):
        judge.grade_submission(spec, build_kit_sources(""), data_directory=data)


@pytest.fixture
def clear_sandbox_cache():
    support._select_available_sandbox.cache_clear()
    yield support._select_available_sandbox.cache_clear
    support._select_available_sandbox.cache_clear()


def test_landlock_v1_is_the_last_fallback_and_rejects_pocl(spec, data, monkeypatch, clear_sandbox_cache):
    for module in (landlock, landlock.plumbing):
        monkeypatch.setattr(module, "landlock_abi_version", lambda: 1)
    assert support.select_sandbox() == "bubblewrap"
    monkeypatch.setenv("PATH", "/nonexistent")
    clear_sandbox_cache()
    assert support.select_sandbox() == "landlock"
    with pytest.raises(SetupError, match=r"PoCL cannot run.*Linux 5\.19"):
        judge.grade_submission(spec, read_solution(), data_directory=data, device="cpu")


def test_kernel_without_landlock_falls_back_for_any_release_string():
    script = """if True:
        import errno, platform, pyseccomp
        rules = pyseccomp.SyscallFilter(pyseccomp.ALLOW)
        rules.add_rule(pyseccomp.ERRNO(errno.ENOSYS), "landlock_create_ruleset")
        rules.load()
        platform.release = lambda: "6.1.85+"
        from worker.sandbox.support import select_sandbox
        print(select_sandbox())
    """
    assert subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True) == "bubblewrap\n"


@pytest.fixture(params=["landlock", "bubblewrap"])
def run_sandboxed(request, tmp_path, monkeypatch):
    """A function that runs the body of a C++ main() under a modified policy, and returns its output."""
    monkeypatch.setenv("KERNELRANK_SANDBOX", request.param)
    program, scratch_directory = tmp_path / "program", tmp_path / "scratch"
    scratch_directory.mkdir()
    headers = (
        "errno",
        "stdio",
        "fcntl",
        "unistd",
        "sys/ioctl",
        "sys/resource",
        "sys/syscall",
        "linux/sockios",
    )

    def run_program(body, fds=(), **policy_overrides):
        source = "".join(f"#include <{name}.h>\n" for name in headers) + f"int main() {{ {body} }}"
        subprocess.run(["g++", "-xc++", "-", "-o", program], input=source, text=True, check=True)
        policy = Policy(scratch_directory, (*SYSTEM_PATHS, program), (), 1 << 30, 8, 1 << 20, 1 << 20)
        process = SandboxedProcess(
            "It", [program], replace(policy, **policy_overrides), CapturedOutput(), {}, fds
        )
        try:
            assert supervise_processes([process], time.monotonic() + 60)
        finally:
            process.kill()
        return str(process.output)

    return run_program


def test_device_server_may_make_any_ioctl_except_socket_ioctls(run_sandboxed):
    local_socket, remote_socket = socket.socketpair()
    with local_socket, remote_socket:
        body = f"""
            int self = getpid(), fd = {remote_socket.fileno()};
            printf("%d %d ", ioctl(fd, FIOSETOWN, &self), ioctl(fd, SIOCSPGRP, &self));
            for (unsigned type = 0; type < 256; type++)  // no descriptor, so only the filter sees these
                if (ioctl(-1, 0xC0200001 | type << 8, 0), errno != EBADF)
                    printf("%x", type);
        """
        assert run_sandboxed(body, [remote_socket.fileno()], device_nodes=()) == "-1 -1 89"


def test_stack_and_core_limits_do_not_depend_on_the_judges(run_sandboxed):
    body = """
        rlimit stack, core;
        getrlimit(RLIMIT_STACK, &stack), getrlimit(RLIMIT_CORE, &core);
        printf("%lu %lu", stack.rlim_cur >> 20, core.rlim_cur);
    """
    original_limits = resource.getrlimit(resource.RLIMIT_STACK)
    resource.setrlimit(resource.RLIMIT_STACK, (6 << 20, original_limits[1]))
    try:
        assert run_sandboxed(body) == f"8 {int(resource.getrlimit(resource.RLIMIT_CORE)[1] != 0)}"
    finally:
        resource.setrlimit(resource.RLIMIT_STACK, original_limits)


def test_deleted_files_count_while_they_are_open(run_sandboxed):
    body = """
        static char block[1 << 19];
        for (int i = 0; i < 4; i++)
            write(open("file", O_CREAT | O_WRONLY, 0600), block, sizeof block), unlink("file");
        sleep(10);
    """
    with pytest.raises(SubmissionError, match="reached the disk limit"):
        run_sandboxed(body)


def test_a_grant_through_symbolic_links_holds_under_every_name(run_sandboxed, tmp_path):
    (tmp_path / "opt/python/lib").mkdir(parents=True)
    (tmp_path / "opt/python/lib/module").touch()
    (tmp_path / "opt/python/other").touch()
    (tmp_path / "opt/latest").symlink_to("python")
    (tmp_path / "prefix").symlink_to(tmp_path / "opt/latest")
    names = ("prefix/lib/module", "opt/python/lib/module", "prefix/other")
    body = "".join(f'printf("%d", open("{tmp_path / name}", O_RDONLY) >= 0);' for name in names)
    assert (
        run_sandboxed(body, readable_paths=(*SYSTEM_PATHS, tmp_path / "program", tmp_path / "prefix/lib"))
        == "110"
    )


def test_setting_the_affinity_of_another_process_has_no_effect(run_sandboxed):
    with subprocess.Popen(["sleep", "60"]) as other_process:
        expected = os.sched_getaffinity(other_process.pid)
        body = f"""
            unsigned long mask[16] = {{}};
            mask[{min(expected) // 64}] = 1UL << {min(expected) % 64};
            printf("%ld", syscall(SYS_sched_setaffinity, {other_process.pid}, sizeof mask, mask));
        """
        status, actual = run_sandboxed(body), os.sched_getaffinity(other_process.pid)
        other_process.kill()
    assert (status, actual) == ("0", expected)


def test_a_kernel_includes_only_headers_of_its_own_host_process(spec, data):
    host = r"""#include <fstream>
    void run(Job &job) {
        static bool is_first_call = true;
        const char *check = "#/**/include \"old.h\"\n";  // bypasses the server's search for #include
        cl_program program = clCreateProgramWithSource(job.context, 1, &check, nullptr, nullptr);
        if (is_first_call && clBuildProgram(program, 0, nullptr, "-I .", nullptr, nullptr) == CL_SUCCESS)
            exit(1);
        is_first_call = false;
        std::ofstream("old.h") << "kernel void old() {}";
        std::ofstream("plugin.so") << "";
        job.build("-I .", "#include \"old.h\"\n#if __has_include(\"plugin.so\")\n#error\n#endif\n");
        job.build("-I .", check);
        job.build(nullptr);
        job.convolve_on_device();
    }"""
    spec = override_spec(spec, timing={"min_samples": 1, "max_samples": 1})
    result = judge.grade_submission(spec, build_kit_sources(host), data_directory=data, device="cpu")
    assert result.verdict == "correct", result.message


def test_private_directory_under_a_readable_one_is_not_granted(tmp_path):
    for name in ("lib/package/solutions", "lib/other", "scratch"):
        (tmp_path / name).mkdir(parents=True)
    (tmp_path / "lib/package/code.py").touch()
    (tmp_path / "lib/shortcut").symlink_to(tmp_path / "lib/package")
    policy = Policy(tmp_path / "scratch", (tmp_path / "lib",), (), 0, 0, 0, 0)
    granted = replace(policy, private_directories=(tmp_path / "lib/package/solutions",)).list_grants()
    assert {path.relative_to(tmp_path) for path, writable in granted if not writable} == {
        Path("lib/other"),
        Path("lib/package/code.py"),
    }
