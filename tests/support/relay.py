"""An autograder's API client, and helpers for the tests that use it."""

import json

from fastapi.testclient import TestClient
from sqlalchemy import update

from app.models.accounts import User
from tests.support.container import ON_TIME
from tests.support.course import API, FILES, SPEC, build_upload


class AutograderClient:
    def __init__(self, course, token):
        self.api = TestClient(course.app, headers={"Authorization": f"Bearer {token}"})

    def post_submission(self, *group, version=0, **fields):
        if group:
            fields["members"] = json.dumps([{"email": member.user.email} for member in group])
        files = FILES | {SPEC.files.kernel: f"// {version}".encode()}
        return self.api.post(
            f"{API}/submissions", files=build_upload(files), data={"submitted_at": ON_TIME} | fields
        )

    def send(self, *group, **fields):
        return self.post_submission(*group, **fields).raise_for_status().json()["id"]

    def get_score(self, submission_id):
        return self.api.get(f"/api/v1/submissions/{submission_id}/gradescope").json()["score"]


def create_autograder_client(course, maker):
    created = maker.post_action("/autograders", label="Tests", assignments=[SPEC.slug]).raise_for_status()
    return AutograderClient(course, created.json()["token"])


def update_row(course, model, row_id, **values):
    with course.site.open_session() as db, db.begin():
        db.execute(update(model).filter_by(id=row_id).values(values))


def get_confirmation_reasons(course):
    with course.site.open_session() as db:
        return {user.email or user.student_id: user.to_confirm for user in db.query(User) if user.to_confirm}
