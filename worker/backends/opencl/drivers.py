"""Finds the OpenCL drivers, and lists the files that the sandboxed device server must be able to read."""

import functools
import importlib.util
import os
import sys
import sysconfig
from dataclasses import dataclass, field
from pathlib import Path

import reference
import worker

_NVIDIA_LIBRARY = "libnvidia-opencl.so.1"
_SERVER_PACKAGES = ("numpy", "pyopencl", "pytools", "platformdirs", "siphash24", "typing_extensions")
_DEVICE_NODE_PATTERNS = ("nvidia*", "dri", "kfd", "dxg")
_DRIVER_FILES = ("/sys", "/etc/OpenCL", "/opt/rocm", "/opt/amdgpu")
_PROC_FILES = ("self", "cpuinfo", "meminfo", "driver", "sys", "devices", "modules")
_INHERITED_VARIABLES = (
    "LD_LIBRARY_PATH",
    "CUDA_VISIBLE_DEVICES",
    "ROCR_VISIBLE_DEVICES",
    "POCL_MAX_PTHREAD_COUNT",
)


@dataclass(frozen=True)
class Drivers:
    libraries: tuple[str, ...]
    environment: dict[str, str] = field(default_factory=dict)

    def list_readable_paths(self) -> list[Path]:
        directories = [Path(library).parent for library in self.libraries if library.startswith("/")]
        return [
            *directories,
            *map(Path, _DRIVER_FILES),
            *(Path("/proc", name) for name in _PROC_FILES),
            *_list_python_paths(),
        ]

    def prepare_environment(self, scratch_directory: Path) -> dict[str, str]:
        """Register the drivers in `scratch_directory`, and return the server's environment.

        Every driver cache stays in that directory.
        """
        vendors_directory = scratch_directory / "vendors"
        vendors_directory.mkdir()
        for index, library in enumerate(self.libraries):
            (vendors_directory / f"{index}.icd").write_text(library + "\n")
        # PYTHONPATH contains only readable packages, so an optional import of any other fails as not found.
        packages_directory = scratch_directory / "packages"
        packages_directory.mkdir()
        for path in (*_list_package_paths(), Path(worker.__file__).parent, Path(reference.__file__).parent):
            (packages_directory / path.name).symlink_to(path)
        return {
            "PATH": "/usr/bin:/bin",
            "PYTHONPATH": str(packages_directory),
            "OCL_ICD_VENDORS": str(vendors_directory),
            "PYOPENCL_NO_CACHE": "1",
            "OPENBLAS_NUM_THREADS": "1",
            **{name: os.environ[name] for name in _INHERITED_VARIABLES if name in os.environ},
            **self.environment,
        }


def find_system_drivers() -> Drivers:
    """Return the registered drivers and NVIDIA's, which many containers have without its ICD file.

    The ICD loader skips a library that does not exist.
    """
    vendors_directory = Path(os.environ.get("OCL_ICD_VENDORS") or "/etc/OpenCL/vendors")
    libraries = [icd.read_text().strip() for icd in sorted(vendors_directory.glob("*.icd"))]
    if not any("nvidia-opencl" in library for library in libraries):
        libraries.append(_NVIDIA_LIBRARY)
    return Drivers(tuple(library for library in libraries if "oclgrind" not in library))


def find_oclgrind_library() -> Path | None:
    paths = (
        Path("/usr", directory, "liboclgrind-rt-icd.so")
        for directory in ("lib/oclgrind", "lib", "lib64", "local/lib")
    )
    return next(filter(Path.exists, paths), None)


def list_device_nodes() -> tuple[Path, ...]:
    return tuple(node for pattern in _DEVICE_NODE_PATTERNS for node in Path("/dev").glob(pattern))


def get_interpreter_path() -> Path:
    """Return the path of the real interpreter, outside any virtual environment."""
    return Path(sys.executable).resolve()


@functools.cache
def _list_package_paths() -> list[Path]:
    """Return the packages that the server imports, with their bundled shared objects and metadata."""
    paths = []
    for spec in filter(None, map(importlib.util.find_spec, _SERVER_PACKAGES)):
        origin = Path(spec.origin or "")
        module = origin.parent if origin.name == "__init__.py" else origin
        paths += [module, *module.parent.glob(f"{spec.name}[.-]*")]
    return list(dict.fromkeys(paths))


def _list_python_paths() -> list[Path]:
    """Return the standard library and the server's imports. They are listed singly to exclude assignments."""
    worker_root, reference_root = Path(worker.__file__).parent, Path(reference.__file__).parent
    files = [
        get_interpreter_path(),
        Path(sysconfig.get_path("stdlib")),
        *Path(sys.base_prefix).glob("lib/*.so*"),
    ]
    files += [worker_root / package / "__init__.py" for package in ("", "backends", "backends/opencl")]
    files += [
        worker_root / "device",
        worker_root / "backends/opencl/server",
        reference_root / "__init__.py",
        reference_root / "arrays.py",
    ]
    return files + _list_package_paths()
