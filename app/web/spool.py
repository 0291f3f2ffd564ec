"""Receiving a whole request body before the application parses it, with little of it in memory."""

import time
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from tempfile import SpooledTemporaryFile

import anyio
from anyio.lowlevel import RunVar
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import Message, Receive

MAX_MEMORY_BYTES = 64 * 1024
"""A larger body is written to a temporary file."""
REPLAY_CHUNK_BYTES = 256 * 1024
BODY_TIMEOUT_S = 120.0
MIN_BYTES_PER_S = 500
"""A body times out once it is BODY_TIMEOUT_S behind this rate. Being ahead of it adds no time."""
FILE_THREAD_COUNT = 2
FAST_READER_COUNT = 8
"""How many bodies may read ahead of the disk. The data of the others stays in the kernel's socket buffers."""
FAST_READ_TIMEOUT_S = 0.01

_file_limiter: RunVar[anyio.CapacityLimiter] = RunVar("file_limiter")
_read_limiter: RunVar[anyio.CapacityLimiter] = RunVar("read_limiter")


def get_limiter(variable: RunVar[anyio.CapacityLimiter], capacity: int) -> anyio.CapacityLimiter:
    """Return the current event loop's limiter."""
    if (limiter := variable.get(None)) is None:
        variable.set(limiter := anyio.CapacityLimiter(capacity))
    return limiter


async def run_file_operation[T](operation: Callable[[], T]) -> T:
    """Use a separate thread limit, so that file I/O and the routes never wait for each other's threads."""
    return await anyio.to_thread.run_sync(operation, limiter=get_limiter(_file_limiter, FILE_THREAD_COUNT))


class SpooledBody:
    def __init__(self, receive: Receive) -> None:
        self.size_bytes = 0
        self._receive = receive
        self._file = SpooledTemporaryFile(MAX_MEMORY_BYTES)  # noqa: SIM115
        self._is_complete = self._is_replayed = False

    async def _run[T](self, operation: Callable[[], T]) -> T:
        return await run_file_operation(operation) if self.size_bytes > MAX_MEMORY_BYTES else operation()

    async def fill(self, max_bytes: int, reserve_bytes: Callable[[int], None]) -> None:
        """Receive the body. `reserve_bytes` gets the size of each chunk, and raises to reject it."""
        remaining_s, chunk_bytes = BODY_TIMEOUT_S, 0
        while not self._is_complete:
            next_bytes = None
            if chunk_bytes > MAX_MEMORY_BYTES:
                async with get_limiter(_read_limiter, FAST_READER_COUNT):
                    next_bytes = await self._copy_chunk(FAST_READ_TIMEOUT_S, max_bytes, reserve_bytes)
            if next_bytes is None:
                started_at = time.monotonic()
                next_bytes = await self._copy_chunk(remaining_s, max_bytes, reserve_bytes)
                remaining_s -= time.monotonic() - started_at
            if next_bytes is None:
                raise HTTPException(
                    HTTPStatus.REQUEST_TIMEOUT,
                    f"The request timed out after {self.size_bytes:,} bytes, and nothing was saved. "
                    "Check your connection, and send it again.",
                    {"Connection": "close"},
                )
            chunk_bytes = next_bytes
            remaining_s = min(remaining_s + chunk_bytes / MIN_BYTES_PER_S, BODY_TIMEOUT_S)
        await self._run(lambda: self._file.seek(0))

    async def _copy_chunk(
        self, timeout_s: float, max_bytes: int, reserve_bytes: Callable[[int], None]
    ) -> int | None:
        """Append the next chunk and return its size, or return None if none arrives within `timeout_s`."""
        with anyio.move_on_after(timeout_s) as timeout:
            message = await self._receive()
        if timeout.cancelled_caught:
            return None
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        chunk = message.get("body", b"")
        if self.size_bytes + len(chunk) > max_bytes:
            raise HTTPException(HTTPStatus.REQUEST_ENTITY_TOO_LARGE)
        reserve_bytes(len(chunk))
        self.size_bytes += len(chunk)
        self._is_complete = not message.get("more_body")
        await self._run(lambda: self._file.write(chunk))
        return len(chunk)

    async def replay(self) -> Message:
        """An ASGI `receive` callable that returns the body, and then the server's own messages."""
        if self._is_replayed:
            return await self._receive()
        chunk = await self._run(lambda: self._file.read(REPLAY_CHUNK_BYTES))
        self._is_replayed = len(chunk) < REPLAY_CHUNK_BYTES
        return {"type": "http.request", "body": chunk, "more_body": not self._is_replayed}

    async def close(self) -> None:
        with anyio.CancelScope(shield=True), suppress(OSError):  # Closing flushes, which a full disk fails.
            await self._run(self._file.close)
