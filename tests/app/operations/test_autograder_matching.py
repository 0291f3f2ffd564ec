"""An upload counts for an account only if the autograder's details describe that person."""

import json

import pytest

from app.models.accounts import Enrolment, Role, User
from app.models.grades import Extension
from app.models.grading import Run
from app.models.submissions import Submission
from tests.support.container import DUE_AT, LATE
from tests.support.course import make_correct_result
from tests.support.relay import create_autograder_client, update_row

MIRA = {"email": "mira@example.edu", "student_id": "A100", "name": "Mira Okafor"}
TOMAS = {"email": "tomas@example.edu", "student_id": "A100", "name": "Tomas Lindqvist"}


@pytest.fixture
def autograder(course, staff):
    staff.configure(deadline=DUE_AT)
    return create_autograder_client(course, staff)


@pytest.fixture
def mira(course, student):
    """A student from a Canvas roster, which has no emails."""
    update_row(course, User, student.user.id, email=None, name="Okafor, Mira", student_id="A100", login="mo1")
    return student


def submit_as(course, autograder, *members, **fields):
    """Return the first member's graded submission."""
    submission_id = autograder.send(members=json.dumps(members), **fields)
    course.grade_queued(make_correct_result(5))
    with course.site.open_session() as db:
        return db.get_one(Submission, submission_id)


def get_standing(autograder, member):
    response = autograder.api.post(
        "/api/v1/assignments/conv2d/gradescope/standing", json={"members": [member]}
    )
    results = response.raise_for_status().json()
    return results["score"], results["extra_data"]["score_known"]


@pytest.mark.parametrize(
    "values",
    [
        {},
        {"email": "mira@example.edu"},
        {"enrolment": Enrolment.FORMER},
        {"enrolment": Enrolment.DROPPED},
        {"role": Role.STAFF},
        {"name": "Lindqvist, Mira"},
    ],
)
def test_an_id_with_another_name_gets_a_separate_marked_account(course, autograder, mira, values):
    update_row(course, User, mira.user.id, section="A", **values)
    author = submit_as(course, autograder, TOMAS).user
    assert (author.email, author.student_id) == ("tomas@example.edu", None)
    assert "A100" in author.to_confirm and "Mira" in author.to_confirm
    assert submit_as(course, autograder, TOMAS, version=1).user_id == author.id != mira.user.id


def test_another_name_cannot_use_the_accounts_quota_extension_or_grade(course, staff, autograder, mira):
    staff.configure(quota=1)
    submit_as(course, autograder, MIRA)
    assert get_standing(autograder, MIRA) == (90, True)
    assert get_standing(autograder, TOMAS) == (0, False)
    author = submit_as(course, autograder, TOMAS | {"due_at": LATE}, version=1).user
    with course.site.open_session() as db:
        assert [extension.user_id for extension in db.query(Extension)] == [author.id]


def test_merging_credits_work_submitted_under_a_nickname(course, staff, autograder, mira):
    nickname = MIRA | {"name": "Mimi Okafor"}
    duplicate_id = submit_as(course, autograder, nickname).user_id
    assert course.get_grade(mira).total == 0
    staff.post_action(f"/people/{mira.user.id}/merge", duplicate_id=duplicate_id).raise_for_status()
    assert course.get_grade(mira).total == 95
    author = submit_as(course, autograder, nickname, version=1).user
    assert (author.id, author.to_confirm) == (mira.user.id, None)


@pytest.mark.parametrize("name", ["Mira Okafor", "MÍRA OKAFOR", "Mira A. Okafor"])
def test_the_same_id_and_name_count_unmarked(course, autograder, mira, name):
    for version in range(2):
        author = submit_as(course, autograder, MIRA | {"name": name}, version=version).user
        assert (author.id, author.email, author.to_confirm) == (mira.user.id, None, None)


def test_a_second_email_for_one_id_and_name_is_marked(course, autograder, mira):
    submit_as(course, autograder, MIRA)
    author = submit_as(course, autograder, MIRA | {"email": "tomas@example.edu"}, version=1).user
    assert "tomas@example.edu" in author.to_confirm


