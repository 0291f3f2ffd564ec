"""The system packages that the judge needs, and installing those that are missing."""

import ctypes.util
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from reference.errors import SetupError
from worker.backends.opencl.system import find_compiler, has_header


class SystemDependency(NamedTuple):
    description: str
    debian_package: str
    is_installed: Callable[[], object]
    is_required: bool = True


def _create_program_check(*names: str) -> Callable[[], bool]:
    return lambda: any(map(shutil.which, names))


def _has_device() -> bool:
    """Probe for an OpenCL device in a subprocess, without the sandbox, which may not be installed yet."""
    from worker.backends.opencl.drivers import find_system_drivers

    with tempfile.TemporaryDirectory() as temporary_directory:
        environment = find_system_drivers().prepare_environment(Path(temporary_directory)) | {
            "HOME": temporary_directory
        }
        probe_script = "from worker.backends.opencl.server import driver; exit(not driver.list_devices())"
        return not subprocess.run(
            [sys.executable, "-c", probe_script], env=environment, capture_output=True
        ).returncode


def _has_sandbox() -> bool:
    from worker.sandbox.support import get_landlock_error

    return get_landlock_error() is None or bool(shutil.which("bwrap"))


def _has_oclgrind() -> bool:
    from worker.backends.opencl.drivers import find_oclgrind_library

    return find_oclgrind_library() is not None


def find_postgres_directory() -> Path | None:
    """Return the directory of PostgreSQL's server programs, which Debian and Ubuntu omit from PATH."""
    initdb_path = shutil.which("initdb") or max(
        Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None
    )
    return Path(initdb_path).resolve().parent if initdb_path else None


JUDGE_DEPENDENCIES = [
    SystemDependency("a C++ compiler", "g++", find_compiler),
    SystemDependency("the OpenCL headers", "opencl-c-headers", partial(has_header, "CL/cl.h")),
    SystemDependency("the OpenCL C++ headers", "opencl-clhpp-headers", partial(has_header, "CL/opencl.hpp")),
    SystemDependency("CLBlast", "libclblast-dev", partial(has_header, "clblast.h")),
    SystemDependency("libseccomp", "libseccomp2", lambda: ctypes.util.find_library("seccomp")),
    SystemDependency("an OpenCL device, such as PoCL", "pocl-opencl-icd", _has_device),
    SystemDependency("bubblewrap, because Landlock is unavailable", "bubblewrap", _has_sandbox),
    SystemDependency("Oclgrind", "oclgrind", _has_oclgrind, is_required=False),
]
GPU_TEST_DEPENDENCIES = [
    SystemDependency(
        "the ICD loader's link library",
        "ocl-icd-opencl-dev",
        lambda: any(Path("/usr/lib").glob("*/libOpenCL.so")),
    ),
    SystemDependency("clinfo", "clinfo", _create_program_check("clinfo")),
]
TEST_DEPENDENCIES = [
    *GPU_TEST_DEPENDENCIES,
    SystemDependency("PoCL", "pocl-opencl-icd", lambda: ctypes.util.find_library("pocl")),
    SystemDependency("bubblewrap", "bubblewrap", _create_program_check("bwrap")),
    SystemDependency("git", "git", _create_program_check("git")),
    SystemDependency("Chromium", "chromium", _create_program_check("chromium", "chromium-browser")),
    SystemDependency("unzip", "unzip", _create_program_check("unzip")),
    SystemDependency("OpenSSL", "openssl", _create_program_check("openssl")),
    SystemDependency("PostgreSQL", "postgresql", find_postgres_directory),
    SystemDependency("Redis", "redis-server", _create_program_check("redis-server")),
]


def install_missing_packages(dependencies: list[SystemDependency]) -> list[str]:
    """Return the names of the packages installed. Raise `SetupError` if a required one cannot be."""
    if sys.platform != "linux":
        raise SetupError("The judge runs on Linux only.")
    missing = [dependency for dependency in dependencies if not dependency.is_installed()]
    packages = list(dict.fromkeys(dependency.debian_package for dependency in missing))
    if not missing or _apt_install(packages):
        return packages
    names = "; ".join(
        f"{dependency.description} (Debian: {dependency.debian_package})" for dependency in missing
    )
    if any(dependency.is_required for dependency in missing):
        raise SetupError(f"Install these with your system's package manager, then try again: {names}.")
    print(f"Optional, and not installed: {names}.", file=sys.stderr)
    return []


def _apt_install(packages: list[str]) -> bool:
    sudo = [] if os.geteuid() == 0 else ["sudo"]
    if not all(map(shutil.which, [*sudo, "apt-get"])):
        return False
    apt = [*sudo, "env", "DEBIAN_FRONTEND=noninteractive", "apt-get"]
    subprocess.run([*apt, "update"], check=False)  # one unreachable mirror must not stop the installation
    return not subprocess.run(
        [*apt, "install", "-y", "--no-install-recommends", *packages], check=False
    ).returncode
