import csv
import io
from datetime import timedelta

import pytest
from sqlalchemy import select
from sqlalchemy.exc import IntegrityError

from app.core.database import get_current_time
from app.db.audit_log import list_audit_entries
from app.features.accounts.credentials import create_links
from app.models.assignments import Assignment
from app.models.grades import Adjustment, Extension
from app.models.submissions import Submission
from app.routes.accounts.own_account import MAX_ALIAS_ATTEMPTS
from app.web.spreadsheet import build_csv_response
from tests.support.rosters import (
    CANVAS_ROSTER,
    GRADESCOPE_ROSTER,
    PEOPLE_PATH,
    get_hidden_fields,
    import_roster,
    list_students,
    upload_roster,
)


def post_action(staff, person, action, **body):
    return staff.api.post(f"{PEOPLE_PATH}/{person.user.id}/{action}", json=body)


def get_access_statuses(person):
    return person.api.get("/api/v1/me").status_code, person.browser.get("/account").status_code


def change_alias(person, alias):
    return person.api.patch("/api/v1/me", json={"alias": alias})


def parse_csv(content):
    return list(csv.DictReader(io.StringIO(content.decode("utf-8-sig"))))


def test_a_dropped_student_has_no_access_until_restored(course, staff, student):
    link = post_action(staff, student.sign_in(), "link").json()["sign_in_url"]
    post_action(staff, student, "drop")
    assert get_access_statuses(student) == (401, 401)
    assert course.public.post(link).status_code == 404
    assert post_action(staff, student, "link").status_code == 409
    post_action(staff, student, "restore")
    assert get_access_statuses(student) == (200, 200)


def test_staff_cannot_remove_their_own_access(course, staff):
    assert post_action(staff, staff, "drop").status_code == 409
    assert staff.api.patch(f"{PEOPLE_PATH}/{staff.user.id}", json={"role": "student"}).status_code == 409
    assert (
        post_action(staff, course.add_user(staff.user.role), "merge", duplicate_id=staff.user.id).status_code
        == 409
    )


def test_resetting_access_leaves_only_the_new_link(course, staff, student):
    student.browser.post(student.link, data={"password": "a long password"})
    link = post_action(staff, student, "reset-access").json()["sign_in_url"]
    assert get_access_statuses(student) == (401, 401)
    form = {"identifier": student.user.email, "password": "a long password"}
    assert course.public.post("/sign-in", data=form).status_code == 401
    assert course.public.post(link).status_code == 200


def test_every_staff_action_is_audited_without_its_secret(course, site, staff, student):
    for action in ("drop", "restore", "reset-alias", "link", "reset-access"):
        post_action(staff, student, action).raise_for_status()
    post_action(staff, student, "merge", duplicate_id=course.add_user().user.id)
    import_roster(staff, CANVAS_ROSTER)
    staff.api.post(f"{PEOPLE_PATH}/links")
    staff.api.post(PEOPLE_PATH, json={"emails": ["new@example.edu"]})
    staff.api.patch(f"{PEOPLE_PATH}/{student.user.id}", json={"name": "Student 1", "role": "staff"})
    with site.open_session() as db:
        audit_entries = [
            entry for entry in list_audit_entries(db, limit=50) if entry.actor_id == staff.user.id
        ]
    assert ", ".join(entry.action for entry in reversed(audit_entries)) == (
        "drop, restore, reset alias, new link, reset access, merge, import roster, export links, "
        "add person, change role, edit person"
    )
    assert not any("kr_" in entry.detail for entry in audit_entries)


def test_an_edit_cannot_duplicate_an_identifier_or_clear_all_identifiers(staff, student):
    path = f"{PEOPLE_PATH}/{student.user.id}"
    assert staff.api.patch(path, json={"login": staff.user.email}).status_code == 409
    assert staff.api.patch(path, json={"email": ""}).status_code == 422
    version = get_hidden_fields(staff.sign_in().browser.get(page := f"/people/{student.user.id}"))["version"]
    staff.post_form(page, email="", login="Stu9", version=version).raise_for_status()
    assert [(person["email"], person["login"]) for person in list_students(staff)] == [(None, "stu9")]


