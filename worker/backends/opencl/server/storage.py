"""Device memory: allocation within the limit, and the buffers and images that use the allocations."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import pyopencl as cl

from worker.backends.opencl.server.driver import CLError, Driver, DriverHandle, Status, create_object, require
from worker.backends.opencl.server.objects import Context, ContextObject
from worker.device.connection import pack_words
from worker.device.seal import RangeSet, Segment

Flags = cl.mem_flags
KERNEL_ACCESS = Flags.READ_WRITE | Flags.WRITE_ONLY | Flags.READ_ONLY
HOST_ACCESS = Flags.HOST_WRITE_ONLY | Flags.HOST_READ_ONLY | Flags.HOST_NO_ACCESS
HOST_POINTER = Flags.USE_HOST_PTR | Flags.ALLOC_HOST_PTR | Flags.COPY_HOST_PTR
ORIGIN = (0, 0, 0)


class DeviceMemoryLimitError(CLError):
    """An allocation would exceed the assignment's device memory limit."""


class Storage:
    """One allocation, shared by a buffer, its sub-buffers and the images made from them."""

    def __init__(self, driver_handle: DriverHandle, size: int, fill_with_zeros: Callable[[], object]) -> None:
        self.driver_handle, self.size, self.fill_with_zeros = driver_handle, size, fill_with_zeros
        self.host_address = 0
        """The address of the host memory that mappings use, or 0 if there is none yet."""
        self.owns_host_memory = False
        self.is_host_copy_current = True
        self.has_unread_changes = False
        """Whether the device has changed the storage since the host last read from it."""
        self.downloaded_ranges = RangeSet()
        self.deferred_segments: list[Segment] = []
        """Uploads caused by unmapping. They are executed and metered only if the storage is used again."""
        self.last_upload: list[tuple[int, int | None, int]] = []
        """The offset, source and size of each segment of the last upload. Empty after any other change."""

    def mark_changed(self, by_device: bool) -> None:
        self.is_host_copy_current = False
        self.has_unread_changes |= by_device
        self.downloaded_ranges, self.last_upload = RangeSet(), []


class Allocator:
    def __init__(self, driver: Driver, limit_bytes: int) -> None:
        self._driver, self.limit_bytes = driver, limit_bytes
        self._used_bytes = 0

    def allocate_buffer(self, size: int, access: int = Flags.READ_WRITE) -> Storage:
        self._check_limit(size, self._used_bytes)
        return self._create_buffer(size, access)

    def allocate_image(self, driver_handle: DriverHandle, size: int, extent: tuple[int, ...]) -> Storage:
        self._check_limit(size, self._used_bytes)
        return self._create_storage(
            driver_handle, size, "clEnqueueFillImage", bytes(16), pack_words(*ORIGIN), pack_words(*extent)
        )

    def free_storage(self, storage: Storage) -> None:
        """Zero and release `storage`, so that a later kernel cannot read earlier results out of bounds."""
        self._used_bytes -= storage.size
        storage.fill_with_zeros()
        del storage.driver_handle, storage.fill_with_zeros

    @contextmanager
    def allocate_temporary(self, size: int) -> Iterator[DriverHandle]:
        """Allocate a buffer for the server's own use.

        `size` alone is checked against the limit, without the host's allocations.
        """
        self._check_limit(size, 0)
        storage = self._create_buffer(size, Flags.READ_WRITE)
        try:
            yield storage.driver_handle
        finally:
            self.free_storage(storage)

    def _create_buffer(self, size: int, access: int) -> Storage:
        driver_handle = create_object("MemObject", "clCreateBuffer", self._driver.context, access, size, None)
        # Use the widest pattern that divides the size.
        pattern = bytes(min(size & -size, 16))
        return self._create_storage(
            driver_handle, size, "clEnqueueFillBuffer", pattern, len(pattern), 0, size
        )

    def _check_limit(self, size: int, used_bytes: int) -> None:
        if used_bytes + size > self.limit_bytes:
            hint = f"{size >> 20:,} MB more were requested with {used_bytes >> 20:,} MB in use"
            raise DeviceMemoryLimitError(Status.MEM_OBJECT_ALLOCATION_FAILURE, hint)

    def _create_storage(
        self, driver_handle: DriverHandle, size: int, fill_function: str, *arguments: int | bytes
    ) -> Storage:
        def fill_with_zeros() -> None:
            # GPU drivers allocate on first use, so this also fails if the device has too little memory.
            action = f"Zeroing {size:,} bytes within device_memory_mb={self.limit_bytes >> 20}"
            with self._driver.report_as_server_error(action):
                self._driver.run_command(fill_function, driver_handle, *arguments)

        storage = Storage(driver_handle, size, fill_with_zeros)
        storage.fill_with_zeros()
        self._used_bytes += size
        return storage


