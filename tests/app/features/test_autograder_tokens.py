"""An autograder token is revoked when its creator loses staff access."""

import re

import pytest

from app.core.errors import ForbiddenError
from app.features.autograders import tokens
from app.models.accounts import Enrolment, Role, User
from tests.support.course import SPEC
from tests.support.relay import create_autograder_client, update_row


@pytest.fixture
def creator(course):
    return course.add_user(Role.STAFF)


def list_tokens(staff, **parameters):
    return staff.api.get("/api/v1/autograders", params=parameters).raise_for_status().json()["items"]


@pytest.mark.parametrize("event", ["dropped", "made a student", "merged", "reset"])
def test_a_token_is_revoked_permanently_when_its_creator_loses_access(course, staff, creator, student, event):
    autograder, other_autograder = (
        create_autograder_client(course, creator),
        create_autograder_client(course, staff),
    )
    submission_id, path = autograder.send(student), f"/people/{creator.user.id}"
    match event:
        case "dropped":
            staff.post_action(f"{path}/drop").raise_for_status()
            staff.post_action(f"{path}/restore").raise_for_status()
        case "made a student":
            for role in ("student", "staff"):
                staff.api.patch(f"/api/v1{path}", json={"role": role}).raise_for_status()
        case "merged":
            staff.post_action(
                f"/people/{staff.user.id}/merge", duplicate_id=creator.user.id
            ).raise_for_status()
        case "reset":
            staff.post_action(f"{path}/reset-access").raise_for_status()
    assert autograder.post_submission(student, version=1).status_code == 401
    assert autograder.api.get(f"/api/v1/submissions/{submission_id}").status_code == 401
    assert other_autograder.post_submission(student, version=2).is_success
    assert [token["id"] for token in list_tokens(staff)] == [2]
    [revoked] = list_tokens(staff, revoked=True)
    assert (revoked["id"], revoked["maker_id"], bool(revoked["revoked_at"])) == (1, creator.user.id, True)
    assert event in revoked["revocation_reason"]
    assert revoked["revocation_reason"] in staff.sign_in().browser.get("/autograders").text


@pytest.mark.parametrize("values", [{"role": Role.STUDENT}, {"enrolment": Enrolment.DROPPED}])
def test_only_active_staff_have_or_create_tokens(course, creator, student, values):
    autograder = create_autograder_client(course, creator)
    update_row(course, User, creator.user.id, **values)
    assert autograder.post_submission(student).status_code == 401
    with course.site.open_session() as db, pytest.raises(ForbiddenError):
        tokens.create_token(db, creator.user, "Authenticated before the change", [SPEC.slug])


def test_the_token_list_names_the_creator_and_an_edit_revokes_nothing(course, staff, creator):
    create_autograder_client(course, creator)
    edit = {"name": "Ines Duarte", "role": "staff"}
    staff.api.patch(f"/api/v1/people/{creator.user.id}", json=edit).raise_for_status()
    [token] = list_tokens(staff)
    assert (token["maker_id"], token["maker_label"]) == (creator.user.id, "Ines Duarte")
    assert (token["revoked_at"], token["revocation_reason"]) == (None, None)
    assert "Ines Duarte" in staff.sign_in().browser.get("/autograders").text


def test_the_page_asks_for_a_new_zip_until_one_is_downloaded(staff, creator):
    notice = f"No Gradescope zip for {SPEC.slug} has a working token"
    creator.post_action("gradescope/zip").raise_for_status()
    assert notice not in staff.sign_in().browser.get("/autograders").text
    staff.api.delete("/api/v1/autograders/1").raise_for_status()
    assert notice in staff.browser.get("/autograders").text
    staff.post_action("gradescope/zip").raise_for_status()
    assert notice not in staff.browser.get("/autograders").text


@pytest.mark.parametrize("event", ["drop", "demote", "merge", "reset-access"])
def test_unused_links_are_revoked_when_their_creator_loses_access(course, staff, creator, student, event):
    def create_link(actor, recipient):
        response = actor.post_action(f"/people/{recipient.user.id}/link").raise_for_status()
        return re.search(r"/sign-in/[\w-]+", response.text)[0]

    link, other_link = create_link(creator, staff), create_link(staff, student)
    path = f"/people/{creator.user.id}"
    match event:
        case "demote":
            response = staff.api.patch(f"/api/v1{path}", json={"role": "student"})
        case "merge":
            response = staff.post_action(f"/people/{staff.user.id}/merge", duplicate_id=creator.user.id)
        case _:
            response = staff.post_action(f"{path}/{event}")
    response.raise_for_status()
    assert creator.browser.post(link).status_code == 404
    assert student.browser.post(other_link).is_success


def test_correcting_the_creators_email_revokes_their_tokens(course, staff, creator, student):
    autograder = create_autograder_client(course, creator)
    staff.api.patch(
        f"/api/v1/people/{creator.user.id}", json={"email": "corrected@example.edu"}
    ).raise_for_status()
    assert autograder.post_submission(student).status_code == 401
    assert [token["maker_id"] for token in list_tokens(staff, revoked=True)] == [creator.user.id]
