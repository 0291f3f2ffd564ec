"""Timeouts and a size limit for the phases of a connection that the application does not see."""

import asyncio
from collections.abc import Callable
from http import HTTPStatus
from weakref import WeakMethod

from uvicorn.protocols.http.flow_control import FlowControl
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

HEADER_TIMEOUT_S = 30.0
"""From the first byte of a request to the end of its headers. Also for a body that follows its response."""
MAX_HEADER_BYTES = 128 * 1024


class SingleChunkFlowControl(FlowControl):
    """Uvicorn would read the next chunk while the application writes this one, which doubles the memory."""

    def __init__(self, transport: asyncio.Transport, has_unread_chunk: Callable[[], bool]) -> None:
        super().__init__(transport)
        self._has_unread_chunk = WeakMethod(has_unread_chunk)  # A cycle would delay freeing the connection.

    def resume_reading(self) -> None:
        has_unread_chunk = self._has_unread_chunk()
        if not (has_unread_chunk and has_unread_chunk()):
            super().resume_reading()


class BoundedHttpProtocol(HttpToolsProtocol):
    """Uvicorn starts its keep-alive timer only after a response, and any byte cancels it."""

    _timer: asyncio.TimerHandle | None = None
    _is_receiving_request = False
    _header_bytes = 0
    """The bytes received since the parser last produced a request or a part of a body."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.flow = SingleChunkFlowControl(transport, self._has_unread_chunk)
        self._start_timer()

    def connection_lost(self, exc: Exception | None) -> None:
        self._cancel_timer()
        super().connection_lost(exc)

    def data_received(self, data: bytes | memoryview) -> None:
        self._header_bytes += len(data)
        super().data_received(data)
        if self._header_bytes > MAX_HEADER_BYTES:
            self._reject_headers()
        elif not self._is_handling_request():
            self._start_timer()

    def on_message_begin(self) -> None:
        self._cancel_timer()
        self._is_receiving_request = True
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self._cancel_timer()
        self._header_bytes = 0
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._header_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._cancel_timer()
        self._is_receiving_request = False
        super().on_message_complete()

    def _is_handling_request(self) -> bool:
        return self.cycle is not None and not self.cycle.response_complete

    def _has_unread_chunk(self) -> bool:
        return self._is_handling_request() and bool(self.cycle.body)

    def _start_timer(self) -> None:
        """Keep a running timer, so that a client cannot extend it by sending single bytes."""
        if self._timer is None:
            timeout_s = HEADER_TIMEOUT_S if self._is_receiving_request else self.timeout_keep_alive
            self._timer = self.loop.call_later(timeout_s, self.transport.close)

    def _cancel_timer(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None

    def _reject_headers(self) -> None:
        if not self._is_handling_request() and not self.transport.is_closing():
            status = HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE
            head = f"HTTP/1.1 {status.value} {status.phrase}\r\nContent-Length: 0\r\nConnection: close"
            self.transport.write(f"{head}\r\n\r\n".encode())
        self.transport.close()
