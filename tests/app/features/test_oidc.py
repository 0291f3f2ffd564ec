from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest
from fastapi.testclient import TestClient

from app.db.audit_log import list_audit_entries
from app.features.accounts import oidc
from app.features.accounts.people import BOOTSTRAP_EMAIL, end_term, ensure_bootstrap_user
from app.models.accounts import Provider, Role
from tests.support.course import sqlite_only
from tests.support.identity_provider import CLIENT_ID, CLIENT_SECRET, generate_key, run_provider
from tests.support.rosters import CANVAS_ROSTER, PEOPLE_PATH, get_hidden_fields, import_roster

SSO_PATH = f"{PEOPLE_PATH}/sso"
ENTRA = "https://login.microsoftonline.com/tenant-id/v2.0"
ENTRA_V1 = "https://sts.windows.net/tenant-id/"
GOOGLE = "https://accounts.google.com"
CAMPUS = "https://login.example.edu"
HOSTED = "https://campus.example.com"


@pytest.fixture
def provider():
    with run_provider() as provider:
        yield provider


@pytest.fixture
def settings(provider, staff):
    settings = {"issuer": provider.issuer, "client_id": CLIENT_ID, "client_secret": CLIENT_SECRET}
    staff.api.put(SSO_PATH, json=settings).raise_for_status()
    return settings


def get_callback_url(browser, provider, claims):
    """Return the provider's redirect URL. `email_verified` defaults to true, and None omits a claim."""
    defaults = {"email_verified": True} if "email" in claims else {}
    provider.claims = {name: value for name, value in (defaults | claims).items() if value is not None}
    authorization_url = browser.get("/oidc/start", follow_redirects=False).headers["location"]
    return httpx2.get(authorization_url, trust_env=False).headers["location"]


@pytest.fixture
def sign_in_with_claims(course, provider, settings):
    def sign_in_with_claims(**claims):
        browser = TestClient(course.app)
        response = browser.get(get_callback_url(browser, provider, claims))
        return browser.get("/account") if response.is_success else response

    return sign_in_with_claims


def test_only_people_on_the_roster_can_sign_in(sign_in_with_claims, staff, student):
    assert "roster. Ask the course staff" in sign_in_with_claims(email="nobody@example.edu").text
    assert "not verified" in sign_in_with_claims(email=student.user.email, email_verified=False).text
    assert "sent no" in sign_in_with_claims(name="Student 1").text
    assert student.user.alias in sign_in_with_claims(email=student.user.email.upper()).text
    staff.api.post(f"{PEOPLE_PATH}/{student.user.id}/drop")
    assert sign_in_with_claims(email=student.user.email).status_code == 403


def test_a_canvas_roster_is_matched_without_emails(sign_in_with_claims, staff, settings):
    import_roster(staff, CANVAS_ROSTER)
    assert sign_in_with_claims(email="stu1@example.edu").status_code == 403
    staff.api.put(
        SSO_PATH, json=settings | {"login_domain": "example.edu", "client_secret": ""}
    ).raise_for_status()
    assert "One, Étudiant" in sign_in_with_claims(email="stu1@example.edu").text
    assert sign_in_with_claims(sub="other", email="stu1@example.org").status_code == 403
    student_id_settings = settings | {"claim": "number", "roster_field": "student_id"}
    version = get_hidden_fields(staff.sign_in().browser.get("/people/sso"))["version"]
    staff.post_form("/people/sso", version=version, **student_id_settings).raise_for_status()
    assert staff.api.get(SSO_PATH).json()["matches"] == "student_id"
    assert "One, Étudiant" in sign_in_with_claims(number=120001).text
    assert sign_in_with_claims(sub="other", number="stu1").status_code == 403


def test_a_callback_is_valid_only_in_the_browser_that_started_the_flow(course, provider, settings, student):
    callback_url = get_callback_url(student.browser, provider, {"email": student.user.email})
    assert course.public.get(callback_url).status_code == 403
    course.public.get("/oidc/start", follow_redirects=False)
    assert course.public.get(callback_url).status_code == 403
    assert student.browser.get(callback_url).status_code == 200


