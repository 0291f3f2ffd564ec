import subprocess
from contextlib import closing

import psutil
import pyopencl  # noqa: F401  (`driver_environment` uses its ICD loader)
import pytest

from tests.support import judge
from tests.support.assignments import override_spec
from worker.backends.opencl.drivers import Drivers, find_system_drivers
from worker.backends.selection import select_backend
from worker.judge import timing
from worker.judge.execution import ExecutionSession
from worker.judge.workspace import open_workspace


@pytest.fixture
def execution_session(spec, data, device):
    """A session with a running device server and no host program."""
    with (
        open_workspace(
            override_spec(spec, limits={"device_memory_mb": 256, "host_memory_mb": 512}), {}, data
        ) as workspace,
        closing(ExecutionSession(workspace, select_backend(), device)) as session,
    ):
        session.device = session.server.wait_for_device()
        yield session


@pytest.fixture
def no_sample_repeats(monkeypatch):
    """Do not repeat disturbed samples. Concurrent tests disturb timing, and no verdict depends on it."""
    monkeypatch.setattr(timing, "_MAX_REPEATS", 0)


@pytest.fixture(scope="session")
def driver_environment(spec, data, device, tmp_path_factory):
    """The environment in which a program uses the driver of the device under test directly, and no other."""
    platform_and_version = judge.find_devices(spec, data, device)[0].driver
    # Use pyopencl's ICD loader, as the server does. The system's loader may ignore OCL_ICD_VENDORS.
    (loader,) = {mapping.path for mapping in psutil.Process().memory_maps() if "/libOpenCL" in mapping.path}
    for library in find_system_drivers().libraries:
        directory = tmp_path_factory.mktemp("driver")
        (directory / "libOpenCL.so.1").symlink_to(loader)
        environment = Drivers((library,)).prepare_environment(directory) | {"HOME": str(directory)}
        environment["LD_LIBRARY_PATH"] = f"{directory}:{environment.get('LD_LIBRARY_PATH', directory)}"
        listing = subprocess.run(["clinfo", "--list"], env=environment, capture_output=True, text=True).stdout
        platform = listing.partition("\n")[0].partition(": ")[2]
        if platform and platform_and_version.startswith(platform):
            return environment
    pytest.fail(f"No driver has the platform of {platform_and_version}.")
