import codecs
import gzip
import random
import subprocess
import tarfile
import tracemalloc
import zipfile
from contextlib import suppress

import pytest

from cli.commands.grade import add_sibling_sources
from reference.sources import InvalidSubmissionError, accept_sources, build_required_files, read_sources
from reference.spec import load_spec
from reference.uploads import archives
from reference.uploads.entries import MAX_ENTRIES, MAX_INDEX_MB, MAX_UNPACKED_MB, MB
from tests.support.packing import create_tar, create_zip, write_tree

SPEC = load_spec("conv2d")
HOST, KERNEL = SPEC.files.names
FILE_LIMIT_BYTES = SPEC.limits.file_kb * 1024
SOURCES = {HOST: b"host", KERNEL: b"kernel"}
PROJECT = {
    f"lab 3/{'größe ' * 20}/src/{HOST}": b"host",
    f"lab 3/src/{KERNEL}": b"kernel",
    f"lab 3/build/{KERNEL}": b"kernel",
    "lab 3/build/conv2d": b"\x7fELF\0",
    "lab 3/backup.zip": create_zip({KERNEL: b"old"}),
    f"lab 3/.history/{KERNEL}": b"old",
    "lab 3/.DS_Store": b"\0",
    f"lab 3/src/._{KERNEL}": b"\0\5",
    f"__MACOSX/lab 3/src/._{KERNEL}": b"\0\5",
}


def accept_with_kernel(content, path=KERNEL):
    return accept_sources(SPEC, [(HOST, b"host"), (path, content)])


@pytest.mark.parametrize(
    "path", [KERNEL, KERNEL.upper(), f"a/b/{KERNEL}", f"C:\\work\\{KERNEL}", f"../{KERNEL}"]
)
def test_a_file_is_matched_by_name_in_any_directory_or_case(path):
    assert accept_with_kernel(b"kernel", path) == {HOST: b"host", KERNEL: b"kernel"}


def test_other_files_are_ignored_regardless_of_content():
    files = [(HOST, b"host"), (".DS_Store", b"\0"), (f"._{KERNEL}", b"\0"), (KERNEL, b"kernel")]
    assert accept_sources(SPEC, files) == {HOST: b"host", KERNEL: b"kernel"}


def test_content_is_unchanged_except_for_a_byte_order_mark():
    content = "// größer\r\n".encode("latin-1")
    assert accept_with_kernel(codecs.BOM_UTF8 + content)[KERNEL] == content


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf16_with_a_byte_order_mark_is_converted_to_utf8(encoding):
    text = "// größer 核\r\nkernel void f() {}\r\n"
    files = [(HOST, b"host"), (KERNEL, f"\ufeff{text}".encode(encoding)), (f"old/{KERNEL}", text.encode())]
    assert accept_sources(SPEC, files)[KERNEL] == text.encode()


def test_a_file_of_exactly_the_limit_is_accepted():
    assert len(accept_with_kernel(b"x" * FILE_LIMIT_BYTES)[KERNEL]) == FILE_LIMIT_BYTES


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        pytest.param(b"x" * (FILE_LIMIT_BYTES + 1), "is over the limit", id="too large"),
        pytest.param(
            ("x" * FILE_LIMIT_BYTES).encode("utf-16"), "is over the limit", id="too large as UTF-16"
        ),
        pytest.param(
            ("核" * (FILE_LIMIT_BYTES // 3 + 1)).encode("utf-16"),
            "is over the limit",
            id="too large as UTF-8",
        ),
        pytest.param("kernel".encode("utf-16-le"), "is a binary file, or UTF-16 without", id="no BOM"),
        pytest.param("kernel".encode("utf-16")[:-1], "is not valid UTF-16", id="truncated UTF-16"),
        pytest.param(" ".encode("utf-16"), "is empty", id="blank UTF-16"),
        pytest.param(b"{\\rtf1\\ansi kernel}", "is a rich text document", id="TextEdit"),
        pytest.param(b"\n<!DOCTYPE html>", "is a web page", id="saved page"),
        pytest.param(b"", "is empty", id="empty"),
        pytest.param(codecs.BOM_UTF8 + b" \r\n", "is empty", id="blank"),
    ],
)
def test_an_unusable_file_is_rejected_by_name(content, expected_message):
    with pytest.raises(InvalidSubmissionError, match=f"{KERNEL} {expected_message}"):
        accept_with_kernel(content)


COPY_NAMES = [
    *("conv2d (1).cl", "conv2d(1).cl", "conv2d copy.cl", "conv2d copy 2.cl", "conv2d 2.cl", "conv2d-2.cl"),
    *("conv2d - Copy (2).cl", "Copy of conv2d.cl", "conv2d (1) (1).cl", "conv2d (copy).cl"),
    *("conv2d.cl.txt", "conv2d.cl (1).txt", f"old/{KERNEL}"),
]


