"""The softmax solution's judged time beside PyTorch's, for each timed case.

    python -m benchmarks.softmax [--device NAME]

The judge checks each timed output, and skips the tests. PyTorch is left out if it is not installed.
"""

import importlib.util
import math
import statistics
import time

import numpy as np
import typer

from reference.arrays import Floats
from reference.installation import get_data_directory
from reference.sources import read_sources
from reference.spec import load_spec
from worker.backends.selection import select_backend
from worker.judge.examples import ExampleCache
from worker.judge.grading import find_devices, grade_submission

REPEATS = 20


def measure_torch_ms(values: Floats, on_gpu: bool) -> float:
    """Return the median time. On a GPU, time a replayed CUDA graph to exclude launch latency."""
    import torch

    x = torch.tensor(values, device="cuda" if on_gpu else "cpu")
    y = torch.softmax(x, 1)

    def measure_host_ms() -> float:
        started = time.perf_counter()
        torch.softmax(x, 1, out=y)
        return 1e3 * (time.perf_counter() - started)

    if not on_gpu:
        return statistics.median(measure_host_ms() for _ in range(REPEATS))
    graph, times_ms = torch.cuda.CUDAGraph(), []
    with torch.cuda.graph(graph):
        for _ in range(REPEATS):
            torch.softmax(x, 1, out=y)
    for _ in range(7):
        start_event, end_event = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start_event.record()
        graph.replay()
        end_event.record()
        end_event.synchronize()
        times_ms.append(float(start_event.elapsed_time(end_event)) / REPEATS)
    return statistics.median(times_ms)


def main(device: str = "") -> None:
    spec, data_directory = load_spec("softmax"), get_data_directory()
    spec = spec.model_copy(update={"workload": spec.workload | {"tests": [], "secret_tests": 0}})
    result = grade_submission(
        spec,
        read_sources(spec, spec.folder / "solutions/fused"),
        data_directory=data_directory,
        device=device,
        backend=select_backend(),
    )
    if result.time_ms is None:
        raise SystemExit(f"{result.message}\n{result.output}")
    on_gpu = find_devices(spec, data_directory, device, backend=select_backend())[0].kind == "gpu"
    print(f"{result.device}: {result.message}")
    for case, layer in zip(ExampleCache(spec, data_directory).workload.timed, result.layers, strict=True):
        judged_ms = layer.kernel_ms + layer.host_ms
        transferred_gb = 2 * 4 * math.prod(case.sizes) / 1e9
        line = f"{case.name} {case.sizes}: {judged_ms:.4f} ms, {1e3 * transferred_gb / judged_ms:,.0f} GB/s"
        if importlib.util.find_spec("torch"):
            torch_ms = measure_torch_ms(case.draw(np.random.default_rng(1))[0], on_gpu)
            line += f"; PyTorch {torch_ms:.4f} ms; {torch_ms / judged_ms:.2f} x its speed"
        print(line)


if __name__ == "__main__":
    typer.run(main)
