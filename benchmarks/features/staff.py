"""Staff actions on an open assignment. Each step runs one round through the pages or the API."""

from datetime import timedelta

from sqlalchemy import func, select

from app.core.database import get_current_time
from app.models.autograders import Autograder
from app.models.submissions import Purpose, Submission
from benchmarks.features.course import ASSIGNMENT_PATH, Course, get_hidden_value
from benchmarks.features.timing import API, STUDENT_TARGET_S
from benchmarks.seed_data import SPEC, format_email


def read_reports(course: Course, interface: str) -> None:
    """Add one result, which invalidates cached reports, and then read each report."""
    course.create_student_client(API).upload(None, course.generate_sources())
    course.grade_open_runs()
    staff = course.create_staff_client(interface)
    staff.get("Dashboard", f"{ASSIGNMENT_PATH}/dashboard")
    staff.get("Gradebook", f"{ASSIGNMENT_PATH}/grades")
    staff.get("One student's record", f"/people/{course.get_next_student_id()}/grades")
    staff.get("All submissions", f"{ASSIGNMENT_PATH}/submissions")
    if staff.uses_pages:
        staff.get("All submissions", f"{ASSIGNMENT_PATH}/submissions", attention=True)
    staff.get("Checklist", f"{ASSIGNMENT_PATH}/finalise")
    staff.get("Audit log", "/audit")


def export_grades(course: Course, interface: str) -> None:
    staff = course.create_staff_client(interface)
    for name in ("grades.csv", "canvas.csv"):
        staff.get("Export grades", f"{ASSIGNMENT_PATH}/{name}")
    staff.get("Zip of sources", f"{ASSIGNMENT_PATH}/sources.zip")


def compare_submissions(course: Course) -> None:
    staff = course.create_staff_client(API)
    with course.timings.measure_duration("Compare the whole class", API, ""):
        while staff.get(None, f"{ASSIGNMENT_PATH}/similarity", wait=60).json()["updating"]:
            pass


def read_similarity(course: Course, interface: str) -> None:
    staff = course.create_staff_client(interface)
    staff.get("Similarity report", f"{ASSIGNMENT_PATH}/similarity")
    report = course.create_staff_client(API).get(None, f"{ASSIGNMENT_PATH}/similarity").json()
    reported_pairs = [
        (pair["first"]["submission_id"], pair["second"]["submission_id"]) for pair in report["pairs"]
    ]
    is_graded = Submission.purpose == Purpose.GRADE
    arbitrary_pair = [
        course.list_submission_ids(is_graded, Submission.user_id == course.get_next_student_id())[-1]
        for _ in range(2)
    ]
    first, second = course.rng.choice([*reported_pairs, arbitrary_pair])
    staff.get("Two submissions side by side", f"{ASSIGNMENT_PATH}/similarity/{first}/{second}")


def change_settings(course: Course, interface: str) -> None:
    staff, deadline = (
        course.create_staff_client(interface),
        get_current_time() + timedelta(hours=course.rng.uniform(1, 9)),
    )
    if staff.uses_pages:
        page = staff.get("Settings, deadline, tiers", f"{ASSIGNMENT_PATH}/settings")
        tiers = {"under_ms": [t.under_ms for t in SPEC.tiers], "tiers_points": [t.points for t in SPEC.tiers]}
        form = {"deadline": deadline.isoformat(), "counts": "best", **tiers}
        staff.post(
            "Settings, deadline, tiers",
            f"{ASSIGNMENT_PATH}/settings",
            original=get_hidden_value(page, "original"),
            **form,
        )
    else:
        staff.send(
            "Settings, deadline, tiers", "PATCH", ASSIGNMENT_PATH, json={"deadline": deadline.isoformat()}
        )
    staff.get("Gradebook after a new deadline", f"{ASSIGNMENT_PATH}/grades")
    multiples = [course.rng.uniform(1, 9) for _ in SPEC.tiers]
    staff.post(
        "Settings, deadline, tiers",
        f"{ASSIGNMENT_PATH}/tiers/relative",
        solution="direct",
        multiples=multiples,
    )
    page = staff.get("Term's name and time zone", "/course")
    fields = {"version": get_hidden_value(page, "version")} if staff.uses_pages else {}
    staff.post("Term's name and time zone", "/course", time_zone="Europe/Paris", **fields)


def record_decisions(course: Course, interface: str) -> None:
    staff = course.create_staff_client(interface)
    common_fields = {"student": format_email(course.get_next_student_id()), "reason": "As agreed."}
    staff.post(
        "Extension",
        f"{ASSIGNMENT_PATH}/extensions",
        until=(get_current_time() + timedelta(days=1)).isoformat(),
        **common_fields,
    )
    staff.post(
        "Adjustment", f"{ASSIGNMENT_PATH}/adjustments", points=course.rng.randint(-5, 5), **common_fields
    )
    submission_id = course.list_submission_ids(Submission.user_id == course.get_next_student_id())[0]
    with course.context.open_session() as db, db.begin():
        db.get_one(Submission, submission_id).run.flagged = True
    submission_path = f"/submissions/{submission_id}"
    staff.post("Disqualify, reinstate, retry", f"{submission_path}/disqualify", reason="It was copied.")
    staff.post("Disqualify, reinstate, retry", f"{submission_path}/reinstate")
    staff.post("Disqualify, reinstate, retry", f"{submission_path}/retry")
    course.grade_open_runs()


def use_autograder(course: Course, interface: str) -> None:
    staff, feature = course.create_staff_client(interface), "Autograder tokens"
    staff.post("Autograder zip", f"{ASSIGNMENT_PATH}/gradescope/zip", timeout_minutes=10)
    response = staff.post(feature, "/autograders", label="Autograder", assignments=[SPEC.slug])
    staff.get(feature, "/autograders")
    staff.post(feature, "/autograders/confirm-student", person_id=course.get_next_student_id())
    with course.context.open_session() as db:
        autograder_path = f"/autograders/{db.scalar(select(func.max(Autograder.id)))}"
    if staff.uses_pages:
        staff.post(feature, f"{autograder_path}/revoke")
        return
    autograder, email = course.create_staff_client(API), format_email(course.get_next_student_id())
    autograder.target_s = STUDENT_TARGET_S  # it relays requests for students
    autograder.token = response.json()["token"]
    submission_id = autograder.upload("Autograder's relay", course.generate_sources(), student=email).json()[
        "id"
    ]
    course.grade_open_runs()
    autograder.get("Autograder's results", f"/submissions/{submission_id}/gradescope")
    autograder.post(
        "Autograder's results", f"{ASSIGNMENT_PATH}/gradescope/standing", members=[{"email": email}]
    )
    staff.send(feature, "DELETE", autograder_path)
