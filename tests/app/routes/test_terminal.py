"""The client commands, as processes, against a live site."""

import json
import os
import pty
import signal
import stat
import sys
from datetime import timedelta
from http.server import BaseHTTPRequestHandler

import pytest

from app.core.database import get_current_time
from app.models.accounts import User
from app.models.submissions import Submission
from cli.client import waiting
from cli.client.connection import ClientError, Connection, ServerUnavailableError, normalize_server_url
from cli.client.sources import read_files
from reference.stages import Progress, Stage
from reference.uploads.names import RequiredFiles
from tests.support.assignments import write_submission
from tests.support.course import FILES, SPEC, make_correct_result, make_wrong_result, sqlite_only
from tests.support.relay import create_autograder_client, update_row
from tests.support.terminal import ClientMachine, TcpProxy, read_stderr_until, run_tcp_server, wait_for_exit

# Runs the command as on macOS or Windows: without the Unix modules and the Linux-only dependencies.
NON_LINUX_SCRIPT = """
import platform, re, sys
from importlib.metadata import packages_distributions, requires
marked = {re.match(r"[\\w-]+", line)[0] for line in requires("kernelrank") if "linux" in line}
missing = [module for module, owners in packages_distributions().items() if owners[0].lower() in marked]
assert {"pyopencl", "landlock", "sqlalchemy", "numpy"} <= set(missing)
needed_by_typer_or_rich = {"pydantic", "pygments"}
unix = ["fcntl", "grp", "pty", "pwd", "resource", "termios", "tty", "worker"]
sys.modules.update(dict.fromkeys({*missing, *unix} - needed_by_typer_or_rich))
platform.system = lambda: "Windows"
from cli.main import main
main()
"""

pytestmark = [sqlite_only, pytest.mark.usefixtures("backend")]


@pytest.fixture
def machine(tmp_path):
    return ClientMachine(tmp_path, write_submission(tmp_path / "work", FILES))


@pytest.fixture
def logged_in_machine(machine, address, student):
    machine.environment |= {"KERNELRANK_SERVER": address, "KERNELRANK_TOKEN": student.token}
    return machine


def test_login_saves_only_a_valid_token_in_a_private_file(machine, address, student):
    assert "kernelrank login" in machine.run("status").stderr
    for token in "mistyped", "two words\x1b":
        rejected = machine.run("login", address, stdin_text=token)
        assert rejected.returncode == 2 and "/account" in rejected.stderr and token not in rejected.stderr
    assert not machine.logins_path.exists()

    completed = machine.run(
        "login", f"{address}/assignments/conv2d", "--json", stdin_text=f"\ufeff{student.token} \r\n"
    )
    assert json.loads(completed.stdout) == {"server": address, "alias": student.user.alias, "role": "student"}
    assert student.token not in completed.stdout + completed.stderr
    assert stat.S_IMODE(machine.logins_path.stat().st_mode) == 0o600
    assert "submitted nothing" in machine.run("status").stderr

    machine.run("logout")
    assert student.token not in machine.logins_path.read_text()


def test_submit_shows_each_stage_then_the_report_and_rank(logged_in_machine, course, student):
    process = logged_in_machine.start("submit")
    read_stderr_until(process, "Queued: position 1")

    def fake_judge(*arguments):
        next(argument for argument in arguments if callable(argument))(Progress(Stage.BUILDING))
        read_stderr_until(process, "Running: Building")
        return make_correct_result(12.5)

    course.create_runner(fake_judge).grade_queued_runs()
    completed = wait_for_exit(process)
    assert completed.returncode == 0
    assert "Correct" in completed.stdout and "Rank 1 of 1 with 12.500 ms, bonus +5" in completed.stdout

    course.submit_and_grade(course.add_user(), make_correct_result(3))
    lines = logged_in_machine.run("leaderboard", "--top", "1").stdout.splitlines()
    assert lines[-1].split() == ["2", *student.user.alias.split(), "(you)", "12.500", "+5"]
    assert json.loads(logged_in_machine.run("leaderboard", "--json").stdout) == course.get_leaderboard()


def test_leaderboard_shows_the_row_of_a_group_member(logged_in_machine, course, staff, student):
    partner, leader = course.add_user(), course.add_user()
    update_row(course, User, student.user.id, alias="Wren")
    update_row(course, User, partner.user.id, alias="Tern")
    update_row(course, User, leader.user.id, alias="Wren 2")
    course.submit_and_grade(leader, make_correct_result(3))
    create_autograder_client(course, staff).send(partner, student)
    course.grade_queued(make_correct_result(12.5))
    rows = [
        " ".join(line.split())
        for line in logged_in_machine.run("leaderboard", "--top", "1").stdout.splitlines()
    ]
    assert rows[-2:] == ["1 Wren 2 3.000 +5", "2 Tern & Wren (you) 12.500 +5"]


def test_wrong_answer_exits_1_and_sends_no_control_codes(logged_in_machine, course):
    unsafe_text = "[red]\x1b]0;title\x07\x9b2J\r\u202eend"
    completed = logged_in_machine.run_and_judge(
        course, make_wrong_result(unsafe_text, output=unsafe_text, driver=unsafe_text), "submit"
    )
    assert completed.returncode == 1 and "Not correct: wrong answer" in completed.stderr
    as_json = logged_in_machine.run("status", "--json")
    assert as_json.returncode == 1 and json.loads(as_json.stdout)["result"]["message"] == "[red]\r\u202eend"
    for text in completed.stdout, as_json.stdout:
        assert "[red]" in text and text.replace("\n", "").isprintable()


