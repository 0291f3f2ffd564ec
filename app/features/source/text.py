"""Decoding a source file, and displaying its invisible and bidirectional control characters."""

import io
import re

from markupsafe import Markup, escape

MAX_REVEALED_CHARACTERS = 5000
"""Per file. The markup for a code point is about thirty times the size of its character."""
PLACEHOLDER = "\N{REPLACEMENT CHARACTER}"

# Unicode classifies these as letters, marks or symbols, but they have no visible glyph.
BLANK_PATTERN = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]"
)
NON_ASCII_PATTERN = re.compile(r"[^\t\n -~]")


def decode_source(content: bytes) -> str:
    return io.TextIOWrapper(io.BytesIO(content), "utf-8-sig", "replace").read()


def is_invisible(character: str) -> bool:
    return not character.isprintable() or bool(BLANK_PATTERN.match(character))


def reveal_invisible(text: str) -> Markup:
    """Return `text` escaped for HTML, with each control or invisible character shown as its code point."""

    def render_character(match: re.Match[str]) -> str:
        return f'<span class="unseen">U+{ord(match[0]):04X}</span>' if is_invisible(match[0]) else match[0]

    return Markup(NON_ASCII_PATTERN.sub(render_character, escape(text)))


def mask_invisible(text: str) -> str:
    """Replace each invisible character with PLACEHOLDER, which preserves the length of `text`."""
    return text.translate(
        {ord(character): PLACEHOLDER for character in set(text) - {"\t", "\n"} if is_invisible(character)}
    )


def mask_if_excessive(text: str) -> str:
    """Mask `text` if it has so many invisible characters that their code points would bloat the page."""
    masked_text = mask_invisible(text)
    return (
        masked_text
        if masked_text.count(PLACEHOLDER) - text.count(PLACEHOLDER) > MAX_REVEALED_CHARACTERS
        else text
    )
