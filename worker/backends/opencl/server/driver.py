"""Access to the OpenCL driver: one device, one context and one in-order queue.

pyopencl finds the device and owns the context, queue and events. The host program's calls go directly to the
C functions of pyopencl's loader, because the host must get exactly what it requested: pyopencl's wrappers add
build options, mistake source for SPIR-V and decode query results.
"""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import pyopencl as cl
from pyopencl import _cl

from worker.device.mapping import Bytes
from worker.device.span import Span

Status = cl.status_code
INVALID_PROPERTY = -64  # missing from pyopencl's list
_ERROR_NAMES = {code: f"CL_{name}" for name, code in vars(Status).items() if name.isupper()}
_ERROR_NAMES[INVALID_PROPERTY] = "CL_INVALID_PROPERTY"
_DEVICE_UUID = 0x106A  # cl_khr_device_uuid

_loader = ctypes.CDLL(_cl.__file__)


class CLError(Exception):
    """An OpenCL error `code` for the host program, with an optional `hint` for the student."""

    def __init__(self, code: int, hint: str = "") -> None:
        self.code, self.hint = code, hint

    def __str__(self) -> str:
        return _ERROR_NAMES.get(self.code, f"error {self.code}") + (f" ({self.hint})" if self.hint else "")


class DeviceExecutionError(CLError):
    """A command failed while running, which leaves the context unusable."""


class ServerError(Exception):
    """An operation that the server added has failed. The server exits, and the judge gives no verdict."""


def require(condition: object, code: int, hint: str = "") -> None:
    if not condition:
        raise CLError(code, hint)


class DriverHandle:
    """A handle to a driver object, which is released when its last Python reference is dropped."""

    def __init__(self, object_type: str, int_ptr: int) -> None:
        self._release_function, self.int_ptr = f"clRelease{object_type}", int_ptr

    def __del__(self) -> None:
        call_unchecked(self._release_function, self)


type Argument = (
    int | bytes | Bytes | DriverHandle | cl.Platform | cl.Device | cl.Context | cl.CommandQueue | None
)


def _convert_argument(argument: Argument) -> object:
    if argument is None or isinstance(argument, bytes):
        return argument
    if isinstance(argument, np.ndarray):
        return ctypes.c_uint64(argument.ctypes.data)
    return ctypes.c_uint64(argument if isinstance(argument, int) else argument.int_ptr)


def call_unchecked(name: str, *arguments: Argument) -> int:
    function = getattr(_loader, name)
    status: int = function(*map(_convert_argument, arguments))
    return status


def call_checked(name: str, *arguments: Argument) -> None:
    if status := call_unchecked(name, *arguments):
        raise CLError(status)


def try_create_object(object_type: str, name: str, *arguments: Argument) -> tuple[DriverHandle | None, int]:
    function = getattr(_loader, name)
    function.restype = ctypes.c_uint64
    status = ctypes.c_int32()
    pointer = function(*map(_convert_argument, arguments), ctypes.byref(status))
    return DriverHandle(object_type, pointer) if pointer else None, status.value


def create_object(object_type: str, name: str, *arguments: Argument) -> DriverHandle:
    driver_handle, status = try_create_object(object_type, name, *arguments)
    if status or driver_handle is None:
        raise CLError(status or Status.OUT_OF_RESOURCES)
    return driver_handle


def query_bytes(name: str, *arguments: Argument) -> bytes:
    """Call the clGet...Info function `name` and return its result.

    `arguments` omits the function's last three arguments.
    """
    size = ctypes.c_size_t()
    call_checked(name, *arguments, 0, None, ctypes.addressof(size))
    value = np.zeros(size.value, np.uint8)
    if size.value:
        call_checked(name, *arguments, size.value, value, None)
    return value.tobytes()


def query_int(name: str, *arguments: Argument) -> int:
    return int.from_bytes(query_bytes(name, *arguments), "little")


def query_text(name: str, *arguments: Argument) -> str:
    return query_bytes(name, *arguments).rstrip(b"\0").decode(errors="replace")


