"""A course that commit b4e2744 stored opens with the grades and boards that it had there.

courses/0004.jsonl.gz is that release's backup, and 0004.json what its API answered. The course has an
archived term and three assignments: conv2d is final, with later changes; softmax was reopened during a second
re-timing; lenet-forward is open, with a flagged copy and tiers where slower earns more.
"""

import json
from pathlib import Path

from app.core.broker import create_celery
from app.core.context import AppContext
from app.core.settings import Settings
from app.models.accounts import Role
from migrations.backup import restore
from reference.spec import load_spec
from tests.support.course import Course

COURSES = Path(__file__).parent / "courses"
PHASES = {"conv2d": "final", "softmax": "reopened", "lenet-forward": "open"}


def test_grades_and_boards_are_identical(empty, tmp_path):
    with (COURSES / "0004.jsonl.gz").open("rb") as backup:
        restore(empty, tmp_path, backup)
    specs = {slug: load_spec(slug) for slug in PHASES}
    course = Course(AppContext(Settings(), empty, create_celery("memory://localhost"), specs))
    api = course.add_user(Role.STAFF).api
    for slug, expected in json.loads((COURSES / "0004.json").read_text()).items():
        base = f"/api/v1/assignments/{slug}"
        assert api.get(f"{base}/grades.csv").content.decode("utf-8-sig").splitlines() == expected["csv"]
        assert api.get(f"{base}/leaderboard").json()["entries"] == expected["entries"]
        assert api.patch(base, json={"quota": 9}).json()["phase"] == PHASES[slug]
    assert {"queued", "running"}.isdisjoint(course.list_run_states())
    assert [row["grade"]["total"] for row in api.get("/api/v1/archive/1/grades").json()["rows"]] == [95]
