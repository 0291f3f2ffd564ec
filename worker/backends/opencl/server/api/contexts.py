"""Contexts and command queues. All of them map to the server's single context and single queue."""

import pyopencl as cl

from worker.backends.opencl.server.api.lifetimes import register_lifetime_handlers
from worker.backends.opencl.server.api.platform import matches_device_type
from worker.backends.opencl.server.dispatch import Pointer, Uint32, register_call, register_query
from worker.backends.opencl.server.driver import INVALID_PROPERTY, Status, require
from worker.backends.opencl.server.objects import Context, Device, Queue
from worker.backends.opencl.server.session import Session
from worker.device.connection import pack_uint32, pack_words

_INTEROP_USER_SYNC = 0x1085
_QUEUE_SIZE, _QUEUE_DEVICE_DEFAULT = 0x1094, 0x1095
QueueFlags = cl.command_queue_properties

register_lifetime_handlers("Context", Context)
register_lifetime_handlers("CommandQueue", Queue)


def _create_context(session: Session, properties: Pointer, notify: Pointer, user_data: Pointer) -> Context:
    require(notify or not user_data, Status.INVALID_VALUE)
    property_list = session.read_properties(
        properties, {cl.context_properties.PLATFORM, _INTEROP_USER_SYNC}, INVALID_PROPERTY
    )
    platform = dict(zip(property_list[::2], property_list[1::2], strict=False)).get(
        cl.context_properties.PLATFORM
    )
    require(platform in (None, session.platform.handle), Status.INVALID_PLATFORM)
    return session.handles.add(Context(property_list))


@register_call
def clCreateContext(
    session: Session,
    properties: Pointer,
    device_count: Uint32,
    devices: Pointer,
    notify: Pointer,
    user_data: Pointer,
) -> Context:
    require(session.read_objects(Device, device_count, devices), Status.INVALID_VALUE)
    return _create_context(session, properties, notify, user_data)


@register_call
def clCreateContextFromType(
    session: Session, properties: Pointer, device_type: int, notify: Pointer, user_data: Pointer
) -> Context:
    require(matches_device_type(session, device_type), Status.DEVICE_NOT_FOUND)
    return _create_context(session, properties, notify, user_data)


@register_query
def clGetContextInfo(session: Session, context: Context, param_name: Uint32) -> bytes | None:
    values_by_param: dict[int, bytes] = {
        cl.context_info.REFERENCE_COUNT: pack_uint32(context.reference_count),
        cl.context_info.NUM_DEVICES: pack_uint32(1),
        cl.context_info.DEVICES: pack_words(session.device.handle),
        cl.context_info.PROPERTIES: pack_words(*context.properties),
    }
    return values_by_param.get(param_name)


def _create_queue(session: Session, context: Context, flags: int, properties: list[int]) -> Queue:
    is_device_queue = flags & (QueueFlags.ON_DEVICE | QueueFlags.ON_DEVICE_DEFAULT)
    require(
        not is_device_queue, Status.INVALID_QUEUE_PROPERTIES, "the grader does not support device-side queues"
    )
    require(
        not flags & ~(QueueFlags.OUT_OF_ORDER_EXEC_MODE_ENABLE | QueueFlags.PROFILING_ENABLE),
        Status.INVALID_VALUE,
    )
    return session.handles.add(Queue(context, flags, properties))


@register_call
def clCreateCommandQueue(session: Session, context: Context, device: Device, flags: int) -> Queue:
    return _create_queue(session, context, flags, [])


@register_call
def clCreateCommandQueueWithProperties(
    session: Session, context: Context, device: Device, properties: Pointer
) -> Queue:
    property_list = session.read_properties(
        properties, {cl.command_queue_info.PROPERTIES}, Status.INVALID_VALUE
    )
    return _create_queue(session, context, property_list[1] if len(property_list) > 1 else 0, property_list)


@register_query
def clGetCommandQueueInfo(session: Session, queue: Queue, param_name: Uint32) -> bytes | None:
    require(param_name != _QUEUE_SIZE, Status.INVALID_COMMAND_QUEUE)
    values_by_param: dict[int, bytes] = {
        cl.command_queue_info.CONTEXT: pack_words(queue.context.handle),
        cl.command_queue_info.DEVICE: pack_words(session.device.handle),
        cl.command_queue_info.REFERENCE_COUNT: pack_uint32(queue.reference_count),
        cl.command_queue_info.PROPERTIES: pack_words(queue.flags),
        cl.command_queue_info.PROPERTIES_ARRAY: pack_words(*queue.properties),
        _QUEUE_DEVICE_DEFAULT: pack_words(0),
    }
    return values_by_param.get(param_name)


@register_call
def clFlush(session: Session, queue: Queue) -> None:
    """Do nothing: every command completes before its call returns."""


@register_call
def clFinish(session: Session, queue: Queue) -> None:
    """Do nothing: every command completes before its call returns."""
