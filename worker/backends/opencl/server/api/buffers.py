"""Buffers: creation, transfers, copies and fills. A command on zero bytes is valid and does nothing."""

from collections.abc import Callable
from functools import partial

import pyopencl as cl

from worker.backends.opencl.server.api.memory import check_no_properties, map_memory, read_triple
from worker.backends.opencl.server.dispatch import Pointer, Uint32, register_call, register_command
from worker.backends.opencl.server.driver import Status, create_object, require
from worker.backends.opencl.server.objects import Context, Queue
from worker.backends.opencl.server.session import Session
from worker.backends.opencl.server.storage import (
    KERNEL_ACCESS,
    Buffer,
    Flags,
    RectLayout,
    check_flags,
    inherit_flags,
)
from worker.device.connection import pack_words
from worker.device.span import Span

CommandType = cl.command_type
_CREATE_TYPE_REGION = 0x1220  # CL_BUFFER_CREATE_TYPE_REGION


@register_call
def clCreateBuffer(
    session: Session, context: Context, flags: int, size: int, host_pointer: Pointer
) -> Buffer:
    check_flags(flags, host_pointer)
    require(0 < size < 1 << 63, Status.INVALID_BUFFER_SIZE, "the size is zero or negative")
    storage = session.allocator.allocate_buffer(size, flags & KERNEL_ACCESS)
    buffer = session.handles.add(Buffer(context, session.allocator, flags, storage))
    if host_pointer:
        session.transfers.upload_buffer(buffer, 0, size, host_pointer)
    if flags & Flags.USE_HOST_PTR:
        storage.host_address, storage.is_host_copy_current = host_pointer, True
        if session.is_output(host_pointer, size):
            session.output_buffers.append(buffer)
    return buffer


@register_call
def clCreateBufferWithProperties(
    session: Session, context: Context, properties: Pointer, flags: int, size: int, host_pointer: Pointer
) -> Buffer:
    check_no_properties(session, properties)
    return clCreateBuffer(session, context, flags, size, host_pointer)


@register_call
def clCreateSubBuffer(
    session: Session, parent: Buffer, flags: int, create_type: Uint32, region: Pointer
) -> Buffer:
    require(parent.parent is None, Status.INVALID_MEM_OBJECT, "the parent is itself a sub-buffer")
    require(create_type == _CREATE_TYPE_REGION and region, Status.INVALID_VALUE)
    offset, size = session.connection.read_words(region, 2)
    require(size, Status.INVALID_BUFFER_SIZE)
    parent.check_range(offset, size)
    flags = inherit_flags(flags, parent)
    driver_handle = create_object(
        "MemObject",
        "clCreateSubBuffer",
        parent.driver_handle,
        flags & KERNEL_ACCESS,
        create_type,
        pack_words(offset, size),
    )
    return session.handles.add(
        Buffer(
            parent.context,
            session.allocator,
            flags,
            parent.storage,
            view=(parent, driver_handle, offset, size),
        )
    )


def _check_transfer(buffer: Buffer, offset: int, size: int, host_pointer: Pointer, is_read: bool) -> None:
    require(host_pointer, Status.INVALID_VALUE, "the host pointer is null")
    buffer.check_range(offset, size)
    buffer.check_host_access(is_read, not is_read)


@register_command(CommandType.READ_BUFFER)
def clEnqueueReadBuffer(
    session: Session,
    queue: Queue,
    buffer: Buffer,
    blocking: Uint32,
    offset: int,
    size: int,
    host_pointer: Pointer,
) -> Span | None:
    if host_pointer and not size:
        return None
    _check_transfer(buffer, offset, size, host_pointer, is_read=True)
    return session.transfers.download_buffer(buffer, offset, size, host_pointer)


@register_command(CommandType.WRITE_BUFFER)
def clEnqueueWriteBuffer(
    session: Session,
    queue: Queue,
    buffer: Buffer,
    blocking: Uint32,
    offset: int,
    size: int,
    host_pointer: Pointer,
) -> Span | None:
    if host_pointer and not size:
        return None
    _check_transfer(buffer, offset, size, host_pointer, is_read=False)
    return session.transfers.upload_buffer(buffer, offset, size, host_pointer)


