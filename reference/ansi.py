"""Removing terminal escape sequences, such as colour codes, from what a program printed."""

import re

# The forms of ECMA-48. A truncated sequence matches partially, and never past the end of its line.
ESCAPE_SEQUENCE = re.compile(
    r"""
      (?: \x1b\[ | \x9b ) [0-?]* [ -/]* [@-~]?        # control sequence: colours, cursor movement, erasing
    | \x1b [\]PX^_] [^\x07\x1b\n]* (?: \x07 | \x1b\\ )  # control string: window titles, hyperlinks
    | \x1b [ -/]* [0-~]?                              # any other, such as the character set in `tput sgr0`
    """,
    re.VERBOSE,
)


def strip_ansi(text: str) -> str:
    return ESCAPE_SEQUENCE.sub("", text)
