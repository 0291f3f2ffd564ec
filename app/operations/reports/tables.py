"""The columns and rows of the two CSV exports: grades.csv for staff, and canvas.csv for Canvas."""

import re

from app.core.errors import InvalidInputError
from app.features.accounts.schemas import Person
from app.models.accounts import Enrolment
from app.operations.reports.sheet import Sheet

type Cell = str | float | None
type Table = tuple[list[str], list[list[Cell]]]

# Each CSV header, with the attribute of `Person` or `Score` that fills its column.
STUDENT_COLUMNS = {
    "Name": "name",
    "Email": "email",
    "Student ID": "student_id",
    "Login": "login",
    "Section": "section",
    "Enrolment": "enrolment",
    "User": "id",
}
GRADE_COLUMNS = {
    "Ranked submission": "submission_id",
    "Time (ms)": "time_ms",
    "Rank": "rank",
    "By extension": "by_extension",
    "Late submission": "late_submission_id",
    "Late time (ms)": "late_time_ms",
    "Tier points": "tier_points",
    "Bonus": "bonus",
    "Adjustment": "adjustment",
    "Total": "total",
}

CANVAS_IDENTITY_COLUMNS = ["Student", "ID", "SIS User ID", "SIS Login ID", "Section"]
CANVAS_IGNORED_TITLES = re.compile(r"(Current|Final) (Score|Points|Grade)|Override (Score|Grade)")
CANVAS_MAXIMUM_LABEL = "Points Possible"
"""Canvas reads a row whose first cell contains this text as the assignment's maximum points."""
MAX_TITLE_LENGTH = 300


def _format_cell(value: Cell) -> Cell:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return int(value) if isinstance(value, float) and value.is_integer() else value


def build_grades_table(sheet: Sheet) -> Table:
    status = f"final version {sheet.version}" if sheet.final else "live"
    rows = [
        [
            *(getattr(row.student, field) for field in STUDENT_COLUMNS.values()),
            *(
                _format_cell(getattr(row.grade, field)) if row.grade else None
                for field in GRADE_COLUMNS.values()
            ),
            status if row.grade else f"not in {status}",
        ]
        for row in sheet.rows
    ]
    return [*STUDENT_COLUMNS, *GRADE_COLUMNS, "Standing"], rows


def validate_canvas_title(text: str) -> str:
    title = text.strip()
    if len(title) > MAX_TITLE_LENGTH or re.search(r"[\x00-\x1f\x7f]", title):
        raise InvalidInputError(
            f"The column title must be one line of at most {MAX_TITLE_LENGTH} characters."
        )
    if title in CANVAS_IDENTITY_COLUMNS or CANVAS_IGNORED_TITLES.search(title):
        raise InvalidInputError(
            f"Canvas would not read a column titled '{title}' as an assignment. Keep the number in "
            "parentheses from Canvas' export, and change the words before it: 'Lab (1234)'."
        )
    return title


def is_exported_to_canvas(student: Person) -> bool:
    """Return whether to export `student`, provided they have a grade: a blank erases the one in Canvas."""
    return student.enrolment is Enrolment.ACTIVE


def lacks_canvas_key(student: Person) -> bool:
    return not (student.canvas_id or student.student_id or student.login)


def build_canvas_table(sheet: Sheet, title: str, *, is_archived: bool = False) -> Table:
    """Return the header and rows. A row of possible points would overwrite the maximum set in Canvas."""
    rows: list[list[Cell]] = [
        [
            row.student.label.replace(CANVAS_MAXIMUM_LABEL, CANVAS_MAXIMUM_LABEL.lower()),
            row.student.canvas_id,
            row.student.student_id,
            row.student.login or row.student.email,
            row.student.section,
            _format_cell(round(row.grade.total, 2)),
        ]
        for row in sheet.rows
        if row.grade and (is_archived or is_exported_to_canvas(row.student))
    ]
    return [*CANVAS_IDENTITY_COLUMNS, validate_canvas_title(title)], rows
