"""A confirmed import makes only the changes that its preview listed."""

import json

import pytest
from bs4 import BeautifulSoup
from sqlalchemy import update

from app.models.accounts import Role, User
from app.models.jobs import Job
from cli.bootstrap import finish_job
from tests.support.course import sqlite_only
from tests.support.rosters import (
    PEOPLE_PATH,
    confirm_on_page,
    import_roster,
    list_students,
    patch_person,
    preview_on_page,
    upload_roster,
)

ROSTER = "Name,SID,Email,Section\nMira Okafor,A100,mira@example.edu,A"


@pytest.fixture
def deferred_jobs(monkeypatch):
    """Store every import as a job that runs only in `finish_job`."""
    monkeypatch.setattr("app.db.job_handlers.ROWS_PER_STEP", 0)
    monkeypatch.setattr("app.operations.jobs.runner.JobRunner.start_thread", lambda _: None)


def list_dropped_ids(staff):
    return [person["id"] for person in list_students(staff) if person["enrolment"] == "dropped"]


def apply_with_token(staff, roster, token, **options):
    return staff.api.post(
        f"{PEOPLE_PATH}/roster",
        files={"file": ("roster.csv", roster.encode())},
        data={"preview_token": token},
        params={"apply": True} | options,
    )


def test_the_page_drops_only_previewed_students(course, staff, student):
    preview_page = preview_on_page(staff.sign_in(), ROSTER)
    new_student = course.add_user()
    result_page = confirm_on_page(staff, preview_page, drop_missing="true")
    assert list_dropped_ids(staff) == [student.user.id]
    assert "Dropped: 1" in result_page.text
    assert new_student.user.email not in result_page.text


def test_the_api_drops_only_previewed_students_who_are_still_missing(course, staff, student):
    promoted = course.add_user()
    token = upload_roster(staff, ROSTER).json()["preview_token"]
    course.add_user()
    patch_person(staff, promoted.user.id, role="staff")
    report = apply_with_token(staff, ROSTER, token, drop_missing=True).raise_for_status().json()
    assert [person["id"] for person in report["dropped"]] == list_dropped_ids(staff) == [student.user.id]
    assert promoted.api.get("/api/v1/me").status_code == 200


@pytest.mark.parametrize("edit", [{"email": "corrected@example.edu"}, {"section": "B"}])
def test_an_import_does_not_revert_an_edit_made_after_the_preview(staff, edit):
    import_roster(staff, ROSTER)
    stale_page = preview_on_page(staff.sign_in(), ROSTER)
    expected = patch_person(staff, list_students(staff)[0]["id"], **edit)
    current_page = confirm_on_page(staff, stale_page)
    assert (current_page.status_code, list_students(staff)) == (409, [expected])
    confirm_on_page(staff, current_page).raise_for_status()
    assert [(person["email"], person["section"]) for person in list_students(staff)] == [
        ("mira@example.edu", "A")
    ]


@sqlite_only
def test_a_confirmation_applies_only_to_the_previewed_account(staff):
    import_roster(staff, "Name,SID\nMira Adeyemi,A100\nSam Reyes,A200")
    mira, sam = list_students(staff)
    token = upload_roster(staff, ROSTER).json()["preview_token"]
    patch_person(staff, mira["id"], student_id="A300")
    patch_person(staff, sam["id"], student_id="A100")
    assert apply_with_token(staff, ROSTER, token, confirm_row=2).status_code == 409
    assert [person["name"] for person in list_students(staff)] == ["Mira Adeyemi", "Sam Reyes"]


@sqlite_only
def test_a_token_is_valid_only_for_its_file(staff):
    token = upload_roster(staff, ROSTER).json()["preview_token"]
    assert apply_with_token(staff, "Email\nother@example.edu", token).status_code == 409
    assert apply_with_token(staff, ROSTER, "malformed").status_code == 409
    assert list_students(staff) == []


def test_a_job_skips_accounts_that_changed_after_it_was_queued(site, staff, deferred_jobs):
    import_roster(staff, "Name,SID,Section\nAda,1,A\nBen,2,A\nCyd,3,A\nDev,4,A")
    finish_job(site.engine)
    report = import_roster(
        staff, "Name,SID,Section\nAda,1,A\nBenjamin,2,A\nCy,3,A", confirm_row=[3, 4], drop_missing=True
    )
    with site.open_session() as db, db.begin():
        db.execute(update(User).filter_by(name="Ada").values(section="B"))
        db.execute(update(User).filter_by(name="Cyd").values(name="Eve"))
        db.execute(update(User).filter_by(name="Dev").values(role=Role.STAFF))
    finish_job(site.engine)
    assert [(person["name"], person["section"]) for person in list_students(staff)] == [
        ("Ada", "B"),
        ("Benjamin", "A"),
        ("Eve", "A"),
    ]
    message = staff.api.get(f"/api/v1/jobs/{report['job']}").json()["message"]
    assert message == "Rows: update 1, skip 2. Skipped because an account changed meanwhile: rows 2, 4."


@sqlite_only
def test_a_job_stored_by_the_previous_release_still_runs(site, staff, student, deferred_jobs):
    import_roster(staff, "Email\nnew@example.edu")
    arguments = {
        "entries": [{"row": 2, "details": {"email": "new@example.edu"}}],
        "leaving": [student.user.id],
    }
    with site.open_session() as db, db.begin():
        db.execute(update(Job).values(arguments=json.dumps(arguments)))
    finish_job(site.engine)
    assert [person["enrolment"] for person in list_students(staff)] == ["active", "dropped"]


@sqlite_only
def test_non_ascii_names_are_listed_first(staff):
    roster = "Name,SID\nAda Smith,1\nZoë Müller,2\nBen Jones,3\n王小明,4"
    assert upload_roster(staff, roster).json()["non_ascii_names"] == ["Zoë Müller", "王小明"]
    text = BeautifulSoup(preview_on_page(staff.sign_in(), roster).text, "html.parser").main.get_text()
    assert text.index("Zoë Müller") < text.index("王小明") < text.index("Ada Smith")


@sqlite_only
def test_a_name_with_an_ambiguous_encoding_is_listed_however_it_is_decoded(staff):
    """chardet 7.9 reads this Windows-1252 file as Mac Roman."""
    roster = "Name,Student ID,Email\r\nSeán O\N{RIGHT SINGLE QUOTATION MARK}Brien,A100,s0@example.edu\r\n"
    report = upload_roster(staff, roster.encode("cp1252")).json()
    assert report["non_ascii_names"] == [report["rows"][0]["details"]["name"]]