def test_correct_check_exits_0_and_late_work_exits_3(logged_in_machine, course, staff):
    checked = logged_in_machine.run_and_judge(course, make_correct_result(5), "submit", "--check")
    assert checked.returncode == 0 and "only a check" in checked.stdout

    staff.set_deadline(get_current_time() - timedelta(hours=1))
    late = logged_in_machine.run_and_judge(course, make_correct_result(5), "submit", "--json")
    assert late.returncode == 3 and json.loads(late.stdout)["not_ranked"] in late.stderr
    assert course.get_ranking() == []
    assert logged_in_machine.run("status").stdout.rstrip().endswith("check")


def test_invalid_files_are_named_and_nothing_is_stored(logged_in_machine, course):
    (logged_in_machine.working_directory / "other.cl").write_text("// other")
    assert (
        f"Missing: {SPEC.files.kernel}. Found {SPEC.files.host}, other.cl"
        in logged_in_machine.run("submit", SPEC.files.host, "other.cl").stderr
    )
    (logged_in_machine.working_directory / SPEC.files.kernel).write_bytes(b"x" * 5_000_000)
    assert "over the limit" in logged_in_machine.run("submit").stderr
    (logged_in_machine.working_directory / SPEC.files.kernel).unlink()
    missing = logged_in_machine.run("submit", "--json")
    assert missing.returncode == 2
    assert f"Missing: {SPEC.files.kernel}" in json.loads(missing.stdout)["error"]["message"]
    assert course.count_rows(Submission) == 0


def test_waiting_survives_a_dropped_connection(logged_in_machine, course, address):
    with run_tcp_server(proxy := TcpProxy(address)) as proxy_url:
        process = logged_in_machine.start("submit", "--server", proxy_url)
        assert proxy.streaming.wait(60)
        proxy.disconnect_all()
        read_stderr_until(process, "reconnecting")
        course.grade_queued(make_correct_result(5))
        proxy.is_accepting = True
        assert wait_for_exit(process).returncode == 0
    assert course.count_rows(Submission) == 1


def test_reconnect_timeout_explains_how_to_resume(monkeypatch):
    monkeypatch.setattr(waiting, "RECONNECT_TIMEOUT_S", 0)
    with (
        run_tcp_server(lambda *_: None) as unresponsive_url,
        pytest.raises(ServerUnavailableError, match="status --wait"),
    ):
        waiting.wait_for_result(Connection(unresponsive_url, "token"), 7)


def test_progress_overwrites_one_line_and_ctrl_c_keeps_the_submission(logged_in_machine, course):
    master_fd, slave_fd = pty.openpty()
    process, terminal_output = logged_in_machine.start("submit", stderr=slave_fd), b""
    os.close(slave_fd)
    while b"position" not in terminal_output:
        terminal_output += os.read(master_fd, 4096)
    process.send_signal(signal.SIGINT)
    assert wait_for_exit(process).returncode == 130 and b"\rQueued" in terminal_output
    os.close(master_fd)
    assert logged_in_machine.run("status").returncode == 4
    assert logged_in_machine.run_and_judge(course, make_correct_result(5), "status", "--wait").returncode == 0


def test_token_is_not_sent_to_another_server(machine, address, student):
    connections = []
    with run_tcp_server(lambda *_: connections.append(1)) as other_url:

        class RedirectHandler(BaseHTTPRequestHandler):
            def do_GET(self):
                self.send_response(302)
                self.send_header("Location", f"{other_url}/\x1b[2J")
                self.end_headers()

        with run_tcp_server(RedirectHandler) as redirecting_url:
            completed = machine.run("login", redirecting_url, stdin_text=student.token)
        assert (
            completed.returncode == 2
            and f"redirects to {other_url}" in completed.stderr
            and "\x1b" not in completed.stderr
        )

        machine.run("login", address, stdin_text=student.token)
        assert "not logged in" in machine.run("status", "--server", other_url).stderr
    assert not connections
    machine.environment["KERNELRANK_TOKEN"] = "for-another-course"
    assert "name its site" in machine.run("status").stderr


def test_server_cannot_request_files_outside_the_directory(machine, tmp_path):
    (tmp_path / "private").write_text("secret")
    (machine.working_directory / "outside").symlink_to(tmp_path)
    for name in "private", "../private", str(tmp_path / "private"):
        with pytest.raises(ClientError, match="Missing"):
            read_files([machine.working_directory], RequiredFiles([name], 1))


def test_server_url_is_normalized_or_rejected():
    assert normalize_server_url(" Grader.example.edu/account ") == "https://grader.example.edu"
    for url in "", "ftp://example.edu", "http://[", "example.edu:port", "https://me:secret@example.edu":
        with pytest.raises(ClientError, match="not a valid site URL"):
            normalize_server_url(url)


def test_client_commands_run_without_linux_and_others_require_it(machine, course, address, student):
    machine.command = sys.executable, "-c", NON_LINUX_SCRIPT
    machine.environment["PYTHONIOENCODING"] = "ascii"
    logged_in = machine.run("login", address, stdin_text=student.token)
    assert logged_in.returncode == 0, logged_in.stderr
    assert (
        machine.run_and_judge(course, make_correct_result(5, message="Within \u03b5."), "submit").returncode
        == 0
    )
    assert [machine.run(command).returncode for command in ("status", "leaderboard")] == [0, 0]
    for command in ("grade", "."), ("serve",):
        rejected = machine.run(*command)
        assert rejected.returncode == 2 and f"`{command[0]}` needs Linux" in rejected.stderr
