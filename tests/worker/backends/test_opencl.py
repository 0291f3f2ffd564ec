"""Complete programs get the same results from the client's libOpenCL as from the driver."""

import re
import shutil
import subprocess
import time
from pathlib import Path

import pytest

from worker.backends.opencl.server import api  # noqa: F401
from worker.backends.opencl.server.dispatch import HANDLERS
from worker.backends.opencl.server.exports import EXPORTS
from worker.backends.opencl.toolchain import build_toolchain
from worker.judge.backend import HostProgram
from worker.sandbox.process import CapturedOutput, supervise_processes

PROGRAMS_DIRECTORY = Path(__file__).parent / "programs"
CLINFO = shutil.which("clinfo")


def compile_program(name, output_directory, *flags):
    program = output_directory / name
    subprocess.run(
        ["g++", PROGRAMS_DIRECTORY / f"{name}.cpp", *flags, "-pthread", "-lOpenCL", "-o", program], check=True
    )
    return program


def run_through_server(execution_session, *command):
    """Run `command` with the client's libOpenCL. Return its output and the server's report."""
    execution_session.program = HostProgram(
        command, build_toolchain(execution_session.workspace.spec, execution_session.workspace.data_directory)
    )
    execution_session.output = CapturedOutput(1 << 20)
    with execution_session.start_host() as host:
        assert supervise_processes([host.process], time.monotonic() + 200)
        host.process.drain_output()
        print(execution_session.output)
        exit_code, report = host.process.get_exit_code(), execution_session.server.fetch_report()
    assert exit_code == 0, report.errors
    return str(execution_session.output), report


@pytest.fixture
def start_on_driver(driver_environment):
    """A function that starts a command directly on the driver and returns a function to get its output."""

    def start_command(*command):
        process = subprocess.Popen(command, env=driver_environment, stdout=subprocess.PIPE, text=True)
        return lambda: process.communicate()[0]

    return start_command


def assert_same_output(actual, expected, device):
    """Assert that the outputs are equal. The first line of each is the device name."""
    actual, expected = actual.splitlines(), expected.splitlines()
    assert actual[0].strip() == expected[0].strip() == device.name
    assert actual == [line for line in expected if not re.match(r"\d+ (errors?|warnings?) generated", line)]
    assert actual[-1] == "done"


@pytest.mark.any_device
def test_api_tour_matches_the_driver(execution_session, start_on_driver, tmp_path):
    program = compile_program("api_tour", tmp_path)
    get_expected = start_on_driver(program)
    actual, _ = run_through_server(execution_session, program)
    assert "FAILED" not in actual
    assert_same_output(actual, get_expected(), execution_session.device)


def test_nonportable_calls_are_accepted(execution_session, tmp_path):
    program = compile_program("api_tour", tmp_path, "-DNONPORTABLE")
    actual, report = run_through_server(execution_session, program)
    assert actual.splitlines()[1:] == ["nonportable: 9 1 1 1", "done"]
    assert report.errors == []


def test_errors_have_the_specifications_codes(execution_session, tmp_path):
    actual, report = run_through_server(execution_session, compile_program("api_tour", tmp_path, "-DERRORS"))
    assert [line for line in actual.splitlines() if line.startswith(("FAILED", "done"))] == ["done"]
    assert report.errors[-1].startswith(
        "clCreateFromGLBuffer returned CL_INVALID_OPERATION (the grader does not"
    )


@pytest.mark.any_device
def test_clblast_through_the_cpp_bindings_matches_the_driver(execution_session, start_on_driver, tmp_path):
    program = compile_program("clblast", tmp_path, "-lclblast")
    get_expected = start_on_driver(program)
    actual, _ = run_through_server(execution_session, program)
    assert re.findall(r"(?m)^\w+ status -?\d+", actual) == ["gemm status 0", *["convgemm status 0"] * 2]
    assert_same_output(actual, get_expected(), execution_session.device)


@pytest.mark.any_device
def test_clinfo_matches_the_driver_except_for_unsupported_features(execution_session, start_on_driver):
    def parse_properties(output):
        return dict(
            re.findall(r"(?m)^(?:\[.*\])? *(CL_(?:DEVICE|DRIVER|PLATFORM|KERNEL)_\w+) +(.*)$", output)
        )

    expected = parse_properties(start_on_driver(CLINFO, "--raw")())
    actual = parse_properties(run_through_server(execution_session, CLINFO, "--raw")[0])
    assert (
        actual["CL_DEVICE_NAME"].strip()
        == expected["CL_DEVICE_NAME"].strip()
        == execution_session.device.name
    )
    unsupported_pattern = (
        "EXTENSIONS|SVM|PIPE|PARTITION|BUILT_IN|EXECUTION_CAP|ON_DEVICE|DEVICE_ENQUEUE|_IL|SPIR|MEM_SIZE$"
    )
    unsupported_pattern += (
        "|MAX_MEM_ALLOC|C_FEATURES|HOST_TIMER|COMMAND_BUFFER|EXTERNAL|SEMAPHORE|LUID|_INTEL"
    )
    supported_properties = {
        name: value for name, value in expected.items() if not re.search(unsupported_pattern, name)
    }
    assert len(supported_properties) > 80
    assert {name: actual.get(name) for name in supported_properties} == supported_properties
    assert "SVM" not in actual["CL_DEVICE_SVM_CAPABILITIES"]


def test_every_supported_function_has_a_handler():
    unsupported_pattern = (
        "SVM|Pipe|UserEvent|GL|SubDevices|EXT$|KHR$|WithIL|Specialization|BuiltIn|NativeKernel|Timer"
    )
    unsupported_pattern += "|DefaultDevice|ExecInfo|SetCommandQueueProperty|ProgramReleaseCallback"
    assert set(HANDLERS) == {
        export.name for export in EXPORTS if not re.search(unsupported_pattern, export.name)
    }


def test_exports_have_the_signatures_in_the_headers():
    source = "#define CL_USE_DEPRECATED_OPENCL_1_0_APIS\n#include <CL/opencl.h>\n#include <CL/cl_egl.h>\n"
    text = subprocess.run(["cpp", "-P"], input=source, capture_output=True, text=True, check=True).stdout
    # Remove attributes and the parameter lists of callbacks.
    text = re.sub(r"__attribute__ *\(\(.*?\)\)|\([^()]*\)\s*\([^()]*\)", "", text)
    declared = {
        name: (
            0 if parameter_list == "void" else parameter_list.count(",") + 1,
            "errcode_ret" in parameter_list,
            return_type == "cl_int",
        )
        for return_type, name, parameter_list in re.findall(
            r"(\w+)[\s*]+(cl[A-Z]\w+)\s*\(([^;]*)\)\s*;", text
        )
    }
    actual = {
        export.name: (export.parameter_count, export.has_errcode, export.returns_status) for export in EXPORTS
    }
    assert actual == {name: declared[name] for name in actual}
