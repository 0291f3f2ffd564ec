"""Staff decisions, regrades and finalising, as pages and as API routes."""

from bisect import bisect_left
from datetime import datetime
from functools import partial
from typing import Annotated

from fastapi import Request, Response
from pydantic import BaseModel, Field
from sqlalchemy.orm import Session

from app.core.database import MAX_ID
from app.core.errors import ConflictError, InvalidInputError
from app.core.schemas import Body, Done, SingleLineText
from app.db.job_handlers import start_job
from app.features.accounts.people import list_users_to_confirm
from app.features.assignments.catalogue import get_assignment
from app.features.assignments.life_cycle import find_retiming
from app.features.grades.gradebook import get_live_grades, get_snapshot_grades, list_snapshots
from app.features.grades.versions import count_outdated_submissions
from app.features.queue.batches import CancelRuns, Progress, find_open_batch, get_batch_progress
from app.features.submissions.solutions import list_solution_lines
from app.models.assignments import Assignment
from app.models.review import BatchKind, BatchState
from app.operations.review import decisions, finalising, regrade, retiming
from app.operations.review.checklist import Checklist, build_checklist
from app.operations.review.preview import Preview, build_preview
from app.operations.staff_action import StaffActionContext
from app.web.access import StaffApiUser, StaffSessionUser
from app.web.actions import StaffActionRouter
from app.web.form_versions import compute_form_version, require_form_version
from app.web.parameters import CurrentContext, CurrentSpec
from app.web.rendering import render_page

SUBMISSION_PATH = "/submissions/{submission_id}"
REGRADE_PATH = "/assignments/{slug}/regrade"
FINALISE_PATH = "/assignments/{slug}/finalise"

actions = StaffActionRouter("review")
api, pages = actions.api, actions.pages


class Reasoned(Body):
    reason: SingleLineText = Field(description="The student sees it.")


class Rulings(Body):
    submissions: list[Annotated[int, Field(ge=0, le=MAX_ID)]] = Field(min_length=1, max_length=5000)
    decision: decisions.Decision
    reason: SingleLineText | None = Field(None, description="Needed to reject. The student sees it.")


class RegradeRequest(Body):
    submission_id: int | None = Field(None, ge=0, le=MAX_ID, description="Leave it out to regrade all.")


class FinaliseRequest(Body):
    retime: bool = True


class Version(BaseModel):
    version: int
    at: datetime
    by: str


class Finalising(Checklist):
    retiming: Progress | None
    versions: list[Version]
    changed_since: int = Field(description="Students whose grade would differ from the newest version's.")


@actions.post(f"{SUBMISSION_PATH}/retry", back=SUBMISSION_PATH)
def retry_submission(action: StaffActionContext, body: Body) -> Done:
    """Grade a submission again whose grading failed or that is flagged. The new result counts."""
    decisions.validate_decision(action.db, action.assignment, [action.submission.id], "retry")
    return Done(message=decisions.retry_submission(action.db, action.actor, action.submission))


@actions.post(f"{SUBMISSION_PATH}/disqualify", back=SUBMISSION_PATH)
def disqualify_submission(action: StaffActionContext, body: Reasoned) -> Done:
    """Disqualify a submission. The student's next best submission counts instead."""
    return Done(
        message=decisions.disqualify_submission(action.db, action.actor, action.submission, body.reason)
    )


@actions.post(f"{SUBMISSION_PATH}/reinstate", back=SUBMISSION_PATH)
def reinstate_submission(action: StaffActionContext, body: Body) -> Done:
    """Undo a disqualification."""
    return Done(message=decisions.reinstate_submission(action.db, action.actor, action.submission))


@actions.post("/assignments/{slug}/rulings", back=FINALISE_PATH)
def rule_on_submissions(action: StaffActionContext, body: Rulings) -> Done:
    """Retry, accept or reject submissions that need staff review. Rejecting disqualifies them."""
    if body.decision == "reject" and not body.reason:
        raise InvalidInputError("Give a reason for rejecting. The student sees it.")
    submission_ids = decisions.validate_decision(
        action.db, action.assignment, body.submissions, body.decision
    )
    handler = decisions.ApplyDecision(
        submissions=submission_ids,
        asked=len(body.submissions),
        decision=body.decision,
        reason=body.reason or "",
    )
    return action.build_job_response(start_job(action.db, handler, action.actor, action.assignment))


@actions.post(REGRADE_PATH, back=REGRADE_PATH)
def start_regrade(action: StaffActionContext, body: RegradeRequest) -> Done:
    """Grade one submission or all again, in the background. Nothing changes until it is applied."""
    if not (job := regrade.start_regrade(action.db, action.assignment, action.actor, body.submission_id)):
        return Done(message="That regrade has been started already.")
    scope = "all submissions" if body.submission_id is None else f"submission {body.submission_id}"
    return action.build_job_response(
        job, action.record_audit_entry("regrade", f"Started for {scope}.").message
    )


@actions.post(f"{REGRADE_PATH}/apply", back=REGRADE_PATH)
def apply_regrade(action: StaffActionContext, body: Body) -> Done:
    """Make the finished regrade's results count. The earlier results are kept."""
    return action.build_job_response(regrade.apply_regrade(action.db, action.assignment, action.actor))


