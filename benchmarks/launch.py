"""Time the launch of a sandboxed process: python -m benchmarks.launch [--resident-mb 500]."""

import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import typer

from worker.sandbox.policy import SYSTEM_PATHS, Policy
from worker.sandbox.process import CapturedOutput, SandboxedProcess
from worker.sandbox.support import select_sandbox


def measure_launch_ms(policy: Policy) -> float:
    """Return the time until the program has been executed."""
    started_at = time.perf_counter()
    process = SandboxedProcess("It", ["/bin/true"], policy, CapturedOutput(), {})
    elapsed_ms = 1e3 * (time.perf_counter() - started_at)
    process.kill()
    return elapsed_ms


def main(launch_count: int = 200, resident_mb: int = 0) -> None:
    """`resident_mb` is extra memory for this process to hold, as a judge holds its inputs."""
    resident = np.ones(resident_mb << 20, np.uint8)
    sandbox_name = select_sandbox()
    with tempfile.TemporaryDirectory() as temporary_directory:
        policy = Policy(Path(temporary_directory), SYSTEM_PATHS, (), 1 << 30, 8, 1 << 20, 1 << 20)
        first_ms, *times_ms = (measure_launch_ms(policy) for _ in range(launch_count + 1))
    print(
        f"{sandbox_name}, {resident.nbytes >> 20} MB extra: first {first_ms:.1f} ms, "
        f"median {statistics.median(times_ms):.2f} ms, min {min(times_ms):.2f} ms"
    )


if __name__ == "__main__":
    typer.run(main)
