import json
import logging
import os
import pty
import subprocess
import sys

import pytest

from app.core.logs import JsonLinesFormatter, TextFormatter
from app.core.secrets import generate_secret

PROGRAM = """
import logging
from app.core.logs import configure_logging
from app.core.settings import Settings

configure_logging(Settings())
logging.getLogger("app.any").info("Graded %d", 7, extra={"device": "Device A"})
logging.getLogger("library").info("Chatter")
"""


def capture_log_output(on_terminal, **settings):
    read_fd, write_fd = pty.openpty() if on_terminal else os.pipe()
    subprocess.run([sys.executable, "-c", PROGRAM], env=os.environ | settings, stderr=write_fd, check=True)
    try:
        return os.read(read_fd, 4096).decode()
    finally:
        os.close(read_fd)
        os.close(write_fd)


def test_logs_are_json_if_configured_or_not_on_a_terminal():
    assert capture_log_output(True).strip().endswith("INFO Graded 7 device=Device A")
    for output in capture_log_output(False), capture_log_output(True, KERNELRANK_LOG_FORMAT="json"):
        entry = json.loads(output)
        assert entry.pop("time").endswith("+00:00")
        assert entry == {"level": "info", "logger": "app.any", "message": "Graded 7", "device": "Device A"}


@pytest.mark.parametrize("formatter", [JsonLinesFormatter(), TextFormatter()])
@pytest.mark.parametrize(
    "text",
    [
        "redis://:{}@host:6379/0",
        "postgresql://user:a@{}@host/name",
        "host=db password={} user=x",
        "Authorization: Bearer {}",
        "GET /sign-in/{}",
        "/oidc/callback?code={}&x=1",
        "the token kr_{}",
    ],
)
def test_a_secret_that_a_library_quotes_is_masked(formatter, text):
    secret = generate_secret().removeprefix("kr_")
    quoted = text.format(secret)
    exc_info = (ValueError, ValueError(quoted), None)
    record = logging.makeLogRecord({"msg": "At %s", "args": (quoted,), "url": quoted, "exc_info": exc_info})
    line = formatter.format(record)
    assert secret not in line
    assert line.count("[hidden]") == 3


@pytest.mark.parametrize("formatter", [JsonLinesFormatter(), TextFormatter()])
def test_quoted_text_cannot_forge_an_entry_or_emit_control_characters(formatter):
    line = formatter.format(logging.makeLogRecord({"msg": "a\n2030 ERROR b\x1b[2J\r"}))
    assert not any(part in line for part in ("\n2030", "\x1b", "\r"))


def test_requests_are_logged_by_route_and_never_by_path(student, caplog):
    caplog.set_level(logging.DEBUG, "app")
    student.sign_in()
    student.api.get("/api/v1/submissions/5?note=private")
    entries = [vars(record) for record in caplog.records if record.name == "app.web.traffic"]
    assert (entries[0]["route"], entries[0]["status"]) == ("/sign-in/{link}", 303)
    assert entries[-1]["status"] == 404
    assert not any(secret in str(entries) for secret in ("kr_", "private"))
