"""Runs calls of a compiled submission against a device server."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import Enum, auto

from reference.arrays import Floats
from reference.compare import Mismatch
from reference.result import Verdict
from reference.workload import Case
from worker.errors import SubmissionError
from worker.judge.backend import Backend, HostProgram
from worker.judge.examples import BatchOrder, Example
from worker.judge.host import DONE, READY, HostProcess
from worker.judge.server import DeviceServer, Report
from worker.judge.shared_memory import SharedMemory
from worker.judge.workspace import Workspace
from worker.sandbox.process import CapturedOutput

type OutputCheck = Callable[[Floats], Mismatch | None]
type UntimedCall = Callable[[Case, list[Floats], OutputCheck], Floats]
"""Makes one call and returns its checked output, which is valid until the next call.

Raises `SubmissionError`.
"""


class CallMode(Enum):
    SEALED = auto()
    """The host program receives decoys in place of the input, so only kernels can compute the output."""
    OPEN = auto()
    """The host program receives the real input."""
    KERNELS_SKIPPED = auto()
    """Like OPEN, but the server runs no kernel. A correct output was then computed on the host."""


@dataclass(frozen=True)
class Measurement:
    """The times of a timed call whose output was correct."""

    report: Report
    wall_ns: int
    host_cpu_ns: int
    server_cpu_ns: int


class ExecutionSession:
    """The device server, shared memory and host processes that are used to grade one submission."""

    program: HostProgram
    _host: HostProcess

    def __init__(
        self,
        workspace: Workspace,
        backend: Backend,
        device_filter: str,
        device_output: CapturedOutput | None = None,
    ) -> None:
        self.workspace, self.backend, self._device_filter = workspace, backend, device_filter
        self.output = CapturedOutput()
        self._device_output = device_output or self.output
        self._has_secret_state = False
        """Whether the latest host process received a secret case."""
        self.memory = SharedMemory(workspace.spec.limits.host_memory_mb << 20)
        try:
            self.server = DeviceServer(workspace, backend, self.memory, device_filter, self._device_output)
        except BaseException:
            self.memory.close()
            raise

    def close(self) -> None:
        self.server.close()
        self.memory.close()

    def restart_server(self) -> None:
        """Replace a server that a failed call may have left hung or broken, and discard its output."""
        self.server.close()
        self.server = DeviceServer(
            self.workspace, self.backend, self.memory, self._device_filter, CapturedOutput()
        )
        self.server.wait_for_device()

    def discard_device_output(self) -> None:
        """Discard kernel printf output from now on. In a sealed call it could reveal the secret input."""
        self.server.process.drain_output()
        self.server.process.output = self._device_output = CapturedOutput()

    def begin_secret_calls(self) -> None:
        """Exclude all further output of the current host process and its kernels from `self.output`.

        A process can print secret data at any time after receiving it, so this lasts until the next process
        starts.
        """
        if not self._has_secret_state:
            self._has_secret_state = True
            for process in (self._host.process, self.server.process):
                process.drain_output()
                process.output = CapturedOutput()

    def _clear_secret_state(self) -> None:
        """Clear the host shared memory, which outlives a host process and keeps its inputs and writes."""
        if self._has_secret_state:
            self.memory.clear_host_memory()
            self.server.process.printed_bytes = 0
            self.server.process.drain_output()
            self.server.process.output = self._device_output
            self._has_secret_state = False

    @contextmanager
    def start_host(self, *, timeout_s: float | None = None, **mode: object) -> Iterator[HostProcess]:
        """Start a host process. After any error except a wrong answer, the caller must restart the server.

        `timeout_s` overrides the assignment's `call_s`.
        """
        self._clear_secret_state()
        workspace = self.workspace
        if timeout_s is not None:
            workspace = workspace.replace_call_timeout(timeout_s)
        host = self._host = HostProcess(
            workspace, self.program, self.server, self.memory, self.output, **mode
        )
        try:
            try:
                yield host
            finally:
                host.close()
        except SubmissionError as error:
            if error.verdict is Verdict.WRONG_ANSWER:
                self.server.detach_host()
            raise
        self.server.detach_host()

    @contextmanager
    def start_untimed_calls(self, timeout_s: float | None = None) -> Iterator[UntimedCall]:
        """Yield a function that makes calls in one shared host process, as the course's own tests do."""
        with self.start_host(timeout_s=timeout_s) as host:
            is_ready = False

            def run_call(case: Case, inputs: list[Floats], check: OutputCheck) -> Floats:
                nonlocal is_ready
                layout = self.memory.write_arrays(inputs, case.output_shape, None, sealed=False)
                if not is_ready:
                    host.wait_for_state(READY)
                    is_ready = True
                host.send_request(layout.offsets, case.sizes)
                host.wait_for_state(DONE)
                host.check_output(self.server.fetch_report(host.process), check(layout.output))
                return layout.output

            yield run_call

    def run_timed_call(self, example: Example, order: BatchOrder, mode: CallMode) -> Measurement:
        """Time one call in a new host process. All device work that the process requests is counted."""
        try:
            return self._measure_call(example, order, mode)
        except SubmissionError:
            # Only an error in an open call ends the grading. It is then the first failed secret case, whose
            # output is shown.
            if mode is CallMode.OPEN and self._has_secret_state:
                self.output.append(str(self._host.process.output).encode())
            raise

    def _measure_call(self, example: Example, order: BatchOrder, mode: CallMode) -> Measurement:
        case, sealed = example.case, mode is CallMode.SEALED
        if not sealed:
            # Otherwise an earlier process could leave its outputs there for this one.
            self.memory.clear_host_memory()
        input_bytes, skip_kernels = example.inputs[0].nbytes, mode is CallMode.KERNELS_SKIPPED
        with self.start_host(timed_input_bytes=input_bytes, sealed=sealed, skip_kernels=skip_kernels) as host:
            if example.is_secret:
                self.begin_secret_calls()
            started_ns, server_start_cpu_ns = time.perf_counter_ns(), self.server.process.get_cpu_time_ns()
            if not sealed:
                # Host CPU time is measured from before the process can read any input.
                host.wait_for_state(READY)
            host_start_cpu_ns = host.process.get_cpu_time_ns()
            layout = self.memory.write_arrays(example.inputs, case.output_shape, order, sealed)
            if sealed:
                host.wait_for_state(READY)
            host.send_request(layout.offsets, case.sizes)
            host.wait_for_state(DONE)
            host.process.suspend()
            host_end_cpu_ns = host.process.get_cpu_time_ns()
            if host_end_cpu_ns is None:
                raise host.build_exit_error()
            host.process.kill()
            report = self.server.fetch_report()
            wall_ns = time.perf_counter_ns() - started_ns
            server_cpu_ns = (self.server.process.get_cpu_time_ns() or 0) - (server_start_cpu_ns or 0)
            output = (
                self.memory.unseal_output(layout.output, report.private_data_bytes)
                if sealed
                else layout.output
            )
            host.check_output(report, example.answer.check_output(output, order))
        return Measurement(report, wall_ns, host_end_cpu_ns - (host_start_cpu_ns or 0), server_cpu_ns)