@sqlite_only
@pytest.mark.parametrize(
    "invalid_claims",
    [{"nonce": "other"}, {"aud": "other"}, {"aud": "other", "azp": CLIENT_ID}, {"iss": "other"}, {"exp": 1}],
    ids=str,
)
def test_a_token_with_a_wrong_nonce_audience_issuer_or_expiry_is_rejected(
    sign_in_with_claims, student, invalid_claims
):
    assert sign_in_with_claims(email=student.user.email, **invalid_claims).status_code == 422


def test_a_token_signed_with_another_key_is_rejected(sign_in_with_claims, provider, student):
    provider.signing_key = generate_key()
    assert "signature" in sign_in_with_claims(email=student.user.email).text


def test_a_claim_missing_from_the_token_is_fetched_from_userinfo(sign_in_with_claims, provider, student):
    provider.userinfo = {"email": student.user.email, "email_verified": True}
    assert student.user.alias in sign_in_with_claims().text


def test_a_wrong_client_secret_is_reported(sign_in_with_claims, staff, student, settings):
    staff.api.put(SSO_PATH, json=settings | {"client_secret": "wrong"})
    assert "invalid_client" in sign_in_with_claims(email=student.user.email).text


def test_the_secret_is_never_shown_or_sent_to_another_issuer(site, staff, settings):
    other_issuer_settings = settings | {"issuer": f"{settings['issuer']}/other"}
    assert (
        "Enter the client secret"
        in staff.api.put(SSO_PATH, json=other_issuer_settings | {"client_secret": ""}).text
    )
    version = get_hidden_fields(staff.sign_in().browser.get("/people/sso"))["version"]
    rejected_response = staff.post_form("/people/sso", version=version, **other_issuer_settings)
    assert "status 404" in rejected_response.text
    with site.open_session() as db:
        texts = [entry.detail for entry in list_audit_entries(db, limit=1)]
    for text in (
        *texts,
        rejected_response.text,
        staff.api.get(SSO_PATH).text,
        staff.browser.get("/people/sso").text,
    ):
        assert settings["client_id"] in text
        assert settings["client_secret"] not in text


def test_an_issuer_must_be_an_https_url(staff, settings):
    for issuer in ("", "login", "ftp://localhost", "http://[", "https://"):
        assert "https URL" in staff.api.put(SSO_PATH, json=settings | {"issuer": issuer}).text


def test_single_sign_on_can_be_turned_off(course, staff, settings):
    assert "/oidc/start" in course.public.get("/sign-in").text
    staff.api.delete(SSO_PATH).raise_for_status()
    assert "/oidc/start" not in course.public.get("/sign-in").text
    assert course.public.get("/oidc/start").status_code == 404


def test_the_secret_is_sent_with_a_method_that_the_provider_supports(sign_in_with_claims, provider, student):
    provider.metadata["token_endpoint_auth_methods_supported"] = ["client_secret_post"]
    assert student.user.alias in sign_in_with_claims(email=student.user.email).text


@pytest.fixture
def set_issuer(site, settings, monkeypatch):
    """Store another issuer URL. The HTTP client is still built for the mock provider on loopback."""
    create_client = oidc.create_client
    monkeypatch.setattr(oidc, "create_client", lambda _provider: create_client(Provider(**settings)))

    def set_issuer(issuer):
        with site.open_session() as db, db.begin():
            oidc.find_provider(db).issuer = issuer

    return set_issuer


def update_person(staff, person, **details):
    staff.api.patch(f"{PEOPLE_PATH}/{person.user.id}", json=details).raise_for_status()