def _discard_batch(action: StaffActionContext, kind: BatchKind) -> Done:
    batch = find_open_batch(action.db, action.assignment)
    if batch is None or batch.kind is not kind:
        raise ConflictError(f"No {kind} is open.")
    batch.state = BatchState.DISCARDED
    action.record_audit_entry(kind, "Discarded.")
    return action.build_job_response(
        start_job(action.db, CancelRuns(batch_id=batch.id), action.actor, action.assignment), "Discarded."
    )


@actions.post(f"{REGRADE_PATH}/discard", back=REGRADE_PATH)
def discard_regrade(action: StaffActionContext, body: Body) -> Done:
    """Stop the open regrade, and keep the earlier results."""
    return _discard_batch(action, BatchKind.REGRADE)


@api.get(REGRADE_PATH)
def read_regrade(site: CurrentContext, spec: CurrentSpec, _staff: StaffApiUser) -> Preview | None:
    """The open regrade's progress and preview, or null."""
    with site.open_session() as db:
        assignment = get_assignment(db, spec)
        batch = regrade.find_open_regrade(db, assignment)
        return build_preview(db, assignment, batch) if batch else None


@pages.get(REGRADE_PATH)
def show_regrade(
    request: Request, site: CurrentContext, spec: CurrentSpec, _staff: StaffSessionUser, so_far: bool = False
) -> Response:
    """The page refreshes while the regrade runs, so until then it builds the preview only with `so_far`."""
    with site.open_session() as db:
        assignment, progress, preview = get_assignment(db, spec), None, None
        if batch := regrade.find_open_regrade(db, assignment):
            progress = get_batch_progress(db, batch)
            if so_far or not progress.waiting:
                preview = build_preview(db, assignment, batch)
        context = {
            "progress": progress,
            "preview": preview,
            "outdated_count": count_outdated_submissions(db, assignment),
        }
    return render_page(request, "review/regrade.html", spec=spec, **context)


@actions.post("/assignments/{slug}/tiers/confirm", back=FINALISE_PATH)
def confirm_tiers(action: StaffActionContext, body: Body) -> Done:
    """Confirm the tiers, as the finalising checklist requires. A new tier or device resets this."""
    if action.form:
        require_form_version(
            action.form, (action.assignment.tiers, action.assignment.device), "the tiers or the device"
        )
    action.assignment.tiers_confirmed = True
    tiers = ", ".join(
        f"{tier.points:g} points under {tier.under_ms:g} ms" for tier in action.assignment.tiers
    )
    return action.record_audit_entry("tiers", f"Confirmed for {action.assignment.device}: {tiers or 'none'}.")


@actions.post(FINALISE_PATH, back=FINALISE_PATH)
def finalise(action: StaffActionContext, body: FinaliseRequest) -> Done:
    """Record a version of the final grades: at once, or by default after re-timing in the background."""
    db, assignment = action.db, action.assignment
    if find_retiming(db, assignment):
        return Done(message="Re-timing has been started already.")
    finalising.require_complete_checklist(db, assignment)
    if body.retime:
        done = action.record_audit_entry("finalise", f"Re-timing started, in {retiming.ROUND_COUNT} rounds.")
        return action.build_job_response(retiming.start_retiming(db, assignment, action.actor), done.message)
    return action.build_job_response(finalising.start_recording_grades(db, assignment, action.actor))


@actions.post(f"{FINALISE_PATH}/cancel", back=FINALISE_PATH)
def cancel_retiming(action: StaffActionContext, body: Body) -> Done:
    """Stop re-timing, and record nothing."""
    return _discard_batch(action, BatchKind.RETIMING)


def build_finalising_status(db: Session, assignment: Assignment) -> Finalising:
    snapshots, batch = list_snapshots(db, assignment), find_retiming(db, assignment)
    progress = get_batch_progress(db, batch) if batch else None
    final_grades, current_grades = (
        (get_snapshot_grades(db, snapshots[0]), get_live_grades(db, assignment)) if snapshots else ({}, {})
    )
    return Finalising(
        **dict(build_checklist(db, assignment, is_retiming=progress is not None)),
        retiming=progress,
        versions=[
            Version(version=snapshot.version, at=snapshot.at, by=snapshot.actor.label)
            for snapshot in snapshots
        ],
        changed_since=sum(
            final_grades.get(user_id) != current_grades.get(user_id)
            for user_id in final_grades.keys() | current_grades.keys()
        ),
    )


@api.get(FINALISE_PATH)
def read_checklist(site: CurrentContext, spec: CurrentSpec, _staff: StaffApiUser) -> Finalising:
    with site.open_session() as db:
        return build_finalising_status(db, get_assignment(db, spec))


@pages.get(FINALISE_PATH)
def show_checklist(
    request: Request, site: CurrentContext, spec: CurrentSpec, _staff: StaffSessionUser
) -> Response:
    with site.open_session() as db:
        assignment = get_assignment(db, spec)
        times_ms = sorted(
            grade.time_ms for grade in get_live_grades(db, assignment).values() if grade.time_ms is not None
        )
        context = {
            "checklist": build_finalising_status(db, assignment),
            "solutions": list_solution_lines(db, assignment),
            "times_ms": times_ms,
            "form_version": compute_form_version((assignment.tiers, assignment.device)),
            "count_under": partial(bisect_left, times_ms),
            "to_confirm": list_users_to_confirm(db),
        }
    return render_page(
        request,
        "review/finalise.html",
        spec=spec,
        assignment=assignment,
        round_count=retiming.ROUND_COUNT,
        **context,
    )
