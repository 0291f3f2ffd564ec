"""Tokenising C++ and OpenCL C, so that renaming, comments and formatting do not affect a comparison."""

from collections.abc import Iterator
from functools import cache
from itertools import islice
from typing import NamedTuple

from pygments.lexer import include
from pygments.lexers.c_cpp import CppLexer
from pygments.token import Keyword, Name, Number, Punctuation, String, Whitespace

from app.features.similarity.records import MAX_TOKENS

NAME, NUMBER, TYPE = "a name", "a number", "a type"
IGNORED_TOKENS = {
    "{",
    "}",
    "const",
    "constexpr",
    "static",
    "inline",
    "restrict",
    "__restrict",
    "__restrict__",
    "volatile",
    "register",
    "unsigned",
}
"""Tokens that can be added or removed without changing a program's behaviour."""
INTEGER_TYPES = {"size_t", "uint", "ulong", "cl_int", "cl_uint", "int32_t", "uint32_t"}


class FlatLexer(CppLexer):
    """Pygments' C++ lexer without its structural rules, some of which take quadratic time.

    It also tokenises the inside of macros and raw strings, which hold much of an optimised kernel's code.
    """

    tokens = {  # noqa: RUF012
        "whitespace": [
            (r"(?:\s++|\\\n|//(?:\\\n|[^\n])*+|/\*(?:[^*]++|\*(?!/))*+(?:\*/)?)++", Whitespace),
            (r"#[ \t]*+(?:include|pragma)\b[^\n]*+", Whitespace),
        ],
        "root": [
            include("whitespace"),
            # These are half of all tokens, and Pygments would try thirty other rules first.
            (r"[#{};(),\]~!%^&*+=|?:<>]|\[(?!\[)", Punctuation),
            # Pygments' rule for raw strings takes quadratic time on an unterminated string.
            (r'(?:[LuU]|u8)?R"[^\\()\s]{0,16}\(', Punctuation),
            (r'"(?:[^"\\\n]++|\\[\s\S])*+"?', String),
            include("statements"),
        ],
    }


class Token(NamedTuple):
    start: int
    text: str
    symbol: str
    """The normalised value that is compared."""


@cache
def find_symbol(token_type: tuple[str, ...]) -> str | None:
    """Return the symbol for all tokens of `token_type`, or None if they are compared by their text."""
    symbols = {Keyword.Type: TYPE, Number: NUMBER, String: "a string", Name: NAME}
    return next(
        (symbol for parent_type, symbol in symbols.items() if token_type[: len(parent_type)] == parent_type),
        None,
    )


def iter_tokens(text: str) -> Iterator[Token]:
    raw_tokens = FlatLexer().get_tokens_unprocessed(text)  # type: ignore[no-untyped-call]
    for start, token_type, lexeme in raw_tokens:
        if token_type is Whitespace or not lexeme:
            continue
        symbol = TYPE if lexeme in INTEGER_TYPES else find_symbol(token_type) or lexeme
        # Pygments includes the sign in the number in "k-1", but not in "k - 1".
        if symbol == NUMBER and lexeme.startswith("-"):
            yield Token(start, "-", "-")
            start, lexeme = start + 1, lexeme[1:]
        yield Token(start, lexeme, symbol)


def tokenize_source(text: str) -> tuple[list[Token], bool]:
    """Return the first MAX_TOKENS tokens except the ignored ones, and whether `text` had more."""
    tokens = list(islice(iter_tokens(text), MAX_TOKENS + 1))
    return [token for token in tokens[:MAX_TOKENS] if token.text not in IGNORED_TOKENS], len(
        tokens
    ) > MAX_TOKENS
