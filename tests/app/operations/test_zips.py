import io
import os
import subprocess
from zipfile import ZipFile

import pytest

from app.operations.reports import zips

FILES = {"a/plain.cl": b"kernel " * 999, "b/Zoë.cl": os.urandom(5000), "b/empty.cl": b""}


@pytest.mark.parametrize("chunk_bytes", [1, zips.CHUNK_BYTES])
def test_zipfile_and_unzip_read_the_streamed_zip(chunk_bytes, monkeypatch, tmp_path):
    monkeypatch.setattr(zips, "CHUNK_BYTES", chunk_bytes)
    content = b"".join(zips.stream_zip(FILES.items()))
    with ZipFile(io.BytesIO(content)) as archive:
        assert {name: archive.read(name) for name in archive.namelist()} == FILES
    (path := tmp_path / "sources.zip").write_bytes(content)
    assert subprocess.check_output(["unzip", "-p", path]) == b"".join(FILES.values())


def test_first_chunk_is_yielded_before_later_files_are_read():
    files = iter([("large.cl", os.urandom(zips.CHUNK_BYTES)), ("unread.cl", b"")])
    assert len(next(zips.stream_zip(files))) >= zips.CHUNK_BYTES
    assert list(files) == [("unread.cl", b"")]


def test_zip_without_files_is_valid():
    assert ZipFile(io.BytesIO(b"".join(zips.stream_zip([])))).namelist() == []
