"""Selecting the required files from an upload. Every submission method uses this module."""

from __future__ import annotations

import codecs
import posixpath
from collections.abc import Iterable
from typing import NamedTuple

from reference.uploads.archives import ArchiveReader
from reference.uploads.entries import Entry, InvalidSubmissionError
from reference.uploads.names import RequiredFiles, format_path, is_archive, is_ignored_path

MAX_LISTED_PATHS = 8
DOCUMENT_SIGNATURES = {b"{\\rtf": "a rich text document", b"%pdf-": "a PDF", b"<!doctype html": "a web page"}


class Source(NamedTuple):
    path: str
    content: bytes


class SourceSelector:
    def __init__(self, required_files: RequiredFiles, entries: Iterable[Entry]) -> None:
        """Scan `entries` for the required files.

        An archive inside a directory is treated as a backup, and opened only if no required file is found.
        """
        self.required_files = required_files
        self.versions: dict[str, list[Source]] = {}
        """At most two distinct versions of each required file, by required name."""
        self._links_by_target: dict[str, str] = {}
        self._matched_paths: set[str] = set()
        self._received_paths: list[str] = []
        self._nested_archive_path: str | None = None
        try:
            self._scan_entries(entries)
        except OSError as error:
            raise InvalidSubmissionError(
                f"Cannot read {error.filename or 'a file'}: {error.strerror}."
            ) from error

    def _scan_entries(self, entries: Iterable[Entry]) -> None:
        archive_entries = []
        for entry in entries:
            if is_archive(entry.path) and entry.link is None and not is_ignored_path(entry.path):
                archive_entries.append(entry)
            else:
                self._add_entry(entry)
        has_sources = bool(self.versions or self._links_by_target)
        archive_reader = ArchiveReader(self.required_files)
        for archive in archive_entries:
            if has_sources and "/" in archive.path:
                self._add_entry(archive)
                continue
            with archive.open() as file:
                for entry in archive_reader.read_entries(archive.path, file):
                    self._add_entry(entry, f"{archive.path}/")

    def _add_entry(self, entry: Entry, archive_prefix: str = "") -> None:
        if not entry.path or is_ignored_path(entry.path):
            return
        path = archive_prefix + entry.path.removeprefix("./")
        name = self.required_files.match_name(entry.path)
        self._received_paths.append(path)
        if name is None:
            if archive_prefix and is_archive(path):
                self._nested_archive_path = self._nested_archive_path or path
        elif entry.link is not None:
            self._links_by_target[posixpath.normpath(entry.link)[-4096:]] = path
        else:
            self._matched_paths.add(posixpath.normpath(entry.path))
            with entry.open() as file:
                content = file.read(self.required_files.file_kb * 1024 + 1)
            self._validate_size(path, content)
            content = _normalize_encoding(path, content)
            self._validate_size(path, content)  # UTF-8 can be longer than UTF-16
            versions = self.versions.setdefault(name, [])
            if len(versions) < 2 and all(content != version.content for version in versions):
                versions.append(Source(path, content))

    def _validate_size(self, path: str, content: bytes) -> None:
        if len(content) > self.required_files.file_kb * 1024:
            raise InvalidSubmissionError(
                f"{format_path(path)} is over the limit of {self.required_files.file_kb:,} KB."
            )

    def select_sources(self) -> dict[str, Source]:
        """Return the files by required name. Raise an error if one is missing, ambiguous or not text."""
        for target, path in self._links_by_target.items():
            if not self._is_matched_path(target):
                raise InvalidSubmissionError(
                    f"Missing: {self.required_files.match_name(path)}. {format_path(path)} is only a link, "
                    "and links are not followed. Send the file itself."
                )
        if missing := [name for name in self.required_files.names if name not in self.versions]:
            raise InvalidSubmissionError(f"Missing: {', '.join(missing)}. {self._describe_received_files()}")
        return {
            name: _validate_single_version(name, self.versions[name]) for name in self.required_files.names
        }

    def _is_matched_path(self, target: str) -> bool:
        """Return True if the link `target` is an uploaded copy of a required file.

        Build tools often link to a source file by its absolute path. The upload's root is unknown, so an
        absolute `target` is compared by its suffixes.
        """
        parts = target.split("/")[-32:]
        suffixes = {"/".join(parts[start:]) for start in range(len(parts))}
        return not self._matched_paths.isdisjoint(suffixes if target.startswith("/") else {target})

    def _describe_received_files(self) -> str:
        received_paths = sorted(
            self._received_paths,
            key=lambda path: (not self.required_files.match_suffix(path), path.count("/"), path),
        )
        listed_paths = ", ".join(map(format_path, received_paths[:MAX_LISTED_PATHS])) or "no files"
        message = f"Found {listed_paths}{' and others' if received_paths[MAX_LISTED_PATHS:] else ''}."
        if self._nested_archive_path:
            nested_path = format_path(self._nested_archive_path)
            message += f" {nested_path} is an archive inside an archive, and is not opened."
        return f"{message} Send {' and '.join(self.required_files.names)} together."


def _normalize_encoding(path: str, content: bytes) -> bytes:
    """Remove a byte-order mark, and convert UTF-16 to UTF-8 because compilers cannot read it.

    Other content is not decoded, because compilers accept comments in any encoding.
    """
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        try:
            content = content.decode("utf-16").encode()
        except UnicodeDecodeError as error:
            raise InvalidSubmissionError(
                f"{format_path(path)} is not valid UTF-16. Save it again in UTF-8."
            ) from error
    return content.removeprefix(codecs.BOM_UTF8)


def _validate_single_version(name: str, versions: list[Source]) -> Source:
    if len(versions) > 1:
        paths = " and ".join(sorted(format_path(version.path) for version in versions))
        raise InvalidSubmissionError(
            f"{name} was given twice: {paths} differ. Send only the one to be graded."
        )
    path, content = format_path(versions[0].path), versions[0].content
    if b"\0" in content:
        raise InvalidSubmissionError(
            f"{path} is a binary file, or UTF-16 without a byte-order mark. Save it as plain text in UTF-8."
        )
    if not (text := content.lstrip().lower()):
        raise InvalidSubmissionError(f"{path} is empty. Save it and send it again.")
    for signature, kind in DOCUMENT_SIGNATURES.items():
        if text.startswith(signature):
            raise InvalidSubmissionError(
                f"{path} is {kind}, not source code. Save the code itself as plain text."
            )
    return versions[0]
