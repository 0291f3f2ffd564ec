"""What an edit of an account does to concurrent edits, credentials and submissions."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from fastapi.testclient import TestClient

from app.features.accounts.oidc import PROVIDER_ID, find_provider
from app.models.accounts import Provider, Role, RosterField
from app.routes.accounts.staff_api import get_provider_form_values
from app.web.form_versions import compute_form_version
from tests.support.course import make_correct_result, sqlite_only
from tests.support.identity_provider import CLIENT_ID, CLIENT_SECRET, run_provider
from tests.support.rosters import PEOPLE_PATH, get_hidden_fields, import_roster, list_students, patch_person

PASSWORD = "a long password"


def open_person_form(staff, person):
    page = staff.browser.get(f"/people/{person.user.id}")
    return get_hidden_fields(page) | {"email": person.user.email}


def test_a_stale_person_form_is_a_conflict_and_shows_current_values(staff, student):
    path, form = f"/people/{student.user.id}", open_person_form(staff.sign_in(), student)
    patch_person(staff, student.user.id, section="Section B")
    page = staff.browser.post(path, data=form | {"name": "Mira Okafor"})
    assert page.status_code == 409
    assert 'value="Section B"' in page.text
    assert [(person["name"], person["section"]) for person in list_students(staff)] == [("", "Section B")]
    staff.browser.post(path, data=form | get_hidden_fields(page) | {"name": "Mira"}).raise_for_status()
    assert list_students(staff)[0]["name"] == "Mira"


def test_one_of_several_concurrent_person_forms_is_saved(staff, student):
    form = open_person_form(staff.sign_in(), student)

    def save_section(section):
        return staff.browser.post(f"/people/{student.user.id}", data=form | {"section": section}).status_code

    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(save_section, "ABCD")) == [200, 409, 409, 409]


@sqlite_only
def test_an_invalid_person_form_keeps_its_input_and_version(staff, student):
    form = open_person_form(staff.sign_in(), student)
    page = staff.browser.post(f"/people/{student.user.id}", data=form | {"email": "not an email"})
    assert (page.status_code, get_hidden_fields(page)["version"]) == (422, form["version"])
    assert 'value="not an email"' in page.text


def test_a_stale_single_sign_on_form_is_a_conflict(site, staff):
    def get_version():
        with site.open_session() as db:
            return compute_form_version(get_provider_form_values(find_provider(db)))

    with run_provider() as provider:
        settings = {"issuer": provider.issuer, "client_id": CLIENT_ID, "client_secret": CLIENT_SECRET}
        settings["login_domain"] = "example.edu"
        staff.sign_in().post_form("/people/sso", version=get_version(), **settings).raise_for_status()
        stale_version = get_version()
        staff.api.put(f"{PEOPLE_PATH}/sso", json=settings | {"name": "Campus login"}).raise_for_status()
        page = staff.post_form("/people/sso", version=stale_version, **settings)
        assert page.status_code == 409
        assert 'value="Campus login"' in page.text
    assert staff.api.get(f"{PEOPLE_PATH}/sso").json()["name"] == "Campus login"


@pytest.fixture
def list_valid_credentials(course, staff, student):
    """Give `student` one credential of each kind. Return a function that lists those that still work."""
    patch_person(staff, student.user.id, name="Mira Okafor", student_id="A100", login="stu1")
    student.browser.post(student.link, data={"password": PASSWORD}).raise_for_status()
    link = staff.api.post(f"{PEOPLE_PATH}/{student.user.id}/link").json()["sign_in_url"]

    def list_valid_credentials():
        form = {"identifier": list_students(staff)[0]["student_id"], "password": PASSWORD}
        responses = {
            "link": course.public.get(link),
            "session": student.browser.get("/account"),
            "token": student.api.get("/api/v1/me"),
            "password": TestClient(course.app).post("/sign-in", data=form),
        }
        return [kind for kind, response in responses.items() if response.is_success]

    assert len(list_valid_credentials()) == 4
    return list_valid_credentials


@pytest.mark.parametrize("edit", [{"email": "right@example.edu"}, {"email": ""}, {"login": "stu2"}])
def test_correcting_an_email_or_login_revokes_every_credential(staff, student, list_valid_credentials, edit):
    patch_person(staff, student.user.id, **edit)
    assert list_valid_credentials() == []
    assert "Mira Okafor" in staff.api.post(f"{PEOPLE_PATH}/links").text


def test_a_roster_that_corrects_an_email_revokes_every_credential(staff, list_valid_credentials):
    (row,) = import_roster(staff, "Name,SID,Email\nMira Okafor,A100,right@example.edu")["rows"]
    assert list_valid_credentials() == []
    assert "signs them out" in row["message"]


@sqlite_only
def test_taking_the_email_of_a_merged_duplicate_revokes_both_accounts_credentials(
    course, staff, student, list_valid_credentials
):
    duplicate = course.add_user()
    staff.post_action(f"/people/{student.user.id}/merge", duplicate_id=duplicate.user.id).raise_for_status()
    assert course.public.get(duplicate.link).status_code == 404
    patch_person(staff, student.user.id, email=duplicate.user.email)
    assert list_valid_credentials() == []


@sqlite_only
def test_other_edits_keep_credentials(staff, student, list_valid_credentials):
    edit = {"name": "Mira Adeyemi", "section": "B", "student_id": "A200", "canvas_id": "7001"}
    patch_person(staff, student.user.id, email=student.user.email.upper(), **edit)
    assert list_valid_credentials() == ["link", "session", "token", "password"]


@sqlite_only
def test_correcting_a_student_id_that_single_sign_on_matches_revokes_credentials(
    site, staff, student, list_valid_credentials
):
    settings = dict.fromkeys(("name", "issuer", "client_id", "client_secret", "claim", "login_domain"), "")
    with site.open_session() as db, db.begin():
        db.add(Provider(id=PROVIDER_ID, matches=RosterField.STUDENT_ID, **settings))
    patch_person(staff, student.user.id, student_id="A200")
    assert list_valid_credentials() == []


@sqlite_only
def test_correcting_ones_own_email_revokes_only_the_link(course, staff):
    link = staff.sign_in().post_action(f"/people/{staff.user.id}/link").json()["sign_in_url"]
    patch_person(staff, staff.user.id, email="right@example.edu")
    assert course.public.get(link).status_code == 404
    assert staff.browser.get("/people").status_code == staff.api.get(PEOPLE_PATH).status_code == 200


def list_ranked_times(course):
    return [time_ms for _, _, time_ms in course.get_ranking()]


def test_staff_uploads_stay_unranked_after_a_demotion(course, staff):
    assistant = course.add_user(Role.STAFF)
    course.submit_and_grade(assistant, make_correct_result(1))
    patch_person(staff, assistant.user.id, role="student")
    assert list_ranked_times(course) == []
    assert course.get_grade(assistant).submission_id is None
    course.submit_and_grade(assistant, make_correct_result(9))
    assert list_ranked_times(course) == [9]


def test_student_uploads_count_again_after_a_promotion_is_reverted(course, staff, student):
    course.submit_and_grade(student, make_correct_result(9))
    patch_person(staff, student.user.id, role="staff")
    course.submit_and_grade(student, make_correct_result(1))
    patch_person(staff, student.user.id, role="student")
    assert list_ranked_times(course) == [9]


@sqlite_only
@pytest.mark.parametrize("keep_assistant", [True, False])
def test_a_merge_keeps_staff_and_student_uploads_distinct(course, staff, student, keep_assistant):
    assistant = course.add_user(Role.STAFF)
    course.submit_and_grade(assistant, make_correct_result(1))
    course.submit_and_grade(student, make_correct_result(9))
    patch_person(staff, student.user.id, role="staff")
    kept, duplicate = (assistant, student) if keep_assistant else (student, assistant)
    staff.post_action(f"/people/{kept.user.id}/merge", duplicate_id=duplicate.user.id).raise_for_status()
    patch_person(staff, kept.user.id, role="student")
    assert list_ranked_times(course) == [9]
