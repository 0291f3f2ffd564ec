"""Dispatching a raw request to its handler in `worker.backends.opencl.server.api`.

A handler has the name of its OpenCL function. Its annotations are read at run time, and determine how each
argument is decoded: a `CLObject` subclass requires a live handle of that class, `Uint32` is truncated to 32
bits, and `int` or `Pointer` keeps all 64. The three `register_*` decorators handle the trailing arguments
that each family of functions shares.
"""

import inspect
from collections.abc import Callable, Sequence
from typing import Annotated, Any

from worker.backends.opencl.server.driver import CLError, DeviceExecutionError, Status, require
from worker.backends.opencl.server.objects import CLObject, ContextObject, Event, Queue
from worker.backends.opencl.server.session import Session
from worker.backends.opencl.server.storage import DeviceMemoryLimitError
from worker.device.connection import ProtocolError, pack_words
from worker.device.span import Span

Uint32 = Annotated[int, "32 bits"]
Pointer = int
"""An address in the host program."""

type RawHandler = Callable[[Session, Sequence[int]], int]

HANDLERS: dict[str, RawHandler] = {}
_UINT32_MASK = 0xFFFF_FFFF


def _create_decoder(handler: Callable[..., Any]) -> Callable[[Session, Sequence[int]], list[Any]]:
    annotations = [parameter.annotation for parameter in inspect.signature(handler).parameters.values()][1:]

    def decode_arguments(session: Session, raw_arguments: Sequence[int]) -> list[Any]:
        return [
            word
            if annotation is int
            else word & _UINT32_MASK
            if annotation is Uint32
            else session.handles.get(annotation, word)
            for annotation, word in zip(annotations, raw_arguments, strict=False)
        ]

    return decode_arguments


def register_call[Handler: Callable[..., Any]](handler: Handler) -> Handler:
    """Register a handler that returns a new object or None. The client library sets `errcode_ret`."""
    decode_arguments = _create_decoder(handler)

    def handle_request(session: Session, arguments: Sequence[int]) -> int:
        created_object: CLObject | None = handler(session, *decode_arguments(session, arguments))
        return 0 if created_object is None else created_object.handle

    HANDLERS[handler.__name__] = handle_request
    return handler


def register_query[Handler: Callable[..., Any]](handler: Handler) -> Handler:
    """Register the handler of a clGet...Info function. The handler returns the result as bytes.

    The handler omits the trailing `param_value_size`, `param_value` and `param_value_size_ret`.
    """
    decode_arguments = _create_decoder(handler)

    def handle_request(session: Session, arguments: Sequence[int]) -> int:
        write_query_result(session, handler(session, *decode_arguments(session, arguments)), *arguments[-3:])
        return 0

    HANDLERS[handler.__name__] = handle_request
    return handler


def write_query_result(
    session: Session, result: bytes | None, capacity: int, value: Pointer, size_ret: Pointer
) -> None:
    if result is None:
        raise CLError(Status.INVALID_VALUE, "unknown param_name")
    require(
        not value or capacity >= len(result),
        Status.INVALID_VALUE,
        f"param_value_size is {capacity}, but the result has {len(result)} bytes",
    )
    session.connection.write_bytes(value, result)
    session.connection.write_bytes(size_ret, pack_words(len(result)))


def register_command[Handler: Callable[..., Any]](command_type: int) -> Callable[[Handler], Handler]:
    """Register the handler of a clEnqueue... function, whose first parameter is the queue.

    The handler omits `num_events_in_wait_list`, `event_wait_list` and `event`. It returns the command's
    `Span`, together with the host address if it maps memory. Commands run immediately and in submission
    order. That schedule is valid for any queues and wait lists, because user events are not supported.
    """

    def register_handler(handler: Handler) -> Handler:
        decode_arguments = _create_decoder(handler)

        def handle_request(session: Session, arguments: Sequence[int]) -> int:
            decoded_arguments = decode_arguments(session, arguments)
            queue: Queue = decoded_arguments[0]
            event_count, wait_list, event = arguments[len(decoded_arguments) :][:3]
            awaited_events = session.read_objects(
                Event, event_count & _UINT32_MASK, wait_list, Status.INVALID_EVENT_WAIT_LIST
            )
            queue.check_context(
                *awaited_events,
                *(argument for argument in decoded_arguments if isinstance(argument, ContextObject)),
            )
            result: Span | tuple[Span | None, int] | None = handler(session, *decoded_arguments)
            span, address = (result, 0) if result is None or isinstance(result, Span) else result
            write_event(session, queue, command_type, span, event)
            return address

        HANDLERS[handler.__name__] = handle_request
        return handler

    return register_handler


def write_event(session: Session, queue: Queue, command_type: int, span: Span | None, event: Pointer) -> None:
    if event:
        now_ns = session.driver.clock_ns
        new_event = session.handles.add(Event(queue, command_type, span or Span(now_ns, now_ns)))
        session.connection.write_bytes(event, pack_words(new_event.handle))


def serve_request(session: Session) -> None:
    """Serve one request. Raise `HostDisconnectedError` or `ProtocolError` if the connection must end."""
    try:
        export, arguments = session.connection.receive_request()
        try:
            if export.name not in HANDLERS:
                raise CLError(Status.INVALID_OPERATION, "the grader does not support this call")
            session.connection.send_reply(0, HANDLERS[export.name](session, arguments))
        except CLError as error:
            session.metrics.record_error(f"{export.name} returned {error}")
            session.metrics.out_of_memory |= isinstance(error, DeviceMemoryLimitError)
            if isinstance(error, DeviceExecutionError):
                session.metrics.execution_error = session.metrics.execution_error or str(error)
            session.connection.send_reply(error.code, 0)
    except ProtocolError:
        session.metrics.has_protocol_error = True
        raise
