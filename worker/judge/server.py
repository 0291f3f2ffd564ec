"""The judge's client for a device server. Every reply is validated here."""

import json
import signal
import socket
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import NonNegativeInt

from reference.errors import SetupError
from reference.result import FrozenModel, Verdict
from worker.device.mapping import get_status
from worker.errors import JudgeError, SubmissionError
from worker.judge.backend import Backend, Device
from worker.judge.shared_memory import ARRAYS_BYTES, SharedMemory
from worker.judge.workspace import Workspace
from worker.sandbox.process import CapturedOutput, SandboxedProcess, describe_exit, supervise_processes
from worker.sandbox.support import check_driver

_STARTUP_TIMEOUT_S = 120
_MAX_REPLY_BYTES = 1 << 20
# Memory in addition to device buffers: Python, the driver's compiler and both shared memory regions.
_MEMORY_OVERHEAD_MB = 4096
_DRIVER_CACHE_BYTES = 1 << 30
_MAX_DRIVER_THREADS = 1024


class DeviceList(FrozenModel):
    devices: list[Device]
    matching: list[Device]
    """The devices that match the device filter. The server uses the first."""


class WorkRecord(FrozenModel):
    name: str
    is_kernel: bool
    global_size: list[int]
    local_size: list[int]
    launches: NonNegativeInt
    time_ns: NonNegativeInt


class Report(FrozenModel):
    """The device work and errors of a host process, as recorded by worker/device/metrics.py."""

    work: list[WorkRecord]
    errors: list[str]
    build_log: str | None
    build_ns: NonNegativeInt
    out_of_memory: bool
    execution_error: str | None
    """The error status with which a command failed on the device."""
    has_protocol_error: bool
    """Whether the host program sent a message that the client library would not send."""
    private_data_bytes: NonNegativeInt
    """The number of bytes in use in the private shared memory."""

    @property
    def time_ns(self) -> int:
        return sum(work.time_ns for work in self.work)

    @property
    def has_run_kernels(self) -> bool:
        return any(work.is_kernel for work in self.work)


class _ProbeReply(FrozenModel):
    time_ns: NonNegativeInt


