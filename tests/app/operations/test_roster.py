import json

import pytest

from app.core.errors import InvalidInputError, NotFoundError
from app.features.accounts.people import end_term, get_user_by_identifier
from tests.support.rosters import (
    CANVAS_ROSTER,
    GRADESCOPE_ROSTER,
    PEOPLE_PATH,
    import_roster,
    list_students,
    upload_roster,
)


def list_actions(report):
    return [row["action"] for row in report["rows"]]


def test_a_preview_changes_nothing(staff):
    assert list_actions(upload_roster(staff, CANVAS_ROSTER).json()) == ["add", "add", "skip"]
    assert list_students(staff) == []


@pytest.mark.parametrize(
    "files",
    [(CANVAS_ROSTER, GRADESCOPE_ROSTER), (GRADESCOPE_ROSTER, CANVAS_ROSTER)],
    ids=["canvas", "gradescope"],
)
def test_canvas_and_gradescope_rosters_create_one_account_per_student(staff, files):
    import_roster(staff, files[0])
    assert list_actions(import_roster(staff, files[1])) == ["update", "update", "skip"]
    assert [list_actions(import_roster(staff, file))[:2] for file in files] == [["unchanged"] * 2] * 2
    assert sorted(
        (person["login"], person["email"], person["student_id"].upper(), person["canvas_id"])
        for person in list_students(staff)
    ) == [
        ("stu1", "student1@example.edu", "00120001", "7001"),
        ("stu2", "student2@example.edu", "A0120002", "7002"),
    ]


def test_a_login_that_is_an_email_finds_the_account(staff, student):
    assert import_roster(staff, f"Login\n{student.user.email}")["rows"][0]["user_id"] == student.user.id


@pytest.mark.parametrize(
    ("row", "expected_message"),
    [
        ("Three,3003,nonsense", "not an email address"),
        ("Three,1.2E+08,student3@example.edu", "spreadsheet rounded"),
        ("Three,N/A,", "no email, login or student ID"),
        ("Three, Student,3003,student3@example.edu", "more cells than the header"),
        ("Three,4004,student3@example.edu", "Row 2 has the same"),
        ("Three,120001,student2@example.edu", "matches several accounts"),
        ("Student Two,3003,student2@example.edu", "another student ID"),
        ("Three,120001,student3@example.edu", "another name and email"),
        ("Th\0ree,3003,student3@example.edu", "plain text"),
    ],
)
def test_an_invalid_row_is_reported_and_blocks_the_import_unless_skipped(staff, row, expected_message):
    import_roster(staff, GRADESCOPE_ROSTER)
    expected_students = list_students(staff)
    roster = f"Name,SID,Email\nFour,4004,student4@example.edu\n{row}\n"
    response = upload_roster(staff, roster, apply=True)
    assert response.status_code == 422
    assert "Row 3: " in response.text
    assert expected_message in response.text
    assert upload_roster(staff, roster, apply=True, skip_errors=True, drop_missing=True).status_code == 422
    assert list_students(staff) == expected_students
    assert list_actions(import_roster(staff, roster, skip_errors=True)) == ["add", "error"]
    assert [person for person in list_students(staff) if person["name"] != "Four"] == expected_students


def test_a_repeated_row_and_staff_are_skipped(staff):
    roster = f"Email\na@example.edu\nA@example.edu\n{staff.user.email}"
    assert list_actions(import_roster(staff, roster)) == ["add", "skip", "skip"]


def test_two_rows_that_match_one_account_by_different_identifiers_update_it_once(staff):
    import_roster(staff, "Email,SID\na@example.edu,1")
    roster = "Email,SID,Section\na@example.edu,,B\n,1,\n,01,C"
    assert list_actions(import_roster(staff, roster, skip_errors=True)) == ["update", "skip", "error"]
    assert [person["section"] for person in list_students(staff)] == ["B"]


def test_posted_entries_are_validated_again_and_can_set_only_details(staff):
    entries = [{"row": 2, "details": {"email": "a@example.edu", "role": "staff"}}]
    staff.sign_in()
    for email in ("a@example.edu", "A@example.edu "):
        entries[0]["details"]["email"] = email
        staff.post_form("/people/roster/apply", entries=json.dumps(entries)).raise_for_status()
    assert [person["email"] for person in list_students(staff)] == ["a@example.edu"]


def test_a_likely_duplicate_gets_a_warning(staff):
    import_roster(staff, CANVAS_ROSTER)
    (row,) = upload_roster(staff, "Email\nstu2@example.edu").json()["rows"]
    assert "May be the same person as Two, Student" in row["message"]


def test_missing_students_are_dropped_only_on_request_and_stay_dropped(staff, student):
    assert [person["id"] for person in import_roster(staff, CANVAS_ROSTER)["missing"]] == [student.user.id]
    assert student.api.get("/api/v1/me").status_code == 200
    import_roster(staff, CANVAS_ROSTER, drop_missing=True)
    assert list_actions(import_roster(staff, f"Email\n{student.user.email}")) == ["skip"]
    assert student.api.get("/api/v1/me").status_code == 401


def test_a_returning_student_has_the_same_account_and_a_new_alias(course, site, staff, student):
    staff.sign_in(), student.sign_in()
    with site.open_session() as db, db.begin():
        end_term(db)
    assert [person.api.get(PEOPLE_PATH).status_code for person in (staff, student)] == [401, 401]
    assert staff.browser.get("/people").status_code == 200
    new_staff = course.add_user(staff.user.role)
    assert list_actions(import_roster(new_staff, f"Email\n{student.user.email}")) == ["return"]
    (returned_student,) = list_students(new_staff)
    assert (returned_student["id"], returned_student["enrolment"]) == (student.user.id, "active")
    assert returned_student["alias"] != student.user.alias
    assert student.browser.get("/account").status_code == 401


def test_a_person_is_identified_by_any_identifier(site, staff):
    import_roster(
        staff, "Email,Login,SID\na@example.edu,stu1,00123\nb@example.edu,456,789\nc@example.edu,,456"
    )
    with site.open_session() as db:
        assert {
            get_user_by_identifier(db, identifier).email for identifier in ("A@example.edu", " STU1", "123")
        } == {"a@example.edu"}
        with pytest.raises(InvalidInputError, match="could be"):
            get_user_by_identifier(db, "456")
        with pytest.raises(NotFoundError):
            get_user_by_identifier(db, "")
