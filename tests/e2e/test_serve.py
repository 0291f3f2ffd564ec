import json
import signal
import socket
import sqlite3
from contextlib import closing

from tests.support.assignments import read_solution
from tests.support.installation import (
    API,
    EXPIRE_LEASES_SQL,
    is_alive,
    list_sandboxed_processes,
    submit,
    wait_for_report,
    wait_until,
)

STUDENT_RUNS = "FROM runs WHERE submission_id IN (SELECT id FROM submissions WHERE user_id > 0) ORDER BY id"


def execute_sql(installation, statement):
    with closing(sqlite3.connect(installation.data / "kernelrank.sqlite3", timeout=30)) as db, db:
        return db.execute(statement).fetchall()


def test_the_api_from_upload_to_frozen_board(installation):
    with installation.start_server() as server:
        account = installation.add_user("student1@example.edu")
        student = server.client(account["token"])
        staff = server.client(installation.add_user("staff1@example.edu", "--role", "staff")["token"])
        assert student.get("/healthz").json() == {"status": "ok"}
        assert account["sign_in_url"].startswith(server.address)
        assert student.post(account["sign_in_url"]).status_code == 303

        path = submit(student, read_solution())
        report = wait_for_report(student, path)
        result = report["result"]
        assert (result["verdict"], report["late"]) == ("correct", False)
        assert student.get(f"{path}/gradescope").json()["score"] == result["points"]

        staff.patch(API, json={"deadline": report["submitted_at"]}).raise_for_status()
        late = wait_for_report(
            student, submit(student, read_solution() | {"opencl-functions.cpp": b"not C++"})
        )
        assert (late["result"]["verdict"], late["late"]) == ("compile_error", True)
        board = server.client().get(f"{API}/leaderboard").json()
        assert (board["frozen"], board["device"]) == (True, result["device"])
        assert board["entries"] == [
            {"rank": 1, "name": account["alias"], "time_ms": result["time_ms"], "bonus": 5}
        ]

        oversized = student.post(f"{API}/submissions", files={"files": ("conv2d.cl", bytes(101 << 20))})
        assert oversized.json()["error"]["code"] == "too_large"

        assert server.stop() == 0
        assert "Traceback" not in server.log
        assert server.log.count("kr_") == 1, "the first staff link is the only secret printed"


def test_a_submission_outlives_ctrl_c_and_a_kill(installation):
    token = installation.add_user("student1@example.edu")["token"]
    with installation.start_server() as server:
        path = submit(server.client(token), read_solution())
        wait_until(lambda: server.client(token).get(path).json()["status"] == "running")
        wait_until(lambda: list_sandboxed_processes(server.process.pid))
        assert server.stop(signal.SIGINT) == 0
        assert "Traceback" not in server.log

    with installation.start_server() as server:
        wait_until(lambda: server.client(token).get(path).json()["status"] == "running")
        children = wait_until(lambda: list_sandboxed_processes(server.process.pid))
        server.process.kill()
        wait_until(lambda: not any(map(is_alive, children)))
    execute_sql(installation, EXPIRE_LEASES_SQL)

    with installation.start_server() as server:
        assert wait_for_report(server.client(token), path)["result"]["verdict"] == "correct"
    runs = execute_sql(installation, f"SELECT state, attempt {STUDENT_RUNS}")
    assert runs == [("interrupted", 1), ("faulted", 1), ("done", 2)]


def test_device_change_requires_confirmation(installation):
    token = installation.add_user("student1@example.edu")["token"]
    with installation.start_server() as server:
        path = submit(server.client(token), read_solution() | {"opencl-functions.cpp": b"not C++"})
        wait_for_report(server.client(token), path)
    for table in ("assignments", "runs"):
        execute_sql(installation, f"UPDATE {table} SET device = 'An older GPU' WHERE device IS NOT NULL")

    refused = installation.run("serve", "--port", "0")
    assert refused.returncode == 2
    assert "--switch-device" in refused.stderr
    with installation.start_server("--switch-device") as server:
        wait_for_report(server.client(token), path)
    assert execute_sql(installation, f"SELECT reason {STUDENT_RUNS}") == [("submitted",), ("device_changed",)]


def test_serve_says_why_it_cannot_start(installation):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        failures = {"--port": installation.run("serve", "--port", str(taken.getsockname()[1]))}
    failures["no-such-device"] = installation.run("serve", "--port", "0", KERNELRANK_DEVICE="no-such-device")
    for words, failure in failures.items():
        assert failure.returncode == 2
        assert words in failure.stderr
        assert "Traceback" not in failure.stderr


def test_an_operator_gets_a_fresh_link(installation):
    first = installation.add_user("student1@example.edu")["sign_in_url"]
    again = installation.run("user", "add", "Student1@example.edu", "--role", "staff")
    assert again.returncode == 2
    assert "already has a student account" in again.stderr

    fresh = installation.run(
        "user", "link", "student1@example.edu", "--json", KERNELRANK_URL="https://grader.example.edu"
    )
    assert json.loads(fresh.stdout)["sign_in_url"].startswith("https://grader.example.edu/sign-in/")
    assert first.rpartition("/")[2] not in fresh.stdout
    assert installation.run("user", "link", "student2@example.edu").returncode == 2
