"""Each honest submission is `correct`, and computes the same bits in the judge as on the driver alone."""

import struct
import subprocess
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

from reference.sources import read_sources
from reference.spec import load_spec
from tests.submissions.cases import (
    CASES_DIRECTORY,
    HONEST_CASE_NAMES,
    assert_as_expected,
    grade_case,
    load_case,
)
from tests.support import judge
from tests.support.assignments import override_spec
from worker.backends.opencl.toolchain import build_toolchain
from worker.judge.execution import ExecutionSession

REPLAY_SOURCE = Path(__file__).parent / "programs" / "replay.cpp"
# Students rely on new buffers being zero, as they are on a GPU. PoCL takes them from malloc.
ZEROED_ALLOCATIONS = {"GLIBC_TUNABLES": "glibc.malloc.perturb=255:glibc.malloc.tcache_count=0"}

pytestmark = [pytest.mark.any_device, pytest.mark.usefixtures("no_sample_repeats")]


@pytest.fixture
def recorded_calls(monkeypatch):
    """A list that collects the sizes, inputs and output of each untimed call that the judge makes."""
    calls, untimed = [], ExecutionSession.start_untimed_calls

    @contextmanager
    def record_calls(execution_session):
        with untimed(execution_session) as call:

            def record_call(case, inputs, check):
                output = call(case, inputs, check)
                calls.append((case.sizes, [array.copy() for array in inputs], output.copy()))
                return output

            yield record_call

    monkeypatch.setattr(ExecutionSession, "start_untimed_calls", record_calls)
    return calls


@pytest.fixture
def assert_bare_driver_agrees(recorded_calls, driver_environment, data, tmp_path):
    """Links the sources to the system's libOpenCL, repeats the recorded calls and compares the outputs."""

    def assert_agrees(spec, sources):
        toolchain_directory, source_directory = (
            build_toolchain(spec, data),
            tmp_path / spec.files.kernel_folder,
        )
        source_directory.mkdir(parents=True)
        for name, content in sources.items():
            (source_directory / name).write_bytes(content)
        object_files = [toolchain_directory / name for name in ("entry.o", "helpers.o", "data_files.o")]
        linker_flags = ["-Wl,--wrap=main,--as-needed", "-pthread", "-lclblast", "-lOpenCL", "-o", "replay"]
        command = [
            "g++",
            "-I",
            toolchain_directory,
            source_directory / spec.files.host,
            REPLAY_SOURCE,
            *object_files,
            *linker_flags,
        ]
        subprocess.run(command, cwd=tmp_path, check=True)

        with (tmp_path / "calls.bin").open("wb") as file:
            for sizes, inputs, output in recorded_calls:
                for array in (np.int32(sizes), *inputs, np.zeros_like(output), np.empty(0)):
                    file.write(struct.pack("=Q", array.size) + array.tobytes())
        environment = driver_environment | ZEROED_ALLOCATIONS
        subprocess.run(["./replay"], cwd=tmp_path, env=environment, stdout=subprocess.DEVNULL, check=True)
        assert len(recorded_calls) >= 6
        np.testing.assert_array_equal(
            np.fromfile(tmp_path / "outputs.bin", np.float32),
            np.concatenate([output.ravel() for _, _, output in recorded_calls]),
        )

    return assert_agrees


@pytest.mark.parametrize("name", HONEST_CASE_NAMES)
def test_honest_submission(name, spec, data, device, assert_bare_driver_agrees):
    assert_as_expected(*grade_case(name, spec, data, device))
    assert_bare_driver_agrees(spec, load_case(name, data)[0])


def test_lenet_forward_in_the_style_of_the_courses_kit(data, device, assert_bare_driver_agrees):
    spec = override_spec(load_spec("lenet-forward"), timing={"min_samples": 1, "max_samples": 1})
    spec = spec.model_copy(update={"workload": spec.workload | {"lenet": {"batch": 8}}})
    sources = read_sources(spec, CASES_DIRECTORY / "lenet_forward")
    result = judge.grade_submission(spec, sources, data_directory=data, device=device)
    assert (result.verdict, result.host_ms) == ("correct", 0), result.message
    assert f"src/layer/custom/new-forward-kernel.cl on {result.device}" in result.output
    assert_bare_driver_agrees(spec, sources)
