from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from fastapi.testclient import TestClient
from sqlalchemy import select, update

from app.core.database import get_current_time
from app.core.settings import Settings
from app.features.accounts.credentials import MAX_TOKENS
from app.features.accounts.people import ensure_bootstrap_user
from app.models.accounts import Credential, CredentialKind, User
from app.models.submissions import Submission
from app.routes.accounts import staff_api, staff_pages
from app.web.access import SESSION_COOKIE
from tests.support.course import FILES, PAGE, Course, build_upload, extract_secret


def get_status_with_token(course, token):
    """Request a nonexistent submission. The status is 404 if `token` is valid, and otherwise 401."""
    return course.public.get(
        "/api/v1/submissions/9999", headers={"Authorization": f"Bearer {token}"}
    ).status_code


def list_staff_routes(user_id, router=staff_pages.router):
    return [
        (method, route.path.format(user_id=user_id)) for route in router.routes for method in route.methods
    ]


def test_a_link_survives_previews_and_then_works_once(course, student):
    assert [course.public.get(student.link).status_code for _ in range(2)] == [200, 200]
    assert course.public.get("/account").status_code == 401
    assert student.user.email in student.sign_in().browser.get("/account").text
    second_response = course.public.post(student.link)
    assert second_response.status_code == 404
    assert "has been used" in second_response.text


def test_one_of_several_concurrent_uses_of_a_link_succeeds(course, student):
    def redeem_link(_):
        return TestClient(course.app).post(student.link, follow_redirects=False).status_code

    course.public.get(student.link)
    with ThreadPoolExecutor(6) as pool:
        assert sorted(pool.map(redeem_link, range(6))) == [303] + [404] * 5


def test_links_and_sessions_expire(course, site, student):
    other_student = course.add_user().sign_in()
    with site.open_session() as db, db.begin():
        db.execute(
            update(Credential).where(Credential.expires_at.is_not(None)).values(expires_at=get_current_time())
        )
    assert student.browser.post(student.link).status_code == 404
    assert other_student.browser.get("/account").status_code == 401


def test_a_secret_works_only_as_its_own_kind(course, student):
    assert get_status_with_token(course, student.link.rpartition("/")[2]) == 401
    assert course.public.post(f"/sign-in/{student.token}").status_code == 404
    assert student.api.get("/account").status_code == 401
    assert student.sign_in().browser.get("/api/v1/submissions/1").status_code == 401


def test_no_secret_is_stored(site, student, staff):
    secrets = [
        student.token,
        staff.link.rpartition("/")[2],
        student.sign_in().browser.cookies[SESSION_COOKIE],
    ]
    with site.open_session() as db:
        stored_rows = repr(db.execute(select(Credential.__table__)).all())
    assert "token" in stored_rows
    assert not any(secret in stored_rows for secret in secrets)


def test_signing_out_ends_the_session_on_the_server(course, student):
    session = student.sign_in().browser.cookies[SESSION_COOKIE]
    student.post_form("/sign-out")
    assert course.public.get("/account", headers={"Cookie": f"{SESSION_COOKIE}={session}"}).status_code == 401


def test_behind_https_the_cookie_is_secure(site, student):
    proxied_course = Course(replace(site, settings=Settings(url="https://grader.example.edu")))
    response = proxied_course.public.post(
        student.link, headers={"Origin": "https://grader.example.edu"}, follow_redirects=False
    )
    assert {"Secure", "HttpOnly", "SameSite=lax"} <= set(response.headers["set-cookie"].split("; "))


@pytest.mark.parametrize(
    "headers", [{"Sec-Fetch-Site": "cross-site"}, {"Origin": "http://other.example"}, {"Origin": "null"}]
)
def test_another_site_cannot_sign_a_browser_in(student, headers):
    assert student.browser.post(student.link, headers=headers).status_code == 403
    assert student.browser.post(student.link, headers={"Origin": "http://testserver"}).status_code == 200