@dataclass(frozen=True)
class RectLayout:
    """A three-dimensional region of linear memory. Sizes are in bytes, rows and slices."""

    region: tuple[int, ...]
    row_pitch: int
    slice_pitch: int

    @classmethod
    def create(cls, region: tuple[int, ...], row_pitch: int = 0, slice_pitch: int = 0) -> "RectLayout":
        row_pitch = row_pitch or region[0]
        slice_pitch = slice_pitch or region[1] * row_pitch
        is_valid = all(region) and row_pitch >= region[0] and slice_pitch >= region[1] * row_pitch
        require(is_valid, Status.INVALID_VALUE, "the region is empty, or wider than its pitch")
        return cls(region, row_pitch, slice_pitch)

    def compute_offset(self, origin: tuple[int, ...]) -> int:
        return origin[0] + origin[1] * self.row_pitch + origin[2] * self.slice_pitch

    @property
    def size(self) -> int:
        return self.region[0] * self.region[1] * self.region[2]

    @property
    def span_bytes(self) -> int:
        """The number of bytes from the region's first byte to its last, including padding."""
        return self.compute_offset((self.region[0], self.region[1] - 1, self.region[2] - 1))


@dataclass(frozen=True)
class Mapping:
    address: int
    upload: Callable[[], object] | None
    """Uploads the mapped memory. None unless it was mapped for writing."""


class MemoryObject(ContextObject):
    invalid_status = Status.INVALID_MEM_OBJECT

    def __init__(
        self,
        context: Context,
        allocator: Allocator,
        flags: int,
        storage: Storage,
        *,
        view: tuple["Buffer", DriverHandle, int, int] | None = None,
    ) -> None:
        """If `view` (parent, driver handle, offset, size) is given, use that part of the parent."""
        self.parent: Buffer | None = view[0] if view else None
        self.driver_handle, self.offset, self.size = (
            view[1:] if view else (storage.driver_handle, 0, storage.size)
        )
        super().__init__(context, *filter(None, [self.parent]))
        self._allocator, self.flags, self.storage = allocator, flags, storage
        self.mappings: list[Mapping] = []

    def check_host_access(self, is_read: object, is_write: object) -> None:
        forbidden = Flags.HOST_NO_ACCESS if is_read or is_write else 0
        forbidden |= (Flags.HOST_WRITE_ONLY if is_read else 0) | (Flags.HOST_READ_ONLY if is_write else 0)
        require(
            not self.flags & forbidden,
            Status.INVALID_OPERATION,
            "the object's CL_MEM_HOST_ flags forbid this access",
        )

    def destroy(self) -> None:
        del self.driver_handle
        self.mappings.clear()
        if self.parent is None:
            self._allocator.free_storage(self.storage)


class Buffer(MemoryObject):
    def check_range(self, offset: int, size: int) -> int:
        """Check that `size` bytes at `offset` are in the buffer, and return their offset in the storage."""
        hint = f"{size:,} bytes at offset {offset:,} of a buffer of {self.size:,}"
        require(size and offset + size <= self.size, Status.INVALID_VALUE, hint)
        return self.offset + offset


class Image(MemoryObject):
    type: int
    extent: tuple[int, ...]
    element_bytes: int
    layout: RectLayout
    """The layout of the image in host memory when it is mapped."""

    def check_region(self, origin: tuple[int, ...], region: tuple[int, ...]) -> None:
        axes = zip(origin, region, self.extent, strict=True)
        is_inside = all(length and start + length <= side for start, length, side in axes)
        require(is_inside, Status.INVALID_VALUE, "the region is empty or extends beyond the image")


def check_flags(flags: int, host_pointer: int) -> None:
    exclusive_groups = [KERNEL_ACCESS, HOST_ACCESS]
    exclusive_groups += [Flags.USE_HOST_PTR | other for other in (Flags.ALLOC_HOST_PTR, Flags.COPY_HOST_PTR)]
    are_known = not flags & ~(KERNEL_ACCESS | HOST_ACCESS | HOST_POINTER)
    are_consistent = are_known and all((flags & group).bit_count() <= 1 for group in exclusive_groups)
    require(are_consistent, Status.INVALID_VALUE, "unknown or conflicting CL_MEM_ flags")
    require(
        bool(host_pointer) == bool(flags & (Flags.USE_HOST_PTR | Flags.COPY_HOST_PTR)),
        Status.INVALID_HOST_PTR,
        "host_ptr must be set if and only if CL_MEM_COPY_HOST_PTR or CL_MEM_USE_HOST_PTR is set",
    )


def inherit_flags(flags: int, parent: Buffer) -> int:
    """Return the flags of a sub-buffer or image of `parent`, adding those that it inherits."""
    require(not flags & HOST_POINTER, Status.INVALID_VALUE)
    check_flags(flags, 0)
    for group, always_allowed in ((KERNEL_ACCESS, 0), (HOST_ACCESS, Flags.HOST_NO_ACCESS)):
        parent_restriction = parent.flags & group & ~Flags.READ_WRITE
        require(
            not parent_restriction or flags & group in (0, parent_restriction, always_allowed),
            Status.INVALID_VALUE,
        )
        flags |= 0 if flags & group else parent.flags & group
    return flags | parent.flags & HOST_POINTER
