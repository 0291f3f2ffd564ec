"""Student and public actions. Each step runs one round through the pages or the API."""

import io
from zipfile import ZIP_DEFLATED, ZipFile

from app.features.accounts.credentials import list_api_tokens
from app.models.accounts import CredentialKind, User
from app.models.submissions import Submission
from benchmarks.features.course import ASSIGNMENT_PATH, Course
from benchmarks.features.timing import PAGE
from benchmarks.seed_data import SPEC, format_email


def read_leaderboard(course: Course, interface: str) -> None:
    student = course.create_student_client(interface)
    student.get("Leaderboard", f"{ASSIGNMENT_PATH}/leaderboard")
    if student.uses_pages:
        student.get(
            "Search the board, or get its CSV",
            f"{ASSIGNMENT_PATH}/leaderboard",
            q=str(course.get_next_student_id()),
        )
    else:
        student.get("Search the board, or get its CSV", f"{ASSIGNMENT_PATH}/leaderboard.csv")


def read_assignment(course: Course, interface: str) -> None:
    student = course.create_student_client(interface)
    student.get("Home page, list of assignments", "/" if student.uses_pages else "/assignments")
    student.get("Assignment", ASSIGNMENT_PATH)
    if student.uses_pages:
        student.get("Starter kit", f"{ASSIGNMENT_PATH}/starter/{SPEC.files.kernel}")
        with ZipFile(io.BytesIO(student.get("Starter kit", f"{ASSIGNMENT_PATH}/kit.zip").content)) as kit:
            kit.extractall(course.directory)
    else:
        student.get("Assignment", f"{ASSIGNMENT_PATH}/layout")


def sign_in(course: Course) -> None:
    student, passwords = course.create_student_client(PAGE), [course.rng.randbytes(8).hex() for _ in range(2)]
    link = f"/sign-in/{student.secrets[CredentialKind.LINK]}"
    student.get("Sign in by link", link)
    student.post("Sign in by link", link, password=passwords[0])
    student.post("Change password", "/account/password", current=passwords[0], password=passwords[1])
    student.post("Sign out", "/sign-out")
    student.get("Sign in by password", "/sign-in")
    student.post(
        "Sign in by password", "/sign-in", identifier=format_email(student.user_id), password=passwords[1]
    )


def manage_account(course: Course, interface: str) -> None:
    student, alias, feature = (
        course.create_student_client(interface),
        f"Heron {course.rng.random():.9f}",
        "Own tokens",
    )
    account_path = "/account" if student.uses_pages else "/me"
    student.get("Own account", account_path)
    student.post(feature, f"{account_path}/tokens", label="Laptop")
    with course.context.open_session() as db:
        token = f"{account_path}/tokens/{list_api_tokens(db, db.get_one(User, student.user_id))[-1].id}"
    if student.uses_pages:
        student.post(feature, f"{token}/revoke")
        student.post("Change alias", "/account/alias", alias=alias)
    else:
        student.get(feature, "/me/tokens")
        student.send(feature, "DELETE", token)
        student.send("Change alias", "PATCH", account_path, json={"alias": alias})


def build_zip(files: dict[str, bytes]) -> bytes:
    with ZipFile(buffer := io.BytesIO(), "w", ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(f"work/src/{name}", content)
    return buffer.getvalue()


def submit_sources(course: Course, interface: str) -> None:
    student = course.create_student_client(interface)
    student.upload("Upload", course.generate_sources())
    student.upload("Upload a zip", {"work.zip": build_zip(course.generate_sources())})
    course.grade_open_runs()
    submission_ids = course.list_submission_ids(Submission.user_id == student.user_id)
    student.get("Read a result", f"/submissions/{submission_ids[0]}")
    student.get("Read a result", f"/submissions/{submission_ids[0]}/events")
    latest_path = f"/submissions/{submission_ids[-1]}"
    student.get("Read a source", f"{latest_path}/files/{SPEC.files.kernel}")
    if student.uses_pages:
        student.get("Read a source", f"{latest_path}/source/{SPEC.files.kernel}")
        student.get("Diff", "/diff", old=submission_ids[-2], new=submission_ids[-1])
    else:
        student.get("Read a source", f"{latest_path}/files")
        student.get("Diff", f"{latest_path}/diff/{submission_ids[-2]}")
    student.get("Own submissions and history", f"{ASSIGNMENT_PATH}/submissions")
    student.get("Own grade", f"{ASSIGNMENT_PATH}/grade")


def use_cli(course: Course) -> None:
    for kit, suffix in ((False, ""), (True, ", with the kit's client")):
        token = course.create_user_secrets(course.get_next_student_id())[CredentialKind.TOKEN]
        for name, content in course.generate_sources().items():
            next((course.directory / SPEC.slug).rglob(name)).write_bytes(content)
        course.run_command(f"Sign in by token{suffix}", "login", stdin=token, kit=kit)
        course.run_command(f"Upload{suffix}", "submit", "--no-wait", kit=kit)
        course.grade_open_runs()
        course.run_command(f"Read a result{suffix}", "status", kit=kit)
        course.run_command(f"Leaderboard{suffix}", "leaderboard", kit=kit)
        if not kit:
            course.run_command("Sign out", "logout")
