"""Streaming a zip file, so that a download never holds the whole archive in memory."""

import io
from collections.abc import Buffer, Iterable, Iterator
from zipfile import ZIP_DEFLATED, ZipFile

CHUNK_BYTES = 1 << 20


class _UnseekableBuffer(io.RawIOBase):
    """`ZipFile` never rewrites a header in an unseekable stream, so its output can be sent at once."""

    def __init__(self) -> None:
        self.pending = bytearray()

    def write(self, data: Buffer, /) -> int:
        self.pending.extend(view := memoryview(data))
        return view.nbytes


def stream_zip(files: Iterable[tuple[str, bytes]]) -> Iterator[bytes]:
    """Yield a zip of the (path, content) pairs in `files`, in chunks of about `CHUNK_BYTES`."""
    buffer = _UnseekableBuffer()
    with ZipFile(buffer, "w", ZIP_DEFLATED, compresslevel=1) as archive:
        for path, content in files:
            archive.writestr(path, content)
            if len(buffer.pending) >= CHUNK_BYTES:
                yield bytes(buffer.pending)
                buffer.pending.clear()
    yield bytes(buffer.pending)