def _create_rect_handler(name: str, is_read: bool) -> Callable[..., Span]:
    def transfer_rect(
        session: Session,
        queue: Queue,
        buffer: Buffer,
        blocking: Uint32,
        buffer_origin: Pointer,
        host_origin: Pointer,
        region: Pointer,
        row_pitch: int,
        slice_pitch: int,
        host_row_pitch: int,
        host_slice_pitch: int,
        host_pointer: Pointer,
    ) -> Span:
        buffer_origin_values, host_origin_values, sizes = (
            read_triple(session, address) for address in (buffer_origin, host_origin, region)
        )
        layout, host_layout = (
            RectLayout.create(sizes, row_pitch, slice_pitch),
            RectLayout.create(sizes, host_row_pitch, host_slice_pitch),
        )
        _check_transfer(
            buffer, layout.compute_offset(buffer_origin_values), layout.span_bytes, host_pointer, is_read
        )
        run_transfer = session.transfers.download_rect if is_read else session.transfers.upload_rect
        return run_transfer(
            buffer,
            buffer_origin_values,
            layout,
            host_pointer + host_layout.compute_offset(host_origin_values),
            host_layout,
        )

    transfer_rect.__name__ = name
    return transfer_rect


register_command(CommandType.READ_BUFFER_RECT)(_create_rect_handler("clEnqueueReadBufferRect", is_read=True))
register_command(CommandType.WRITE_BUFFER_RECT)(
    _create_rect_handler("clEnqueueWriteBufferRect", is_read=False)
)


@register_command(CommandType.COPY_BUFFER)
def clEnqueueCopyBuffer(
    session: Session,
    queue: Queue,
    source: Buffer,
    target: Buffer,
    source_offset: int,
    target_offset: int,
    size: int,
) -> Span | None:
    if not size:
        return None
    source_offset, target_offset = (
        source.check_range(source_offset, size),
        target.check_range(target_offset, size),
    )
    return session.transfers.run_device_command(
        "buffer copy", "clEnqueueCopyBuffer", source, target, source_offset, target_offset, size
    )


@register_command(CommandType.COPY_BUFFER_RECT)
def clEnqueueCopyBufferRect(
    session: Session,
    queue: Queue,
    source: Buffer,
    target: Buffer,
    source_origin: Pointer,
    target_origin: Pointer,
    region: Pointer,
    source_row_pitch: int,
    source_slice_pitch: int,
    target_row_pitch: int,
    target_slice_pitch: int,
) -> Span:
    source_origin_values, target_origin_values, sizes = (
        read_triple(session, address) for address in (source_origin, target_origin, region)
    )
    source_layout = RectLayout.create(sizes, source_row_pitch, source_slice_pitch)
    target_layout = RectLayout.create(sizes, target_row_pitch, target_slice_pitch)
    source.check_range(source_layout.compute_offset(source_origin_values), source_layout.span_bytes)
    target.check_range(target_layout.compute_offset(target_origin_values), target_layout.span_bytes)
    return session.transfers.copy_rect(
        source, source_origin_values, source_layout, target, target_origin_values, target_layout
    )


@register_command(CommandType.FILL_BUFFER)
def clEnqueueFillBuffer(
    session: Session,
    queue: Queue,
    buffer: Buffer,
    pattern: Pointer,
    pattern_size: int,
    offset: int,
    size: int,
) -> Span | None:
    valid = pattern and pattern_size.bit_count() == 1 and pattern_size <= 128
    require(valid and not offset % pattern_size and not size % pattern_size, Status.INVALID_VALUE)
    if not size:
        return None
    offset = buffer.check_range(offset, size)
    value = session.connection.read_bytes(pattern, pattern_size)
    return session.transfers.run_device_command(
        "buffer fill", "clEnqueueFillBuffer", None, buffer, value, pattern_size, offset, size
    )


@register_command(CommandType.MAP_BUFFER)
def clEnqueueMapBuffer(
    session: Session, queue: Queue, buffer: Buffer, blocking: Uint32, flags: int, offset: int, size: int
) -> tuple[Span | None, int]:
    buffer.check_range(offset, size)
    download = partial(session.transfers.download_buffer, buffer, offset, size)
    upload = partial(session.transfers.upload_buffer, buffer, offset, size, unmapping=True)
    return map_memory(session, buffer, flags, offset, download, upload)
