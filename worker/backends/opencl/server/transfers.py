"""Transfers between host and device, and the rules for which of them count as device time.

One contiguous upload or download of each byte of the data is free. Any other transfer could rearrange the
data, so it is executed as a free transfer plus a copy on the device, and the duration of the copy is
recorded.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from worker.backends.opencl.server.driver import Argument, Driver, DriverHandle, Status, require
from worker.backends.opencl.server.storage import (
    ORIGIN,
    Allocator,
    Buffer,
    Image,
    MemoryObject,
    RectLayout,
    Storage,
)
from worker.device.connection import HostConnection, pack_words
from worker.device.mapping import Bytes
from worker.device.metrics import CallMetrics
from worker.device.seal import SealedTransferMeter, Segment, TransferMeter
from worker.device.span import Span

type Triple = tuple[int, ...]
_MAX_DEFERRED_SEGMENTS = 64


class TransferManager:
    def __init__(
        self,
        driver: Driver,
        connection: HostConnection,
        allocator: Allocator,
        metrics: CallMetrics,
        meter: TransferMeter | None,
    ) -> None:
        self._driver, self._connection, self._allocator = driver, connection, allocator
        self._metrics, self._meter = metrics, meter

    def flush_deferred_uploads(self, *memory_objects: MemoryObject) -> None:
        """Execute the deferred uploads of `memory_objects`. Call this before a command uses them."""
        for storage in (memory.storage for memory in memory_objects if memory.storage.deferred_segments):
            segments, storage.deferred_segments = storage.deferred_segments, []
            self._upload_segments(storage, segments)

    def run_device_command(
        self,
        name: str,
        function_name: str,
        source: MemoryObject | None,
        target: MemoryObject,
        *arguments: Argument,
    ) -> Span:
        """Run a copy or fill that the host requested, and record its duration under `name`.

        Buffer offsets in `arguments` are relative to the start of the buffer's storage.
        """
        memory_objects = [source, target] if source else [target]
        self.flush_deferred_uploads(*memory_objects)
        driver_handles = [
            memory.storage.driver_handle if isinstance(memory, Buffer) else memory.driver_handle
            for memory in memory_objects
        ]
        span = self._run_recorded_command(name, function_name, *driver_handles, *arguments)
        target.storage.mark_changed(by_device=True)
        return span

    def copy_rect(
        self,
        source: Buffer,
        source_origin: Triple,
        source_layout: RectLayout,
        target: Buffer,
        target_origin: Triple,
        target_layout: RectLayout,
    ) -> Span:
        self.flush_deferred_uploads(source, target)
        span = self._run_rect_copy(
            *self._resolve_origin(source, source_origin),
            source_layout,
            *self._resolve_origin(target, target_origin),
            target_layout,
        )
        self._metrics.record_command("rectangular copy", span)
        target.storage.mark_changed(by_device=True)
        return span

    def upload_buffer(
        self, buffer: Buffer, offset: int, size: int, address: int, unmapping: bool = False
    ) -> Span:
        storage, start = buffer.storage, buffer.offset + offset
        end = start + size
        storage.deferred_segments = [
            segment
            for segment in storage.deferred_segments
            if segment.offset < start or segment.offset + len(segment.data) > end
        ]
        overlaps = any(
            segment.offset < end and start < segment.offset + len(segment.data)
            for segment in storage.deferred_segments
        )
        if overlaps or not unmapping or len(storage.deferred_segments) > _MAX_DEFERRED_SEGMENTS:
            self.flush_deferred_uploads(buffer)
        segments = [
            segment._replace(offset=start + segment.offset)
            for segment in self._read_host_segments(address, size)
        ]
        layout = [(segment.offset, segment.source, len(segment.data)) for segment in segments]
        previous_layout = storage.last_upload
        storage.mark_changed(by_device=False)
        storage.last_upload = [] if unmapping else layout
        if isinstance(self._meter, SealedTransferMeter) and (unmapping or layout == previous_layout):
            # Do not upload the call's data now. Either it is already on the device, as after
            # CL_MEM_COPY_HOST_PTR, or this may be a staging buffer whose device copy is never used.
            storage.deferred_segments += [
                segment for segment in segments if unmapping and segment.source is not None
            ]
            segments = [segment for segment in segments if segment.source is None]
        return self._upload_segments(storage, segments)

    def download_buffer(self, buffer: Buffer, offset: int, size: int, address: int) -> Span:
        self.flush_deferred_uploads(buffer)
        storage, start = buffer.storage, buffer.offset + offset
        storage.has_unread_changes = False
        meter = self._meter
        if (
            meter
            and meter.has_device_data
            and not (storage.downloaded_ranges.add(start, start + size) and meter.claim_free_transfer(size))
        ):
            with self._allocator.allocate_temporary(size) as temporary_buffer:
                arguments = (storage.driver_handle, temporary_buffer, start, 0, size)
                self._run_recorded_command(
                    "repeated or piecemeal download", "clEnqueueCopyBuffer", *arguments
                )
                return self._download_to_host(temporary_buffer, 0, RectLayout.create((size, 1, 1)), address)
        return self._download_to_host(storage.driver_handle, start, RectLayout.create((size, 1, 1)), address)

    def upload_rect(
        self, buffer: Buffer, origin: Triple, layout: RectLayout, address: int, host_layout: RectLayout
    ) -> Span:
        def copy_to_target(temporary_buffer: DriverHandle) -> Span:
            return self._run_rect_copy(
                temporary_buffer, ORIGIN, host_layout, *self._resolve_origin(buffer, origin), layout
            )

        return self._upload_via_temporary("rectangular upload", buffer, address, host_layout, copy_to_target)

    def upload_image(
        self, image: Image, origin: Triple, region: Triple, address: int, host_layout: RectLayout
    ) -> Span:
        def copy_to_target(temporary_buffer: DriverHandle) -> Span:
            with ExitStack() as stack:
                if host_layout.span_bytes != host_layout.size:
                    packed_buffer = stack.enter_context(self._allocator.allocate_temporary(host_layout.size))
                    self._run_rect_copy(
                        temporary_buffer,
                        ORIGIN,
                        host_layout,
                        packed_buffer,
                        ORIGIN,
                        RectLayout.create(host_layout.region),
                    )
                    temporary_buffer = packed_buffer
                arguments = (
                    temporary_buffer,
                    image.driver_handle,
                    0,
                    pack_words(*origin),
                    pack_words(*region),
                )
                return self._driver.run_timed_command("clEnqueueCopyBufferToImage", *arguments)

        return self._upload_via_temporary("image upload", image, address, host_layout, copy_to_target)

    def download_rect(
        self, buffer: Buffer, origin: Triple, layout: RectLayout, address: int, host_layout: RectLayout
    ) -> Span:
        def copy_to_temporary(temporary_buffer: DriverHandle) -> Span:
            return self._run_rect_copy(
                *self._resolve_origin(buffer, origin),
                layout,
                temporary_buffer,
                ORIGIN,
                RectLayout.create(layout.region),
            )

        return self._download_via_temporary(
            "rectangular download", buffer, address, host_layout, copy_to_temporary
        )

    def download_image(
        self, image: Image, origin: Triple, region: Triple, address: int, host_layout: RectLayout
    ) -> Span:
        def copy_to_temporary(temporary_buffer: DriverHandle) -> Span:
            return self._driver.run_timed_command(
                "clEnqueueCopyImageToBuffer",
                image.driver_handle,
                temporary_buffer,
                pack_words(*origin),
                pack_words(*region),
                0,
            )

        return self._download_via_temporary("image download", image, address, host_layout, copy_to_temporary)

    def _upload_via_temporary(
        self,
        name: str,
        target: MemoryObject,
        address: int,
        host_layout: RectLayout,
        copy_to_target: Callable[[DriverHandle], Span],
    ) -> Span:
        self.flush_deferred_uploads(target)
        segments = self._read_host_segments(address, host_layout.span_bytes)
        # NVIDIA copies a rectangle only from a buffer that holds the whole of its last slice.
        with self._upload_to_temporary(
            segments, host_layout.region[2] * host_layout.slice_pitch
        ) as temporary_buffer:
            span = copy_to_target(temporary_buffer)
        target.storage.mark_changed(by_device=False)
        # The host may rearrange weights for free, so record only uploads that may contain the call's data.
        if any(segment.source is not None for segment in segments):
            self._metrics.record_command(name, span)
        return span

    def _download_via_temporary(
        self,
        name: str,
        source: MemoryObject,
        address: int,
        host_layout: RectLayout,
        copy_to_temporary: Callable[[DriverHandle], Span],
    ) -> Span:
        self.flush_deferred_uploads(source)
        source.storage.has_unread_changes = False
        with self._allocator.allocate_temporary(host_layout.size) as temporary_buffer:
            span = copy_to_temporary(temporary_buffer)
            if self._meter and self._meter.has_device_data:
                self._metrics.record_command(name, span)
            return self._download_to_host(temporary_buffer, 0, host_layout, address)

    def _upload_segments(self, storage: Storage, segments: list[Segment]) -> Span:
        free_segments = []
        for segment in segments:
            if self._meter is None or self._meter.claim_free_upload(segment):
                free_segments.append(segment)
                continue
            with self._upload_to_temporary(
                [segment._replace(offset=0)], len(segment.data)
            ) as temporary_buffer:
                arguments = (temporary_buffer, storage.driver_handle, 0, segment.offset, len(segment.data))
                self._run_recorded_command("repeated or piecemeal upload", "clEnqueueCopyBuffer", *arguments)
        return self._write_segments(storage.driver_handle, free_segments)

    def _run_recorded_command(self, name: str, function_name: str, *arguments: Argument) -> Span:
        span = self._driver.run_timed_command(function_name, *arguments)
        self._metrics.record_command(name, span)
        return span

    def _resolve_origin(self, buffer: Buffer, origin: Triple) -> tuple[DriverHandle, Triple]:
        """Return the driver handle and the origin to use for a rectangular copy of `buffer`.

        PoCL 3.1 crashes when a copy is given a sub-buffer, so PoCL gets the parent and an adjusted origin.
        """
        if self._driver.is_pocl:
            return buffer.storage.driver_handle, (buffer.offset + origin[0], *origin[1:])
        return buffer.driver_handle, origin

    def _run_rect_copy(
        self,
        source: DriverHandle,
        source_origin: Triple,
        source_layout: RectLayout,
        target: DriverHandle,
        target_origin: Triple,
        target_layout: RectLayout,
    ) -> Span:
        coordinates = (
            pack_words(*source_origin),
            pack_words(*target_origin),
            pack_words(*source_layout.region),
        )
        pitches = (
            source_layout.row_pitch,
            source_layout.slice_pitch,
            target_layout.row_pitch,
            target_layout.slice_pitch,
        )
        return self._driver.run_timed_command(
            "clEnqueueCopyBufferRect", source, target, *coordinates, *pitches
        )

    @contextmanager
    def _upload_to_temporary(self, segments: list[Segment], size: int) -> Iterator[DriverHandle]:
        with self._allocator.allocate_temporary(size) as temporary_buffer:
            self._write_segments(temporary_buffer, segments)
            yield temporary_buffer

    def _write_segments(self, driver_handle: DriverHandle, segments: list[Segment]) -> Span:
        spans = [
            self._driver.run_command(
                "clEnqueueWriteBuffer", driver_handle, 1, segment.offset, len(segment.data), segment.data
            )
            for segment in segments
        ]
        return Span(spans[0].start_ns if spans else self._driver.clock_ns, self._driver.clock_ns)

    def _check_staging_size(self, size: int) -> None:
        require(
            size <= len(self._connection.staging_memory),
            Status.OUT_OF_HOST_MEMORY,
            f"the transfer of {size:,} bytes exceeds host memory",
        )

    def _read_host_segments(self, address: int, size: int) -> list[Segment]:
        offset = self._connection.find_shared_offset(address, size)
        self._check_staging_size(size)
        data = (
            self._connection.copy_to_staging(address, size)
            if offset is None
            else self._connection.host_shared_memory[offset : offset + size]
        )
        return self._meter.split_upload(data, offset) if self._meter else [Segment(0, data)]

    def _download_to_host(
        self, driver_handle: DriverHandle, start: int, host_layout: RectLayout, address: int
    ) -> Span:
        """Read contiguous bytes at offset `start` of a device buffer, and store them at the host `address`.

        The bytes, or their decoys in a sealed call, are arranged according to `host_layout`.
        """
        is_contiguous = host_layout.span_bytes == host_layout.size
        offset = self._connection.find_shared_offset(address, host_layout.size) if is_contiguous else None
        self._check_staging_size(host_layout.size)
        target = (
            self._connection.staging_memory[: host_layout.size]
            if offset is None
            else self._connection.host_shared_memory[offset : offset + host_layout.size]
        )
        read_target: Bytes | None = (
            self._meter.prepare_download(target) if self._meter and self._meter.has_device_data else target
        )
        span = Span(self._driver.clock_ns, self._driver.clock_ns)
        if read_target is not None:
            span = self._driver.run_command(
                "clEnqueueReadBuffer", driver_handle, 1, start, host_layout.size, read_target
            )
        row_bytes, row_count, slice_count = host_layout.region
        if not is_contiguous:
            for slice_index in range(slice_count):
                self._connection.copy_from_staging(
                    address + slice_index * host_layout.slice_pitch,
                    slice_index * row_count * row_bytes,
                    row_bytes,
                    row_count,
                    host_layout.row_pitch,
                )
        elif offset is None:
            self._connection.copy_from_staging(address, 0, host_layout.size)
        return span
