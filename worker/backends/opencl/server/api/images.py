"""Image objects: creation, host layout and queries."""

import ctypes
import struct
from typing import NamedTuple

import numpy as np
import pyopencl as cl

from worker.backends.opencl.server import driver
from worker.backends.opencl.server.api.memory import check_no_properties
from worker.backends.opencl.server.dispatch import (
    Pointer,
    Uint32,
    register_call,
    register_query,
)
from worker.backends.opencl.server.driver import Status, create_object, query_bytes, query_int, require
from worker.backends.opencl.server.objects import Context
from worker.backends.opencl.server.session import Session
from worker.backends.opencl.server.storage import (
    KERNEL_ACCESS,
    ORIGIN,
    Buffer,
    Flags,
    Image,
    RectLayout,
    check_flags,
    inherit_flags,
)
from worker.device.connection import pack_uint32, pack_words

ImageType, Info = cl.mem_object_type, cl.image_info
_DESCRIPTOR_STRUCT = struct.Struct("=I4x6Q2IQ")
_FORMAT_BYTES = 8
_MAX_DIMENSION = 1 << 31
_DRIVER_PARAMS = {Info.FORMAT, Info.ELEMENT_SIZE, Info.WIDTH, Info.HEIGHT, Info.DEPTH, Info.ARRAY_SIZE}


class ImageDescriptor(NamedTuple):
    """The fields of cl_image_desc."""

    image_type: int
    width: int
    height: int = 0
    depth: int = 0
    array_size: int = 0
    row_pitch: int = 0
    slice_pitch: int = 0
    mip_levels: int = 0
    samples: int = 0
    buffer: int = 0

    def compute_extent(self) -> tuple[int, ...]:
        outer_dimensions: dict[int, tuple[int, int]] = {
            ImageType.IMAGE1D: (1, 1),
            ImageType.IMAGE1D_BUFFER: (1, 1),
            ImageType.IMAGE1D_ARRAY: (self.array_size, 1),
            ImageType.IMAGE2D: (self.height, 1),
            ImageType.IMAGE2D_ARRAY: (self.height, self.array_size),
            ImageType.IMAGE3D: (self.height, self.depth),
        }
        require(
            self.image_type in outer_dimensions and not self.mip_levels and not self.samples,
            Status.INVALID_IMAGE_DESCRIPTOR,
        )
        extent = (self.width, *outer_dimensions[self.image_type])
        require(all(0 < dimension < _MAX_DIMENSION for dimension in extent), Status.INVALID_IMAGE_SIZE)
        return extent


def create_host_layout(
    image_type: int, element_bytes: int, region: tuple[int, ...], row_pitch: int, slice_pitch: int
) -> RectLayout:
    if image_type == ImageType.IMAGE1D_ARRAY:  # The array index is its second axis.
        row_pitch, slice_pitch = slice_pitch or row_pitch, 0
    return RectLayout.create(
        (region[0] * element_bytes, *region[1:]), row_pitch, slice_pitch if region[2] > 1 else 0
    )


def _create_image(
    session: Session,
    context: Context,
    flags: int,
    image_format: Pointer,
    descriptor: ImageDescriptor,
    host_pointer: Pointer,
) -> Image:
    require(image_format, Status.INVALID_IMAGE_FORMAT_DESCRIPTOR)
    check_flags(flags, host_pointer)
    extent = descriptor.compute_extent()
    parent = (
        session.handles.get(Buffer, descriptor.buffer, Status.INVALID_IMAGE_DESCRIPTOR)
        if descriptor.buffer
        else None
    )
    is_valid_type = (
        descriptor.image_type in (ImageType.IMAGE1D_BUFFER, ImageType.IMAGE2D)
        if parent
        else descriptor.image_type != ImageType.IMAGE1D_BUFFER
    )
    require(is_valid_type, Status.INVALID_IMAGE_DESCRIPTOR)
    flags = inherit_flags(flags, parent) if parent else flags
    driver_descriptor = descriptor._replace(
        row_pitch=descriptor.row_pitch if parent else 0,
        slice_pitch=0,
        buffer=parent.driver_handle.int_ptr if parent else 0,
    )
    arguments = (
        flags & KERNEL_ACCESS,
        session.connection.read_bytes(image_format, _FORMAT_BYTES),
        _DESCRIPTOR_STRUCT.pack(*driver_descriptor),
        None,
    )
    driver_handle = create_object("MemObject", "clCreateImage", session.driver.context, *arguments)
    element_bytes = query_int("clGetImageInfo", driver_handle, Info.ELEMENT_SIZE)
    layout = create_host_layout(
        descriptor.image_type, element_bytes, extent, descriptor.row_pitch, descriptor.slice_pitch
    )
    if parent:
        parent.check_range(0, layout.span_bytes)
        image = Image(
            context,
            session.allocator,
            flags,
            parent.storage,
            view=(parent, driver_handle, parent.offset, layout.span_bytes),
        )
    else:
        image = Image(
            context,
            session.allocator,
            flags,
            session.allocator.allocate_image(driver_handle, layout.size, extent),
        )
    image.type, image.extent, image.element_bytes = descriptor.image_type, extent, element_bytes
    image.layout = layout if parent or flags & Flags.USE_HOST_PTR else RectLayout.create(layout.region)
    session.handles.add(image)
    if host_pointer:
        session.transfers.upload_image(image, ORIGIN, extent, host_pointer, layout)
        if flags & Flags.USE_HOST_PTR:
            image.storage.host_address, image.storage.is_host_copy_current = host_pointer, True
    return image