@pytest.mark.parametrize("path", COPY_NAMES)
def test_a_copy_is_accepted_unless_another_differs(path):
    assert accept_with_kernel(b"kernel", path) == SOURCES
    assert accept_sources(SPEC, [*SOURCES.items(), (path, b"kernel")]) == SOURCES
    with pytest.raises(InvalidSubmissionError, match=f"{KERNEL} was given twice") as error_info:
        accept_sources(SPEC, [*SOURCES.items(), (path, b"newer")])
    assert " and ".join(sorted([KERNEL, path])) in str(error_info.value)


@pytest.mark.parametrize("path", ["conv2d_old.cl", "conv2d2.cl", "myconv2d.cl", "conv2d.cl~", "conv2d.cl.o"])
def test_missing_file_error_lists_the_received_files(path):
    with pytest.raises(InvalidSubmissionError, match=f"Missing: {KERNEL}\\. Found .*{path}"):
        accept_with_kernel(b"kernel", path)


def test_the_list_of_received_files_is_truncated_and_sanitized():
    files = [(f"{index}.o", b"") for index in range(99)] + [("a" * 999 + "\x1b[2J\n.cl", b"")]
    with pytest.raises(
        InvalidSubmissionError, match=r"Found \.\.\.a+\?\[2J\?\.cl, 0\.o.* and others"
    ) as error_info:
        accept_sources(SPEC, files)
    assert len(str(error_info.value)) < 400


ARCHIVES = {
    "finder.ZIP": create_zip(PROJECT),
    "windows.tar.gz": create_tar({path.replace("/", "\\"): content for path, content in PROJECT.items()}),
    "powershell.zip": create_zip({path.replace("/", "\\"): content for path, content in PROJECT.items()}),
    "github.tar.gz": create_tar(PROJECT, pax_headers={"comment": "0" * 40}),
    "gnu.tgz": create_tar(PROJECT, format=tarfile.GNU_FORMAT),
    "plain.tar": create_tar(PROJECT, "w"),
    "unpacked by safari.tar (1).gz": create_tar(PROJECT, "w"),
}


@pytest.mark.parametrize("name", ARCHIVES)
def test_an_archive_is_read_directly_or_alone_in_a_directory(name, tmp_path):
    write_tree(tmp_path, {name: ARCHIVES[name]})
    assert read_sources(SPEC, tmp_path / name) == read_sources(SPEC, tmp_path) == SOURCES


def test_an_archive_uploaded_with_other_versions_is_ambiguous():
    with pytest.raises(InvalidSubmissionError, match=f"{KERNEL} and work.zip/{KERNEL} differ"):
        accept_sources(SPEC, [*SOURCES.items(), ("work.zip", create_zip({KERNEL: b"newer"}))])


def test_a_backup_in_a_directory_never_supplies_a_missing_file():
    with pytest.raises(InvalidSubmissionError, match=f"Missing: {KERNEL}"):
        accept_sources(SPEC, [(f"lab/{HOST}", b"host"), ("lab/old.zip", create_zip(SOURCES))])


def test_links_are_ignored_if_they_target_a_copy_and_otherwise_rejected(tmp_path):
    def create_directory_and_tar():
        subprocess.run(["tar", "czf", "lab.tgz", "./lab"], cwd=tmp_path, check=True)
        return directory, tmp_path / "lab.tgz"

    directory = write_tree(tmp_path / "lab", {HOST: b"host", f"src/{KERNEL}": b"kernel", "v2.cl": b"newer"})
    (directory / KERNEL).symlink_to(f"src/{KERNEL}")
    (directory / "conv2d 2.cl").symlink_to(directory / "src" / KERNEL)
    (directory / "src" / HOST).hardlink_to(directory / HOST)
    assert [read_sources(SPEC, path) for path in create_directory_and_tar()] == [SOURCES, SOURCES]
    (directory / "conv2d 3.cl").symlink_to("v2.cl")
    for path in create_directory_and_tar():
        with pytest.raises(InvalidSubmissionError, match=r"conv2d 3\.cl is only a link"):
            read_sources(SPEC, path)


def test_grading_one_file_uses_that_file_and_its_required_sibling(tmp_path):
    def read_with_siblings(name):
        return read_sources(SPEC, *add_sibling_sources(tmp_path / name, build_required_files(SPEC)))

    write_tree(tmp_path, SOURCES | {"conv2d (1).cl": b"newer", "tiled.cl": b"tiled"})
    assert [read_with_siblings(name)[KERNEL] for name in (KERNEL, "conv2d (1).cl")] == [b"kernel", b"newer"]
    with pytest.raises(InvalidSubmissionError, match=r"Found .*tiled\.cl"):
        read_with_siblings("tiled.cl")


