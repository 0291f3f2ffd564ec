"""Reading zip, tar and tar.gz in bounded time and memory. Nothing is extracted to disk."""

from __future__ import annotations

import io
import re
import stat
import struct
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from typing import IO

from reference.uploads.entries import (
    MAX_ENTRIES,
    MAX_INDEX_MB,
    MAX_UNPACKED_MB,
    MAX_UPLOAD_MB,
    MB,
    SIZE_LIMIT_HINT,
    Entry,
    InvalidSubmissionError,
    create_file_entry,
    create_link_entry,
)
from reference.uploads.names import RequiredFiles, format_path, is_ignored_path

CHUNK_BYTES = 256 * 1024
UNSUPPORTED_FORMATS = {
    b"Rar!": "RAR",
    b"7z\xbc\xaf": "7z",
    b"\xfd7zXZ": "xz",
    b"BZh": "bzip2",
    b"(\xb5/\xfd": "zstd",
}
CORRUPT_ARCHIVE_ERRORS = (
    *(zipfile.BadZipFile, tarfile.TarError, zlib.error, struct.error),
    *(EOFError, NotImplementedError, OSError, OverflowError, ValueError),
)
TAR_EXTENSION_TYPES = (tarfile.XHDTYPE, tarfile.XGLTYPE, tarfile.GNUTYPE_LONGNAME, tarfile.GNUTYPE_LONGLINK)
MIN_TAR_EXTENSION_BYTES = 128
"""The minimum size counted for an extension header, so that the number of empty ones is limited too."""


class _UnusableArchiveError(Exception):
    """The message continues a sentence that starts with the archive's name."""


class _UsageCounter:
    """Running totals for one upload. `add_usage` raises an error once a total exceeds its limit."""

    def __init__(self) -> None:
        self.entry_count = self.unpacked_bytes = self.index_bytes = 0

    def add_usage(self, entry_count: int = 0, unpacked_bytes: int = 0, index_bytes: int = 0) -> None:
        self.entry_count += entry_count
        self.unpacked_bytes += unpacked_bytes
        self.index_bytes += index_bytes
        if self.entry_count > MAX_ENTRIES:
            raise _UnusableArchiveError(f"holds over {MAX_ENTRIES:,} files. {SIZE_LIMIT_HINT}")
        if self.unpacked_bytes > MAX_UNPACKED_MB * MB:
            raise _UnusableArchiveError(f"unpacks to over {MAX_UNPACKED_MB:,} MB. {SIZE_LIMIT_HINT}")
        if self.index_bytes > MAX_INDEX_MB * MB:
            raise _UnusableArchiveError(
                f"holds over {MAX_INDEX_MB} MB of file names and attributes. {SIZE_LIMIT_HINT}"
            )


class _MeteredZipStream(io.RawIOBase):
    """Counts the size and the entries of a zip's central directory before ZipFile parses it.

    ZipFile reads and parses the whole directory, whatever entry count the archive declares.
    """

    def __init__(self, file: IO[bytes], usage: _UsageCounter) -> None:
        self.file, self.usage, self.is_listing = file, usage, True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return self.file.seek(offset, whence)

    def read(self, size: int = -1) -> bytes:
        if not self.is_listing or size < 0:  # without a size, ZipFile reads only the last 64 KB
            return self.file.read(size)
        self.usage.add_usage(index_bytes=size)
        data = self.file.read(size)
        self.usage.add_usage(entry_count=data.count(b"PK\x01\x02"))
        return data


