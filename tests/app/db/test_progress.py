"""The judge's progress: its storage, its display text, its steps, and the migration from text."""

import io

import pytest
from alembic import command
from sqlalchemy import insert, select, text, update

from app.core.database import get_current_time
from app.features.queue import runs as queue
from app.models.accounts import Role, User
from app.models.assignments import Assignment
from app.models.changes import Change
from app.models.course import Term
from app.models.grading import Run, RunReason, RunState
from app.models.submissions import Submission
from app.routes.submissions.steps import build_steps
from migrations.apply import create_alembic_config, migrate
from migrations.backup import back_up, restore
from reference.stages import Progress, Stage
from tests.support.course import DEVICE, SPEC
from tests.support.servers import create_engine_from_url

CASES = [
    (Progress(Stage.STARTING), "Starting", "Build"),
    (Progress(Stage.BUILDING), "Building", "Build"),
    (Progress(Stage.GENERATING_INPUTS), "Making this installation's secret inputs (once)", "Build"),
    (Progress(Stage.WAITING_FOR_DEVICE), "Waiting for the device", "Tests"),
    (Progress(Stage.TESTING, test_count=5), "Test 1 of 5", "Tests"),
    (
        Progress(Stage.TESTING, test_index=2, test_count=5, failed_count=1),
        "Test 3 of 5, 1 failed so far",
        "Tests",
    ),
    (Progress(Stage.TESTING_INFERENCE, inference_name="LeNet"), "Test: LeNet", "Tests"),
    (Progress(Stage.WARMING_UP), "Timing: warm-up", "Timing"),
    (Progress(Stage.TIMING, sample_index=2), "Timing: sample 3", "Timing"),
    (Progress(Stage.DIAGNOSING), "Diagnosing the failure", "Diagnosis"),
    (Progress(Stage.SAVING), "Saving", "Result"),
]


def test_every_stage_is_stored_and_shown(site, student):
    assert {progress.stage for progress, _, _ in CASES} == set(Stage)
    submission_id = student.submit()
    student.sign_in()
    with site.open_session() as db, db.begin():
        run = queue.claim_run(db, "worker", "slot", {SPEC.slug: DEVICE}, 600)
    for progress, expected_text, expected_step in CASES:
        with site.open_session() as db, db.begin():
            queue.renew_lease(db, run.id, progress, 600)
        with site.open_session() as db:
            assert db.get_one(Run, run.id).progress == progress
        assert student.report(submission_id)["stage"] == expected_text
        assert [step.name for step in build_steps(None, progress) if step.state == "current"] == [
            expected_step
        ]
        page_text = student.browser.get(f"/submissions/{submission_id}").text
        assert expected_text.replace("'", "&#39;") in page_text
        assert page_text.count('class="run"') == progress.test_index


@pytest.mark.parametrize("from_backup", [False, True])
def test_a_run_with_text_progress_is_upgraded_and_keeps_its_triggers(empty, tmp_path, from_backup):
    (old_directory := tmp_path / "old").mkdir()
    old_engine = create_engine_from_url(None, old_directory) if from_backup else empty
    submission = {
        "assignment_id": 1,
        "user_id": 1,
        "submitted_at": get_current_time(),
        "digest": "",
        "run_id": 1,
    }
    with old_engine.begin() as connection:
        command.upgrade(create_alembic_config(connection), "0007")
        for model, values in [
            (User, {"alias": "Wren", "role": Role.STUDENT}),
            (Term, {"name": "Autumn", "input_secret": b""}),
            (Assignment, {"term_id": 1, "slug": "a", "device": "", "tiers": [], "bonus": []}),
            (Submission, submission),
            (
                Run,
                {"submission_id": 1, "priority": 0, "reason": RunReason.SUBMITTED, "state": RunState.RUNNING},
            ),
        ]:
            connection.execute(insert(model).values(id=1, **values))
        connection.execute(text("UPDATE runs SET stage = 'Test 3 of 61'"))
    if from_backup:
        back_up(old_engine, backup := io.BytesIO())
        old_engine.dispose()
        restore(empty, tmp_path, io.BytesIO(backup.getvalue()))
    else:
        migrate(empty, tmp_path)

    with empty.begin() as connection:
        assert connection.execute(select(Run.state, Run.progress)).one() == (RunState.RUNNING, None)
        old_revision = connection.scalar(select(Change.stamp))
        connection.execute(update(Run).values(progress=Progress(Stage.BUILDING)))
    with empty.connect() as connection:
        assert connection.scalar(select(Run.progress)) == Progress(Stage.BUILDING)
        assert connection.scalar(select(Change.stamp)) > old_revision
