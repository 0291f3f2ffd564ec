"""A roster row must not transfer an account to another person."""

import pytest
from bs4 import BeautifulSoup

from app.features.accounts.credentials import create_api_token
from app.features.accounts.people import end_term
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

TWO_STUDENTS = "Name,SID\nMira Okafor,A100\nSam Reyes,A200"
TWO_NAME_CHANGES = "Name,SID\nMira Adeyemi,A100\nTomas Lindqvist,A200"


def list_names(staff):
    return [person["name"] for person in list_students(staff)]


@sqlite_only
@pytest.mark.parametrize("state", ["active", "former", "dropped", "staff"])
@pytest.mark.parametrize(
    ("first_roster", "second_roster"),
    [
        ("Name,Student ID\nMira Okafor,A100", "Name,Student ID,Email\nTomas Lindqvist,A100,t@example.edu"),
        ("Name,Email\nMira Okafor,m@example.edu", "Name,SID,Email\nTomas Lindqvist,A200,m@example.edu"),
        ("Name,Login\nMira Okafor,stu1", "Name,Login\nTomas Lindqvist,stu1"),
        ("Name,Canvas ID\nMira Okafor,7001", "Name,Canvas ID\nTomas Lindqvist,7001"),
        ("Name,SID,Email\nMira Okafor,A100,m@example.edu", "SID,Email\nA100,t@example.edu"),
        ("SID,Email\nA100,m@example.edu", "Name,SID,Email\nTomas Lindqvist,A100,t@example.edu"),
    ],
    ids=["student ID", "email", "login", "Canvas ID", "row without name", "account without name"],
)
def test_a_shared_identifier_is_an_error_row(site, staff, first_roster, second_roster, state):
    import_roster(staff, first_roster)
    user_id = list_students(staff)[0]["id"]
    if state == "former":
        staff.sign_in()
        with site.open_session() as db, db.begin():
            end_term(db)
            staff.api.headers["Authorization"] = f"Bearer {create_api_token(db, staff.user, 'tests')}"
    elif state == "dropped":
        staff.api.post(f"{PEOPLE_PATH}/{user_id}/drop").raise_for_status()
    elif state == "staff":
        patch_person(staff, user_id, role="staff")
    expected = staff.api.get(PEOPLE_PATH).raise_for_status().json()

    assert upload_roster(staff, second_roster, apply=True).status_code == 422
    (row,) = import_roster(staff, second_roster, skip_errors=True)["rows"]
    assert (row["action"], row["needs_confirmation"]) == ("error", True)
    assert staff.api.get(PEOPLE_PATH).json() == expected


def test_the_api_confirms_one_row_at_a_time(staff):
    import_roster(staff, TWO_STUDENTS)
    assert upload_roster(staff, TWO_NAME_CHANGES, apply=True, confirm_row=2).status_code == 422
    report = import_roster(staff, TWO_NAME_CHANGES, confirm_row=2, skip_errors=True)
    assert [row["action"] for row in report["rows"]] == ["update", "error"]
    assert list_names(staff) == ["Mira Adeyemi", "Sam Reyes"]
    import_roster(staff, TWO_NAME_CHANGES, confirm_row=[2, 3])
    assert list_names(staff) == ["Mira Adeyemi", "Tomas Lindqvist"]


@sqlite_only
def test_the_page_has_an_unchecked_checkbox_for_each_name_change(staff):
    import_roster(staff, TWO_STUDENTS)
    page = preview_on_page(staff.sign_in(), TWO_NAME_CHANGES)
    checkboxes = BeautifulSoup(page.text, "html.parser").select("form [name=confirm_row]")
    assert [(checkbox["value"], checkbox.has_attr("checked")) for checkbox in checkboxes] == [
        ("2", False),
        ("3", False),
    ]
    confirm_on_page(staff, page, confirm_row="2").raise_for_status()
    assert list_names(staff) == ["Mira Adeyemi", "Sam Reyes"]


@sqlite_only
@pytest.mark.parametrize(
    "rows", ["Mira Okafor,A999,m@example.edu", "Mira Okafor,A100,\nTomas Lindqvist,A100,"]
)
def test_confirmation_does_not_override_other_errors(staff, rows):
    import_roster(staff, "Name,SID,Email\nMira Okafor,A100,m@example.edu")
    expected = list_students(staff)
    report = import_roster(staff, f"Name,SID,Email\n{rows}", confirm_row=[2, 3], skip_errors=True)
    assert (report["rows"][-1]["action"], report["rows"][-1]["needs_confirmation"]) == ("error", False)
    assert list_students(staff) == expected


@sqlite_only
def test_the_name_of_a_merged_duplicate_needs_no_confirmation(staff):
    roster = "Name,Email\nBob Smith,bob@example.edu\nRobert Smith,robert@example.edu"
    import_roster(staff, roster)
    duplicate, kept = list_students(staff)
    staff.api.post(
        f"{PEOPLE_PATH}/{kept['id']}/merge", json={"duplicate_id": duplicate["id"]}
    ).raise_for_status()
    assert [row["action"] for row in import_roster(staff, roster)["rows"]] == ["unchanged", "skip"]
