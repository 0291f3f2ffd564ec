"""The handlers of the OpenCL API.

A function without a handler returns CL_INVALID_OPERATION, and its name is reported to the student.
"""

from worker.backends.opencl.server.api import (
    buffers,
    contexts,
    events,
    image_commands,
    images,
    kernels,
    memory,
    platform,
    programs,
    samplers,
)

__all__ = [
    "buffers",
    "contexts",
    "events",
    "image_commands",
    "images",
    "kernels",
    "memory",
    "platform",
    "programs",
    "samplers",
]
