import re
import threading

import httpx2
import pytest

from app.models.grading import Run
from app.models.submissions import SourceFile, Submission
from app.web import guards
from reference.result import Flag, FlagKind, Outcome
from tests.support.course import API, FILES, PAGE, SPEC, build_upload, make_correct_result, make_wrong_result

HOST, KERNEL = SPEC.files.names
MARKUP = "<script>alert(1)</script>"


def assert_rejected(course, response, status, code, expected_text):
    assert (response.status_code, response.json()["error"]["code"]) == (status, code)
    assert expected_text in response.json()["error"]["message"]
    assert [course.count_rows(model) for model in (Submission, SourceFile, Run)] == [0, 0, 0]


def test_an_upload_is_stored_and_queued_in_order(course, student):
    response = student.api.post(f"{API}/submissions", files=build_upload(FILES))
    receipt = {"id": 1, "status": "queued", "late": False, "check": False}
    assert (response.status_code, response.json()) == (
        202,
        receipt | {"url": "http://testserver/submissions/1"},
    )
    report = student.api.get(response.headers["location"]).json()
    assert (report["status"], report["result"], report["queue_position"]) == ("queued", None, 1)
    assert student.report(student.submit())["queue_position"] == 2
    assert student.sign_in().browser.get(f"/submissions/1/files/{KERNEL}").content == FILES[KERNEL]


@pytest.mark.parametrize(
    ("files", "expected_text"),
    [
        ({}, f"Missing: {HOST}, {KERNEL}"),
        ({HOST: b"host"}, f"Missing: {KERNEL}"),
        (FILES | {KERNEL: b"\0"}, f"{KERNEL} is a binary"),
        (FILES | {KERNEL: b"x" * (SPEC.limits.file_kb * 1024 + 1)}, f"{KERNEL} is over the limit"),
    ],
)
def test_invalid_files_are_rejected_by_name(course, student, files, expected_text):
    assert_rejected(
        course,
        student.api.post(f"{API}/submissions", files=build_upload(files)),
        422,
        "invalid",
        expected_text,
    )


def test_files_at_the_size_limit_fit_in_a_request(student):
    files = dict.fromkeys(FILES, b"x" * SPEC.limits.file_kb * 1024)
    assert student.api.post(f"{API}/submissions", files=build_upload(files)).status_code == 202


@pytest.mark.parametrize("has_content_length", [True, False])
def test_an_oversized_body_is_refused(course, student, has_content_length, monkeypatch):
    monkeypatch.setattr(guards, "MAX_UPLOAD_MB", 1)  # which leaves the limit of every other request
    request = httpx2.Request("POST", "/", files=build_upload(FILES | {"big.bin": bytes(5 << 20)}))
    body = request.read()
    response = student.api.post(
        f"{API}/submissions",
        content=body if has_content_length else iter([body]),
        headers={"Content-Type": request.headers["content-type"]},
    )
    assert ("content-length" in response.request.headers) == has_content_length
    assert_rejected(course, response, 413, "too_large", "4,096 KB")


def test_other_bad_requests_share_the_error_format(course, student):
    upload, path = build_upload(FILES), f"{API}/submissions"
    broken = {"Content-Type": "multipart/form-data; boundary=x"}
    for response, *expected in [
        (course.public.post(path, files=upload), 401, "unauthenticated", "Bearer"),
        (
            student.api.post(path, files=upload, headers={"Authorization": "Bearer x"}),
            401,
            "unauthenticated",
            "unknown",
        ),
        (
            student.api.post("/api/v1/assignments/other/submissions", files=upload),
            404,
            "not_found",
            SPEC.slug,
        ),
        (student.api.post(path, content=b"garbage", headers=broken), 400, "bad_request", "multipart"),
        (student.api.post(path, data={"files": KERNEL}), 422, "invalid", "files"),
        (student.api.get("/api/v1/submissions/1?wait=nan"), 422, "invalid", "wait"),
        (student.api.get(f"/api/v1/submissions/{10**30}"), 422, "invalid", "submission_id"),
        (student.api.get("/api/v1/nothing"), 404, "not_found", "nothing at this address"),
        (student.api.delete(path), 405, "method_not_allowed", "Not Allowed"),
    ]:
        assert_rejected(course, response, *expected)


def test_the_form_is_shown_again_with_the_error(course, student):
    page = student.sign_in().post_form(f"{PAGE}/submissions", files=build_upload({HOST: b"host"}))
    assert page.status_code == 422
    assert f"Missing: {KERNEL}" in page.text
    assert 'type="file"' in page.text
    assert course.count_rows(Submission) == 0


def test_only_its_author_and_staff_reach_a_submission(course, student, staff):
    page = f"/submissions/{course.submit_and_grade(student, make_correct_result(1))}"
    for user, status in [(student, 200), (staff, 200), (course.add_user(), 404)]:
        user.sign_in()
        for client, path in [
            (user.api, f"/api/v1{page}"),
            (user.api, f"/api/v1{page}/gradescope"),
            (user.browser, page),
            (user.browser, f"{page}/files/{HOST}"),
        ]:
            assert client.get(path).status_code == status
            assert course.public.get(path).status_code == 401
        assert (f'href="{page}"' in user.browser.get(f"{PAGE}/submissions").text) == (status == 200)


