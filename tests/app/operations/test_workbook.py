import io
from datetime import datetime
from zipfile import ZIP_DEFLATED, ZipFile

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from openpyxl.chart import BarChart
from openpyxl.utils.datetime import MAC_EPOCH
from openpyxl.xml.constants import SHARED_STRINGS, XLSX

from app.core.errors import InvalidInputError
from app.features.accounts.details import validate_details
from app.operations.roster.parsing import read_roster
from app.operations.roster.workbook import MAX_CELL_LENGTH, MAX_UNPACKED_BYTES, read_visible_sheets
from tests.app.operations.test_roster_file import read_details, serialize_workbook

TRANSITIONAL = (
    "http://schemas.openxmlformats.org/spreadsheetml/2006/main",
    "http://schemas.openxmlformats.org/officeDocument/2006/relationships",
)
STRICT = (
    "http://purl.oclc.org/ooxml/spreadsheetml/main",
    "http://purl.oclc.org/ooxml/officeDocument/relationships",
)
HEADER = '<row r="1"><c r="A1" t="str"><v>Email</v></c></row>'


def build_xlsx(
    rows, strings="", dialect=TRANSITIONAL, ending="</sheetData><pageMargins/><extLst/></worksheet>"
):
    """Return a workbook with shared strings, as Excel writes them. Its declared dimension is too small."""
    namespace, relationship_namespace = dialect

    def build_relationships(**targets):
        elements = (
            f'<Relationship Id="{kind}" Type="{relationship_namespace}/{kind}" Target="{target}"/>'
            for kind, target in targets.items()
        )
        return f"<Relationships>{''.join(elements)}</Relationships>"

    content_types = {"/xl/book.xml": XLSX} | ({"/xl/strings.xml": SHARED_STRINGS} if strings else {})
    overrides = "".join(
        f'<Override PartName="{name}" ContentType="{content_type}"/>'
        for name, content_type in content_types.items()
    )
    sheet = f'<sheet name="Class" sheetId="1" xmlns:r="{relationship_namespace}" r:id="worksheet"/>'
    parts = {
        "[Content_Types].xml": f"<Types>{overrides}</Types>",
        "_rels/.rels": build_relationships(officeDocument="xl/book.xml"),
        "xl/_rels/book.xml.rels": build_relationships(
            worksheet="sheets/one.xml", sharedStrings="/xl/strings.xml"
        ),
        "xl/book.xml": f'<workbook xmlns="{namespace}"><sheets>{sheet}</sheets></workbook>',
        "xl/strings.xml": f'<sst xmlns="{namespace}">{strings}</sst>',
        "xl/sheets/one.xml": f'<worksheet xmlns="{namespace}"><dimension ref="A1"/><sheetData>{rows}{ending}',
    }
    with ZipFile(content := io.BytesIO(), "w") as archive:
        for name, text in parts.items():
            archive.writestr(name, text)
    return content.getvalue()


def read_rows(content):
    ((_, rows),) = read_visible_sheets(content)
    return list(rows)


@pytest.mark.parametrize("dialect", [TRANSITIONAL, STRICT])
def test_every_cell_type_is_read_as_text(dialect):
    strings = """
        <si><t>Zoë &amp; Co</t></si>
        <si><r><t xml:space="preserve">Half </t></r><r><rPr><b/></rPr><t>bold</t></r></si>
        <si><t>山田</t><rPh sb="0" eb="2"><t>ヤマダ</t></rPh><phoneticPr fontId="1"/></si>
        <si><t>two_x000D_lines_x005F_x0041_ li_x2024_a _xD800_</t></si>
        <si><t/></si>
    """
    rows = """
        <row><c t="s"><v>0</v></c><c t="s"><v>1</v></c><c t="s"><v>2</v></c><c t="s"><v>3</v></c></row>
        <row r="2"><c r="A2" t="s"><v>4</v></c><c r="B2" s="0"/></row>
        <row r="4"><c r="B4"><v>1.20000001E8</v></c><c><v>2.5</v></c>
            <c r="E4"><v>123456789012345678</v></c></row>
        <row><c t="str"><f>A1</f><v>saved</v></c><c t="e"><v>#N/A</v></c><c><f>A1</f></c>
            <c t="inlineStr"><is><r><t>in</t></r><r><t>line</t></r></is></c></row>
    """
    assert read_rows(build_xlsx(rows, strings, dialect)) == [
        ["Zoë & Co", "Half bold", "山田", "two\rlines_x0041_ li_x2024_a _xD800_"],
        [],
        [],
        ["", "120000001", "2.5", "", "123456789012345678"],
        ["saved", "#N/A", "", "inline"],
    ]


