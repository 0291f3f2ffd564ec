"""Terminal output. All text from a server or a submission passes through `sanitize_text`."""

from __future__ import annotations

import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Protocol

Row = Sequence[str]


def sanitize_text(text: str) -> str:
    """Replace each non-printable character except newline and tab, so that `text` has no control codes."""
    return "".join(
        character if character.isprintable() or character in "\n\t" else "\ufffd"
        for character in text.replace("\r\n", "\n")
    )


def sanitize_line(text: str) -> str:
    """Sanitize `text` and collapse its whitespace. In a table cell, a newline would look like a new row."""
    return sanitize_text(" ".join(text.split()))


def print_notice(text: str) -> None:
    """Print `text` to stderr, so that stdout contains only the report or its JSON."""
    sys.stdout.flush()
    print(sanitize_text(text), file=sys.stderr, flush=True)


class Screen(Protocol):
    def print_line(self, text: str = "", style: str = "") -> None: ...

    def print_table(
        self, rows: Sequence[Row], headings: Row = (), numeric_columns: Sequence[int] = ()
    ) -> None:
        """`numeric_columns` has the indices of the columns to align right."""


class PlainScreen:
    def print_line(self, text: str = "", style: str = "") -> None:
        print(sanitize_text(text))

    def print_table(
        self, rows: Sequence[Row], headings: Row = (), numeric_columns: Sequence[int] = ()
    ) -> None:
        lines = [list(map(sanitize_line, row)) for row in ([headings, *rows] if headings else rows)]
        widths = [max(len(row[column]) for row in lines) for column in range(len(lines[0]))]
        for row in lines:
            cells = (
                f"{cell:{'>' if column in numeric_columns else '<'}{widths[column]}}"
                for column, cell in enumerate(row)
            )
            self.print_line("  ".join(cells).rstrip())


class ProgressLine:
    """A status line on stderr, overwritten in place on a terminal.

    If stderr is not a terminal, each change is printed on a new line, provided that `log_changes` is set.
    """

    def __init__(self, log_changes: bool) -> None:
        self._log_changes, self._current_text = log_changes, ""

    def show_status(self, text: str) -> None:
        text = sanitize_line(text)
        if sys.stderr.isatty():
            text = text[: max(shutil.get_terminal_size().columns, 20) - 1]
            # Overwrite with spaces, because older Windows consoles have no erase-line sequence.
            print(f"\r{' ' * len(self._current_text)}\r{text}", end="", file=sys.stderr, flush=True)
        elif self._log_changes and text and text != self._current_text:
            print_notice(text)
        self._current_text = text


@contextmanager
def open_progress_line(log_changes: bool = True) -> Iterator[ProgressLine]:
    progress = ProgressLine(log_changes)
    try:
        yield progress
    finally:
        progress.show_status("")
