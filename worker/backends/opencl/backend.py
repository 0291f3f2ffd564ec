"""The OpenCL implementation of the judge's `Backend` protocol."""

from dataclasses import dataclass
from pathlib import Path

from reference.errors import SetupError
from reference.spec import Spec
from reference.workload import Case
from worker.backends.opencl.diagnosis import find_oclgrind_drivers, simulate_case
from worker.backends.opencl.drivers import Drivers, get_interpreter_path, list_device_nodes
from worker.backends.opencl.system import has_header
from worker.backends.opencl.toolchain import (
    CLIENT_LIBRARY,
    INSTALL_HINT,
    OBJECT_FILES,
    build_toolchain,
    get_compiler,
)
from worker.judge.backend import Device, HostProgram
from worker.judge.workspace import Workspace

_COMPILER_FLAGS = ("-std=gnu++17", "-O2", "-pthread", "-pipe", "-fmax-errors=20", "-fdiagnostics-color=never")
_LINKER_FLAGS = ("-Wl,--wrap=main,--as-needed", "-lclblast", "-ldl")


@dataclass(frozen=True)
class OpenCLBackend:
    drivers: Drivers
    api_name: str = "OpenCL"

    def check_libraries(self) -> None:
        """Nearly every submission links CLBlast, so its absence must not be reported as a compile error."""
        if not has_header("clblast.h"):
            raise SetupError(f"CLBlast is not installed. {INSTALL_HINT}")

    def build_toolchain(self, spec: Spec, data_directory: Path) -> Path:
        return build_toolchain(spec, data_directory)

    def build_compile_command(self, toolchain: Path, source_name: str, output_name: str) -> list[str | Path]:
        objects = [toolchain / name for name in (*OBJECT_FILES, CLIENT_LIBRARY)]
        flags = (*_COMPILER_FLAGS, "-I", str(toolchain))
        return [get_compiler(), *flags, source_name, *objects, *_LINKER_FLAGS, "-o", output_name]

    def build_server_command(self, control_fd: int) -> list[str]:
        interpreter = str(get_interpreter_path())
        return [interpreter, "-S", "-P", "-m", "worker.backends.opencl.server", str(control_fd)]

    def prepare_server_environment(self, scratch_directory: Path) -> dict[str, str]:
        return self.drivers.prepare_environment(scratch_directory)

    def list_readable_paths(self) -> list[Path]:
        return self.drivers.list_readable_paths()

    def list_device_nodes(self) -> tuple[Path, ...]:
        return list_device_nodes()

    def diagnose_failure(
        self, workspace: Workspace, program: HostProgram, case: Case, device: Device
    ) -> list[str]:
        drivers = find_oclgrind_drivers(device)
        if drivers is None or not workspace.spec.limits.diagnosis_s:
            return []
        return simulate_case(workspace, OpenCLBackend(drivers), program, case)
