"""Highlighted source, and the links to it from compiler logs."""

import subprocess

import pytest
from bs4 import BeautifulSoup

from app.features.source.listing import LINES_PER_PAGE, MAX_HIGHLIGHTED_CHARACTERS, Listing
from app.features.source.mentions import MAX_EXCERPT_CHARACTERS, LogParser
from app.features.source.text import MAX_REVEALED_CHARACTERS
from app.models.submissions import SourceFile, Submission
from reference.result import Result, Verdict
from tests.support.course import DEVICE, FILES, SPEC, make_wrong_result

HOST, KERNEL = SPEC.files.names


def parse_html(html):
    return BeautifulSoup(html, "html.parser")


def create_log_parser(content=b"a\n" * 30, name=KERNEL):
    return LogParser(Submission(id=7, files=[SourceFile(name=name, content=content)]))


def get_source_page(user, submission_id, query=""):
    return parse_html(
        user.browser.get(f"/submissions/{submission_id}/source/{KERNEL}{query}").raise_for_status().text
    )


@pytest.mark.parametrize(
    "prefix",
    [
        b"// a\n\n",
        b"// a\r\n\r\n",
        b"// a\r\r",
        b"// a\r\r\n\n\r",
        b"\xef\xbb\xbf// a\n",
        b"\f\n// a\f\v\x1c\n",
        b"// caf\xe9 \x85\n/* \xe2\x80\xa8 \xc2\x85 \xe2\n*/\n",
        b"#define A \\\r\n 1\r\n",
    ],
)
def test_a_real_compiler_error_maps_to_its_line(prefix, tmp_path):
    content = prefix + b"int wrong = missing;\nint right;"
    (tmp_path / HOST).write_bytes(content)
    log = subprocess.run(["g++", "-fsyntax-only", HOST], cwd=tmp_path, capture_output=True).stderr
    excerpt = create_log_parser(content, HOST).find_first_error(log.decode(errors="replace"))
    assert parse_html(excerpt.lines[excerpt.diagnostic.line]).text == "int wrong = missing;"
    assert "was not declared" in excerpt.diagnostic.text


@pytest.mark.parametrize(
    ("log", "expected"),
    [
        ("error: FILE:3:18: use of 'y'", [(3, "error", "use of 'y'")]),
        ("warning: FILE:3:1 <Spelling=FILE:1:9>: unused", [(3, "warning", "unused")]),
        ("FILE:12:5: error: expected ';'\n  FILE:1 quoted\n  ^", [(12, "error", "expected ';'")]),
        ("FILE:1:10: fatal error: x.h: No such file", [(1, "error", "x.h: No such file")]),
        ("FILE:4:2:   required from here", [(4, "note", "required from here")]),
        ("In file included from FILE:2:\n/usr/include/x.h:5:1: note: here", []),
        (
            "FILE:26 and FILE:27: A race (1x1).",
            [(26, "error", "A race (1x1)."), (27, "error", "A race (1x1).")],
        ),
        ("FILE:31:1: error: expected '}'", [(30, "error", "expected '}'")]),
        (
            "<program source>:3:1: error: x\nmy-FILE:3: error: x\nFILE:0: x\nFILE:99: x\nFILE:" + "9" * 5000,
            [],
        ),
    ],
    ids=range(9),
)
def test_each_tools_location_format_is_parsed(log, expected):
    diagnostics = create_log_parser().parse_diagnostics(log.replace("FILE", KERNEL))
    assert [(diagnostic.line, diagnostic.severity, diagnostic.text) for diagnostic in diagnostics] == expected


def test_a_log_gets_links_and_is_otherwise_escaped():
    log = parse_html(
        create_log_parser().render_with_links(f"{KERNEL}:3:1: error: <script>&amp;\u202e\x1b[2J other.cl:3")
    )
    assert [(link["href"], link.text) for link in log("a")] == [
        (f"/submissions/7/source/{KERNEL}#L3", f"{KERNEL}:3:1")
    ]
    assert log.text == f"{KERNEL}:3:1: error: <script>&amp;U+202EU+001B[2J other.cl:3"