def test_long_polling_ends_with_the_result_or_the_timeout(course, student):
    path = f"/api/v1/submissions/{student.submit()}"
    assert student.api.get(path, params={"wait": 0.05}).json()["status"] == "queued"
    worker = threading.Timer(0.2, course.grade_queued, [make_correct_result(5)])
    worker.start()
    assert student.api.get(path, params={"wait": 1e6}).json()["result"]["time_ms"] == 5
    worker.join()


def test_the_page_refreshes_only_while_it_waits(course, student):
    page = f"/submissions/{student.sign_in().submit()}"
    assert '<noscript><meta http-equiv="refresh"' in student.browser.get(page).text
    course.grade_queued(make_wrong_result())
    assert 'http-equiv="refresh"' not in student.browser.get(page).text


def test_flags_are_for_staff(course, student, staff):
    flag = Flag(kind=FlagKind.UNDER_FLOOR, message="Faster than the memory allows.")
    course.submit_and_grade(student, make_correct_result(2))
    flagged = course.submit_and_grade(student, make_correct_result(1, flags=[flag]))
    assert student.report(flagged)["result"]["flags"] == []
    assert staff.report(flagged)["result"]["flags"] == [flag.model_dump()]
    assert flag.message not in student.sign_in().browser.get(f"/submissions/{flagged}").text
    assert flag.message in staff.sign_in().browser.get(f"/submissions/{flagged}").text
    student_page = student.browser.get(f"{PAGE}/submissions?attention=true").text
    assert set(re.findall(r'href="/submissions/(\d+)"', student_page)) == {"1", "2"}
    assert "Flagged" not in student.browser.get(f"{PAGE}/submissions").text
    assert staff.browser.get(f"{PAGE}/submissions?attention=true").text.count('href="/submissions/') == 1


def test_program_output_is_escaped(course, student):
    submission_id = course.submit_and_grade(
        student, make_wrong_result(MARKUP, output=f"{MARKUP}\0", diagnostics=[MARKUP])
    )
    page = student.sign_in().browser.get(f"/submissions/{submission_id}")
    assert "<script" not in page.text
    assert page.text.count("&lt;script&gt;") == 4
    assert "default-src 'none'" in page.headers["content-security-policy"]
    assert page.headers["cache-control"] == "no-store"


def test_a_message_that_tests_share_is_shown_once(course, student):
    messages = ["Element 7 differs.", "Never ran.", "Never ran.", "Never ran."]
    tests = [
        Outcome(name=f"case {index}", passed=False, shape="", message=text)
        for index, text in enumerate(messages)
    ]
    submission_id = course.submit_and_grade(student, make_wrong_result().model_copy(update={"tests": tests}))
    page = student.sign_in().browser.get(f"/submissions/{submission_id}").text
    assert [page.count(text) for text in {*messages, *(test.name for test in tests)}] == [1] * 6


def test_points_follow_the_tiers_without_a_new_run(course, staff, student):
    submission_id = course.submit_and_grade(student, make_correct_result(380))
    assert student.report(submission_id)["result"]["points"] == 85
    slow = student.sign_in().browser.get(
        f"/submissions/{course.submit_and_grade(student, make_correct_result(400))}"
    )
    assert "Tier points start under 400 ms" in slow.text
    staff.configure(tiers=[{"under_ms": 500, "points": 70}])
    assert student.report(submission_id)["result"]["points"] == 70


def test_long_lists_are_paginated(student):
    ids = [student.submit() for _ in range(51)]
    first = student.sign_in().browser.get(f"{PAGE}/submissions").text
    assert first.count('href="/submissions/') == 50
    assert f"?before={ids[1]}" in first
    assert student.browser.get(f"{PAGE}/submissions?before={ids[1]}").text.count('href="/submissions/') == 1


def test_gradescope_results(course, student, staff):
    def get_results(submission_id):
        return student.api.get(f"/api/v1/submissions/{submission_id}/gradescope")

    first = student.submit()
    assert get_results(first).status_code == 409
    course.grade_queued(make_correct_result(12.5))
    passing = get_results(first).json()
    assert (passing["score"], passing["tests"][0]["status"]) == (90, "passed")
    assert passing["leaderboard"] == [{"name": "Time (ms)", "value": 12.5, "order": "asc"}]

    failing = get_results(course.submit_and_grade(student, make_wrong_result(MARKUP))).json()
    assert (failing["score"], failing["leaderboard"], failing["output_format"]) == (0, [], "text")
    assert failing["tests"] == [{"name": "first", "status": "failed", "output": f"1x1\n{MARKUP}"}]

    staff.set_deadline(student.get_submitted_at(first))
    late = get_results(course.submit_and_grade(student, make_correct_result(1))).json()
    assert (late["score"], late["leaderboard"]) == (90, [])
    assert "after the deadline" in late["output"]
