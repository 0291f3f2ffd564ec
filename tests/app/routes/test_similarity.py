import re
from html import unescape

import pytest
from sqlalchemy import select

from app.core.database import get_current_time
from app.features.similarity import subprocess_runner
from app.models.accounts import Enrolment, User
from app.models.assignments import Assignment
from app.models.course import Term
from app.models.submissions import Purpose, Submission
from tests.app.features.test_similarity_matching import (
    DIRECT,
    OBFUSCATED_KERNELS,
    TILED,
    TILED_KERNEL,
    build_sources,
)
from tests.support.course import API, DEVICE, PAGE, SPEC, build_upload, make_correct_result, make_wrong_result
from tests.support.relay import update_row


def submit_and_grade(course, user, sources, result=None):
    response = user.api.post(f"{API}/submissions", files=build_upload(sources)).raise_for_status()
    course.grade_queued(result or make_correct_result(100))
    return response.json()["id"]


def move_to_an_earlier_term(course, *submission_ids):
    with course.site.open_session() as db, db.begin():
        term = Term(name="Last autumn", input_secret=b"old", is_current=False)
        old_assignment = Assignment(
            term=term, slug=SPEC.slug, device=DEVICE, deadline=get_current_time(), tiers=[], bonus=[]
        )
        db.add(old_assignment)
        for submission in db.scalars(select(Submission).where(Submission.id.in_(submission_ids))):
            submission.assignment = old_assignment


def get_report(staff, **query):
    return staff.api.get(f"{API}/similarity", params=query).raise_for_status().json()


def list_pairs(staff):
    return [
        (pair["first"]["submission_id"], pair["second"]["submission_id"])
        for pair in get_report(staff)["pairs"]
    ]


@pytest.fixture
def copied_ids(course, student):
    return submit_and_grade(course, student, TILED), submit_and_grade(
        course, course.add_user(), build_sources(OBFUSCATED_KERNELS["renamed"])
    )


def test_the_counted_submission_is_compared_or_else_the_latest(course, student, staff):
    counted = submit_and_grade(course, student, TILED, make_correct_result(10))
    submit_and_grade(course, student, DIRECT, make_correct_result(300))
    failing = course.add_user()
    submit_and_grade(course, failing, build_sources(b"oops"), make_wrong_result())
    latest = submit_and_grade(course, failing, build_sources(TILED_KERNEL), make_wrong_result())
    assert list_pairs(staff) == [(counted, latest)]


def test_staff_dropped_students_and_solutions_are_left_out(course, student, staff):
    dropped = course.add_user()
    for user in (student, staff, dropped):
        submit_and_grade(course, user, TILED)
    update_row(course, User, dropped.user.id, enrolment=Enrolment.DROPPED)
    update_row(
        course,
        Submission,
        submit_and_grade(course, course.add_user(), TILED),
        purpose=Purpose.SOLUTION,
        user_id=None,
    )
    assert (get_report(staff)["students"], list_pairs(staff)) == (1, [])


def test_earlier_terms_are_compared_but_not_a_repeating_student_with_themself(course, student, staff):
    former = course.add_user()
    former_id, own_old_id = submit_and_grade(course, former, TILED), submit_and_grade(course, student, TILED)
    move_to_an_earlier_term(course, former_id, own_old_id)
    update_row(course, User, former.user.id, enrolment=Enrolment.FORMER)
    new_id = submit_and_grade(course, student, build_sources(TILED_KERNEL))
    assert list_pairs(staff) == [(new_id, former_id)]
    assert get_report(staff)["pairs"][0]["second"]["term"] == "Last autumn"
    assert staff.api.get(f"{API}/similarity/{new_id}/{former_id}").json()["files"][0]["share"] == 1
    assert "same person" in staff.api.get(f"{API}/similarity/{new_id}/{own_old_id}").text


def test_the_report_is_cached_until_submissions_change(course, staff, copied_ids):
    first = get_report(staff)
    assert get_report(staff, wait=0) == first
    assert not first["updating"]
    submit_and_grade(course, course.add_user(), TILED)
    assert len(list_pairs(staff)) == 3


def test_a_failed_comparison_is_reported_and_then_tried_again(staff, copied_ids, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(subprocess_runner, "CLASS_TIMEOUT_S", 0)
        response = staff.api.get(f"{API}/similarity")
    assert response.status_code == 503
    assert "took over" in response.text
    assert list_pairs(staff) == [copied_ids]


def test_only_staff_can_access_the_similarity_routes(course, student, copied_ids):
    student.sign_in()
    for path in ("/similarity", "/similarity/{}/{}".format(*copied_ids)):
        assert student.api.get(API + path).status_code == 403
        assert student.browser.get(PAGE + path).status_code == 403
        assert course.public.get(API + path).status_code == 401


def test_an_unknown_submission_is_named(staff, copied_ids):
    response = staff.api.get(f"{API}/similarity/{copied_ids[0]}/999")
    assert response.status_code == 404
    assert "no submission 999" in response.text


def test_the_pages_show_each_source_whole_and_as_text(course, student, staff):
    code = b"\n// <script>alert(1)</script>\n" + TILED_KERNEL.replace(b"int row", b"int /* </mark><b> */ row")
    code = code.replace(b"<", "\u202e<".encode(), 3)
    first, second = (
        submit_and_grade(course, student, TILED),
        submit_and_grade(course, course.add_user(), build_sources(code)),
    )
    get_report(staff)
    path = f"{PAGE}/similarity/{first}/{second}"
    assert f'href="{path}"' in staff.sign_in().browser.get(f"{PAGE}/similarity").text
    page = staff.browser.get(path).text
    listings = [unescape(re.sub("<[^>]+>", "", html)) for html in re.findall("(?s)<pre>(.*?)</pre>", page)]
    assert listings[:2] == [TILED_KERNEL.decode(), code.decode().replace("\u202e", "U+202E")]
    assert "<mark" in page
    assert f'href="/submissions/{second}"' in page


def test_a_pair_keeps_its_order_and_is_the_same_in_a_subprocess(staff, copied_ids, monkeypatch):
    path = f"{API}/similarity/{copied_ids[1]}/{copied_ids[0]}"
    in_process = staff.api.get(path).json()
    assert in_process["files"][0]["second"]["text"].encode() in TILED.values()
    assert [file["first"]["text"] for file in in_process["files"] if "my_item_2" in file["first"]["text"]]
    monkeypatch.setattr(subprocess_runner, "MAX_IN_PROCESS_BYTES", 0)
    assert staff.api.get(path).json() == in_process
