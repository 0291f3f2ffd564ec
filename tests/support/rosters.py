"""Sample rosters, and helpers that import rosters and list or edit people."""

from bs4 import BeautifulSoup

PEOPLE_PATH = "/api/v1/people"
CANVAS_ROSTER = """\
Student,ID,SIS User ID,SIS Login ID,Section,Lab 1 (501),Current Score
,,,,,Manual Posting,
    Points Possible,,,,,100.00,(read only)
"One, Étudiant",7001,00120001,stu1,Section A,95.00,95.00
"Two, Student",7002,A0120002,stu2,Section B,,
"Student, Test",7999,,0f3a9c,Section A,,
"""
GRADESCOPE_ROSTER = """\
First Name,Last Name,SID,Email,Role
Étudiant,One,120001,student1@example.edu,Student
Student,Two,a0120002,Student2@Example.edu,Student
Assistant,One,,assistant1@example.edu,TA
"""


def upload_roster(staff, roster, **options):
    content = roster.encode() if isinstance(roster, str) else roster
    return staff.api.post(f"{PEOPLE_PATH}/roster", files={"file": ("roster", content)}, params=options)


def import_roster(staff, roster, **options):
    return upload_roster(staff, roster, apply=True, **options).raise_for_status().json()


def list_students(staff):
    people = staff.api.get(PEOPLE_PATH, params={"limit": 1000}).json()["items"]
    return [
        person
        for person in sorted(people, key=lambda person: person["label"].casefold())
        if person["role"] == "student"
    ]


def get_hidden_fields(page):
    """Return the hidden fields of the first form in the `main` element of `page`."""
    form = BeautifulSoup(page.text, "html.parser").select_one("main form")
    return {field["name"]: field["value"] for field in form.select("input[type=hidden]")}


def preview_on_page(staff, roster):
    return staff.post_form("/people/roster", files={"file": ("roster.csv", roster.encode())})


def confirm_on_page(staff, preview_page, **fields):
    return staff.browser.post("/people/roster/apply", data=get_hidden_fields(preview_page) | fields)


def patch_person(staff, user_id, **fields):
    return staff.api.patch(f"{PEOPLE_PATH}/{user_id}", json=fields).raise_for_status().json()
