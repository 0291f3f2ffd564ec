"""The checks that `kernelrank doctor` runs on an installation."""

import subprocess
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from cli.packages import JUDGE_DEPENDENCIES
from reference.errors import SetupError
from reference.installation import get_data_directory
from reference.spec import list_bundled_slugs, load_spec
from worker.backends.opencl.drivers import list_device_nodes
from worker.backends.opencl.toolchain import INSTALL_HINT, build_toolchain, get_compiler
from worker.errors import JudgeError
from worker.sandbox.support import select_sandbox

_NO_GPU_DRIVER_MESSAGE = (
    "This machine has an NVIDIA GPU but OpenCL does not show it. Install the driver's OpenCL library "
    "(Debian: nvidia-opencl-icd) and run `nvidia-modprobe -u -c 0`; in a container, set "
    "NVIDIA_DRIVER_CAPABILITIES=compute,utility."
)


class CheckResult(NamedTuple):
    state: str
    subject: str
    message: str


def _check_toolchain(data_directory: Path) -> Iterator[CheckResult]:
    for slug in list_bundled_slugs():
        build_toolchain(load_spec(slug), data_directory)
    output = subprocess.run([get_compiler(), "--version"], capture_output=True, text=True).stdout
    yield CheckResult("ok", "toolchain", output.partition("\n")[0])


def _check_sandbox(data_directory: Path) -> Iterator[CheckResult]:
    yield CheckResult("ok", "sandbox", f"{select_sandbox()} with seccomp")


def _check_devices(data_directory: Path) -> Iterator[CheckResult]:
    """List the devices that the device server can use inside the sandbox."""
    from worker.backends.selection import select_backend
    from worker.judge.execution import ExecutionSession
    from worker.judge.workspace import open_workspace

    spec = load_spec(list_bundled_slugs()[0])
    with (
        open_workspace(spec, {}, data_directory) as workspace,
        closing(ExecutionSession(workspace, select_backend(), "")) as session,
    ):
        devices = session.server.wait_for_device_list().devices
    for index, device in enumerate(devices):
        yield CheckResult(
            "ok", "device", f"{device.name} ({device.kind}, {device.driver})" + ", the default" * (index == 0)
        )
    if not devices:
        yield CheckResult("ERROR", "device", f"None is visible in the sandbox. {INSTALL_HINT}")
    if Path("/dev/nvidiactl") in list_device_nodes() and not any(device.kind == "gpu" for device in devices):
        yield CheckResult("ERROR", "device", _NO_GPU_DRIVER_MESSAGE)


def run_checks() -> Iterator[CheckResult]:
    data_directory = get_data_directory()
    yield CheckResult("ok", "data", str(data_directory))
    for dependency in JUDGE_DEPENDENCIES:
        if not dependency.is_installed():
            state = "ERROR" if dependency.is_required else "note"
            yield CheckResult(
                state,
                "package",
                f"Missing: {dependency.description} (Debian: {dependency.debian_package}). {INSTALL_HINT}",
            )
    for subject, check in (
        ("toolchain", _check_toolchain),
        ("sandbox", _check_sandbox),
        ("device", _check_devices),
    ):
        try:
            yield from check(data_directory)
        except (SetupError, JudgeError) as error:
            yield CheckResult("ERROR", subject, str(error))
