"""Diagnoses a failure by running a small case on Oclgrind, a simulator that detects kernel errors."""

import re
from contextlib import closing, suppress

import numpy as np

from reference.errors import SetupError
from reference.workload import Case
from worker.backends.opencl.drivers import Drivers, find_oclgrind_library
from worker.errors import JudgeError, SubmissionError
from worker.judge.backend import Backend, Device, HostProgram
from worker.judge.execution import ExecutionSession
from worker.judge.workspace import Workspace
from worker.sandbox.process import CapturedOutput

_MAX_DIAGNOSTICS = 8
# A failing case with more operations than this is replaced by a smaller one.
_MAX_SIMULATED_FLOPS = 20_000
_MESSAGES_BY_PATTERN = {
    r"Invalid (read|write) of size \d+ at (\w+) memory": r"Out-of-bounds \1 of \2 memory",
    r"(Read-write|Write-write) data race at (\w+) memory": r"\1 race on \2 memory",
    r"Work-group divergence detected \(barrier\)": "Barrier that only some work-items of a group reach",
}


def find_oclgrind_drivers(device: Device) -> Drivers | None:
    """Return Oclgrind configured with the limits of `device`, or None if it is not installed."""
    library = find_oclgrind_library()
    if library is None:
        return None
    settings = {
        "DATA_RACES": 1,
        "MAX_ERRORS": 5000,
        "MAX_WGSIZE": device.max_work_group,
        "LOCAL_MEM_SIZE": device.local_memory_bytes,
    }
    return Drivers((str(library),), {f"OCLGRIND_{name}": str(value) for name, value in settings.items()})


def simulate_case(workspace: Workspace, simulator: Backend, program: HostProgram, case: Case) -> list[str]:
    """Return the errors that `simulator` detects within `diagnosis_s`. They never change a verdict."""
    workspace = workspace.replace_call_timeout(workspace.spec.limits.diagnosis_s)
    case = case if case.flops <= _MAX_SIMULATED_FLOPS else case.small()
    log = CapturedOutput(1 << 21)
    with (
        suppress(SubmissionError, JudgeError, SetupError),
        closing(ExecutionSession(workspace, simulator, "", log)) as session,
    ):
        session.program = program
        session.server.wait_for_device()
        with session.start_untimed_calls() as call:
            call(case, case.draw(np.random.default_rng()), lambda output: None)
    diagnostics = _parse_log(str(log), workspace.spec.files.kernel)
    return [f"{diagnostic} ({case.shape})." for diagnostic in diagnostics[:_MAX_DIAGNOSTICS]]


def _parse_log(log: str, file_name: str) -> list[str]:
    """Return one message for each distinct pair of error type and source location in Oclgrind's `log`."""
    diagnostics = []
    for block in re.split(r"\n(?=\S)", log):
        kernel = re.search(r"Kernel: +(\w+)", block)
        line_numbers = sorted({int(line) for line in re.findall(r"At line (\d+)", block)})
        for pattern, template in _MESSAGES_BY_PATTERN.items():
            if kernel and (heading := re.match(pattern, block)):
                location = " and ".join(f"{file_name}:{line}" for line in line_numbers) or file_name
                diagnostics.append(f"{location}: {heading.expand(template)} in kernel '{kernel[1]}'")
    return list(dict.fromkeys(diagnostics))