def test_highlighting_preserves_the_text_and_recognises_opencl():
    lines = [
        "#include <a.h>",
        "__kernel void f(float4 x) { /* <b>",
        "",
        '\t*/ g(R"(//)", 1.5f, `@); // é \\',
        "x",
    ]
    html = Listing("\r\n".join(lines).encode()).render_lines([1, 2, 3, 4, 5])
    assert [parse_html(line).text for line in html.values()] == lines
    classes = {span.text: span["class"][0] for span in parse_html("".join(html.values()))("span")}
    expected = {"__kernel": "k", "float4": "kt", "/* <b>": "c", 'R"(//)"': "s", "1.5f": "m", "x": "c"}
    assert classes.items() >= expected.items()


@pytest.mark.parametrize(
    "character", "\u202e\u2066\u200b\ufeff\u00a0\u3164\ufe0f\u2028\x1b\x08\x0c\U000e0041"
)
def test_invisible_characters_are_shown(character):
    line = f"a{character}b\n"
    html = Listing((line + "x" * MAX_HIGHLIGHTED_CHARACTERS + "\n" + line).encode()).render_lines([1, 3])
    assert [parse_html(line_html).text for line_html in html.values()] == [
        f"aU+{ord(character):04X}b",
        "a\ufffdb",
    ]


def test_many_invisible_characters_are_masked():
    flood = "\u200b" * (MAX_REVEALED_CHARACTERS + 1)
    assert Listing(flood.encode()).render_lines([1])[1] == "\ufffd" * len(flood)


def test_a_very_long_line_is_not_quoted_beside_its_error():
    assert (
        create_log_parser(b"x" * (MAX_EXCERPT_CHARACTERS + 1)).find_first_error(f"{KERNEL}:1:1: error: x")
        is None
    )


def test_the_page_annotates_its_own_file_for_those_who_may_see_it(course, student, staff):
    result = make_wrong_result(diagnostics=[f"{KERNEL}:2: Out-of-bounds <read>", f"{HOST}:1: Elsewhere"])
    submission_id = course.submit_and_grade(student, result, FILES | {KERNEL: b"one\ntwo\nthree"})
    for user in student.sign_in(), staff.sign_in():
        page = get_source_page(user, submission_id)
        assert [diagnostic.text for diagnostic in page.select(".remark")] == ["Error: Out-of-bounds <read>"]
        assert page.select_one(".line:has(+ .remark)")["id"] == "L2"
    other = course.add_user().sign_in()
    for kind in "source", "files":
        assert other.browser.get(f"/submissions/{submission_id}/{kind}/{KERNEL}").status_code == 404
        assert student.browser.get(f"/submissions/{submission_id}/{kind}/other.cl").status_code == 404


def test_a_link_into_a_long_file_reaches_the_page_with_its_line(course, student):
    line = LINES_PER_PAGE + 1
    result = Result(verdict=Verdict.COMPILE_ERROR, message=f"{KERNEL}:{line}:1: error: x", device=DEVICE)
    submission_id = course.submit_and_grade(
        student, result, FILES | {KERNEL: b"\n" * LINES_PER_PAGE + b"x" + b"\n" * 9}
    )
    link = get_source_page(student.sign_in(), submission_id, "?page=2").select_one(".notice a")["href"]
    assert (
        parse_html(student.browser.get(link).text).select_one(f"#{link.partition('#')[2]} code").text == "x"
    )
    assert student.browser.get(f"/submissions/{submission_id}/source/{KERNEL}?page=3").status_code == 404


def test_the_api_gives_the_files_to_their_author(course, student):
    files = FILES | {KERNEL: b"// caf\xe9\r\n"}
    path = f"/api/v1/submissions/{student.submit(files)}/files"
    listed = student.api.get(path).json()["files"]
    assert {file["name"]: file["size_bytes"] for file in listed} == {
        name: len(content) for name, content in files.items()
    }
    assert {name: student.api.get(f"{path}/{name}").content for name in files} == files
    other = course.add_user()
    assert [other.api.get(url).status_code for url in (path, f"{path}/{KERNEL}")] == [404, 404]
