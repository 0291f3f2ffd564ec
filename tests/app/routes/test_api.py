"""Properties of the whole API: its schema, its lists, its reference page and its manual."""

import json
import os
import re
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import jsonschema_rs
import pytest
from playwright.sync_api import expect

from app.core.database import get_current_time
from app.core.periodic import run_periodically
from app.models.grading import Run
from app.models.submissions import SourceFile, Submission
from app.web.openapi import JSON, iter_operations
from tests.support.browsing import PHONE, assert_fits_the_screen, collect_browser_errors
from tests.support.course import API, FILES, build_upload, make_correct_result, make_wrong_result, sqlite_only

MANUAL_PATH = Path(__file__).parents[3] / "docs/api.md"
CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
NOT_FUZZED = (
    "set_single_sign_on",  # It would contact whatever host the fuzzer names as the issuer.
    "follow_submission",  # A stream of a queued submission has no end.
)
REVOKING_OPERATIONS = ("revoke_token", "reset_access", "new_term")


@pytest.fixture
def schema(course):
    return course.public.get("/api/v1/openapi.json").json()


def test_schemathesis_finds_no_server_error_or_schema_mismatch(course, staff, student, address, tmp_path):
    """SCHEMATHESIS_OPTIONS makes a longer run, as in '--phases examples,coverage,fuzzing -n 50'."""
    course.submit_and_grade(student, make_correct_result(5))
    course.submit_and_grade(student, make_wrong_result())
    fixed_parameters = {"path.slug": API.rpartition("/")[2], "query.wait": 0}
    settings = "".join(f'"{name}" = {json.dumps(value)}\n' for name, value in fixed_parameters.items())
    id_parameters = "".join(
        f'"path.{name}" = {{ dictionary = "{name}", probability = 0.8 }}\n'
        for name in ("submission_id", "user_id")
    )
    dictionaries = f"[dictionaries]\nsubmission_id.values = [1, 2]\nuser_id.values = [{student.user.id}]\n"
    (tmp_path / "schemathesis.toml").write_text(f"{dictionaries}[parameters]\n{settings}{id_parameters}")
    options = os.environ.get("SCHEMATHESIS_OPTIONS", "--phases examples,fuzzing -n 6").split()
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{address}/api/v1/openapi.json"]
    command += ["--checks", CHECKS, "--seed", "1", "--no-shrink", "--max-redirects", "0", *options]
    command += ["--header", f"Authorization: Bearer {staff.token}", "--suppress-health-check", "all"]

    def run_schemathesis(*selection):
        environment = os.environ | {"no_proxy": "127.0.0.1"}
        run = subprocess.run(
            [*command, *selection], cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        print(run.stdout, run.stderr)
        assert run.returncode == 0

    run_schemathesis("--exclude-operation-id-regex", f"^({'|'.join(NOT_FUZZED + REVOKING_OPERATIONS)})_")
    assert staff.api.get("/api/v1/audit").status_code == 200, "the fuzzer revoked its own token"
    run_schemathesis("--include-operation-id-regex", f"^({'|'.join(REVOKING_OPERATIONS)})_")


def test_operations_excluded_from_fuzzing_exist_in_the_schema(schema):
    names = {operation["operationId"].partition("_api_v1")[0] for operation in iter_operations(schema)}
    assert names >= {*NOT_FUZZED, *REVOKING_OPERATIONS}


def test_every_json_body_is_typed_and_has_a_valid_example(schema):
    invalid_operations = []
    for operation in iter_operations(schema):
        for message in (operation.get("requestBody", {}), *operation["responses"].values()):
            if content := message.get("content", {}).get(JSON):
                body_schema = content["schema"] | {"components": schema["components"]}
                is_model = "$ref" in body_schema or "anyOf" in body_schema
                if not is_model or not jsonschema_rs.is_valid(body_schema, content["example"]):
                    invalid_operations.append((operation["method"], operation["path"]))
    assert invalid_operations == []


@pytest.mark.parametrize("path", [f"{API}/submissions", "/api/v1/audit", "/api/v1/people"])
def test_pages_cover_a_list_once_while_it_grows(course, staff, path):
    def add_submission():
        staff.submit_on_behalf(course.add_user(), get_current_time().isoformat())

    for _ in range(5):
        add_submission()
    full_list = staff.api.get(path).json()
    collected_items, cursor = [], {}
    while cursor.get("before", 0) is not None:
        page = staff.api.get(path, params={"limit": 2} | cursor).json()
        assert len(page["items"]) in (1, 2)
        collected_items, cursor = collected_items + page["items"], {"before": page["next_before"]}
        add_submission()
    assert {"items": collected_items, "next_before": None} == full_list
    assert "limit" in staff.api.get(path, params={"limit": 0}).json()["error"]["message"]


def test_a_student_lists_the_assignments_and_their_own_submissions(course, student):
    course.add_user().submit()
    done, queued = course.submit_and_grade(student, make_correct_result(5)), student.submit()
    items = student.api.get(f"{API}/submissions").json()["items"]
    assert [(item["id"], item["verdict"], item["time_ms"], item["points"]) for item in items] == [
        (queued, None, None, None),
        (done, "correct", 5, student.report(done)["result"]["points"]),
    ]
    assert course.public.get("/api/v1/assignments").json()["items"] == [course.public.get(API).json()]


def test_the_report_says_why_a_submission_is_not_ranked(course, staff, student):
    def get_unranked_reason(person, result):
        return person.report(course.submit_and_grade(person, result))["not_ranked"]

    assert [
        get_unranked_reason(student, make_correct_result(5)),
        get_unranked_reason(student, make_correct_result(9)),
    ] == [
        None,
        None,
    ]
    assert "wrong answer" in get_unranked_reason(student, make_wrong_result())
    assert "Staff" in get_unranked_reason(staff, make_correct_result(5))
    check = student.api.post(f"{API}/submissions", files=build_upload(FILES), data={"check": "true"}).json()
    course.grade_queued(make_correct_result(1))
    assert "check only" in student.report(check["id"])["not_ranked"]
    assert "Check only" in student.sign_in().browser.get(check["url"]).text
    staff.post_action("/submissions/1/disqualify", reason="Copied.").raise_for_status()
    assert "Copied." in student.report(1)["not_ranked"]
    staff.set_deadline(get_current_time() - timedelta(hours=1))
    assert "late" in get_unranked_reason(student, make_correct_result(5))


def test_bad_uploads_name_their_cause_and_store_nothing(course, staff, student, address):
    def send_upload(token=student.token, files=FILES):
        arguments = [part for name in files for part in ("-F", f"files=@-;filename={name}")][:2]
        arguments += [part for name in list(files)[1:] for part in ("-F", f"files=//;filename={name}")]
        command = [
            "curl",
            "-sS",
            "--noproxy",
            "*",
            "-w",
            "\n%{http_code}",
            "-H",
            f"Authorization: Bearer {token}",
        ]
        content = next(iter(files.values()))
        process = subprocess.run(
            [*command, *arguments, f"{address}{API}/submissions"], input=content, capture_output=True
        )
        body, status = process.stdout.splitlines()
        return f"{int(status)} {json.loads(body)['error']['message']}"

    host, kernel = FILES
    assert re.match(f"422 .*{kernel}", send_upload(files={host: b"//"}))
    assert re.match("401 .*token", send_upload(token="wrong"))
    assert re.match("413 .*100 MB", send_upload(files={host: bytes(101 << 20)}))
    past = (get_current_time() - timedelta(hours=1)).isoformat()
    staff.configure(deadline=past, closes_at=past)
    assert re.match("409 .*closed", send_upload())
    assert [course.count_rows(model) for model in (Submission, SourceFile, Run)] == [0, 0, 0]


def test_examples_in_the_manual_run(course, staff, student, address, tmp_path):
    for name, content in FILES.items():
        (tmp_path / name).write_bytes(content)
    script = "\n".join(re.findall(r"```sh\n(.*?)```", MANUAL_PATH.read_text(), re.DOTALL))
    values = {"SITE": address, "TOKEN": student.token, "STAFF_TOKEN": staff.token, "no_proxy": "127.0.0.1"}
    with run_periodically(lambda: course.grade_queued(make_correct_result(5)), 0.2):
        run = subprocess.run(
            ["sh", "-ec", script], cwd=tmp_path, env=os.environ | values, capture_output=True
        )
    assert run.returncode == 0, run.stderr
    output, responses = run.stdout.decode().replace("data:", "").replace(": ping", ""), []
    while output := output.strip():
        response, end = json.JSONDecoder().raw_decode(output)
        responses, output = [*responses, response], output[end:]
    receipt, waited, streamed, check, listed, board, changed = responses
    assert (receipt["id"], waited["result"]["time_ms"], streamed) == (1, 5, waited)
    assert [item["id"] for item in listed["items"]] == [check["id"], 1]
    assert check["check"]
    assert [entry["time_ms"] for entry in board["entries"]] == [5]
    assert changed["deadline"] == "2030-03-15T06:59:59Z"


@sqlite_only
def test_the_reference_page_needs_no_script_and_no_other_host(address, browser, schema):
    page = browser.new_page(java_script_enabled=False, viewport=PHONE)
    complaints, requests = collect_browser_errors(page), []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(f"{address}/api/v1/docs")
    expect(page.locator(".operation")).to_have_count(len(list(iter_operations(schema))))
    page.get_by_text("/submissions/{submission_id}/events").click()
    page.locator("details[open]").get_by_role("link", name="Report").click()
    expect(page.locator(":target")).to_contain_text("queue_position")
    assert_fits_the_screen(page)
    assert complaints == []
    assert all(url.startswith(address) for url in requests)
