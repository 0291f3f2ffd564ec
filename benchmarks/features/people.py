"""Account management by staff. Each step runs one round through the pages or the API."""

import csv
import io
import re
from importlib import import_module

from openpyxl import Workbook

from app.features.accounts.people import get_user_by_identifier
from benchmarks.features.course import Course, UserClient, get_hidden_value
from benchmarks.features.timing import API, PAGE
from benchmarks.seed_data import format_email, run_maintenance


def generate_email(course: Course) -> str:
    return f"newcomer{course.rng.getrandbits(32)}@example.edu"


def manage_people(course: Course, interface: str) -> None:
    staff, email = course.create_staff_client(interface), generate_email(course)
    staff.get("List and search people", "/people")
    staff.get("List and search people", "/people", search=f"student {course.get_next_student_id()}")
    staff.post("Add a person", "/people", emails=[email])
    with course.context.open_session() as db:
        user_id = get_user_by_identifier(db, email).id
    person_path, details = f"/people/{user_id}", {"name": f"Newcomer {user_id}", "email": email}
    page = staff.get("Read a person", person_path)
    if staff.uses_pages:
        staff.post("Edit a person", person_path, version=get_hidden_value(page, "version"), **details)
    else:
        staff.send("Edit a person", "PATCH", person_path, json=details)
    for action in ("drop", "restore", "reset-alias"):
        staff.post("Drop, restore, reset alias", f"{person_path}/{action}")
    for action in ("link", "reset-access"):
        staff.post("New link, reset access", f"{person_path}/{action}")
    merge_path = f"/people/{course.get_next_student_id()}/merge"
    if staff.uses_pages:
        staff.get("Merge accounts", merge_path, duplicate_id=user_id)
    staff.post("Merge accounts", merge_path, duplicate_id=user_id)


def manage_people_with_cli(course: Course) -> None:
    course.run_command("Add a person", "user", "add", email := generate_email(course))
    course.run_command("New link, reset access", "user", "link", email)


def build_workbook(rows: list[list[str]]) -> bytes:
    sheet = (workbook := Workbook(write_only=True)).create_sheet()
    for row in rows:
        sheet.append(row)
    workbook.save(buffer := io.BytesIO())
    return buffer.getvalue()


def import_roster(course: Course, interface: str) -> None:
    """Import a roster of all students, in which 10% change section and 1% are new."""
    staff, new_section = course.create_staff_client(interface), f"B{course.rng.getrandbits(16)}"
    user_ids = range(1, course.student_count + 1)
    rows = [
        [f"Student {n}", format_email(n), new_section if course.rng.random() < 0.1 else ""] for n in user_ids
    ]
    rows += [["", generate_email(course), "A"] for _ in range(1 + course.student_count // 100)]
    rows.insert(0, ["Name", "Email", "Section"])
    staff.post("Preview a roster in .xlsx", "/people/roster", {"file": ("roster.xlsx", build_workbook(rows))})
    send_roster(staff, "a roster", rows)
    run_maintenance(course.context, "VACUUM credentials")  # the previous round left one dead row per student
    if staff.uses_pages:
        staff.post("Export sign-in links", "/people/links", replace=True)
    else:
        staff.send("Export sign-in links", "POST", "/people/links", params={"replace": True})


def generate_roster_rows(course: Course) -> list[list[str]]:
    student_ids = (course.rng.getrandbits(40) for _ in range(course.student_count))
    rows = ([f"Newcomer {n}", generate_email(course), str(n), f"A{n % 20}"] for n in student_ids)
    return [["Name", "Email", "SID", "Section"], *rows]


def preview_new_roster(course: Course, interface: str) -> None:
    file = {"file": ("newcomers.xlsx", build_workbook(generate_roster_rows(course)))}
    course.create_staff_client(interface).post(
        "Preview a roster of newcomers in .xlsx", "/people/roster", file
    )


def preview_gradebook(course: Course, interface: str) -> None:
    """Preview a Canvas export with 50 assignments, in which 10% of the names are not ASCII."""
    rng, text = course.rng, io.StringIO()
    write_row = csv.writer(text).writerow
    write_row(
        ["Student", "ID", "SIS User ID", "SIS Login ID", "Section", *(f"Lab {n} ({n})" for n in range(50))]
    )
    write_row(["    Points Possible", "", "", "", "", *["100.00"] * 50])
    for student_id in rng.sample(range(10**7, 10**8), course.student_count):
        name = f"{'Élève' if rng.random() < 0.1 else 'Student'}, No. {student_id}"
        grades = (f"{rng.uniform(0, 100):.2f}" for _ in range(50))
        write_row(
            [
                name,
                student_id // 10,
                f"A{student_id}",
                f"stu{student_id}",
                f"GPU 101 - A0{student_id % 4}",
                *grades,
            ]
        )
    file = {"file": ("gradebook.csv", text.getvalue().encode())}
    course.create_staff_client(interface).post(
        "Preview a Canvas gradebook as the roster", "/people/roster", file
    )


def import_new_roster(course: Course, interface: str) -> None:
    send_roster(course.create_staff_client(interface), "a roster of newcomers", generate_roster_rows(course))


def send_roster(staff: UserClient, description: str, rows: list[list[str]]) -> None:
    file = {"file": ("roster.csv", "\n".join(map(",".join, rows)).encode())}
    preview = staff.post(f"Preview {description}", "/people/roster", file)
    if staff.uses_pages:
        entries = re.findall("name=.entries. value='([^']*)'", preview.text)[0]
        token = get_hidden_value(preview, "preview_token")
        staff.post(
            f"Import {description}", "/people/roster/apply", {"entries": (None, entries)}, preview_token=token
        )  # multipart, as the form is
    else:
        staff.send(f"Import {description}", "POST", "/people/roster", params={"apply": True}, files=file)


def use_single_sign_on(course: Course) -> None:
    """Configure and use single sign-on with the tests' identity provider on loopback."""
    identity_provider, feature, path = (
        import_module("tests.support.identity_provider"),
        "Set up single sign-on",
        "/people/sso",
    )
    with identity_provider.run_provider() as provider:
        client = {
            "issuer": provider.issuer,
            "client_id": identity_provider.CLIENT_ID,
            "client_secret": identity_provider.CLIENT_SECRET,
        }
        api, pages, student = (
            course.create_staff_client(API),
            course.create_staff_client(PAGE),
            course.create_student_client(PAGE),
        )
        provider.claims = {"email": format_email(student.user_id), "email_verified": True}
        api.send(feature, "PUT", path, json=client)
        api.get(feature, path)
        api.send(feature, "DELETE", path)
        version = get_hidden_value(pages.get(feature, path), "version")
        pages.post(feature, path, version=version, **client)
        student.get("Single sign-on", "/oidc/start")
        pages.post(feature, f"{path}/remove")
