"""Control codes and markup from students and servers are never interpreted by the terminal."""

import re

import pytest

from cli.client.reports import show_leaderboard, show_result
from cli.client.screen import PlainScreen
from cli.main import main
from cli.report import RichScreen
from reference.result import Flag, FlagKind, Outcome, Result, Verdict

MARKUP = "[/x][link=y]:smile:"
UNSAFE_TEXT = f"{MARKUP}\x1b]0;t\x07\x1b[2J\x9b2J\r\x08\u202e\u2066"


def assert_sanitized(text):
    assert MARKUP in text
    assert all(character.isprintable() for character in text.replace("\n", ""))


@pytest.fixture(params=[PlainScreen, RichScreen])
def render(request, capsys, monkeypatch):
    """A function that returns a report's terminal output, without the report's own style codes."""
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "200")

    def render_report(show_report, *arguments):
        show_report(request.param(), *arguments)
        return re.sub(r"\x1b\[(0|1|1;3[12])m", "", capsys.readouterr().out)

    return render_report


def test_every_text_field_of_a_result_is_sanitized(render):
    result = Result(
        verdict=Verdict.WRONG_ANSWER,
        tests=[Outcome(name=UNSAFE_TEXT, passed=False, shape=UNSAFE_TEXT, message=UNSAFE_TEXT)],
        flags=[Flag(kind=FlagKind.DISTURBED, message=UNSAFE_TEXT)],
        diagnostics=[UNSAFE_TEXT],
        **dict.fromkeys(("message", "device", "driver", "output"), UNSAFE_TEXT),
    )
    text = render(show_result, result.model_dump(mode="json"))
    assert_sanitized(text)
    assert text.count(MARKUP) == 9


def test_an_alias_is_sanitized_and_stays_in_its_row(render):
    entry = {"rank": 2, "name": f"{UNSAFE_TEXT}\n1\tForged", "time_ms": 3, "bonus": 0}
    leaderboard = {"device": UNSAFE_TEXT, "entries": [entry], "solutions": []}
    text = render(
        show_leaderboard,
        "slug",
        leaderboard | dict.fromkeys(("frozen", "provisional", "final"), False),
        None,
        0,
    )
    assert_sanitized(text)
    assert len(text.splitlines()) == 3


def test_arguments_in_an_error_message_are_sanitized(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["kernelrank", "grade", str(tmp_path), "--assignment", UNSAFE_TEXT])
    with pytest.raises(SystemExit):
        main()
    assert_sanitized(capsys.readouterr().err)
