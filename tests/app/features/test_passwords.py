from concurrent.futures import ThreadPoolExecutor

import pytest
from fastapi.testclient import TestClient
from sqlalchemy import select, update

from app.core.database import get_current_time
from app.features.accounts.passwords import MAX_ATTEMPTS_PER_ACCOUNT, MAX_ATTEMPTS_PER_CLIENT
from app.models.accounts import ThrottleAttempt, User
from tests.support.rosters import PEOPLE_PATH

PASSWORD = "café tiles and warps"


@pytest.fixture
def student(student):
    student.browser.post(student.link, data={"password": PASSWORD}).raise_for_status()
    return student


def post_sign_in(browser, identifier, password=PASSWORD):
    form = {"identifier": identifier, "password": password}
    return browser.post("/sign-in", data=form, follow_redirects=False).status_code


def create_browser(course, client_id):
    return TestClient(course.app, client=(f"client {client_id}", 1))


def test_a_password_signs_in_by_any_identifier_until_the_student_is_dropped(course, site, staff, student):
    staff.api.patch(f"{PEOPLE_PATH}/{student.user.id}", json={"login": "stu1", "student_id": "120001"})
    assert [post_sign_in(course.public, text) for text in (student.user.email.upper(), "stu1", "120001")] == [
        303
    ] * 3
    assert post_sign_in(course.public, "stu1", PASSWORD.replace("é", "e\u0301")) == 303
    assert [post_sign_in(course.public, text, "") for text in ("stu1", staff.user.email, "", "\0")] == [
        401
    ] * 4
    with site.open_session() as db:
        assert db.scalar(select(User.password_hash).filter_by(login="stu1")).startswith("$argon2id$")
    staff.api.post(f"{PEOPLE_PATH}/{student.user.id}/drop")
    assert post_sign_in(course.public, "stu1") == 401


def test_a_weak_password_does_not_redeem_the_link(course):
    new_student = course.add_user()
    for weak_password in ("short", "a" * 12, new_student.user.email):
        assert new_student.browser.post(new_student.link, data={"password": weak_password}).status_code == 422
    assert new_student.browser.post(new_student.link, data={"password": PASSWORD}).status_code == 200


def test_a_password_change_needs_the_current_password_and_ends_other_sessions(course, student):
    post_sign_in(course.public, student.user.email)
    assert student.post_form("/account/password", current="wrong", password="another one").status_code == 422
    assert "is saved" in student.post_form("/account/password", current=PASSWORD, password="another one").text
    assert course.public.get("/account").status_code == 401
    assert [post_sign_in(course.public, student.user.email, text) for text in (PASSWORD, "another one")] == [
        401,
        303,
    ]


@pytest.mark.parametrize("is_known_user", [True, False])
def test_wrong_passwords_are_throttled_until_the_attempts_expire(course, site, student, is_known_user):
    email = student.user.email if is_known_user else "nobody@example.edu"
    statuses = [post_sign_in(course.public, email, "wrong") for _ in range(MAX_ATTEMPTS_PER_CLIENT)]
    assert statuses == [401] * MAX_ATTEMPTS_PER_CLIENT
    attempt_count = course.count_rows(ThrottleAttempt)
    assert post_sign_in(course.public, email) == 429
    assert course.count_rows(ThrottleAttempt) == attempt_count
    with site.open_session() as db, db.begin():
        db.execute(update(ThrottleAttempt).values(expires_at=get_current_time()))
    assert post_sign_in(course.public, email) == (303 if is_known_user else 401)


def test_concurrent_attempts_count_towards_the_limit(course, student):
    with ThreadPoolExecutor(12) as pool:
        statuses = list(
            pool.map(lambda _: post_sign_in(create_browser(course, 1), student.user.email, "no"), range(24))
        )
    assert set(statuses) <= {401, 429}
    assert statuses.count(401) <= MAX_ATTEMPTS_PER_CLIENT


def test_attempts_by_other_clients_do_not_lock_a_student_out(course, staff, student):
    email = student.user.email
    student.post_form("/sign-out")
    for index in range(MAX_ATTEMPTS_PER_ACCOUNT):
        if index == MAX_ATTEMPTS_PER_CLIENT:
            assert post_sign_in(create_browser(course, "home"), email) == 303
        assert post_sign_in(create_browser(course, index // MAX_ATTEMPTS_PER_CLIENT), email, "wrong") == 401
    assert post_sign_in(create_browser(course, "new"), email) == 429
    assert post_sign_in(student.browser, email) == 303
    link = staff.api.post(f"{PEOPLE_PATH}/{student.user.id}/link").json()["sign_in_url"]
    assert course.public.post(link).status_code == 200


def test_another_site_cannot_post_a_password(course, student):
    course.public.headers["Sec-Fetch-Site"] = "cross-site"
    assert post_sign_in(course.public, student.user.email) == 403