def test_an_id_without_a_name_to_compare_is_marked(course, autograder, mira):
    author = submit_as(course, autograder, TOMAS | {"name": ""}).user
    assert author.id == mira.user.id
    assert "tomas@example.edu" in author.to_confirm


@pytest.mark.parametrize(
    ("details", "expected"), [({"student_id": "A100"}, "A100"), ({"name": "Ana Silva"}, "Ana Silva")]
)
def test_an_email_match_with_one_other_detail_counts_and_is_marked(
    course, autograder, mira, details, expected
):
    tomas = course.add_user()
    update_row(course, User, tomas.user.id, name="Tomas Lindqvist")
    author = submit_as(course, autograder, {"email": tomas.user.email} | details).user
    assert expected in author.to_confirm
    assert (course.get_grade(tomas).total, course.get_grade(mira).total) == (95, 0)


@pytest.mark.parametrize("details", [{"email": None}, {"email": "mira@example.edu", "student_id": "B200"}])
def test_a_disputed_submission_without_a_separate_account_needs_review(
    course, staff, autograder, mira, details
):
    update_row(course, User, mira.user.id, email="mira@example.edu")
    member = TOMAS | details | {"due_at": LATE}
    submission = submit_as(course, autograder, member)
    assert (course.get_grade(mira).total, course.count_rows(Extension)) == (0, 0)
    assert submission.uses_quota == bool(member["email"])
    assert "Tomas Lindqvist" in submission.user.to_confirm
    results = autograder.api.get(f"/api/v1/submissions/{submission.id}/gradescope").json()
    assert results["extra_data"] == {"score_known": False}
    staff.post_action("rulings", submissions=[submission.id], decision="accept").raise_for_status()
    assert course.get_grade(mira).total == 95
    assert get_standing(autograder, member) == (0, False)


def test_a_group_member_with_a_partners_id_is_a_second_author(course, autograder, mira):
    submit_as(course, autograder, MIRA, TOMAS)
    assert course.count_rows(Submission) == 2


def test_a_rerun_under_another_name_keeps_its_author_and_marks_them(course, autograder, mira):
    first = submit_as(course, autograder, MIRA, external_id="a")
    rerun = submit_as(course, autograder, MIRA | {"name": "Mimi Okafor"}, external_id="a")
    assert (rerun.id, course.get_grade(mira).total) == (first.id, 95)
    assert "Mimi Okafor" in rerun.user.to_confirm


@pytest.mark.parametrize("partners", [[], [MIRA]])
def test_the_score_is_unknown_with_an_unmatched_member(autograder, mira, partners):
    members = [*partners, {"email": "unlisted@example.edu"}]
    response = autograder.api.post(
        "/api/v1/assignments/conv2d/gradescope/standing", json={"members": members}
    )
    assert response.json()["extra_data"] == {"score_known": False}


def test_the_score_is_unknown_with_a_run_on_another_device(course, autograder, mira):
    submission = submit_as(course, autograder, MIRA)
    update_row(course, Run, submission.run_id, device="Device B")
    assert get_standing(autograder, MIRA) == (0, False)


@pytest.mark.parametrize(("roster_name", "given_name"), [("राम", "रीमा"), ("かとう", "がとう")])
def test_names_with_different_non_latin_marks_do_not_match(course, autograder, mira, roster_name, given_name):
    update_row(course, User, mira.user.id, name=roster_name)
    assert get_standing(autograder, MIRA | {"name": roster_name}) == (0, True)
    assert get_standing(autograder, MIRA | {"name": given_name}) == (0, False)


def test_a_disputed_email_match_uses_the_quota(course, staff, autograder, mira):
    update_row(course, User, mira.user.id, email=MIRA["email"])
    staff.configure(quota=1)
    members = json.dumps([MIRA | {"name": "Mimi", "student_id": "A10"}])
    autograder.send(members=members)
    assert autograder.post_submission(members=members, version=1).status_code == 429