@sqlite_only
@pytest.mark.parametrize(
    ("issuer", "email", "claims", "expected_status"),
    [
        (ENTRA, "a@example.edu", {}, 403),
        (ENTRA, "a@example.edu", {"xms_edov": False}, 403),
        (ENTRA, "a@example.edu", {"email_verified": True}, 403),
        (ENTRA_V1, "a@example.edu", {}, 403),
        (ENTRA, "a@example.edu", {"xms_edov": True}, 200),
        (ENTRA, "a@example.edu", {"xms_edov": "1"}, 200),
        (GOOGLE, "a@example.edu", {"email_verified": True}, 403),
        (GOOGLE, "a@example.edu", {"hd": "example.edu"}, 403),
        (GOOGLE, "a@example.edu", {"email_verified": True, "hd": "example.edu"}, 200),
        (GOOGLE, "a@gmail.com", {"email_verified": True}, 200),
        (HOSTED, "a@example.org", {}, 403),
        (HOSTED, "a@example.org", {"email_verified": 0}, 403),
        (HOSTED, "a@example.org", {"email_verified": "true"}, 200),
        (HOSTED, "a@example.edu", {}, 200),
        (HOSTED, "a@cs.example.edu", {}, 200),
        (HOSTED, "a@counterexample.edu", {}, 403),
        (HOSTED, "a@example.edu", {"email_verified": False}, 403),
    ],
    ids=str,
)
def test_an_email_matches_only_if_the_provider_verified_it(
    sign_in_with_claims, set_issuer, staff, student, settings, issuer, email, claims, expected_status
):
    staff.api.put(SSO_PATH, json=settings | {"login_domain": "example.edu"}).raise_for_status()
    update_person(staff, student, email=email)
    set_issuer(issuer)
    assert (
        sign_in_with_claims(email=email, **{"email_verified": None} | claims).status_code == expected_status
    )


@sqlite_only
@pytest.mark.parametrize(
    ("issuer", "expected_status"), [(CAMPUS, 200), (HOSTED, 403), ("https://counterexample.edu", 403)]
)
def test_a_provider_is_authoritative_for_its_own_domain(
    sign_in_with_claims, set_issuer, student, issuer, expected_status
):
    set_issuer(issuer)
    assert sign_in_with_claims(email=student.user.email, email_verified=None).status_code == expected_status


@sqlite_only
@pytest.mark.parametrize(
    ("issuer", "token_claims", "userinfo", "expected_status"),
    [
        (CAMPUS, {"email": "a@example.edu"}, {"email": "a@example.edu", "email_verified": False}, 403),
        (CAMPUS, {"email_verified": False}, {"email": "a@example.edu"}, 403),
        (HOSTED, {"email": "a@example.edu"}, {"email": "A@example.edu", "email_verified": True}, 200),
        (HOSTED, {"email": "a@example.edu"}, {"email": "b@example.edu", "email_verified": True}, 403),
        (HOSTED, {"email": ""}, {"email": "a@example.edu", "email_verified": True}, 200),
        (HOSTED, {}, {"email": "a@example.edu", "email_verified": True, "sub": "other"}, 422),
        (ENTRA, {}, {"email": "a@example.edu", "email_verified": True}, 403),
        (GOOGLE, {"hd": "example.edu"}, {"email": "a@example.edu", "email_verified": True}, 200),
    ],
    ids=str,
)
def test_userinfo_completes_the_id_token(
    sign_in_with_claims, provider, set_issuer, staff, student, issuer, token_claims, userinfo, expected_status
):
    update_person(staff, student, email="a@example.edu")
    set_issuer(issuer)
    provider.userinfo = userinfo
    assert sign_in_with_claims(**{"email_verified": None} | token_claims).status_code == expected_status


@sqlite_only
def test_the_userinfo_endpoint_is_optional(sign_in_with_claims, provider, set_issuer, student):
    del provider.metadata["userinfo_endpoint"]
    set_issuer(CAMPUS)
    assert "sent no" in sign_in_with_claims().text
    assert student.user.alias in sign_in_with_claims(email=student.user.email, email_verified=None).text


