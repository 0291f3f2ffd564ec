"""The device state of one host process. All of it is released when the process ends."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from worker.backends.opencl.server.builds import Build, ProgramBuilder
from worker.backends.opencl.server.driver import CLError, Driver, Status, require
from worker.backends.opencl.server.objects import CLObject, Device, HandleTable, Platform
from worker.backends.opencl.server.storage import Allocator, Buffer, MemoryObject
from worker.backends.opencl.server.transfers import TransferManager
from worker.device.connection import HostConnection, Opcode
from worker.device.mapping import STATUS_BYTES, Bytes, get_output_offset_view, set_status
from worker.device.metrics import CallMetrics
from worker.device.seal import SealedTransferMeter, TransferMeter

MAX_LIST_LENGTH = 65_536
_MAX_PROPERTIES = 32


@dataclass(frozen=True)
class SessionMode:
    timed_input_bytes: int | None = None
    sealed: bool = False
    skip_kernels: bool = False


class Session:
    def __init__(
        self,
        driver: Driver,
        builder: ProgramBuilder,
        connection: HostConnection,
        private_shared_memory: Bytes,
        limit_bytes: int,
        mode: SessionMode,
    ) -> None:
        self.driver, self.builder, self.connection, self.mode = driver, builder, connection, mode
        self._private_shared_memory = private_shared_memory
        self.meter: TransferMeter | None = None
        if (size := mode.timed_input_bytes) is not None:
            self.meter = (
                SealedTransferMeter(private_shared_memory[STATUS_BYTES:], size)
                if mode.sealed
                else TransferMeter(size)
            )
        self.metrics = CallMetrics()
        self.allocator = Allocator(driver, limit_bytes)
        self.transfers = TransferManager(driver, connection, self.allocator, self.metrics, self.meter)
        self.handles = HandleTable()
        self.platform, self.device = self.handles.add(Platform()), self.handles.add(Device())
        self.binaries: dict[bytes, Build] = {}
        """Builds by token. The host receives a token as a binary, so the driver only ever gets source."""
        self.output_buffers: list[Buffer] = []
        """The CL_MEM_USE_HOST_PTR buffers whose host pointer is in the call's output array."""

    @contextmanager
    def publish_status(self, activity: str) -> Iterator[None]:
        set_status(self._private_shared_memory, activity)
        yield
        set_status(self._private_shared_memory, "")

    def read_objects[T: CLObject](
        self, object_class: type[T], count: int, address: int, invalid_status: int | None = None
    ) -> list[T]:
        """Return the objects for the host array of `count` handles at `address`.

        An empty array may have a non-null address, as an empty std::vector can.
        """
        require((address or not count) and count <= MAX_LIST_LENGTH, invalid_status or Status.INVALID_VALUE)
        handles = self.connection.read_words(address, count) if count else ()
        return [self.handles.get(object_class, handle, invalid_status) for handle in handles]

    def read_properties(self, address: int, known_keys: set[int], invalid_status: int) -> list[int]:
        """Read the zero-terminated list of keys and values at the host `address`, including the zero.

        Return an empty list if `address` is null.
        """
        properties: list[int] = []
        while address and len(properties) < _MAX_PROPERTIES:
            (key,) = self.connection.read_words(address + 8 * len(properties), 1)
            if not key:
                return [*properties, 0]
            require(
                key in known_keys and key not in properties[::2],
                invalid_status,
                f"property {key:#x} is unsupported or repeated",
            )
            properties += self.connection.read_words(address + 8 * len(properties), 2)
        require(not address, invalid_status)
        return properties

    def is_output(self, address: int, size: int) -> bool:
        offset = self.connection.find_shared_offset(address, size)
        return offset is not None and offset >= get_output_offset_view(self._private_shared_memory)[0]

    def release_object(self, cl_object: CLObject) -> None:
        if (
            cl_object.reference_count == 1
            and isinstance(cl_object, Buffer)
            and cl_object in self.output_buffers
        ):
            self._write_back_buffer(cl_object)
        if cl_object.reference_count == 1 and isinstance(cl_object, MemoryObject) and cl_object.mappings:
            # The host may keep using a pointer that it never unmapped, so do not free that memory.
            cl_object.storage.owns_host_memory = False
        for destroyed in self.handles.release(cl_object):
            if (
                isinstance(destroyed, MemoryObject)
                and destroyed.parent is None
                and destroyed.storage.owns_host_memory
            ):
                self.connection.queue_instruction(Opcode.FREE, destroyed.storage.host_address, destroyed.size)
            for function, user_data in reversed(destroyed.callbacks):
                self.connection.queue_instruction(Opcode.CALLBACK, function, destroyed.handle, user_data)

    def build_report(self) -> dict[str, object]:
        """End a call of the student's function: return the metrics since the last report, and reset them."""
        while self.output_buffers:
            with suppress(CLError):
                self._write_back_buffer(self.output_buffers[-1])
        report = self.metrics.build_report() | {
            "private_data_bytes": self.meter.used_bytes if self.meter else 0
        }
        vars(self.metrics).update(vars(CallMetrics()))
        return report

    def close(self) -> None:
        for cl_object in reversed(list(self.handles)):
            # After an execution error, the judge starts a new server.
            with suppress(CLError):
                cl_object.destroy()
        self.builder.clear_unsafe_cache()
        self.connection.host_socket.close()

    def _write_back_buffer(self, buffer: Buffer) -> None:
        """Download `buffer` to its host pointer, although the host has not mapped or read it.

        Devices that share the host's memory make a kernel's writes visible in this way.
        """
        self.output_buffers.remove(buffer)
        if buffer.storage.has_unread_changes and self.is_output(buffer.storage.host_address, buffer.size):
            self.transfers.download_buffer(buffer, 0, buffer.size, buffer.storage.host_address)
