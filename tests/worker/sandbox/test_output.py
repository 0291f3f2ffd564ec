"""Truncation of a program's output, and removal of its escape sequences."""

import pytest

from tests.submissions.cases import build_kit_sources
from tests.support import judge
from tests.support.assignments import override_spec
from worker.sandbox.process import CapturedOutput


@pytest.mark.parametrize(
    ("printed", "expected"),
    [
        ("\x1b[1;38;2;255;0;0mred\x1b[0m [1m", "red [1m"),
        ("\x1b[2K\x1b[?25l50%\x1b(B\x1b[m", "50%"),
        ("\x1b]8;;file:///a\x1b\\link\x1b]8;;\x07", "link"),
        ("\x1b]unterminated\nnext\x1b[3", "unterminated\nnext"),
        ("\x9b31mgröße 卷积\t\x1b\x1b[0m", "größe 卷积\t"),
    ],
)
def test_escape_sequences_are_removed(printed, expected):
    output = CapturedOutput()
    for byte in printed.encode():
        output.append(bytes([byte]))
    assert str(output) == expected


@pytest.mark.parametrize("keep_bytes", range(20, 32))
def test_truncation_leaves_no_part_of_an_escape_sequence(keep_bytes):
    output = CapturedOutput(keep_bytes)
    output.append(b"\x1b[1;31mx\x1b[0m" * 100)
    head, _, tail = str(output).split("\n")
    assert set(head + tail) == {"x"}


def test_last_printed_line_is_found_behind_a_colour_reset(spec, data):
    sources = build_kit_sources(r'void run(Job &) { printf("\033[31mno device\n\033[0m"); exit(1); }')
    result = judge.grade_submission(
        override_spec(spec, limits={"diagnosis_s": 0}), sources, data_directory=data, device="cpu"
    )
    assert result.output == "no device\n"
    assert result.message.endswith('It last printed "no device".')
