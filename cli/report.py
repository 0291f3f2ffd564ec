"""Rich output: in colour and fitted to the terminal's width. The wording is in `cli.client.reports`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from rich.console import Console
from rich.table import Table
from rich.text import Text

from cli.client.reports import show_result
from cli.client.screen import Row, sanitize_line, sanitize_text

if TYPE_CHECKING:
    from reference.result import Result


def create_literal_text(text: str, style: str = "") -> Text:
    """Wrap `text` so that neither control codes nor Rich markup in it are interpreted."""
    return Text(sanitize_text(text), style)


class RichScreen:
    def __init__(self) -> None:
        self.console = Console(highlight=False)

    def print_line(self, text: str = "", style: str = "") -> None:
        self.console.print(create_literal_text(text, style), soft_wrap=True)

    def print_table(
        self, rows: Sequence[Row], headings: Row = (), numeric_columns: Sequence[int] = ()
    ) -> None:
        table = Table(box=None, show_header=bool(headings), header_style="bold", pad_edge=False)
        for column, heading in enumerate(headings or [""] * len(rows[0])):
            table.add_column(
                create_literal_text(heading),
                justify="right" if column in numeric_columns else "left",
                overflow="fold",
            )
        for row in rows:
            table.add_row(*(Text(sanitize_line(cell)) for cell in row))
        self.console.print(table)


def print_report(result: "Result") -> None:
    show_result(RichScreen(), result.model_dump(mode="json"))
