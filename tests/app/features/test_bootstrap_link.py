"""The sign-in link that `kernelrank serve` prints for staff@localhost."""

import re

import pytest
from fastapi.testclient import TestClient

from app.features.accounts.people import BOOTSTRAP_EMAIL
from cli.bootstrap import print_startup_message
from tests.support.course import Person, extract_secret
from tests.support.rosters import PEOPLE_PATH


@pytest.fixture
def start_server(site, tmp_path, capsys):
    def start_server():
        """Run the startup announcement. Return the printed link, or None."""
        print_startup_message(site, tmp_path, "http://testserver")
        match = re.search(r"Staff sign-in link.*: (\S+)", capsys.readouterr().out)
        return match and match[1]

    return start_server


def get_bootstrap_path(staff):
    (account,) = staff.api.get(PEOPLE_PATH, params={"search": BOOTSTRAP_EMAIL}).json()["items"]
    return f"{PEOPLE_PATH}/{account['id']}"


def test_the_link_expires_when_staff_sign_in(course, start_server, staff, student):
    link = start_server()
    student.sign_in()
    assert course.public.get(link).status_code == 200
    staff.sign_in()
    assert course.public.get(link).status_code == 404
    assert course.public.post(link).status_code == 404
    assert start_server() is None


def test_the_link_expires_when_a_signed_in_student_becomes_staff(course, start_server, staff, student):
    link = start_server()
    staff.api.patch(f"{PEOPLE_PATH}/{student.sign_in().user.id}", json={"role": "staff"}).raise_for_status()
    assert course.public.post(link).status_code == 404


def test_demoting_the_signed_in_staff_does_not_restore_the_link(course, start_server, staff):
    link = start_server()
    assistant = course.add_user(staff.user.role).sign_in()
    staff.api.patch(f"{PEOPLE_PATH}/{assistant.user.id}", json={"role": "student"}).raise_for_status()
    assert course.public.post(link).status_code == 404


def test_a_restart_replaces_the_link(course, start_server):
    old_link, new_link = start_server(), start_server()
    assert course.public.post(old_link).status_code == 404
    assert course.public.post(new_link).status_code == 200
    assert start_server() is None


def test_a_restart_prints_no_link_for_the_target_of_a_merge(course, start_server, staff):
    link = start_server()
    duplicate_id = int(get_bootstrap_path(staff).rpartition("/")[2])
    staff.api.post(
        f"{PEOPLE_PATH}/{staff.user.id}/merge", json={"duplicate_id": duplicate_id}
    ).raise_for_status()
    assert start_server() is None
    assert course.public.post(link).status_code == 404
    assert course.public.post(staff.link).status_code == 200


def test_an_instructor_keeps_the_account_after_other_staff_sign_in(course, start_server, staff):
    password = "three unrelated words"
    instructor = Person(None, "", start_server(), None, TestClient(course.app))
    instructor.browser.post(instructor.link, data={"password": password}).raise_for_status()
    token = extract_secret(instructor.post_form("/account/tokens"))
    staff.sign_in()
    assert instructor.browser.get("/people").status_code == 200
    assert course.public.get(PEOPLE_PATH, headers={"Authorization": f"Bearer {token}"}).status_code == 200
    credentials = {"identifier": BOOTSTRAP_EMAIL, "password": password}
    assert course.public.post("/sign-in", data=credentials).status_code == 200


def test_a_link_that_staff_request_for_the_account_stays_valid(course, start_server, staff):
    start_server()
    link = staff.api.post(f"{get_bootstrap_path(staff)}/link").json()["sign_in_url"]
    staff.sign_in()
    assert course.public.post(link).status_code == 200
