"""Enqueued commands on images: transfers, maps, copies and fills."""

import math
from collections.abc import Callable
from functools import partial

import pyopencl as cl

from worker.backends.opencl.server.api.images import create_host_layout, get_pitches
from worker.backends.opencl.server.api.memory import map_memory, read_triple
from worker.backends.opencl.server.dispatch import (
    Pointer,
    Uint32,
    register_command,
)
from worker.backends.opencl.server.driver import Status, require
from worker.backends.opencl.server.objects import Queue
from worker.backends.opencl.server.session import Session
from worker.backends.opencl.server.storage import (
    Buffer,
    Image,
)
from worker.device.connection import pack_words
from worker.device.span import Span

CommandType = cl.command_type


def _read_region(
    session: Session, image: Image, origin: Pointer, region: Pointer
) -> tuple[tuple[int, ...], ...]:
    origin_values, sizes = read_triple(session, origin), read_triple(session, region)
    image.check_region(origin_values, sizes)
    return origin_values, sizes


def _create_transfer_handler(name: str, is_read: bool) -> Callable[..., Span]:
    def transfer_image(
        session: Session,
        queue: Queue,
        image: Image,
        blocking: Uint32,
        origin: Pointer,
        region: Pointer,
        row_pitch: int,
        slice_pitch: int,
        host_pointer: Pointer,
    ) -> Span:
        require(host_pointer, Status.INVALID_VALUE, "the host pointer is null")
        image.check_host_access(is_read, not is_read)
        origin_values, sizes = _read_region(session, image, origin, region)
        layout = create_host_layout(image.type, image.element_bytes, sizes, row_pitch, slice_pitch)
        return (session.transfers.download_image if is_read else session.transfers.upload_image)(
            image, origin_values, sizes, host_pointer, layout
        )

    transfer_image.__name__ = name
    return transfer_image


register_command(CommandType.READ_IMAGE)(_create_transfer_handler("clEnqueueReadImage", is_read=True))
register_command(CommandType.WRITE_IMAGE)(_create_transfer_handler("clEnqueueWriteImage", is_read=False))


@register_command(CommandType.MAP_IMAGE)
def clEnqueueMapImage(
    session: Session,
    queue: Queue,
    image: Image,
    blocking: Uint32,
    flags: int,
    origin: Pointer,
    region: Pointer,
    row_pitch: Pointer,
    slice_pitch: Pointer,
) -> tuple[Span | None, int]:
    pitches = get_pitches(image)
    require(row_pitch and (slice_pitch or not pitches[1]), Status.INVALID_VALUE)
    origin_values, sizes = _read_region(session, image, origin, region)
    layout = create_host_layout(image.type, image.element_bytes, sizes, *pitches)
    transfer_methods = (session.transfers.download_image, session.transfers.upload_image)
    download, upload = (
        partial(method, image, origin_values, sizes, host_layout=layout) for method in transfer_methods
    )
    session.connection.write_bytes(row_pitch, pack_words(pitches[0]))
    session.connection.write_bytes(slice_pitch, pack_words(pitches[1]))
    offset = image.layout.compute_offset((origin_values[0] * image.element_bytes, *origin_values[1:]))
    return map_memory(session, image, flags, offset, download, upload)


@register_command(CommandType.FILL_IMAGE)
def clEnqueueFillImage(
    session: Session, queue: Queue, image: Image, fill_color: Pointer, origin: Pointer, region: Pointer
) -> Span:
    require(fill_color, Status.INVALID_VALUE)
    coordinates = [pack_words(*triple) for triple in _read_region(session, image, origin, region)]
    return session.transfers.run_device_command(
        "image fill",
        "clEnqueueFillImage",
        None,
        image,
        session.connection.read_bytes(fill_color, 16),
        *coordinates,
    )


@register_command(CommandType.COPY_IMAGE)
def clEnqueueCopyImage(
    session: Session,
    queue: Queue,
    source: Image,
    target: Image,
    source_origin: Pointer,
    target_origin: Pointer,
    region: Pointer,
) -> Span:
    (source_origin_values, sizes), target_origin_values = (
        _read_region(session, source, source_origin, region),
        read_triple(session, target_origin),
    )
    target.check_region(target_origin_values, sizes)
    coordinates = (pack_words(*source_origin_values), pack_words(*target_origin_values), pack_words(*sizes))
    return session.transfers.run_device_command(
        "image copy", "clEnqueueCopyImage", source, target, *coordinates
    )


def _check_buffer_copy(
    session: Session, image: Image, origin: Pointer, region: Pointer, buffer: Buffer, offset: int
) -> tuple[list[bytes], int]:
    origin_values, sizes = _read_region(session, image, origin, region)
    return [pack_words(*origin_values), pack_words(*sizes)], buffer.check_range(
        offset, math.prod(sizes) * image.element_bytes
    )


@register_command(CommandType.COPY_IMAGE_TO_BUFFER)
def clEnqueueCopyImageToBuffer(
    session: Session,
    queue: Queue,
    image: Image,
    buffer: Buffer,
    origin: Pointer,
    region: Pointer,
    offset: int,
) -> Span:
    coordinates, offset = _check_buffer_copy(session, image, origin, region, buffer, offset)
    return session.transfers.run_device_command(
        "image copy", "clEnqueueCopyImageToBuffer", image, buffer, *coordinates, offset
    )


@register_command(CommandType.COPY_BUFFER_TO_IMAGE)
def clEnqueueCopyBufferToImage(
    session: Session,
    queue: Queue,
    buffer: Buffer,
    image: Image,
    offset: int,
    origin: Pointer,
    region: Pointer,
) -> Span:
    coordinates, offset = _check_buffer_copy(session, image, origin, region, buffer, offset)
    return session.transfers.run_device_command(
        "image copy", "clEnqueueCopyBufferToImage", buffer, image, offset, *coordinates
    )