class _GzipStream:
    """Decompresses a single gzip stream. GzipFile would scan padding, names and empty streams bytewise."""

    def __init__(self, file: IO[bytes]) -> None:
        self.file, self.decompressor = file, zlib.decompressobj(16 + zlib.MAX_WBITS)

    def read(self, size: int) -> bytes:
        data = bytearray()
        while len(data) < size and not self.decompressor.eof:
            compressed = self.decompressor.unconsumed_tail or self.file.read(CHUNK_BYTES // 16)
            if not compressed:
                raise EOFError
            data += self.decompressor.decompress(compressed, size - len(data))
        return bytes(data)


def _read_tar_member(stream: IO[bytes] | _GzipStream, size: int, max_bytes: int) -> bytes:
    """Consume a tar member of `size` bytes and its padding, and return its first `max_bytes` bytes."""
    content = stream.read(min(size, max_bytes))
    remaining_bytes = size + -size % tarfile.BLOCKSIZE - len(content)
    while remaining_bytes:
        if not (skipped_bytes := len(stream.read(min(remaining_bytes, CHUNK_BYTES)))):
            raise EOFError
        remaining_bytes -= skipped_bytes
    return content


def _parse_long_names(kind: bytes, data: bytes) -> dict[bytes, bytes]:
    if kind == tarfile.XHDTYPE:
        return dict(re.findall(rb"\n\d{1,7} (path|linkpath)=([^\n]*)", b"\n" + data))
    key = {tarfile.GNUTYPE_LONGNAME: b"path", tarfile.GNUTYPE_LONGLINK: b"linkpath"}.get(kind)
    return {key: data.rstrip(b"\0")} if key else {}


class ArchiveReader:
    """Reads the archives of one upload. The limits apply to all of them together."""

    def __init__(self, required_files: RequiredFiles) -> None:
        self.required_files, self.usage = required_files, _UsageCounter()

    def read_entries(self, path: str, file: IO[bytes]) -> Iterator[Entry]:
        """Yield the entries of the archive `file`. Only those that match a required file have content."""
        try:
            yield from self._read_by_format(file)
        except _UnusableArchiveError as error:
            raise InvalidSubmissionError(f"{format_path(path)} {error}") from None
        except CORRUPT_ARCHIVE_ERRORS as error:
            raise InvalidSubmissionError(
                f"{format_path(path)} is damaged, cut short, or not a zip or tar archive. "
                "Make it again, or send the files themselves."
            ) from error

    def _read_by_format(self, file: IO[bytes]) -> Iterator[Entry]:
        if file.seek(0, io.SEEK_END) > MAX_UPLOAD_MB * MB:
            raise _UnusableArchiveError(f"is over the limit of {MAX_UPLOAD_MB} MB. {SIZE_LIMIT_HINT}")
        file.seek(0)
        header = file.read(8)
        file.seek(0)
        for magic, kind in UNSUPPORTED_FORMATS.items():
            if header.startswith(magic):
                raise _UnusableArchiveError(
                    f"is packed with {kind}. Send a zip, a tar.gz or the files themselves."
                )
        if header.startswith((b"PK\x03\x04", b"PK\x05\x06")):
            return self._read_zip(file)
        return self._read_tar(_GzipStream(file) if header.startswith(b"\x1f\x8b") else file)

    def _get_read_limit(self, path: str) -> int:
        """Return the size limit plus one byte, to detect oversized files, or 0 if `path` is not required."""
        return (
            self.required_files.file_kb * 1024 + 1
            if self.required_files.match_name(path) and not is_ignored_path(path)
            else 0
        )

    def _read_zip(self, file: IO[bytes]) -> Iterator[Entry]:
        source = _MeteredZipStream(file, self.usage)
        with zipfile.ZipFile(source) as archive:
            source.is_listing = False
            members = archive.infolist()
            self.usage.add_usage(
                unpacked_bytes=sum(max(member.file_size, member.compress_size) for member in members)
            )
            for member in members:
                path = member.filename.replace("\\", "/")
                if read_limit := self._get_read_limit(path):
                    content = self._read_zip_member(archive, member, read_limit)
                    is_link = stat.S_ISLNK(member.external_attr >> 16)
                    yield (
                        create_link_entry(path, content.decode(errors="replace"))
                        if is_link
                        else create_file_entry(path, content)
                    )
                elif not path.endswith("/"):
                    yield Entry(path)

    @staticmethod
    def _read_zip_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo, size: int) -> bytes:
        if member.flag_bits & 1:
            raise _UnusableArchiveError("is encrypted. Make it again without a password.")
        # For other compression methods, zipfile does not limit how much one read decompresses.
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise _UnusableArchiveError(
                "uses an unusual compression method. Make it again with Deflate, the default."
            )
        with archive.open(member) as content:
            return content.read(size)

    def _read_tar(self, stream: IO[bytes] | _GzipStream) -> Iterator[Entry]:
        """Yield the entries of a tar stream.

        TarFile is not used. It treats a corrupt header as the end of the archive, which could hide a newer
        copy of a file, and it reads pax headers of any size, in quadratic time before Python 3.11.10.
        """
        long_names: dict[bytes, bytes] = {}
        while (block := stream.read(tarfile.BLOCKSIZE)) != bytes(tarfile.BLOCKSIZE):
            member = tarfile.TarInfo.frombuf(block, "utf-8", "replace")
            if member.size < 0:
                raise tarfile.HeaderError
            if member.type in TAR_EXTENSION_TYPES:
                self.usage.add_usage(index_bytes=max(member.size, MIN_TAR_EXTENSION_BYTES))
                long_names |= _parse_long_names(
                    member.type, _read_tar_member(stream, member.size, member.size)
                )
                continue
            path = long_names.pop(b"path", b"").decode(errors="replace") or member.name
            path = path.replace("\\", "/")
            target = long_names.pop(b"linkpath", b"").decode(errors="replace") or member.linkname
            self.usage.add_usage(entry_count=1, unpacked_bytes=member.size)
            if member.issym():
                yield create_link_entry(path, target)
            elif member.islnk():
                yield Entry(path, link=target)
            elif not member.isdir():
                yield create_file_entry(
                    path, _read_tar_member(stream, member.size, self._get_read_limit(path))
                )
        while trailing_data := stream.read(CHUNK_BYTES):  # gzip's checksum comes last
            self.usage.add_usage(unpacked_bytes=len(trailing_data))
