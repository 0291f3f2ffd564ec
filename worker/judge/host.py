"""Controls one process of the student's host program.

The other end of its control socket is worker/backends/opencl/client/harness.cpp.
"""

import signal
import socket
import struct
import time
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

from reference.compare import Mismatch
from reference.result import Verdict
from worker.errors import JudgeError, SubmissionError
from worker.judge.backend import HostProgram
from worker.judge.server import DeviceServer, Report
from worker.judge.shared_memory import SharedMemory
from worker.judge.workspace import Workspace
from worker.sandbox.policy import STACK_BYTES
from worker.sandbox.process import CapturedOutput, SandboxedProcess, describe_exit, supervise_processes

_MAX_ARRAYS, _MAX_SIZES = 8, 32
_REQUEST_FORMAT = struct.Struct(f"={_MAX_ARRAYS}Q{_MAX_SIZES}i")
READY, DONE, _OUT_OF_MEMORY = b"R", b"D", b"M"
_PROTOCOL_ERROR_MESSAGE = "Your program wrote to the grader's own sockets. Use only the {api_name} API."


class HostProcess:
    def __init__(
        self,
        workspace: Workspace,
        program: HostProgram,
        server: DeviceServer,
        memory: SharedMemory,
        output: CapturedOutput,
        **mode: object,
    ) -> None:
        self._spec, self._server = workspace.spec, server
        limits = workspace.spec.limits
        with ExitStack() as stack:
            scratch_directory = stack.enter_context(
                workspace.create_scratch_directory(workspace.hosts_directory)
            )
            self._control, remote_control = socket.socketpair()
            stack.enter_context(self._control)
            server_socket, client_socket = socket.socketpair()
            policy = replace(
                workspace.build_policy(
                    scratch_directory,
                    limits.host_memory_mb,
                    Path(program.command[0]),
                    program.library_directory,
                ),
                address_space_bytes=len(memory.host_shared_memory)
                + (limits.host_memory_mb << 21)
                + 2 * limits.threads * STACK_BYTES,
            )
            fds = {
                "JUDGE": remote_control.fileno(),
                "SERVER": client_socket.fileno(),
                "ARENA": memory.host_memory_fd,
            }
            environment = {f"KERNELRANK_{name}_FD": str(fd) for name, fd in fds.items()}
            environment |= {"LD_LIBRARY_PATH": str(program.library_directory), "MALLOC_ARENA_MAX": "8"}
            with remote_control, server_socket, client_socket:
                server.attach_host(server_socket, scratch_directory, **mode)
                self.process = SandboxedProcess(
                    "Your program", program.command, policy, output, environment, [*fds.values()]
                )
            stack.callback(self.process.kill)
            self.close = stack.pop_all().close

    def send_request(self, offsets: list[int], sizes: tuple[int, ...]) -> None:
        fields = (*offsets, *[0] * (_MAX_ARRAYS - len(offsets)), *sizes, *[0] * (_MAX_SIZES - len(sizes)))
        with suppress(ConnectionError, BlockingIOError):  # the next wait for a state reports the cause
            self._control.send(_REQUEST_FORMAT.pack(*fields), socket.MSG_DONTWAIT)

    def wait_for_state(self, state: bytes) -> None:
        """Wait for the harness to report `state`. Raises `SubmissionError` if it does not."""
        timeout_s = self._spec.limits.call_s
        deadline = time.monotonic() + timeout_s
        processes = [self.process, self._server.process]
        is_within_deadline, reply = supervise_processes(processes, deadline, self._control), b""
        with suppress(ConnectionError, BlockingIOError):
            reply = self._control.recv(1, socket.MSG_DONTWAIT)
        if reply == state:
            return
        if reply == _OUT_OF_MEMORY:
            limit = f"the limit is {self._spec.limits.host_memory_mb:,} MB"
            raise SubmissionError(
                Verdict.MEMORY_LIMIT, f"Your program ran out of memory (std::bad_alloc); {limit}."
            )
        if reply:
            raise self._build_protocol_error()
        if not is_within_deadline or not supervise_processes(processes, deadline):
            activity = self._server.activity_suffix or " in your host code"
            raise SubmissionError(
                Verdict.TIME_LIMIT, f"The call was stopped at the limit of {timeout_s:g} s{activity}."
            )
        raise self.build_exit_error()

    def _build_protocol_error(self) -> SubmissionError:
        message = _PROTOCOL_ERROR_MESSAGE.format(api_name=self._server.backend.api_name)
        return SubmissionError(Verdict.CRASHED, message)

    def build_exit_error(self) -> Exception:
        """Return the error for a process that exited before its call returned."""
        exit_code = self.process.get_exit_code()
        self.process.kill()
        report = self._server.fetch_report()  # raises if the server's exit was the cause
        self.process.check_disk_usage()
        if exit_code == -signal.SIGKILL:
            return JudgeError(
                "The host program received SIGKILL from another process, possibly the out-of-memory killer."
            )
        last_line = str(self.process.output).strip().rpartition("\n")[2][-300:]
        message = f"Your program {describe_exit(exit_code or 0)} before the call returned."
        if last_line:
            message += f' It last printed "{last_line}".'
        return self._build_call_error(report, Verdict.CRASHED, message)

    def check_output(self, report: Report, mismatch: Mismatch | None) -> None:
        """Raise `SubmissionError` if a completed call has a `mismatch` or `report` contains a fatal error."""
        if mismatch or report.has_protocol_error or report.execution_error:
            raise self._build_call_error(report, Verdict.WRONG_ANSWER, str(mismatch))

    def _build_call_error(self, report: Report, verdict: Verdict, message: str) -> SubmissionError:
        """Return the error of a call. A root cause in `report` overrides `verdict` and `message`."""
        kernel_file, limits = self._spec.files.kernel, self._spec.limits
        if report.has_protocol_error:
            return self._build_protocol_error()
        if report.execution_error:
            return SubmissionError(
                Verdict.CRASHED,
                f"The device failed with {report.execution_error}. Look for an index out of bounds.",
            )
        if report.build_log is not None and not report.has_run_kernels:
            log = report.build_log.strip()
            return SubmissionError(Verdict.COMPILE_ERROR, f"{kernel_file} does not compile:\n{log}")
        if report.out_of_memory:
            verdict = Verdict.MEMORY_LIMIT
            message = (
                f"Your buffers need more than the limit of {limits.device_memory_mb:,} MB; release old ones."
            )
        elif verdict is Verdict.WRONG_ANSWER and not report.has_run_kernels:
            message += " No kernel ran."
        return SubmissionError(verdict, " ".join([message, *(f"{error}." for error in report.errors)]))
