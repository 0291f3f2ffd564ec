"""Operations common to buffers and images: queries, mapping and migration."""

from collections.abc import Callable

import pyopencl as cl

from worker.backends.opencl.server.api.lifetimes import register_lifetime_handlers
from worker.backends.opencl.server.dispatch import Pointer, Uint32, register_command, register_query
from worker.backends.opencl.server.driver import INVALID_PROPERTY, CLError, Status, require
from worker.backends.opencl.server.objects import Queue
from worker.backends.opencl.server.session import Session
from worker.backends.opencl.server.storage import Flags, Image, Mapping, MemoryObject
from worker.device.connection import pack_uint32, pack_words
from worker.device.span import Span

MapFlags = cl.map_flags

register_lifetime_handlers("MemObject", MemoryObject)


def read_triple(session: Session, address: Pointer) -> tuple[int, ...]:
    require(address, Status.INVALID_VALUE, "an origin or region is null")
    return session.connection.read_words(address, 3)


def check_no_properties(session: Session, properties: Pointer) -> None:
    session.read_properties(properties, set(), INVALID_PROPERTY)


@register_query
def clGetMemObjectInfo(session: Session, memory: MemoryObject, param_name: Uint32) -> bytes | None:
    host_pointer = memory.storage.host_address + memory.offset if memory.flags & Flags.USE_HOST_PTR else 0
    values_by_param: dict[int, bytes] = {
        cl.mem_info.TYPE: pack_uint32(
            memory.type if isinstance(memory, Image) else cl.mem_object_type.BUFFER
        ),
        cl.mem_info.FLAGS: pack_words(memory.flags),
        cl.mem_info.SIZE: pack_words(memory.size),
        cl.mem_info.HOST_PTR: pack_words(host_pointer),
        cl.mem_info.MAP_COUNT: pack_uint32(len(memory.mappings)),
        cl.mem_info.REFERENCE_COUNT: pack_uint32(memory.reference_count),
        cl.mem_info.CONTEXT: pack_words(memory.context.handle),
        cl.mem_info.ASSOCIATED_MEMOBJECT: pack_words(memory.parent.handle if memory.parent else 0),
        cl.mem_info.OFFSET: pack_words(0 if isinstance(memory, Image) else memory.offset),
        cl.mem_info.USES_SVM_POINTER: pack_uint32(0),
        cl.mem_info.PROPERTIES: b"",
    }
    return values_by_param.get(param_name)


def map_memory(
    session: Session,
    memory: MemoryObject,
    flags: int,
    offset: int,
    download: Callable[[int], Span],
    upload: Callable[[int], Span],
) -> tuple[Span | None, int]:
    """Map `memory` by downloading it to the storage's host memory. Unmapping uploads it again.

    Return the span of the download, or None if none was needed, and the mapped host address.
    """
    is_write = flags & (MapFlags.WRITE | MapFlags.WRITE_INVALIDATE_REGION)
    # PoCL allows CL_MAP_WRITE together with CL_MAP_WRITE_INVALIDATE_REGION.
    is_invalidating = flags & ~MapFlags.WRITE == MapFlags.WRITE_INVALIDATE_REGION
    require(
        is_invalidating or not flags & ~(MapFlags.READ | MapFlags.WRITE),
        Status.INVALID_VALUE,
        "unknown or conflicting CL_MAP_ flags",
    )
    memory.check_host_access(flags & MapFlags.READ, is_write)
    storage = memory.storage
    if not storage.host_address:
        storage.host_address = session.connection.allocate_memory(storage.size)
        require(storage.host_address, Status.MAP_FAILURE, "the host is out of memory")
        storage.owns_host_memory = True
    address = storage.host_address + memory.offset + offset
    span = None if storage.is_host_copy_current or is_invalidating else download(address)
    memory.mappings.append(Mapping(address, (lambda: upload(address)) if is_write or not flags else None))
    return span, address


@register_command(cl.command_type.UNMAP_MEM_OBJECT)
def clEnqueueUnmapMemObject(session: Session, queue: Queue, memory: MemoryObject, address: Pointer) -> None:
    for mapping in memory.mappings:
        if mapping.address == address:
            memory.mappings.remove(mapping)
            if mapping.upload:
                was_current = memory.storage.is_host_copy_current
                mapping.upload()
                memory.storage.is_host_copy_current = was_current
            return
    raise CLError(Status.INVALID_VALUE, "that pointer is not a mapping of this object")


@register_command(cl.command_type.MIGRATE_MEM_OBJECTS)
def clEnqueueMigrateMemObjects(
    session: Session, queue: Queue, object_count: Uint32, objects: Pointer, flags: int
) -> None:
    """Only validate the arguments: migration is a hint, and there is a single device."""
    memory_objects = session.read_objects(MemoryObject, object_count, objects)
    known_flags = cl.mem_migration_flags.HOST | cl.mem_migration_flags.CONTENT_UNDEFINED
    require(memory_objects and not flags & ~known_flags, Status.INVALID_VALUE)
    queue.check_context(*memory_objects)
