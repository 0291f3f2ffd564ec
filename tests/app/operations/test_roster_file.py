import io

import pytest
from hypothesis import given
from hypothesis import strategies as st
from openpyxl import Workbook

from app.core.errors import InvalidInputError
from app.operations.roster.parsing import MAX_PEOPLE, MAX_ROWS, read_roster
from tests.support.rosters import CANVAS_ROSTER, GRADESCOPE_ROSTER

SIMPLE_ROSTER = "Name,Student ID,Email\nÉtudiant One,00120001,student1@example.edu\n"
EXPECTED_DETAILS = {"name": "Étudiant One", "student_id": "00120001", "email": "student1@example.edu"}


def read_details(content):
    return [entry.details for entry in read_roster(content)]


def serialize_workbook(workbook):
    workbook.save(content := io.BytesIO())
    return content.getvalue()


def test_a_canvas_export_has_a_canvas_id_metadata_rows_and_a_test_student():
    entry, _, test_student = read_roster(CANVAS_ROSTER.encode())
    assert entry.row == 4
    assert entry.details == {
        "name": "One, Étudiant",
        "student_id": "00120001",
        "login": "stu1",
        "canvas_id": "7001",
        "section": "Section A",
    }
    assert test_student.role == "Canvas's test student"


def test_canvas_without_sis_columns_and_with_split_names():
    text = "LastName,FirstName,ID,Section\n    Points Possible,,,\nOne,Student,7001,A\n"
    assert read_details(text.encode()) == [{"name": "Student One", "canvas_id": "7001", "section": "A"}]


def test_gradescope_has_roles():
    assert [entry.role for entry in read_roster(GRADESCOPE_ROSTER.encode())] == ["Student", "Student", "TA"]


@pytest.mark.parametrize(
    "content",
    [
        SIMPLE_ROSTER.encode("utf-8-sig"),
        SIMPLE_ROSTER.replace("\n", "\r\n").encode("cp1252"),
        SIMPLE_ROSTER.replace(",", "\t").encode("utf-16"),
        SIMPLE_ROSTER.replace("\n", "\r").encode(),
        ("sep=;\n" + SIMPLE_ROSTER.replace(",", ";")).encode(),
        ("Class list,,\n,,\n" + SIMPLE_ROSTER + ",,\n\n").encode(),
        SIMPLE_ROSTER.replace(",", " ,\N{NO-BREAK SPACE}").encode(),
        SIMPLE_ROSTER.replace("00120001", '="00120001"').encode(),
        SIMPLE_ROSTER.replace("Student ID,Email", "id,E-mail Address").encode(),
    ],
)
def test_encodings_delimiters_and_layouts_give_the_same_details(content):
    assert read_details(content) == [EXPECTED_DETAILS]


@pytest.mark.parametrize(
    ("encoding", "names"),
    [
        ("mac_roman", ["José García", "Zoë Müller", "François Lefèvre"]),
        ("gbk", ["王小明", "李华", "张伟"]),
        ("shift_jis", ["山田 太郎", "佐藤 花子", "鈴木 一郎"]),
        ("cp1252", ["José García", "Zoë Müller", "Núñez Peña"]),
        ("cp1252", ["Élève Un"] * 300),
        ("utf-8", ["Student " + "x" * 60] * 4000 + ["Zoë Müller"]),
    ],
    ids=lambda value: value if isinstance(value, str) else len(value),
)
def test_names_are_decoded(encoding, names):
    rows = (f"{name},A{100 + index},s{index}@example.edu\r\n" for index, name in enumerate(names))
    content = f"Name,Student ID,Email\r\n{''.join(rows)}".encode(encoding)
    assert [row["name"] for row in read_details(content)] == names


def test_a_workbook_keeps_leading_zeros_and_needs_exactly_one_roster_sheet():
    workbook = Workbook()
    workbook.active.append(["Notes"])
    sheet = workbook.create_sheet("Class")
    for row in (
        ["Class list"],
        [],
        ["Name", "Student ID", "Email"],
        [EXPECTED_DETAILS["name"], 120001.0, EXPECTED_DETAILS["email"]],
    ):
        sheet.append(row)
    sheet["B4"].number_format = "00000000"
    assert read_details(serialize_workbook(workbook)) == [EXPECTED_DETAILS]
    workbook.copy_worksheet(sheet)
    with pytest.raises(InvalidInputError, match="Several sheets"):
        read_roster(serialize_workbook(workbook))


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        (b"", "No header row"),
        (b"student1@example.edu\n", "No header row"),
        (b"Email\n", "lists 0 people"),
        (b"Email\n" + b"a@example.edu\n" * (MAX_PEOPLE + 1), "lists 5,001 people"),
        (b'Name,Email\n"One,a@example.edu\nTwo,b@example.edu\n', "unclosed quote"),
        (b"Email\na@example.edu\n" + b"\n" * (MAX_ROWS - 1), "over 20,000 rows"),
        (b"Email\n" + b"a@example.edu\n" * 500 + b'"b@example.edu\n', "unclosed quote"),
        (b"Email,Email Address\na@example.edu,b@example.edu\n", "both look like the email"),
        (b"PK\x03\x04 cut short", "not a readable .xlsx"),
        (b"\xd0\xcf\x11\xe0", "old .xls"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_invalid_file_is_rejected_with_the_reason(content, expected_message):
    with pytest.raises(InvalidInputError, match=expected_message):
        read_roster(content)


@given(st.binary(max_size=80) | st.text(',;"\r\n\t\0a@1', max_size=40).map(str.encode))
def test_arbitrary_bytes_give_entries_or_a_validation_error(tail):
    try:
        assert read_roster(b"Name,Email\n" + tail)
    except InvalidInputError as error:
        assert str(error).endswith(".")


@pytest.mark.parametrize("title_row_count", [0, 29])
def test_entries_of_a_long_file_keep_their_row_numbers(title_row_count):
    row_numbers = range(title_row_count + 3, 750)
    lines = ["Class list"] * title_row_count + [
        "Name,ID",
        "Points Possible,",
        *(f"One,{row_number}" for row_number in row_numbers),
    ]
    entries = read_roster("\n".join(lines).encode())
    assert [(entry.row, entry.details["canvas_id"]) for entry in entries] == [
        (row_number, str(row_number)) for row_number in row_numbers
    ]


def test_only_a_row_without_an_identifier_is_canvas_metadata():
    roster = b"Student,Email,Section,Lab 1\n,,A,Manual Posting\nOne,one@example.edu,A,Muted\n"
    assert [entry.row for entry in read_roster(roster)] == [3]
