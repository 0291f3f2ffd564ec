"""The `tuned` solution beside CLBlast's Convgemm and PyTorch (cuDNN or oneDNN), shape by shape.

    python -m benchmarks.peers [--device NAME] [--groups lenet,public,resnet,unseen] [--seed 1]

The first two run through the judge, which checks each output and reads their kernels' event times.
PyTorch is left out if it is not installed. `unseen` shapes are generated from the seed.
"""

import importlib.util
import runpy
import statistics
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import typer

from reference.arrays import Floats
from reference.installation import get_data_directory
from reference.sources import read_sources
from reference.spec import load_spec
from reference.workload import Case
from worker.backends.selection import select_backend
from worker.judge.backend import Device
from worker.judge.build import build_host
from worker.judge.examples import Example, ExampleCache
from worker.judge.execution import ExecutionSession
from worker.judge.host import DONE, READY
from worker.judge.stability import lock_device
from worker.judge.workspace import open_workspace

SPEC = load_spec("conv2d")
ORACLE = runpy.run_path(str(SPEC.folder / "oracle.py"))
IMPLEMENTATIONS = {"tuned": SPEC.folder / "solutions/tuned", "CLBlast": Path(__file__).parent / "clblast"}
# Input channels, side, maps, filter and stride of ResNet-18's convolutions on a 224 x 224 image.
RESNET = [
    (3, 224, 64, 7, 2),
    (64, 56, 64, 3, 1),
    (64, 56, 128, 3, 2),
    (64, 56, 128, 1, 2),
    (128, 28, 128, 3, 1),
]
RESNET += [(128, 28, 256, 3, 2), (128, 28, 256, 1, 2), (256, 14, 256, 3, 1), (256, 14, 512, 3, 2)]
RESNET += [(256, 14, 512, 1, 2), (512, 7, 512, 3, 1)]
RUN_COUNT = 3


def generate_shapes(group: str, seed: int) -> Iterator[dict[str, Any]]:
    rng = np.random.default_rng(seed)

    def generate_shape() -> tuple[int, ...]:
        ranges = ((1, 17), (1, 97), (16, 97), (1, 97), (1, 8), (1, 3))
        return tuple(int(rng.integers(*bounds)) for bounds in ranges)

    rows: dict[str, Sequence[tuple[int, ...]]] = {
        "lenet": [(1000, 1, 80, 4, 7, 1), (1000, 4, 34, 16, 7, 1)],
        "resnet": [(1, *layer) for layer in RESNET],
        "unseen": [generate_shape() for _ in range(12)],
        "public": [],
    }
    for batch, channels, side, maps, filter_size, stride in rows[group]:
        sizes = {
            "input": (batch, channels, side, side),
            "filter": (filter_size, filter_size),
            "stride": (stride, stride),
        }
        yield {"maps": maps, "padding": filter_size // 2, **sizes}
    if group == "public":
        yield from SPEC.workload["tests"]["public"]


def measure_judged_us(
    directory: Path, examples: list[Example], device_filter: str
) -> tuple[list[float], Device]:
    data_directory, times_us = get_data_directory(), []
    with (
        open_workspace(SPEC, read_sources(SPEC, directory), data_directory) as workspace,
        closing(ExecutionSession(workspace, select_backend(), device_filter)) as session,
    ):
        session.program = build_host(workspace, select_backend())
        device = session.server.wait_for_device()
        with lock_device(device, print), session.start_host(timed_input_bytes=1 << 60) as host:
            host.wait_for_state(READY)
            for example in examples:
                runs = []
                for _ in range(RUN_COUNT):
                    arrays = session.memory.write_arrays(
                        example.inputs, example.case.output_shape, None, sealed=False
                    )
                    host.send_request(arrays.offsets, example.case.sizes)
                    host.wait_for_state(DONE)
                    report = session.server.fetch_report()
                    host.check_output(report, example.answer.check_output(arrays.output))
                    runs.append(sum(work.time_ns for work in report.work if work.is_kernel) / 1e3)
                times_us.append(statistics.median(runs))
    return times_us, device


def measure_torch_us(case: Case, inputs: list[Floats], on_gpu: bool, tf32: bool) -> float:
    """Time the faster memory layout. On a GPU, replay a CUDA graph to exclude launch latency."""
    import torch

    torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32 = True, tf32
    x, weights, bias = (torch.tensor(array, device="cuda" if on_gpu else "cpu") for array in inputs)
    medians = []
    for layout in (torch.contiguous_format, torch.channels_last):
        arguments = (x.to(memory_format=layout), weights.to(memory_format=layout), bias)

        def run_convolution(arguments: tuple[Any, ...] = arguments) -> None:
            torch.nn.functional.conv2d(*arguments, stride=case.sizes[7:9], dilation=case.sizes[9:11])

        run_convolution()
        repeats, step = 1, run_convolution
        if on_gpu:
            repeats, graph = 20, torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph):
                for _ in range(repeats):
                    run_convolution()
            step = graph.replay
        times_us = []
        for _ in range(5):
            started = time.perf_counter()
            step()
            if on_gpu:
                torch.cuda.synchronize()
            times_us.append(1e6 * (time.perf_counter() - started) / repeats)
        medians.append(statistics.median(times_us))
    return min(medians)


def main(
    device: str = "", groups: str = "lenet,public,resnet,unseen", seed: int = 1, pytorch: bool = True
) -> None:
    example_cache, examples, example_groups = ExampleCache(SPEC, get_data_directory()), [], []
    for group in groups.split(","):
        for case in {
            (shape_case := ORACLE["Shape"](**shape).case(group)).sizes: shape_case
            for shape in generate_shapes(group, seed)
        }.values():
            inputs = case.draw(np.random.default_rng(seed))
            examples.append(Example(case, inputs, example_cache.compute_answer(case, inputs)))
            example_groups.append(group)
    table = {}
    for name, directory in IMPLEMENTATIONS.items():
        table[name], selected_device = measure_judged_us(directory, examples, device)
    if pytorch and importlib.util.find_spec("torch"):
        on_gpu = selected_device.kind == "gpu"
        for name, tf32 in {"cuDNN": False, "cuDNN TF32": True}.items() if on_gpu else [("oneDNN", False)]:
            table[name] = [
                measure_torch_us(example.case, example.inputs, on_gpu, tf32) for example in examples
            ]

    print(f"{selected_device.name}; microseconds: {', '.join(table)}")
    for row, example in enumerate(examples):
        print(*(f"{times_us[row]:10.1f}" for times_us in table.values()), *example.case.sizes)
    for group in groups.split(","):
        rows = [row for row, name in enumerate(example_groups) if name == group]
        for name in list(table)[1:]:
            ratios = [table[name][row] / table["tuned"][row] for row in rows]
            totals = " against ".join(
                f"{sum(table[implementation][row] for row in rows) / 1e3:.3f} ms"
                for implementation in ("tuned", name)
            )
            mean = statistics.geometric_mean(ratios)
            print(f"{group}: {mean:.2f} x {name} (min {min(ratios):.2f}); {totals}")


if __name__ == "__main__":
    typer.run(main)