@sqlite_only
@pytest.mark.parametrize(
    ("login", "login_domain", "claim_value"),
    [
        ("alice", "", "alice@"),
        ("alice", "example.edu", "alice @example.edu"),
        ("alice", "example.edu", "ali\u200bce@example.edu"),
        ("kim", "example.edu", "\N{KELVIN SIGN}im@example.edu"),
        ("true", "", True),
    ],
)
def test_a_claim_that_only_resembles_a_login_is_rejected(
    sign_in_with_claims, staff, student, settings, login, login_domain, claim_value
):
    login_settings = settings | {"claim": "username", "matches": "login", "login_domain": login_domain}
    staff.api.put(SSO_PATH, json=login_settings).raise_for_status()
    update_person(staff, student, login=login)
    assert sign_in_with_claims(username=claim_value).status_code == 403
    assert student.user.alias in sign_in_with_claims(username=login).text


@sqlite_only
def test_no_claim_matches_the_bootstrap_account(sign_in_with_claims, site):
    with site.open_session() as db, db.begin():
        ensure_bootstrap_user(db)
    assert sign_in_with_claims(email=BOOTSTRAP_EMAIL).status_code == 403


@sqlite_only
@pytest.mark.parametrize("subject", ["a\0b", "x" * 256], ids=["control character", "too long"])
def test_a_malformed_subject_is_rejected(sign_in_with_claims, student, subject):
    assert sign_in_with_claims(sub=subject, email=student.user.email).status_code == 422


def test_an_account_is_bound_to_its_first_subject(course, sign_in_with_claims, student):
    classmate = course.add_user()
    assert student.user.alias in sign_in_with_claims(sub="first", email=student.user.email).text
    rejected_response = sign_in_with_claims(sub="second", email=student.user.email)
    assert rejected_response.status_code == 403
    assert "reset your access" in rejected_response.text
    assert student.user.alias in sign_in_with_claims(sub="first", email="renamed@example.edu").text
    assert student.user.alias in sign_in_with_claims(sub="first", email=classmate.user.email).text
    assert classmate.user.alias in sign_in_with_claims(sub="second", email=classmate.user.email).text


@pytest.mark.parametrize(("subjects", "expected_successes"), [("abcd", 1), ("aaaa", 4)])
def test_concurrent_first_sign_ins_bind_one_subject(
    course, provider, settings, student, subjects, expected_successes
):
    browsers = [TestClient(course.app, follow_redirects=False) for _ in subjects]
    callbacks = [
        get_callback_url(browser, provider, {"sub": subject, "email": student.user.email})
        for browser, subject in zip(browsers, subjects, strict=True)
    ]
    with ThreadPoolExecutor(len(subjects)) as pool:
        statuses = sorted(response.status_code for response in pool.map(TestClient.get, browsers, callbacks))
    assert statuses == [303] * expected_successes + [403] * (len(subjects) - expected_successes)


def test_resetting_access_clears_the_binding(sign_in_with_claims, staff, student):
    sign_in_with_claims(sub="first", email=student.user.email).raise_for_status()
    staff.api.post(f"{PEOPLE_PATH}/{student.user.id}/reset-access").raise_for_status()
    assert student.user.alias in sign_in_with_claims(sub="second", email=student.user.email).text
    assert sign_in_with_claims(sub="first", email=student.user.email).status_code == 403


def test_correcting_the_email_ends_the_binding(course, sign_in_with_claims, staff, student):
    sign_in_with_claims(sub="first", email=student.user.email).raise_for_status()
    update_person(staff, student, email="corrected@example.edu")
    assert sign_in_with_claims(sub="first", email=student.user.email).status_code == 403
    assert student.user.alias in sign_in_with_claims(sub="second", email="corrected@example.edu").text
    classmate = course.add_user()
    update_person(staff, classmate, email=student.user.email)
    assert classmate.user.alias in sign_in_with_claims(sub="first", email=student.user.email).text


def test_editing_other_details_keeps_the_binding(sign_in_with_claims, staff, student):
    sign_in_with_claims(sub="first", email=student.user.email).raise_for_status()
    update_person(staff, student, name="Mira Okafor", login="mokafor", section="B")
    assert sign_in_with_claims(sub="second", email=student.user.email).status_code == 403