def test_a_merge_moves_records_and_a_roster_does_not_undo_it(course, site, staff, student):
    duplicate, later = course.add_user().sign_in(), get_current_time() + timedelta(days=2)
    import_roster(staff, f"Email,SID\n{duplicate.user.email},120001")
    submission_id = duplicate.submit()
    with site.open_session() as db, db.begin():
        assignment_fields = {"assignment_id": db.scalar(select(Assignment.id))}
        db.add(
            Extension(
                user_id=student.user.id, until=get_current_time(), reason="Earlier", **assignment_fields
            )
        )
        db.add(Extension(user_id=duplicate.user.id, until=later, reason="Later", **assignment_fields))
        db.add(Adjustment(user_id=duplicate.user.id, points=2, reason="Report", **assignment_fields))
    assert (
        post_action(staff, student, "merge", duplicate_id=duplicate.user.id).json()["student_id"] == "120001"
    )
    with site.open_session() as db:
        assert db.get(Submission, submission_id).user_id == student.user.id
        assert db.execute(select(Extension.user_id, Extension.until)).all() == [(student.user.id, later)]
        assert db.scalars(select(Adjustment.user_id)).all() == [student.user.id]
    assert get_access_statuses(duplicate) == (401, 401)
    assert post_action(staff, duplicate, "restore").status_code == 409
    (row,) = upload_roster(staff, f"Email,SID\n{duplicate.user.email},120001").json()["rows"]
    assert (row["action"], row["user_id"]) == ("unchanged", student.user.id)


def test_exported_links_stay_valid_after_a_second_export(course, staff):
    import_roster(staff, "Name,Email\n=1+1,student1@example.edu")
    (first,) = parse_csv(staff.api.post(f"{PEOPLE_PATH}/links").content)
    assert first["Name"] == "'=1+1"
    assert staff.api.post(f"{PEOPLE_PATH}/links").status_code == 409
    import_roster(staff, "Email\nstudent2@example.edu")
    (second,) = parse_csv(staff.api.post(f"{PEOPLE_PATH}/links").content)
    assert course.public.post(first["Link"]).status_code == 200
    (replacement,) = parse_csv(staff.api.post(f"{PEOPLE_PATH}/links?replace=true").content)
    assert [course.public.get(row["Link"]).status_code for row in (second, replacement)] == [404, 200]


def test_a_failed_link_insert_raises_and_keeps_the_old_links(course, staff, monkeypatch):
    import_roster(staff, "Email\nstudent1@example.edu")
    (exported_row,) = parse_csv(staff.api.post(f"{PEOPLE_PATH}/links").content)
    # The digest of this secret is already stored, so the insert violates a unique constraint.
    monkeypatch.setattr("app.features.accounts.credentials.generate_secret", lambda: staff.token)
    with pytest.raises(IntegrityError), course.site.open_session() as db, db.begin():
        create_links(db, [list_students(staff)[0]["id"]], "")
    assert course.public.get(exported_row["Link"]).status_code == 200


def test_a_download_keeps_text_as_text_and_numbers_as_numbers():
    cells = ["=A1", " +1", "-1+A1", "@A1", "\tx", 'É, "x"', -2.5, "-2.50", None]
    body = build_csv_response("a.csv", ["h", "i"], [[cell, 1] for cell in cells]).body
    assert body.startswith(b"\xef\xbb\xbf")
    assert [row["h"] for row in parse_csv(body)] == [
        "'=A1",
        "' +1",
        "'-1+A1",
        "'@A1",
        "'\tx",
        'É, "x"',
        "-2.5",
        "-2.50",
        "",
    ]


def test_an_alias_cannot_contain_a_name_or_an_identifier(staff, student):
    (
        import_roster(staff, CANVAS_ROSTER),
        import_roster(staff, GRADESCOPE_ROSTER.replace("Student2@", "second@")),
    )
    for alias in (
        "etudiant",
        "xxETUDIANTxx",
        "Fast One",
        "TheTwo",
        "s.t.u.1",
        "id 120001",
        "Team 7002",
        "second",
    ):
        assert "cannot contain" in change_alias(student, alias).text, alias
    assert change_alias(student, " Stone  Warp ").json()["alias"] == "Stone Warp"


@pytest.mark.parametrize("alias", ["", "ab", "x" * 31, "=1+1", "<b>x</b>", "a@example.edu", "\u0415tudiant"])
def test_an_alias_is_short_plain_text(student, alias):
    assert change_alias(student, alias).status_code == 422


def test_aliases_are_unique_and_attempts_are_limited(course, student):
    change_alias(course.add_user(), "Warp Speed").raise_for_status()
    statuses = [change_alias(student, "warp speed").status_code for _ in range(MAX_ALIAS_ATTEMPTS + 1)]
    assert statuses == [409] * MAX_ALIAS_ATTEMPTS + [429]


def test_an_alias_is_replaced_when_a_later_roster_has_that_name(staff, student):
    change_alias(student, "Etudiant Rapide").raise_for_status()
    import_roster(staff, CANVAS_ROSTER)
    assert "Etudiant" not in student.api.get("/api/v1/me").json()["alias"]


def test_pagination_links_are_correct_after_a_rejected_roster(course, staff, monkeypatch):
    monkeypatch.setattr("app.web.pager.ROWS_PER_PAGE", 1)
    course.add_user()
    page = staff.sign_in().post_form("/people/roster", files={"file": ("roster.csv", b"nothing")})
    assert page.status_code == 422
    assert 'href="/people?search=&amp;enrolment=active&amp;page=2#accounts"' in page.text
