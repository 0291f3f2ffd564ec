"""The device server's end of the socket to a host program.

worker/backends/opencl/client/opencl.c is the other end. A request is a function index and its raw arguments.
The server cannot dereference a host pointer: it sends an instruction that makes the host send or store the
bytes, and the server always chooses the length.
"""

import socket
import struct
from collections.abc import Sequence
from enum import IntEnum
from typing import Protocol

from worker.device.mapping import Bytes

REQUEST_STRUCT = struct.Struct("=16Q")
INSTRUCTION_STRUCT = struct.Struct("=6Q")
WORD_MASK = (1 << 64) - 1


class Opcode(IntEnum):
    RETURN = 0
    READ = 1
    READ_STRING = 2
    WRITE = 3
    COPY = 4
    ALLOCATE = 5
    FREE = 6
    CALLBACK = 7
    CALLBACK_ON_THREAD = 8


class HostDisconnectedError(Exception):
    """The host program closed the socket."""


class ProtocolError(Exception):
    """The host program sent a message that the client library never sends."""


def pack_words(*values: int) -> bytes:
    return struct.pack(f"={len(values)}Q", *values)


def pack_uint32(value: int) -> bytes:
    return struct.pack("=I", value & 0xFFFF_FFFF)


class ExportedFunction(Protocol):
    """A function of a backend's client library."""

    @property
    def name(self) -> str: ...

    @property
    def parameter_count(self) -> int: ...


class HostConnection:
    def __init__(
        self,
        host_socket: socket.socket,
        host_shared_memory: Bytes,
        staging_offset: int,
        exports: Sequence[ExportedFunction],
    ) -> None:
        """`exports` is the backend's export table. A request identifies its function by index in it."""
        self._exports = exports
        self.host_socket = host_socket
        self.host_shared_memory = host_shared_memory
        self.staging_memory = host_shared_memory[staging_offset:]
        self._staging_offset = staging_offset
        self._shared_memory_address = 0
        self._pending_instructions = bytearray()

    def receive_request(self) -> tuple[ExportedFunction, Sequence[int]]:
        function_index, self._shared_memory_address, *arguments = REQUEST_STRUCT.unpack(
            self._receive_bytes(REQUEST_STRUCT.size)
        )
        if function_index >= len(self._exports):
            raise ProtocolError(f"Function index {function_index} is not in the export table.")
        return self._exports[function_index], arguments[: self._exports[function_index].parameter_count]

    def send_reply(self, status: int, value: int) -> None:
        self.queue_instruction(Opcode.RETURN, status, value)
        self._flush_instructions()

    def queue_instruction(self, opcode: Opcode, *operands: int) -> None:
        """Buffer an instruction. It is sent with the next instruction that needs a response."""
        self._pending_instructions += INSTRUCTION_STRUCT.pack(
            opcode, *[operand & WORD_MASK for operand in operands], *[0] * (5 - len(operands))
        )

    def read_bytes(self, address: int, size: int) -> bytes:
        self.queue_instruction(Opcode.READ, address, size)
        return self._receive_bytes(size)

    def read_words(self, address: int, count: int) -> tuple[int, ...]:
        return struct.unpack(f"={count}Q", self.read_bytes(address, 8 * count))

    def read_string(self, address: int, limit: int) -> bytes:
        """Return the null-terminated string at the host `address`, truncated to `limit` bytes."""
        length = self._execute_instruction(Opcode.READ_STRING, address, limit)
        if length > limit:
            raise ProtocolError(f"The string has length={length}, which exceeds limit={limit}.")
        return self._receive_bytes(length)

    def write_bytes(self, address: int, data: bytes) -> None:
        """Store `data` at the host `address`. Do nothing if it is null, which marks an unused output."""
        if address:
            self.queue_instruction(Opcode.WRITE, address, len(data))
            self._pending_instructions += data

    def allocate_memory(self, size: int) -> int:
        return self._execute_instruction(Opcode.ALLOCATE, size)

    def find_shared_offset(self, address: int, size: int) -> int | None:
        """Return the offset of `address` in host shared memory.

        Return None unless all `size` bytes are in the region of the call's arrays.
        """
        offset = address - self._shared_memory_address
        return offset if 0 <= offset <= self._staging_offset - size else None

    def copy_to_staging(self, address: int, size: int) -> Bytes:
        """Make the host copy `size` bytes at `address` to the staging memory, and return that copy."""
        self._execute_instruction(
            Opcode.COPY, self._shared_memory_address + self._staging_offset, address, size, 1
        )
        return self.staging_memory[:size]

    def copy_from_staging(
        self, address: int, start: int, row_bytes: int, row_count: int = 1, row_pitch: int = 0
    ) -> None:
        """Make the host copy contiguous rows from offset `start` of the staging memory to `address`.

        Each row has `row_bytes` bytes. At `address`, the rows start `row_pitch` bytes apart.
        """
        self._execute_instruction(
            Opcode.COPY,
            address,
            self._shared_memory_address + self._staging_offset + start,
            row_bytes,
            row_count,
            row_pitch,
        )

    def _execute_instruction(self, opcode: Opcode, *operands: int) -> int:
        self.queue_instruction(opcode, *operands)
        return int.from_bytes(self._receive_bytes(8), "little")

    def _flush_instructions(self) -> None:
        if self._pending_instructions:
            try:
                self.host_socket.sendall(self._pending_instructions)
            except ConnectionError as error:
                raise HostDisconnectedError from error
            self._pending_instructions.clear()

    def _receive_bytes(self, size: int) -> bytes:
        self._flush_instructions()
        data = b""
        while len(data) < size:
            try:
                chunk = self.host_socket.recv(size - len(data), socket.MSG_WAITALL)
            except ConnectionError as error:
                raise HostDisconnectedError from error
            if not chunk:
                raise HostDisconnectedError
            data += chunk
        return data
