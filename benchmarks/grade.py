"""Time `kernelrank grade` as a new process, and report the variation of its ranked times.

python -m benchmarks.grade PATH [--runs 10] [--memory] [--direct]
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Annotated
from unittest.mock import patch

import numpy as np
import psutil
import typer

from reference.installation import get_data_directory
from reference.result import Result
from reference.sources import read_sources
from reference.spec import load_spec
from reference.workload import load_workload
from worker.backends.opencl.drivers import find_system_drivers
from worker.backends.selection import select_backend
from worker.judge import grading as judge
from worker.judge.backend import Backend, HostProgram
from worker.judge.build import build_host
from worker.judge.server import DeviceServer, Report
from worker.judge.workspace import Workspace
from worker.sandbox.process import SandboxedProcess


def measure_tree_memory_mb(pid: int) -> float:
    """Return the proportional set size of `pid` and its descendants. Shared pages count once."""
    total_bytes = 0
    with suppress(psutil.Error):
        root = psutil.Process(pid)
        total_bytes = sum(
            process.memory_full_info().pss for process in (root, *root.children(recursive=True))
        )
    return total_bytes / 1e6


def run_grade_command(path: Path, measure_memory: bool) -> tuple[Result, float, float]:
    """Return the result, the wall time in seconds, and the peak memory in MB."""
    started_at, peak_mb = time.perf_counter(), 0.0
    with tempfile.TemporaryFile() as output:
        process = subprocess.Popen([sys.executable, "-m", "cli", "grade", path, "--json"], stdout=output)
        while measure_memory and process.poll() is None:
            peak_mb = max(peak_mb, measure_tree_memory_mb(process.pid))
            time.sleep(0.02)
        process.wait()
        elapsed_s = time.perf_counter() - started_at
        output.seek(0)
        return Result.model_validate_json(output.read()), elapsed_s, peak_mb


def measure_overhead_s(path: Path) -> tuple[float, float]:
    """Grade `path` in this process. Return its kernel and build time, and the total time."""
    durations_s: list[float] = []
    fetch_report, build = DeviceServer.fetch_report, build_host

    def fetch_timed_report(server: DeviceServer, *processes: SandboxedProcess) -> Report:
        device_report = fetch_report(server, *processes)
        durations_s.append((device_report.time_ns + device_report.build_ns) / 1e9)
        return device_report

    def build_timed_host(workspace: Workspace, backend: Backend) -> HostProgram:
        started_at = time.perf_counter()
        program = build(workspace, backend)
        durations_s.append(time.perf_counter() - started_at)
        return program

    spec, started_at = load_spec("conv2d"), time.perf_counter()
    with (
        patch.object(DeviceServer, "fetch_report", fetch_timed_report),
        patch.object(judge, "build_host", build_timed_host),
    ):
        judge.grade_submission(
            spec,
            read_sources(spec, path),
            data_directory=get_data_directory(),
            device=os.environ.get("KERNELRANK_DEVICE"),
            backend=select_backend(),
        )
    subprocess.run([sys.executable, "-c", "import cli.main, worker.judge"], check=True)  # CLI startup
    return sum(durations_s), time.perf_counter() - started_at


def measure_direct_ms(path: Path, result: Result, synchronous: bool) -> float:
    """Time the launches in `result` directly on pyopencl. The kernel takes conv2d_impl's parameters."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        os.environ["OCL_ICD_VENDORS"] = find_system_drivers().prepare_environment(Path(temporary_directory))[
            "OCL_ICD_VENDORS"
        ]
        import pyopencl as cl

        devices = [device for platform in cl.get_platforms() for device in platform.get_devices()]
    context = cl.Context([next(device for device in devices if device.name.strip() == result.device)])
    queue = cl.CommandQueue(context, properties=cl.command_queue_properties.PROFILING_ENABLE)
    program = cl.Program(context, (path / "conv2d.cl").read_text()).build()
    rng, total_ns = np.random.default_rng(), 0.0
    for case, layer in zip(load_workload(load_spec("conv2d"), rng).timed, result.layers, strict=True):
        arrays = [*case.draw(rng), np.zeros(case.output_shape, np.float32)]
        buffers = [cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=array) for array in arrays]
        (work,) = layer.kernels
        kernel, events = cl.Kernel(program, work.name), []
        for _ in range(10):
            sizes = (tuple(work.global_size), tuple(work.local_size))
            events.append(kernel(queue, *sizes, *buffers, *map(np.int32, case.sizes)))
            if synchronous:
                queue.finish()
        queue.finish()
        total_ns += statistics.median(event.profile.end - event.profile.start for event in events[1:])
    return total_ns / 1e6


def main(
    path: Path,
    runs: int = 10,
    memory: Annotated[bool, typer.Option(help="Add a run that measures peak memory.")] = False,
    direct: Annotated[bool, typer.Option(help="Also time the kernel directly on pyopencl.")] = False,
) -> None:
    result, elapsed_s, _ = run_grade_command(path, False)
    print(f"{result.device} ({result.driver}); first run, which may fill the caches: {elapsed_s:.2f} s")
    times_ms, wall_times_s = [], []
    for _ in range(runs):
        result, elapsed_s, _ = run_grade_command(path, False)
        if result.time_ms is None:
            raise SystemExit(result.message)
        samples = f"{len(result.samples_ms)} samples, {len(result.discarded_ms)} repeated"
        print(f"{result.time_ms:.5f} ms, {samples}; {elapsed_s:.2f} s")
        times_ms.append(result.time_ms)
        wall_times_s.append(elapsed_s)
    median = statistics.median(times_ms)
    print(f"median {median:.5f} ms, range {(max(times_ms) - min(times_ms)) / median:.2%}")
    print(f"wall median {statistics.median(wall_times_s):.2f} s, max {max(wall_times_s):.2f} s")
    submission_s, total_s = measure_overhead_s(path)
    print(f"own kernels and builds {submission_s:.2f} s, and {total_s - submission_s:.2f} s of overhead")
    if memory:
        print(f"peak memory {run_grade_command(path, True)[2]:,.0f} MB")
    for mode in ("back to back", "one by one") if direct else ():
        direct_ms = measure_direct_ms(path, result, mode == "one by one")
        print(
            f"on pyopencl, {mode}: {direct_ms:.5f} ms; the judge's differs by {median / direct_ms - 1:+.2%}"
        )


if __name__ == "__main__":
    typer.run(main)
