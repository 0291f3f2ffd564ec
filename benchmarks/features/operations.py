"""Infrequent staff and operator actions that affect the whole course."""

import shutil

from app.core.database import get_current_time
from app.models.submissions import Submission
from benchmarks.features.course import ASSIGNMENT_PATH, Course, get_hidden_value
from benchmarks.features.timing import API, PAGE
from benchmarks.seed_data import DEVICE, METRICS_TOKEN, format_email

REGRADE_PATH, FINALISE_PATH = f"{ASSIGNMENT_PATH}/regrade", f"{ASSIGNMENT_PATH}/finalise"


def read_monitoring_routes(course: Course) -> None:
    operator = course.create_staff_client(API)
    operator.token = METRICS_TOKEN
    for path in ("/healthz", "/metrics"):
        operator.get("Health and metrics", path)
    for path in ("/openapi.json", "/docs"):
        operator.get("API reference", path)


def add_assignment(course: Course) -> None:
    feature, directory = "Start, add or remove an assignment", course.directory / "matrix-sum"
    course.run_command(feature, "assignment", "new", str(directory))
    course.run_command(feature, "assignment", "add", str(directory), "--no-check")
    course.run_command(feature, "assignment", "remove", directory.name)
    shutil.rmtree(directory)


def back_up_and_restore(course: Course) -> None:
    backup_path, restore_directory = (
        str(course.directory / "course.backup.gz"),
        str(course.directory / "restored"),
    )
    course.run_command("Migrate, with nothing to do", "migrate")
    course.run_command("Back up", "backup", backup_path)
    course.run_command(
        "Restore, to SQLite",
        "restore",
        backup_path,
        KERNELRANK_DATA=restore_directory,
        KERNELRANK_DATABASE_URL="",
    )
    shutil.rmtree(restore_directory)


def regrade_submission(course: Course, interface: str) -> None:
    staff, feature = course.create_staff_client(interface), "Regrade one: start, preview, apply or discard"
    for ending in ("discard", "apply"):
        staff.post(
            feature,
            REGRADE_PATH,
            submission_id=course.list_submission_ids(Submission.user_id == course.get_next_student_id())[0],
        )
        course.grade_open_runs()
        staff.get(feature, REGRADE_PATH)
        staff.post(feature, f"{REGRADE_PATH}/{ending}")


def read_with_full_queue(course: Course, interface: str) -> None:
    """Read pages while all submissions are queued. Each round first finishes three runs."""
    feature, staff, student = (
        "With a full queue",
        course.create_staff_client(interface),
        course.create_student_client(interface),
    )
    course.grade_open_runs(limit=3)
    for page in ("dashboard", "grades", "finalise", "regrade", "submissions"):
        staff.get(f"{feature}: staff's pages", f"{ASSIGNMENT_PATH}/{page}")
    latest_id = course.list_submission_ids(Submission.user_id == student.user_id)[-1]
    for path in (f"/submissions/{latest_id}", f"{ASSIGNMENT_PATH}/grade", f"{ASSIGNMENT_PATH}/leaderboard"):
        student.get(f"{feature}: students' pages", path)
    if not staff.uses_pages:
        staff.token = METRICS_TOKEN
        staff.get(f"{feature}: metrics", "/metrics")


def regrade_assignment(course: Course, interface: str) -> None:
    """Every wrong answer becomes correct, so the first preview lists half of all submissions."""
    staff = course.create_staff_client(interface)
    staff.post("Regrade all: start", REGRADE_PATH)
    staff.post("Regrade all: discard", f"{REGRADE_PATH}/discard")
    staff.post("Regrade all: start", REGRADE_PATH)
    for _ in range(10):
        read_with_full_queue(course, interface)
    course.drain_queue()
    for reader in 5 * [course.create_staff_client(PAGE), course.create_staff_client(API)]:
        reader.get("Regrade all: preview", REGRADE_PATH)
    staff.post("Regrade all: apply", f"{REGRADE_PATH}/apply")


def expire_deadline(course: Course) -> None:
    """Half of the flags are accepted at the pages, and the rest at the API."""
    api = course.create_staff_client(API)
    api.send(None, "PATCH", ASSIGNMENT_PATH, json={"deadline": get_current_time().isoformat()})
    submission_ids = [
        review_item["submission_id"] for review_item in api.get(None, FINALISE_PATH).json()["questions"]
    ]
    for staff, batch_ids in (
        (course.create_staff_client(PAGE), submission_ids[::2]),
        (api, submission_ids[1::2]),
    ):
        if batch_ids:
            staff.post(
                "Accept half of the flags",
                f"{ASSIGNMENT_PATH}/rulings",
                submissions=batch_ids,
                decision="accept",
            )
        feature, page = "Confirm checklist items", staff.get(None, FINALISE_PATH)
        fields = {"version": get_hidden_value(page, "version")} if staff.uses_pages else {}
        staff.post(feature, f"{ASSIGNMENT_PATH}/tiers/confirm", **fields)
        staff.post(feature, f"{ASSIGNMENT_PATH}/gradescope/confirm-rerun")


def finalise_grades(course: Course, interface: str) -> None:
    staff = course.create_staff_client(interface)
    staff.post(
        None,
        f"{ASSIGNMENT_PATH}/adjustments",
        student=format_email(course.get_next_student_id()),
        points=1,
        reason="Extra.",
    )
    staff.post("Start or cancel re-timing", FINALISE_PATH)
    staff.post("Start or cancel re-timing", f"{FINALISE_PATH}/cancel")
    staff.post("Finalise", FINALISE_PATH, retime="false")


def change_device(course: Course) -> None:
    device_change = {"device": f"Another {DEVICE}", "grade_again": True}
    unranked_change = {"other_devices": [f"Third {DEVICE}"]}
    course.create_staff_client(API).send(
        "Add an unranked board", "PATCH", ASSIGNMENT_PATH, json=unranked_change
    )
    course.create_staff_client(API).send(
        "Move to another device", "PATCH", ASSIGNMENT_PATH, json=device_change
    )


def start_term(course: Course, interface: str) -> None:
    """Start a new term. Only the first call archives a term that has students."""
    staff = course.create_staff_client(interface)
    course.timings.upload = None  # a new term revokes every token
    ending = course.create_staff_client(API).get(None, "/course").json()["name"]
    staff.post(
        "New term" if staff.uses_pages else "New term, after an empty one",
        "/course/terms",
        name=f"After {ending}",
        ending=ending,
    )


def read_archive(course: Course, interface: str) -> None:
    course.create_staff_client(interface).get("Archive", "/archive")
    course.create_staff_client(API).get("List of jobs", "/jobs")