@register_call
def clCreateImage(
    session: Session,
    context: Context,
    flags: int,
    image_format: Pointer,
    descriptor_pointer: Pointer,
    host_pointer: Pointer,
) -> Image:
    require(descriptor_pointer, Status.INVALID_IMAGE_DESCRIPTOR)
    descriptor = ImageDescriptor(
        *_DESCRIPTOR_STRUCT.unpack(session.connection.read_bytes(descriptor_pointer, _DESCRIPTOR_STRUCT.size))
    )
    return _create_image(session, context, flags, image_format, descriptor, host_pointer)


@register_call
def clCreateImageWithProperties(
    session: Session,
    context: Context,
    properties: Pointer,
    flags: int,
    image_format: Pointer,
    descriptor_pointer: Pointer,
    host_pointer: Pointer,
) -> Image:
    check_no_properties(session, properties)
    return clCreateImage(session, context, flags, image_format, descriptor_pointer, host_pointer)


@register_call
def clCreateImage2D(
    session: Session,
    context: Context,
    flags: int,
    image_format: Pointer,
    width: int,
    height: int,
    row_pitch: int,
    host_pointer: Pointer,
) -> Image:
    return _create_image(
        session,
        context,
        flags,
        image_format,
        ImageDescriptor(ImageType.IMAGE2D, width, height, row_pitch=row_pitch),
        host_pointer,
    )


@register_call
def clCreateImage3D(
    session: Session,
    context: Context,
    flags: int,
    image_format: Pointer,
    width: int,
    height: int,
    depth: int,
    row_pitch: int,
    slice_pitch: int,
    host_pointer: Pointer,
) -> Image:
    descriptor = ImageDescriptor(ImageType.IMAGE3D, width, height, depth, 0, row_pitch, slice_pitch)
    return _create_image(session, context, flags, image_format, descriptor, host_pointer)


@register_call
def clGetSupportedImageFormats(
    session: Session,
    context: Context,
    flags: int,
    image_type: Uint32,
    capacity: Uint32,
    formats: Pointer,
    count_ret: Pointer,
) -> None:
    require(
        (capacity or not formats) and ImageType.IMAGE2D <= image_type <= ImageType.IMAGE1D_BUFFER,
        Status.INVALID_VALUE,
    )
    format_count, format_table = ctypes.c_uint32(), np.zeros((1024, _FORMAT_BYTES), np.uint8)
    driver.call_checked(
        "clGetSupportedImageFormats",
        session.driver.context,
        flags,
        image_type,
        len(format_table),
        format_table,
        ctypes.addressof(format_count),
    )
    session.connection.write_bytes(formats, format_table[: min(capacity, format_count.value)].tobytes())
    session.connection.write_bytes(count_ret, pack_uint32(format_count.value))


def get_pitches(image: Image) -> tuple[int, int]:
    slice_pitches: dict[int, int] = {
        ImageType.IMAGE1D_ARRAY: image.layout.row_pitch,
        ImageType.IMAGE2D_ARRAY: image.layout.slice_pitch,
        ImageType.IMAGE3D: image.layout.slice_pitch,
    }
    return image.layout.row_pitch, slice_pitches.get(image.type, 0)


@register_query
def clGetImageInfo(session: Session, image: Image, param_name: Uint32) -> bytes | None:
    values_by_param: dict[int, bytes] = {
        Info.ROW_PITCH: pack_words(get_pitches(image)[0]),
        Info.SLICE_PITCH: pack_words(get_pitches(image)[1]),
        Info.BUFFER: pack_words(image.parent.handle if image.parent else 0),
        Info.NUM_MIP_LEVELS: pack_uint32(0),
        Info.NUM_SAMPLES: pack_uint32(0),
    }
    return (
        query_bytes("clGetImageInfo", image.driver_handle, param_name)
        if param_name in _DRIVER_PARAMS
        else values_by_param.get(param_name)
    )