def build_zip_with_field(offset, value):
    """Return a zip with `value` written at `offset` in the first record of its central directory."""
    archive = bytearray(create_zip(SOURCES))
    start = archive.index(b"PK\1\2") + offset
    archive[start : start + len(value)] = value
    return bytes(archive)


def build_tar_header(size, kind=tarfile.REGTYPE):
    member = tarfile.TarInfo("data")
    member.size, member.type = size, kind
    return member.tobuf(tarfile.GNU_FORMAT)


def build_zip_with_directory(records):
    """Return a zip whose central directory is `records`, and whose end record declares one file."""
    return (
        b"PK\3\4"
        + records
        + b"PK\5\6\0\0\0\0\1\0\1\0"
        + len(records).to_bytes(4, "little")
        + b"\4"
        + bytes(5)
    )


ZIP_DIRECTORY_RECORD = b"PK\1\2" + bytes(42)
UNUSABLE_ARCHIVES = {
    "encrypted": (lambda: build_zip_with_field(8, b"\1"), "is encrypted"),
    "zip link": (lambda: build_zip_with_field(40, (0o120777).to_bytes(2, "little")), "is only a link"),
    "bzip2 in zip": (lambda: create_zip(SOURCES, zipfile.ZIP_BZIP2), "uses an unusual compression"),
    "rar": (lambda: b"Rar!\x1a\7\1\0", "is packed with RAR"),
    "7z": (lambda: b"7z\xbc\xaf\x27\x1c", "is packed with 7z"),
    "nested": (
        lambda: create_zip({"inner.zip": create_zip(SOURCES)}),
        "inner.zip is an archive inside an archive",
    ),
    "no bytes": (bytes, "is damaged"),
    "cut zip": (lambda: create_zip(SOURCES)[:-30], "is damaged"),
    "cut tar.gz": (lambda: create_tar(SOURCES)[:-4], "is damaged"),
    "tar cut between files": (lambda: create_tar(SOURCES, "w")[:2048], "is damaged"),
    "negative size": (lambda: build_tar_header(-512), "is damaged"),
    "long source": (lambda: create_zip({KERNEL: b"x" * 20 * MB}), f"{KERNEL} is over the limit"),
    "zip expansion": (
        lambda: build_zip_with_field(24, (MAX_UNPACKED_MB * MB).to_bytes(4, "little")),
        "unpacks to over",
    ),
    "tar expansion": (lambda: gzip.compress(build_tar_header(MAX_UNPACKED_MB * MB + 1)), "unpacks to over"),
    "many in zip": (
        lambda: build_zip_with_directory(ZIP_DIRECTORY_RECORD * (MAX_ENTRIES + 1)),
        "holds over 20,000 files",
    ),
    "huge directory": (lambda: build_zip_with_directory(ZIP_DIRECTORY_RECORD * 400_000), "MB of file names"),
    "huge pax": (lambda: build_tar_header(MAX_INDEX_MB * MB + 1, tarfile.XHDTYPE), "MB of file names"),
}


@pytest.mark.parametrize("case", UNUSABLE_ARCHIVES)
def test_an_unusable_archive_is_rejected_by_name_in_bounded_memory(case):
    build_archive, expected_message = UNUSABLE_ARCHIVES[case]
    files = [("work.zip", build_archive())]
    tracemalloc.start()
    try:
        with pytest.raises(InvalidSubmissionError, match=f"work.zip.*{expected_message}"):
            accept_sources(SPEC, files)
        assert tracemalloc.get_traced_memory()[1] < 5 * MB
    finally:
        tracemalloc.stop()


def test_limits_span_all_archives_and_include_data_after_a_tar(monkeypatch):
    monkeypatch.setattr(archives, "MAX_ENTRIES", 3)
    monkeypatch.setattr(archives, "MAX_UNPACKED_MB", 1)
    with pytest.raises(InvalidSubmissionError, match=r"b\.tgz holds over 3 files"):
        accept_sources(SPEC, [("a.zip", create_zip(SOURCES)), ("b.tgz", create_tar(SOURCES))])
    with pytest.raises(InvalidSubmissionError, match="unpacks to over 1 MB"):
        accept_sources(SPEC, [("a.tgz", gzip.compress(create_tar(SOURCES, "w") + bytes(2 * MB)))])


@pytest.mark.parametrize(
    "archive", [create_zip(SOURCES), gzip.compress(create_tar(SOURCES, "w"), mtime=0)], ids=["zip", "tgz"]
)
def test_a_corrupt_archive_is_rejected_or_read_correctly(archive):
    rng = random.Random(0)
    for _ in range(1000):
        damaged = bytearray(archive)
        damaged[rng.randrange(len(archive))] = rng.randrange(256)
        with suppress(InvalidSubmissionError):
            assert accept_sources(SPEC, [("work.zip", bytes(damaged))]) == SOURCES
