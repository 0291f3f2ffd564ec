"""A course on a migrated database, with a stub judge so that each test chooses the results."""

import itertools
import re
from dataclasses import dataclass
from datetime import datetime

import pytest
from fastapi.testclient import TestClient
from sqlalchemy import func, select

from app.features.accounts.credentials import create_api_token, create_sign_in_link
from app.features.accounts.people import add_person
from app.features.assignments.catalogue import get_assignment
from app.features.grades.gradebook import get_gradebook
from app.main import create_app
from app.models.accounts import Role, User
from app.models.grading import Run
from app.operations.grading.runner import GradingRunner
from reference.result import Outcome, Result, Verdict
from reference.spec import load_spec

SPEC = load_spec("conv2d")
DEVICE = "Device A"
FILES = {SPEC.files.host: b"// host", SPEC.files.kernel: b"// kernel"}
VERSIONS = itertools.count()
PAGE = f"/assignments/{SPEC.slug}"
API = f"/api/v1{PAGE}"

sqlite_only = pytest.mark.parametrize("backend", ["sqlite"])
"""For a test that the kind of database does not concern, such as one of a browser or another client."""


def make_correct_result(time_ms, **fields):
    tests = [Outcome(name="first", passed=True, shape="1x1")]
    defaults = {
        "message": "All passed.",
        "tests": tests,
        "device": DEVICE,
        "kernel_ms": time_ms,
        "host_ms": 0,
    }
    return Result(verdict=Verdict.CORRECT, time_ms=time_ms, **defaults | fields)


def make_wrong_result(message="Element 3 differs.", **fields):
    tests = [Outcome(name="first", passed=False, shape="1x1", message=message)]
    return Result(verdict=Verdict.WRONG_ANSWER, message=message, tests=tests, device=DEVICE, **fields)


def build_upload(files):
    return [("files", item) for item in files.items()]


def extract_secret(page):
    return re.search(r'class="secret">([^<]+)<', page.text)[1]


@dataclass
class Person:
    user: User
    token: str
    link: str
    api: TestClient
    browser: TestClient

    def sign_in(self):
        self.browser.post(self.link).raise_for_status()
        return self

    @property
    def csrf(self):
        return re.search(r'name="csrf" value="(\w+)"', self.browser.get("/account").text)[1]

    def post_form(self, path, files=None, **fields):
        return self.browser.post(path, data={"csrf": self.csrf} | fields, files=files)

    def submit(self, files=None):
        """Different files each time unless given, since an identical resubmission is not graded again."""
        files = files or FILES | {SPEC.files.kernel: f"// kernel {next(VERSIONS)}".encode()}
        return self.api.post(f"{API}/submissions", files=build_upload(files)).raise_for_status().json()["id"]

    def report(self, submission_id):
        return self.api.get(f"/api/v1/submissions/{submission_id}").raise_for_status().json()

    def get_submitted_at(self, submission_id):
        return datetime.fromisoformat(self.report(submission_id)["submitted_at"])

    def post_action(self, path, **body):
        """A staff action over the API, on the assignment unless the path starts with a slash."""
        return self.api.post(f"/api/v1{path}" if path.startswith("/") else f"{API}/{path}", json=body)

    def configure(self, **settings):
        self.api.patch(API, json=settings).raise_for_status()

    def submit_on_behalf(self, student, at):
        files = FILES | {SPEC.files.kernel: f"// kernel {next(VERSIONS)}".encode()}
        fields = {"student": student.user.email, "submitted_at": at}
        response = self.api.post(f"{API}/submissions", files=build_upload(files), data=fields)
        return response.raise_for_status().json()["id"]

    def set_deadline(self, deadline):
        self.api.patch(API, json={"deadline": deadline and deadline.isoformat()}).raise_for_status()


class Course:
    def __init__(self, site):
        self.site = site
        self.app = create_app(site)
        self.public = TestClient(self.app)

    def add_user(self, role=Role.STUDENT):
        with self.site.open_session() as db, db.begin():
            user = add_person(db, f"{role}{self.count_rows(User) + 1}@example.edu", role)
            token, link = create_api_token(db, user, "tests"), create_sign_in_link(db, user, "")
        api = TestClient(self.app, headers={"Authorization": f"Bearer {token}"})
        return Person(user, token, link, api, TestClient(self.app))

    def create_runner(self, judge, device=DEVICE):
        return GradingRunner(self.site, {SPEC.slug: device}, judge)

    def grade_queued(self, result):
        self.create_runner(lambda *_: result, result.device).grade_queued_runs()

    def submit_and_grade(self, person, result, files=None):
        submission_id = person.submit(files)
        self.grade_queued(result)
        return submission_id

    def get_grade(self, person):
        with self.site.open_session() as db:
            return get_gradebook(db, get_assignment(db, SPEC)).grades[person.user.id]

    def get_leaderboard(self):
        return self.public.get(f"{API}/leaderboard").raise_for_status().json()

    def get_ranking(self):
        return [
            (entry["rank"], entry["name"], entry["time_ms"]) for entry in self.get_leaderboard()["entries"]
        ]

    def count_rows(self, model):
        with self.site.open_session() as db:
            return db.scalar(select(func.count()).select_from(model))

    def list_run_states(self):
        with self.site.open_session() as db:
            return db.scalars(select(Run.state).order_by(Run.id)).all()
