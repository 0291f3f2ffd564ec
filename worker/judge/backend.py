"""The interface that the judge needs from a GPU programming API. worker/backends/ implements it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Protocol

from reference.result import FrozenModel
from reference.spec import Spec
from reference.workload import Case
from worker.judge.workspace import Workspace


class Device(FrozenModel):
    name: str
    kind: Literal["gpu", "cpu", "other"]
    key: str
    """Distinguishes this device from others of the same model on the machine."""
    driver: str
    compute_units: int
    clock_mhz: int
    float_lanes: int
    max_work_group: int
    local_memory_bytes: int


@dataclass(frozen=True)
class HostProgram:
    command: tuple[str | Path, ...]
    library_directory: Path
    """Contains the backend's client library, which forwards API calls to the device server."""


class Backend(Protocol):
    @property
    def api_name(self) -> str:
        """The name of the API in error messages, such as "OpenCL"."""

    def check_libraries(self) -> None:
        """Raise `SetupError` if a system library that submissions link is not installed."""

    def build_toolchain(self, spec: Spec, data_directory: Path) -> Path:
        """Return the cached directory of the headers, objects and client library for host programs."""

    def build_compile_command(self, toolchain: Path, source_name: str, output_name: str) -> list[str | Path]:
        """Return the command that compiles and links a host program in its working directory."""

    def build_server_command(self, control_fd: int) -> list[str]:
        """Return the command that starts a device server whose control socket is `control_fd`."""

    def prepare_server_environment(self, scratch_directory: Path) -> dict[str, str]:
        """Create the files that the server needs in `scratch_directory`, and return its environment."""

    def list_readable_paths(self) -> list[Path]:
        """Return the paths that the sandbox must let the server read."""

    def list_device_nodes(self) -> tuple[Path, ...]:
        """Return the device nodes that the sandbox must let the server read and write."""

    def diagnose_failure(
        self, workspace: Workspace, program: HostProgram, case: Case, device: Device
    ) -> list[str]:
        """Return one sentence for each likely cause of the wrong answer or crash of `program` on `case`."""