TEXTS = st.text(st.characters(categories=["L", "N", "P", "Zs"], exclude_characters="_"), min_size=1)
COORDINATES = st.tuples(st.integers(1, 6), st.integers(1, 30))


@settings(max_examples=25, deadline=None)
@given(st.dictionaries(COORDINATES, TEXTS | st.integers(-(10**14), 10**14)))
def test_each_value_is_read_at_its_coordinate(cells):
    workbook = openpyxl.Workbook()
    for coordinate, value in cells.items():
        workbook.active.cell(*coordinate, value)
    rows = enumerate(read_rows(serialize_workbook(workbook)), 1)
    actual = {
        (row_number, column): text for row_number, row in rows for column, text in enumerate(row, 1) if text
    }
    assert actual == {coordinate: str(value) for coordinate, value in cells.items()}


@pytest.mark.parametrize("is_1904", [False, True])
def test_a_date_cell_is_not_read_as_a_number(is_1904):
    workbook = openpyxl.Workbook()
    workbook.epoch = MAC_EPOCH if is_1904 else workbook.epoch
    workbook.active.append([datetime(2027, 1, 2), 120000001])
    workbook.active["B1"].number_format = "yyyy-mm-dd"  # too large for a date
    with pytest.warns(UserWarning, match="outside the limits for dates"):
        assert read_rows(serialize_workbook(workbook)) == [["2027-01-02 00:00:00", "#VALUE!"]]


def test_hidden_sheets_charts_and_sheets_without_a_header_are_ignored():
    workbook = openpyxl.Workbook()
    workbook.active["A30000"] = "A note"
    workbook.create_chartsheet().add_chart(BarChart())
    for name in ("hidden", "visible", "veryHidden"):
        sheet = workbook.create_sheet(name)
        sheet["A1"], sheet["A2"], sheet.sheet_state = "Login", name, name
    assert read_details(serialize_workbook(workbook)) == [{"login": "visible"}]


def test_distant_cells_are_ignored_or_exceed_the_row_limit():
    distant_cell_row = '<row r="2"><c r="A2" t="str"><v>a@example.edu</v></c><c r="XFD2"><v>1</v></c></row>'
    formatted_empty_row = '<row r="1048576"><c r="A1048576" s="0"/></row>'
    assert read_details(build_xlsx(HEADER + distant_cell_row + formatted_empty_row)) == [
        {"email": "a@example.edu"}
    ]
    with pytest.raises(InvalidInputError, match="over 20,000 rows"):
        read_roster(build_xlsx(HEADER + '<row r="999999999999"><c><v>1</v></c></row>'))


def test_a_long_shared_string_is_truncated_and_still_fails_validation():
    content = build_xlsx(HEADER + '<row><c t="s"><v>0</v></c></row>', f"<si><t>{'abcd ' * 10_000}</t></si>")
    assert len(read_rows(content)[1][0]) == MAX_CELL_LENGTH
    with pytest.raises(InvalidInputError, match="at most 254"):
        validate_details(read_details(content)[0])


def test_a_workbook_that_unpacks_beyond_the_limit_is_rejected():
    with ZipFile(content := io.BytesIO(build_xlsx(HEADER)), "a", ZIP_DEFLATED) as archive:
        archive.writestr("padding.bin", bytes(MAX_UNPACKED_BYTES))
    with pytest.raises(InvalidInputError, match="unpacks to over 30 MB"):
        read_roster(content.getvalue())


def test_a_part_that_is_linked_but_not_needed_may_be_absent():
    content = build_xlsx(HEADER + '<row><c t="str"><v>a@example.edu</v></c></row>')
    renamed = content.replace(b"\0xl/strings.xml", b"\0xl/strings.old")  # in the zip's headers alone
    assert "xl/strings.xml" not in ZipFile(io.BytesIO(renamed)).namelist()
    assert read_details(renamed) == [{"email": "a@example.edu"}]


@pytest.mark.parametrize(
    "content",
    [
        build_xlsx(HEADER + "<row><c><v>1</v></c></row><row><c>", ending=""),
        build_xlsx(HEADER + '<row><c t="s"><v>7</v></c></row>'),
        build_xlsx(HEADER + "<row><c><v>seven</v></c></row>"),
        build_xlsx(HEADER).replace(b"xl/book.xml", b"xl/lost.xml", 1),
    ],
    ids=["truncated", "missing shared string", "invalid number", "damaged"],
)
def test_a_damaged_workbook_is_rejected_entirely(content):
    with pytest.raises(InvalidInputError, match=r"not a readable \.xlsx"):
        read_roster(content)