def test_a_binding_survives_a_drop_and_a_new_term(course, site, sign_in_with_claims, staff, student):
    sign_in_with_claims(sub="first", email=student.user.email).raise_for_status()
    staff.api.post(f"{PEOPLE_PATH}/{student.user.id}/drop").raise_for_status()
    assert sign_in_with_claims(sub="first", email=student.user.email).status_code == 403
    with site.open_session() as db, db.begin():
        end_term(db)
    assert sign_in_with_claims(sub="first", email=student.user.email).status_code == 403
    course.add_user(Role.STAFF).api.post(f"{PEOPLE_PATH}/{student.user.id}/restore").raise_for_status()
    assert sign_in_with_claims(sub="second", email=student.user.email).status_code == 403
    assert student.user.email in sign_in_with_claims(sub="first", email=student.user.email).text


def test_a_subject_of_an_inactive_account_can_bind_to_an_active_one(
    course, sign_in_with_claims, staff, student
):
    sign_in_with_claims(sub="first", email=student.user.email).raise_for_status()
    staff.api.post(f"{PEOPLE_PATH}/{student.user.id}/drop").raise_for_status()
    new_account = course.add_user()
    assert new_account.user.alias in sign_in_with_claims(sub="first", email=new_account.user.email).text


def test_a_binding_applies_only_to_its_issuer(course, sign_in_with_claims, staff, student, settings):
    classmate = course.add_user()
    sign_in_with_claims(sub="first", email=student.user.email).raise_for_status()
    with run_provider() as new_provider:
        staff.api.put(SSO_PATH, json=settings | {"issuer": new_provider.issuer}).raise_for_status()
        for subject, person in (("first", classmate), ("second", student)):
            browser = TestClient(course.app)
            browser.get(get_callback_url(browser, new_provider, {"sub": subject, "email": person.user.email}))
            assert person.user.alias in browser.get("/account").text
    staff.api.delete(SSO_PATH).raise_for_status()
    staff.api.put(SSO_PATH, json=settings).raise_for_status()
    assert sign_in_with_claims(sub="second", email=student.user.email).status_code == 403


def test_a_new_client_id_starts_new_bindings(sign_in_with_claims, provider, staff, student, settings):
    """Entra gives each client ID a different `sub` for the same person."""
    sign_in_with_claims(sub="first", email=student.user.email).raise_for_status()
    provider.client_id = "new-client"
    staff.api.put(SSO_PATH, json=settings | {"client_id": provider.client_id}).raise_for_status()
    assert student.user.alias in sign_in_with_claims(sub="second", email=student.user.email).text
    assert sign_in_with_claims(sub="third", email=student.user.email).status_code == 403


def test_a_new_claim_ends_the_bindings_of_the_old_claim(sign_in_with_claims, staff, student, settings):
    staff.api.put(SSO_PATH, json=settings | {"claim": "nickname"}).raise_for_status()
    sign_in_with_claims(sub="first", nickname=student.user.email).raise_for_status()
    staff.api.put(SSO_PATH, json=settings).raise_for_status()
    assert sign_in_with_claims(sub="first", email="other@example.edu").status_code == 403
    assert student.user.alias in sign_in_with_claims(sub="second", email=student.user.email).text


@pytest.mark.parametrize("is_kept_account_bound", [False, True])
def test_a_merge_moves_the_binding(course, sign_in_with_claims, staff, student, is_kept_account_bound):
    duplicate = course.add_user()
    sign_in_with_claims(sub="duplicate", email=duplicate.user.email).raise_for_status()
    if is_kept_account_bound:
        sign_in_with_claims(sub="kept", email=student.user.email).raise_for_status()
    staff.post_action(f"/people/{student.user.id}/merge", duplicate_id=duplicate.user.id).raise_for_status()
    assert student.user.alias in sign_in_with_claims(sub="duplicate", email=duplicate.user.email).text
    assert sign_in_with_claims(sub="kept", email=student.user.email).is_success == is_kept_account_bound
    staff.api.post(f"{PEOPLE_PATH}/{student.user.id}/reset-access").raise_for_status()
    assert sign_in_with_claims(sub="duplicate", email=duplicate.user.email).status_code == 403
