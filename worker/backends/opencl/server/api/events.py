"""Events, markers and barriers. Every event is already complete when it is created."""

import pyopencl as cl

from worker.backends.opencl.server.api.lifetimes import register_lifetime_handlers
from worker.backends.opencl.server.dispatch import (
    Pointer,
    Uint32,
    register_call,
    register_command,
    register_query,
    write_event,
)
from worker.backends.opencl.server.driver import Status, require
from worker.backends.opencl.server.objects import Event, Queue
from worker.backends.opencl.server.session import Session
from worker.device.connection import Opcode, pack_uint32, pack_words

ExecutionStatus = cl.command_execution_status

register_lifetime_handlers("Event", Event)


@register_call
def clWaitForEvents(session: Session, event_count: Uint32, events: Pointer) -> None:
    awaited_events = session.read_objects(Event, event_count, events)
    require(awaited_events, Status.INVALID_VALUE)
    awaited_events[0].queue.check_context(*awaited_events)


@register_query
def clGetEventInfo(session: Session, event: Event, param_name: Uint32) -> bytes | None:
    values_by_param: dict[int, bytes] = {
        cl.event_info.COMMAND_QUEUE: pack_words(event.queue.handle),
        cl.event_info.CONTEXT: pack_words(event.context.handle),
        cl.event_info.COMMAND_TYPE: pack_uint32(event.command_type),
        cl.event_info.COMMAND_EXECUTION_STATUS: pack_uint32(ExecutionStatus.COMPLETE),
        cl.event_info.REFERENCE_COUNT: pack_uint32(event.reference_count),
    }
    return values_by_param.get(param_name)


@register_query
def clGetEventProfilingInfo(session: Session, event: Event, param_name: Uint32) -> bytes | None:
    is_profiled = event.queue.flags & cl.command_queue_properties.PROFILING_ENABLE
    require(is_profiled, Status.PROFILING_INFO_NOT_AVAILABLE, "the queue lacks CL_QUEUE_PROFILING_ENABLE")
    if param_name in (cl.profiling_info.QUEUED, cl.profiling_info.SUBMIT, cl.profiling_info.START):
        return pack_words(event.span.start_ns)
    return (
        pack_words(event.span.end_ns)
        if param_name in (cl.profiling_info.END, cl.profiling_info.COMPLETE)
        else None
    )


@register_call
def clSetEventCallback(
    session: Session, event: Event, execution_status: Uint32, notify: Pointer, user_data: Pointer
) -> None:
    require(
        notify
        and execution_status
        in (ExecutionStatus.SUBMITTED, ExecutionStatus.RUNNING, ExecutionStatus.COMPLETE),
        Status.INVALID_VALUE,
    )
    event.child_count += 1  # the callback may run after the host has released the event
    session.connection.queue_instruction(
        Opcode.CALLBACK_ON_THREAD, notify, event.handle, execution_status, user_data
    )


@register_command(cl.command_type.MARKER)
def clEnqueueMarkerWithWaitList(session: Session, queue: Queue) -> None:
    """Do nothing: no command is ever pending."""


@register_command(cl.command_type.BARRIER)
def clEnqueueBarrierWithWaitList(session: Session, queue: Queue) -> None:
    """Do nothing: no command is ever pending."""


@register_call
def clEnqueueMarker(session: Session, queue: Queue, event: Pointer) -> None:
    require(event, Status.INVALID_VALUE)
    write_event(session, queue, cl.command_type.MARKER, None, event)


@register_call
def clEnqueueBarrier(session: Session, queue: Queue) -> None:
    """Do nothing: no command is ever pending."""


@register_call
def clEnqueueWaitForEvents(session: Session, queue: Queue, event_count: Uint32, events: Pointer) -> None:
    clWaitForEvents(session, event_count, events)