def list_devices() -> list[cl.Device]:
    """Return all devices in order of preference: discrete GPUs, integrated GPUs, then the others."""
    try:
        platforms = cl.get_platforms()
    except cl.LogicError:  # CL_PLATFORM_NOT_FOUND_KHR
        return []
    devices = [device for platform in platforms for device in platform.get_devices()]
    return sorted(devices, key=_compute_sort_key)


def _compute_sort_key(device: cl.Device) -> tuple[bool, bool, int]:
    """Compute units only break ties: an integrated Intel GPU reports more than most discrete GPUs."""
    return get_device_kind(device) != "gpu", bool(device.host_unified_memory), -device.max_compute_units


def get_model_name(device: cl.Device) -> str:
    """Return the device name that identifies a leaderboard.

    AMD's CL_DEVICE_NAME is the instruction set, such as gfx1100, which several cards share. It stays in the
    name, because the board name may be as vague as "AMD Radeon Graphics".
    """
    name = device.name.strip()
    board_name = device.board_name_amd.strip() if "cl_amd_device_attribute_query" in device.extensions else ""
    return f"{board_name} ({name})" if board_name else name


def get_device_kind(device: cl.Device) -> str:
    # Test for CPU first: Oclgrind reports every device type, and is not a GPU.
    return (
        "cpu" if device.type & cl.device_type.CPU else "gpu" if device.type & cl.device_type.GPU else "other"
    )


def describe_device(device: cl.Device) -> dict[str, object]:
    has_uuid = "cl_khr_device_uuid" in device.extensions
    fallback_key = f"{device.name.strip()} #{device.platform.get_devices().index(device)}"
    return {
        "name": get_model_name(device),
        "kind": get_device_kind(device),
        "key": query_bytes("clGetDeviceInfo", device, _DEVICE_UUID).hex() if has_uuid else fallback_key,
        "driver": f"{device.platform.name} {device.driver_version}",
        "compute_units": device.max_compute_units,
        "clock_mhz": device.max_clock_frequency,
        "float_lanes": device.native_vector_width_float,
        "max_work_group": device.max_work_group_size,
        "local_memory_bytes": device.local_mem_size,
    }


class Driver:
    def __init__(self, device: cl.Device) -> None:
        self.device = device
        self.context = cl.Context([device])
        self.queue = cl.CommandQueue(self.context, device, cl.command_queue_properties.PROFILING_ENABLE)
        self.is_pocl = device.platform.name == "Portable Computing Language"
        self.is_oclgrind = device.platform.name == "Oclgrind"
        self._has_execution_error = False
        self.enqueue_lead_in: Callable[[], None] | None = None
        self.clock_ns = 0
        """The device timestamp at which the last command ended."""

    def run_timed_command(self, name: str, *arguments: Argument) -> Span:
        """Call `run_command` for a command whose duration may count toward the student's device time."""
        if self.enqueue_lead_in:
            with self.report_as_server_error("Launching the lead-in kernel"):
                self.enqueue_lead_in()
        try:
            return self.run_command(name, *arguments)
        except DeviceExecutionError:
            self._has_execution_error = True
            raise

    @contextmanager
    def report_as_server_error(self, action: str) -> Iterator[None]:
        """Convert a `CLError` to `ServerError`, so that a failure of `action` cannot become a verdict.

        Use this for operations that the host program did not request. After one of the host's commands has
        failed, the context is unusable and causes every later error, so errors are then raised unchanged.
        """
        try:
            yield
        except CLError as error:
            if self._has_execution_error:
                raise
            raise ServerError(f"{action} failed with {error}.") from error

    def run_command(self, name: str, *arguments: Argument) -> Span:
        """Enqueue the command `name` and wait for it. `arguments` omits the queue and event arguments.

        Commands never overlap, so their durations can be summed, and none is pending when a host program
        ends.
        """
        handle = ctypes.c_uint64()
        call_checked(name, self.queue, *arguments, 0, None, ctypes.addressof(handle))
        event = cl.Event.from_int_ptr(handle.value, retain=False)
        try:
            event.wait()
            span = Span(event.profile.start, event.profile.end)
        except cl.Error as error:
            raise DeviceExecutionError(error.code) from error
        self.clock_ns = span.end_ns
        return span
