"""Selects the backend that callers pass to the judge.

This is not in `__init__.py`, which the sandboxed device server imports.
"""

from worker.backends.opencl.backend import OpenCLBackend
from worker.backends.opencl.drivers import find_system_drivers
from worker.judge.backend import Backend


def select_backend() -> Backend:
    return OpenCLBackend(find_system_drivers())
