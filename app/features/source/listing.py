"""A source file as highlighted HTML lines, numbered as compilers number them."""

from dataclasses import dataclass
from functools import cached_property

from markupsafe import Markup, escape
from pygments.lexer import include, inherit
from pygments.lexers.c_cpp import CppLexer
from pygments.token import Comment, Keyword, Name, Number, String, Text

from app.features.source.text import decode_source, mask_if_excessive, mask_invisible, reveal_invisible

MAX_HIGHLIGHTED_CHARACTERS = 100_000
"""Lexing is slow, so the rest of a longer file is not highlighted."""
LINES_PER_PAGE = 5000

CSS_CLASSES = {
    Comment.Preproc: "cp",
    Comment: "c",
    Keyword.Type: "kt",
    Keyword: "k",
    Name.Builtin: "k",
    Name.Function: "nf",
    Number: "m",
    String: "s",
}


class KernelLexer(CppLexer):
    """Pygments' C++ lexer with OpenCL keywords, and without the rules that take quadratic time."""

    tokens = {  # noqa: RUF012
        "whitespace": [
            (r"\s++", Text),
            (r"//(?:\\[ \t]*+\n|[^\n])*+|/\*(?:[^*]++|\*(?!/))*+(?:\*/)?", Comment),
            (r"#[ \t]*+(?:include[ \t]*+<[^<>\n]*+>|\w*+)", Comment.Preproc),
        ],
        "root": [(r"[ \n(){}\],;=+*<>&|]++", Text), include("whitespace"), include("statements")],
        "statements": [
            (r'(?:[LuU]|u8)?R"([^\\()\s]{,16})\([\s\S]*?(?:\)\1"|\Z)', String),
            (r"(?:__)?(?:kernel|global|local|constant|private|read_only|write_only)\b", Keyword),
            (
                r"(?:(?:u?(?:char|short|int|long)|half|float|double)(?:[2348]|16)?|cl_[a-z_]++\d*+)\b",
                Keyword.Type,
            ),
            (r"(?:cl[A-Z]|get_|native_|atomic_|vload|vstore|barrier\b)\w*+(?=\()", Name.Function),
            inherit,
        ],
    }


def highlight_lines(text: str) -> list[Markup]:
    lines: list[list[str]] = [[]]
    for _, token_type, lexeme in KernelLexer().get_tokens_unprocessed(text):  # type: ignore[no-untyped-call]
        css_class = next(
            (CSS_CLASSES[parent] for parent in reversed(token_type.split()) if parent in CSS_CLASSES), None
        )
        for index, part in enumerate(reveal_invisible(lexeme).split("\n")):
            if index:
                lines.append([])
            lines[-1].append(f'<span class="{css_class}">{part}</span>' if css_class and part else part)
    return [Markup("".join(parts)) for parts in lines]


@dataclass(frozen=True)
class Listing:
    content: bytes

    @cached_property
    def text(self) -> str:
        """LF, CRLF and a lone CR each end a line, for g++ and clang too. A form feed does not."""
        return decode_source(self.content)

    @cached_property
    def lines(self) -> list[str]:
        return self.text.removesuffix("\n").split("\n") if self.text else []

    @property
    def is_partly_highlighted(self) -> bool:
        return len(self.text) > MAX_HIGHLIGHTED_CHARACTERS

    def render_lines(self, line_numbers: list[int]) -> dict[int, Markup]:
        """Return the HTML of the lines with the given 1-based `line_numbers`."""
        highlightable_count = (
            self.text.count("\n", 0, MAX_HIGHLIGHTED_CHARACTERS)
            if self.is_partly_highlighted
            else len(self.lines)
        )
        last_highlighted = max((line for line in line_numbers if line <= highlightable_count), default=0)
        highlighted = highlight_lines(mask_if_excessive("\n".join(self.lines[:last_highlighted])))
        return {
            line: highlighted[line - 1]
            if line <= last_highlighted
            else escape(mask_invisible(self.lines[line - 1]))
            for line in line_numbers
        }


def compute_page_number(line: int) -> int:
    return (line - 1) // LINES_PER_PAGE + 1
