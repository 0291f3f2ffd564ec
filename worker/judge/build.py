"""Compiles the student's host code in the sandbox."""

import time
from dataclasses import replace

from reference.result import Verdict
from worker.errors import JudgeError, SubmissionError
from worker.judge.backend import Backend, HostProgram
from worker.judge.workspace import Workspace
from worker.sandbox.process import CapturedOutput, SandboxedProcess, describe_exit, supervise_processes

_PROGRAM_NAME = "host"
_OUT_OF_MEMORY_MARKERS = ("virtual memory exhausted", "out of memory allocating")
_JUDGE_ERROR_MARKERS = ("No space left on device", "Killed signal terminated program", "cannot execute")


def build_host(workspace: Workspace, backend: Backend) -> HostProgram:
    limits, source_name = workspace.spec.limits, workspace.spec.files.host
    toolchain = backend.build_toolchain(workspace.spec, workspace.data_directory)
    command = backend.build_compile_command(toolchain, source_name, _PROGRAM_NAME)
    with workspace.create_scratch_directory() as scratch_directory:
        (scratch_directory / source_name).write_bytes(workspace.sources[source_name])
        policy = replace(
            workspace.build_policy(scratch_directory, limits.compiler_memory_mb, toolchain),
            runs_tools=True,
            address_space_bytes=limits.compiler_memory_mb << 20,
        )
        process = SandboxedProcess(
            "The compiler", command, policy, CapturedOutput(8192), {"PATH": "/usr/local/bin:/usr/bin:/bin"}
        )
        try:
            has_finished = supervise_processes([process], time.monotonic() + limits.build_s)
            exit_code = process.get_exit_code()
        finally:
            process.kill()
        if not has_finished or exit_code is None:
            message = f"Compiling {source_name} took more than the limit of {limits.build_s:g} s."
            raise SubmissionError(Verdict.TIME_LIMIT, message)
        if exit_code:
            process.check_disk_usage()
            backend.check_libraries()
            log = str(process.output).replace(f"{toolchain}/", "").replace(f"{scratch_directory}/", "")
            raise _classify_compiler_error(workspace, exit_code, log)
        program = (scratch_directory / _PROGRAM_NAME).rename(workspace.root / _PROGRAM_NAME)
    program.chmod(0o700)
    return HostProgram((program,), toolchain)


def _classify_compiler_error(workspace: Workspace, exit_code: int, log: str) -> Exception:
    source_name, limit_mb = workspace.spec.files.host, workspace.spec.limits.compiler_memory_mb
    # Lines that start with the file name or a space quote the student's code, which could contain a marker.
    trusted_log = "\n".join(line for line in log.splitlines() if not line.startswith((source_name, " ")))
    if any(marker in trusted_log for marker in _OUT_OF_MEMORY_MARKERS):
        message = f"Compiling {source_name} took more than the limit of {limit_mb:,} MB."
        return SubmissionError(Verdict.MEMORY_LIMIT, message)
    if exit_code < 0 or any(marker in trusted_log for marker in _JUDGE_ERROR_MARKERS):
        return JudgeError(f"The compiler {describe_exit(exit_code)}: {log}")
    return SubmissionError(Verdict.COMPILE_ERROR, f"{source_name} does not compile:\n{log.rstrip()}")