def test_every_form_needs_its_own_sessions_csrf_token(course, staff, student):
    staff.sign_in()
    forms = [
        "/sign-out",
        "/account/tokens",
        "/account/tokens/1/revoke",
        "/account/alias",
        "/account/password",
    ]
    forms += [
        f"{PAGE}/submissions",
        *(path for method, path in list_staff_routes(staff.user.id) if method == "POST"),
    ]
    for fields in ({}, {"csrf": "é"}, {"csrf": student.sign_in().csrf}):
        for path in forms:
            assert staff.browser.post(path, data=fields, files=build_upload(FILES)).status_code == 403, path
    assert course.count_rows(Submission) == 0


def test_a_student_creates_and_revokes_a_token(course, site, student):
    token = extract_secret(student.sign_in().post_form("/account/tokens", label="<b>laptop</b>"))
    account = student.browser.get("/account").text
    assert "&lt;b&gt;laptop" in account
    assert token not in account
    with site.open_session() as db:
        revoke_path = (
            f"/account/tokens/{db.scalar(select(Credential.id).filter_by(label='<b>laptop</b>'))}/revoke"
        )
    course.add_user().sign_in().post_form(revoke_path)
    assert get_status_with_token(course, token) == 404
    student.post_form(revoke_path)
    assert get_status_with_token(course, token) == 401


def test_token_label_length_and_token_count_are_limited(site, student):
    student.sign_in()
    assert student.post_form("/account/tokens", label="x" * 61).status_code == 422
    statuses = [student.post_form("/account/tokens").status_code for _ in range(MAX_TOKENS)]
    assert statuses == [200] * (MAX_TOKENS - 1) + [409]
    with site.open_session() as db:
        assert len(db.scalars(select(Credential).filter_by(kind=CredentialKind.TOKEN)).all()) == MAX_TOKENS


def test_staff_add_people_and_get_their_links(course, staff):
    page = staff.sign_in().post_form(
        "/people", emails=f"New@Example.edu,\r\nnew@example.edu {staff.user.email}"
    )
    assert staff.user.email in page.text.partition("left unchanged")[2]
    assert course.count_rows(User) == 2
    course.public.post(extract_secret(page))
    assert "new@example.edu" in course.public.get("/account").text
    assert course.public.get("/people").status_code == 403


def test_one_invalid_email_adds_nobody_and_keeps_the_input(course, staff):
    page = staff.sign_in().post_form("/people", emails="good@example.edu\nnonsense")
    assert page.status_code == 422
    assert "nonsense&#39; is not an email address" in page.text
    assert "good@example.edu\nnonsense</textarea>" in page.text
    assert course.count_rows(User) == 1


def test_a_new_link_replaces_the_old_one(course, staff, student):
    link = extract_secret(staff.sign_in().post_form(f"/people/{student.user.id}/link"))
    assert course.public.get(student.link).status_code == 404
    assert student.user.email in course.public.get(link).text


def test_a_student_cannot_manage_people(course, staff, student):
    csrf = {"csrf": student.sign_in().csrf}
    for method, path in list_staff_routes(staff.user.id):
        assert student.browser.request(method, path, data=csrf).status_code == 403, path
    for method, path in list_staff_routes(staff.user.id, staff_api.router):
        assert student.api.request(method, f"/api/v1{path}").status_code == 403, path
        assert course.public.request(method, f"/api/v1{path}").status_code == 401, path


def test_tokens_are_managed_through_the_api(course, student):
    token = student.api.post("/api/v1/me/tokens", json={"label": "Laptop"}).json()["token"]
    assert get_status_with_token(course, token) == 404
    listed_token = student.api.get("/api/v1/me/tokens").json()["items"][0]
    assert listed_token["label"] == "Laptop"
    student.api.delete(f"/api/v1/me/tokens/{listed_token['id']}").raise_for_status()
    assert get_status_with_token(course, token) == 401


def test_the_first_staff_account_is_offered_until_staff_sign_in(site, staff):
    with site.open_session() as db, db.begin():
        assert ensure_bootstrap_user(db).is_staff
    staff.sign_in()
    with site.open_session() as db:
        assert ensure_bootstrap_user(db) is None
