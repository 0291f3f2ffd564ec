"""Queries of the single platform and its single device, with unsupported features removed."""

import re

import pyopencl as cl

from worker.backends.opencl.server.dispatch import Pointer, Uint32, register_call, register_query
from worker.backends.opencl.server.driver import Status, query_bytes, require
from worker.backends.opencl.server.objects import Device, Platform
from worker.backends.opencl.server.session import Session
from worker.device.connection import pack_uint32, pack_words

Info = cl.device_info

# Extensions and language features that need host calls which the server does not have.
_UNSUPPORTED_FEATURE_PATTERN = re.compile(
    rb"gl_|d3d|dx9|va_api|spir|il_program|command_buffer|semaphore|external_mem|svm|shared_memory|pipes"
    rb"|device_enqueue|fission|content_size|create_buffer|create_command_queue|terminate_context"
    rb"|suggested_local|priority_hints|throttle_hints|mipmap|copy_opts"
)
_NAME_VERSION_BYTES = 68
_EXTENSION_LISTS = (Info.EXTENSIONS, cl.platform_info.EXTENSIONS)
_VERSIONED_LISTS = (
    Info.EXTENSIONS_WITH_VERSION,
    Info.OPENCL_C_FEATURES,
    cl.platform_info.EXTENSIONS_WITH_VERSION,
)
_ZEROED_PARAMS = {
    *(Info.SVM_CAPABILITIES, Info.DEVICE_ENQUEUE_CAPABILITIES, Info.PARENT_DEVICE),
    *(Info.PIPE_SUPPORT, Info.MAX_PIPE_ARGS, Info.PIPE_MAX_ACTIVE_RESERVATIONS, Info.PIPE_MAX_PACKET_SIZE),
    *(Info.QUEUE_ON_DEVICE_PROPERTIES, Info.QUEUE_ON_DEVICE_MAX_SIZE, Info.QUEUE_ON_DEVICE_PREFERRED_SIZE),
    *(Info.MAX_ON_DEVICE_QUEUES, Info.MAX_ON_DEVICE_EVENTS, cl.platform_info.HOST_TIMER_RESOLUTION),
    *(Info.PARTITION_MAX_SUB_DEVICES, Info.PARTITION_AFFINITY_DOMAIN),
}
_REPLACED_VALUES: dict[int, bytes] = {
    Info.EXECUTION_CAPABILITIES: pack_words(cl.device_exec_capabilities.KERNEL),
    Info.PARTITION_PROPERTIES: pack_words(0),
    Info.BUILT_IN_KERNELS: b"\0",
    Info.BUILT_IN_KERNELS_WITH_VERSION: b"",
    Info.IL_VERSION: b"\0",
    Info.ILS_WITH_VERSION: b"",
}


def _hide_unsupported_features(param_name: int, driver_value: bytes) -> bytes:
    if param_name in _EXTENSION_LISTS:
        return (
            b" ".join(
                item
                for item in driver_value.rstrip(b"\0").split()
                if not _UNSUPPORTED_FEATURE_PATTERN.search(item)
            )
            + b"\0"
        )
    if param_name in _VERSIONED_LISTS:
        items = (
            driver_value[offset : offset + _NAME_VERSION_BYTES]
            for offset in range(0, len(driver_value), _NAME_VERSION_BYTES)
        )
        return b"".join(item for item in items if not _UNSUPPORTED_FEATURE_PATTERN.search(item))
    return (
        bytes(len(driver_value))
        if param_name in _ZEROED_PARAMS
        else _REPLACED_VALUES.get(param_name, driver_value)
    )


def _check_platform(session: Session, platform: int) -> None:
    require(platform in (0, session.platform.handle), Status.INVALID_PLATFORM)


def _write_single_handle(
    session: Session, handle: int, capacity: int, handles: Pointer, count_ret: Pointer
) -> None:
    require(capacity if handles else count_ret, Status.INVALID_VALUE)
    session.connection.write_bytes(handles, pack_words(handle))
    session.connection.write_bytes(count_ret, pack_uint32(1))


def matches_device_type(session: Session, device_type: int) -> bool:
    """Return True if the device matches the `device_type` mask.

    Every device matches CL_DEVICE_TYPE_GPU, so that GPU code can be graded on a machine with only a CPU.
    """
    require(device_type & 0x1F, Status.INVALID_DEVICE_TYPE)
    return bool(device_type & (session.driver.device.type | cl.device_type.GPU | cl.device_type.DEFAULT))


@register_call
def clGetPlatformIDs(session: Session, capacity: Uint32, platforms: Pointer, count_ret: Pointer) -> None:
    _write_single_handle(session, session.platform.handle, capacity, platforms, count_ret)


@register_query
def clGetPlatformInfo(session: Session, platform: int, param_name: Uint32) -> bytes:
    _check_platform(session, platform)
    return _hide_unsupported_features(
        param_name, query_bytes("clGetPlatformInfo", session.driver.device.platform, param_name)
    )


@register_call
def clGetDeviceIDs(
    session: Session, platform: int, device_type: int, capacity: Uint32, devices: Pointer, count_ret: Pointer
) -> None:
    _check_platform(session, platform)
    session.connection.write_bytes(count_ret, pack_uint32(0))
    require(matches_device_type(session, device_type), Status.DEVICE_NOT_FOUND)
    _write_single_handle(session, session.device.handle, capacity, devices, count_ret)


@register_query
def clGetDeviceInfo(session: Session, device: Device, param_name: Uint32) -> bytes:
    if param_name == Info.PLATFORM:
        return pack_words(session.platform.handle)
    driver_value = query_bytes("clGetDeviceInfo", session.driver.device, param_name)
    if param_name in (Info.GLOBAL_MEM_SIZE, Info.MAX_MEM_ALLOC_SIZE):
        return pack_words(min(int.from_bytes(driver_value, "little"), session.allocator.limit_bytes))
    return _hide_unsupported_features(param_name, driver_value)


@register_call
def clRetainDevice(session: Session, device: Device) -> None:
    """Do nothing: a root device has no reference count."""


@register_call
def clReleaseDevice(session: Session, device: Device) -> None:
    """Do nothing: a root device has no reference count."""


@register_call
def clUnloadCompiler(session: Session) -> None:
    """Do nothing: the call is only a hint."""


@register_call
def clUnloadPlatformCompiler(session: Session, platform: Platform) -> None:
    """Do nothing: the call is only a hint."""


@register_call
def clGetExtensionFunctionAddress(session: Session, function_name: Pointer) -> None:
    """Return null: no extension functions are supported."""


@register_call
def clGetExtensionFunctionAddressForPlatform(session: Session, platform: int, function_name: Pointer) -> None:
    """Return null: no extension functions are supported."""
