"""If an operation that the judge adds fails, the submission gets no verdict."""

import shutil

import pyopencl as cl
import pytest

from tests.submissions.cases import build_kit_sources
from tests.support import judge
from worker.backends.opencl.server import builds, driver
from worker.backends.opencl.server.driver import CLError, DeviceExecutionError, ServerError, Status
from worker.backends.opencl.server.storage import Allocator, DeviceMemoryLimitError
from worker.device.metrics import CallMetrics
from worker.errors import JudgeError

SOURCE = b"kernel void copy(global int *x) { x[0] = x[1]; }"


@pytest.fixture
def cpu_driver():
    return driver.Driver(
        next(device for device in driver.list_devices() if driver.get_device_kind(device) == "cpu")
    )


@pytest.fixture
def builder(cpu_driver, tmp_path):
    (tmp_path / "copy.cl").write_bytes(SOURCE)
    return builds.ProgramBuilder(cpu_driver, tmp_path / "copy.cl")


def fail_calls(monkeypatch, failing_name, error):
    original_call = driver.call_checked

    def call_or_fail(name, *arguments):
        if name == failing_name:
            raise error
        original_call(name, *arguments)

    monkeypatch.setattr(driver, "call_checked", call_or_fail)


def test_driver_gets_exactly_the_hosts_source(builder):
    source = b"#define A\n" + SOURCE
    program = builder.build_program(source, b"", CallMetrics()).get_executable()
    assert driver.query_text("clGetProgramInfo", program, cl.program_info.SOURCE) == source.decode()


def test_build_that_the_added_option_breaks_is_repeated_without_it(cpu_driver, builder, monkeypatch):
    monkeypatch.setattr(builds, "_ARGUMENT_INFO_OPTION", b"-Dcopy=1 ")
    source = b"kernel void copy(global int *x, local int *t, constant int *c, char n, float8 v) {}"
    program = builder.build_program(source, b"-w", metrics := CallMetrics()).get_executable()
    assert metrics.build_log is None
    assert (
        driver.query_text("clGetProgramBuildInfo", program, cpu_driver.device, cl.program_build_info.OPTIONS)
        == "-w"
    )
    kinds = [kind.name for kind in builder.classifier.list_parameters(program, b"copy")]
    assert kinds == ["BUFFER", "LOCAL", "BUFFER", "VALUE", "VALUE"]


def test_parameter_that_may_be_a_value_or_a_handle_is_a_server_error(builder, monkeypatch):
    monkeypatch.setattr(builds, "_ARGUMENT_INFO_OPTION", b"-Dcopy=1 ")
    program = builder.build_program(
        b"kernel void copy(read_only image2d_t image) {}", b"-w", CallMetrics()
    ).get_executable()
    with pytest.raises(ServerError, match="kind of parameter 0 is unknown"):
        builder.classifier.list_parameters(program, b"copy")


def test_failure_to_zero_a_buffer_is_a_server_error(cpu_driver, monkeypatch):
    fail_calls(monkeypatch, "clEnqueueFillBuffer", CLError(Status.MEM_OBJECT_ALLOCATION_FAILURE))
    with pytest.raises(ServerError, match="Zeroing 64 bytes within device_memory_mb=1 failed"):
        Allocator(cpu_driver, 1 << 20).allocate_buffer(64)


def test_failure_after_the_hosts_execution_error_is_not_a_server_error(cpu_driver, monkeypatch):
    fail_calls(monkeypatch, "clEnqueueFillBuffer", DeviceExecutionError(Status.OUT_OF_RESOURCES))
    with pytest.raises(DeviceExecutionError):
        cpu_driver.run_timed_command("clEnqueueFillBuffer")
    with pytest.raises(DeviceExecutionError):
        Allocator(cpu_driver, 1 << 20).allocate_buffer(64)


def test_failure_of_the_lead_in_kernel_is_a_server_error(cpu_driver):
    cpu_driver.enqueue_lead_in = lambda: driver.require(False, Status.OUT_OF_RESOURCES)
    with pytest.raises(ServerError, match="lead-in"):
        cpu_driver.run_timed_command("clEnqueueMarkerWithWaitList")


def test_servers_temporary_buffers_do_not_count_against_the_hosts_limit(cpu_driver):
    allocator = Allocator(cpu_driver, 1 << 20)
    allocator.allocate_buffer(1 << 20)
    with allocator.allocate_temporary(1 << 20) as temporary_buffer:
        assert temporary_buffer.int_ptr
    with pytest.raises(DeviceMemoryLimitError):
        allocator.allocate_buffer(1)


def test_compiler_that_cannot_write_its_files_gives_no_compile_error(spec, data):
    def break_driver_cache(stage):
        for cache in data.glob("scratch/*/*/.cache/pocl") if stage.test_index == 1 else ():
            shutil.rmtree(cache)
            cache.touch()

    host_source = """#include <string>
    void run(Job &job) {
        job.build(("-D MAPS=" + std::to_string(job.M)).c_str());
        job.convolve_on_device();
    }"""
    with pytest.raises(JudgeError, match="Compiling a trivial kernel failed"):
        judge.grade_submission(
            spec,
            build_kit_sources(host_source),
            data_directory=data,
            device="cpu",
            progress=break_driver_cache,
        )
