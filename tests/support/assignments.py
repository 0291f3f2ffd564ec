"""Submissions and assignments for tests."""

import os
import re
import shutil
from pathlib import Path

import psutil

from reference.sources import read_sources
from reference.spec import BUNDLED, load_spec

ROOT = Path(__file__).parents[2]
CONV2D = BUNDLED / "conv2d"

_SMALL_WORKLOAD = """
[workload]
secret_tests = 2
lenet = { batch = 8 }
tests.public = [
    { input = [2, 3, 20, 23], maps = 5, filter = [3, 3], padding = 1 },
    { input = [1, 4, 32, 32], maps = 4, filter = [3, 3], stride = [3, 2], dilation = [1, 2], pixels = true },
]
"""


def read_solution():
    """A correct submission."""
    return read_sources(load_spec("conv2d"), CONV2D / "solutions" / "direct")


def list_device_servers():
    """Searches this process's children, which may include zombies left by other tests."""
    processes = psutil.process_iter(["ppid", "cmdline"], ad_value=())
    return [
        process
        for process in processes
        if process.info["ppid"] == os.getpid() and "worker.backends.opencl.server" in process.info["cmdline"]
    ]


def write_submission(directory, sources):
    directory.mkdir()
    for name, content in sources.items():
        (directory / name).write_bytes(content)
    return directory


def write_small_assignment(parent):
    """conv2d with four tests, a batch of 8 and three samples."""
    directory = shutil.copytree(CONV2D, parent / "conv2d")
    for other in set((directory / "solutions").iterdir()) - {directory / "solutions" / "direct"}:
        shutil.rmtree(other)  # a new site grades each of them
    rules = (directory / "spec.toml").read_text().partition("[workload]")[0]
    rules = re.sub(r"(?m)^\[timing\]$", "[timing]\nbudget_s = 0\nmax_samples = 3", rules)
    (directory / "spec.toml").write_text(rules + _SMALL_WORKLOAD)
    return directory


def override_spec(spec, **sections):
    """The spec with some fields of its sections replaced: changed(spec, limits={"call_s": 2})."""
    return spec.model_copy(
        update={name: getattr(spec, name).model_copy(update=fields) for name, fields in sections.items()}
    )