class DeviceServer:
    """A sandboxed device server. The constructor returns while the server is still loading its drivers."""

    def __init__(
        self,
        workspace: Workspace,
        backend: Backend,
        memory: SharedMemory,
        device_filter: str,
        output: CapturedOutput,
    ) -> None:
        self.backend = backend
        self._workspace, self._memory, self._device_filter = workspace, memory, device_filter
        self._has_served_host = False
        """Whether a host program has been attached. Until then, every failure is a judge error."""
        limits = workspace.spec.limits
        with ExitStack() as stack:
            scratch_directory = stack.enter_context(workspace.create_scratch_directory())
            self._control, remote_control = socket.socketpair(type=socket.SOCK_SEQPACKET)
            stack.enter_context(self._control)
            readable_paths = (*backend.list_readable_paths(), workspace.hosts_directory)
            policy = replace(
                workspace.build_policy(
                    scratch_directory, limits.device_memory_mb + _MEMORY_OVERHEAD_MB, *readable_paths
                ),
                runs_tools=True,
                device_nodes=backend.list_device_nodes(),
                max_threads=_MAX_DRIVER_THREADS,
                scratch_bytes=_DRIVER_CACHE_BYTES,
            )
            command = backend.build_server_command(remote_control.fileno())
            with remote_control:
                environment = backend.prepare_server_environment(scratch_directory)
                self.process = SandboxedProcess(
                    "The device", command, policy, output, environment, [remote_control.fileno()]
                )
            stack.callback(self.process.kill)
            self._send_command(
                "open",
                [memory.host_memory_fd, memory.private_memory_fd],
                device_filter=device_filter,
                kernel_file=str(workspace.kernel_file),
                staging_offset=ARRAYS_BYTES,
                limit_bytes=limits.device_memory_mb << 20,
            )
            self.close = stack.pop_all().close

    def wait_for_device_list(self) -> DeviceList:
        return self._receive_reply(DeviceList, _STARTUP_TIMEOUT_S)

    def wait_for_device(self) -> Device:
        return self.wait_for_matching_devices()[0]

    def wait_for_matching_devices(self) -> list[Device]:
        device_list = self.wait_for_device_list()
        if device_list.matching:
            check_driver(device_list.matching[0].driver)
            return device_list.matching
        api_name = self.backend.api_name
        if not device_list.devices:
            raise SetupError(
                f"There is no {api_name} device. Run `kernelrank install-deps`, or `kernelrank doctor`."
            )
        names = ", ".join(f"{device.name} ({device.kind})" for device in device_list.devices)
        raise SetupError(f"No {api_name} device matches '{self._device_filter}'. Available devices: {names}.")

    def attach_host(self, connection: socket.socket, host_directory: Path, **mode: object) -> None:
        """Serve a new host process. `mode` may set `timed_input_bytes`, `sealed` and `skip_kernels`."""
        # The output limit applies to each host process, however many samples are taken.
        self.process.printed_bytes = 0
        self._send_command("attach", [connection.fileno()], host_directory=str(host_directory), **mode)
        self._receive_reply(FrozenModel)
        self._has_served_host = True

    def fetch_report(self, *other_processes: SandboxedProcess) -> Report:
        """Wait for the current command to finish, and return the activity since the previous report.

        `other_processes` are supervised during the wait.
        """
        self._send_command("report")
        return self._receive_reply(Report, None, other_processes)

    def detach_host(self) -> None:
        self._send_command("detach")
        self._receive_reply(FrozenModel)

    def run_probe(self) -> int:
        self._send_command("probe")
        return self._receive_reply(_ProbeReply, _STARTUP_TIMEOUT_S).time_ns

    @property
    def activity_suffix(self) -> str:
        """The server's current activity as a phrase such as " while running kernel 'x'", or ""."""
        status = get_status(self._memory.private_shared_memory)
        return f" while {status}" if status else ""

    def _build_exit_error(self) -> Exception:
        """Return the error for a server that has closed its control socket or exited."""
        supervise_processes([self.process], time.monotonic() + 5)
        exit_code = self.process.get_exit_code()
        self.process.kill()
        exit_description = "closed its socket" if exit_code is None else describe_exit(exit_code)
        if not self._has_served_host or exit_code == -signal.SIGKILL:
            return JudgeError(f"The device server {exit_description}: {self.process.output}")
        advice = "Look for an index out of bounds, a division by zero or a very large private array."
        return SubmissionError(
            Verdict.CRASHED, f"The device {exit_description}{self.activity_suffix}. {advice}"
        )

    def _send_command(self, command: str, fds: Sequence[int] = (), **arguments: Any) -> None:
        with suppress(ConnectionError):  # `_receive_reply` reports the cause
            socket.send_fds(self._control, [json.dumps({"command": command, **arguments}).encode()], fds)

    def _receive_reply[R: FrozenModel](
        self,
        reply_type: type[R],
        timeout_s: float | None = None,
        other_processes: Sequence[SandboxedProcess] = (),
    ) -> R:
        timeout_s = timeout_s or self._workspace.spec.limits.call_s
        deadline = time.monotonic() + timeout_s
        packet = None
        while packet is None:
            running_processes = [process for process in other_processes if process.get_exit_code() is None]
            if not supervise_processes([self.process, *running_processes], deadline, self._control):
                if not self._has_served_host:
                    raise JudgeError(
                        f"The device server did not reply within {timeout_s:g} s: {self.process.output}"
                    )
                raise SubmissionError(
                    Verdict.TIME_LIMIT,
                    f"The device was still busy after the limit of {timeout_s:g} s{self.activity_suffix}.",
                )
            try:
                packet = self._control.recv(_MAX_REPLY_BYTES, socket.MSG_DONTWAIT)
            except BlockingIOError:
                packet = None if self.process.get_exit_code() is None else b""
            except ConnectionError:
                packet = b""
        if not packet:
            raise self._build_exit_error()
        try:
            if (error_text := json.loads(packet).get("bug")) is not None:
                raise JudgeError(f"The device server failed: {error_text}")
            return reply_type.model_validate_json(packet)
        except (ValueError, AttributeError) as error:
            raise JudgeError(f"The device server's reply is malformed: {error}") from error
