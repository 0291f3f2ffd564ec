"""Uploads through each client, the request size limits, and the drop zone."""

import http.client
import json
import re
from contextlib import ExitStack, closing

import pytest
from playwright.sync_api import expect

from app.models.submissions import Submission
from reference.sources import InvalidSubmissionError, read_sources
from reference.uploads.entries import MAX_FILES_PER_REQUEST, MAX_UPLOAD_MB, MB
from tests.support.browsing import PHONE, assert_accessible, assert_fits_the_screen, open_signed_in_page
from tests.support.container import Container, build_gradescope_user
from tests.support.course import API, FILES, PAGE, SPEC, build_upload, sqlite_only
from tests.support.packing import create_tar, create_zip, write_tree
from tests.support.terminal import ClientMachine

HOST, KERNEL = SPEC.files.names
PROJECT = {
    f"src/{HOST.upper()}": FILES[HOST],
    "src/cl/conv2d (1).cl": FILES[KERNEL],
    "build/conv2d.cl.txt": FILES[KERNEL],
    "build/conv2d": bytes(5 * MB),
    'say "hi".txt': b"hi",
    "backup.zip": create_zip({KERNEL: b"// old"}),
    f".git/{KERNEL}": b"// old",
    "src/._conv2d.cl": b"\0",
}


pytestmark = sqlite_only


def get_outcome(course, output):
    """Return the rejection in `output` without client-specific paths, or else the last upload's files."""
    if match := re.search(r"Missing: [\w.]+\.|[\w.]+ was given twice", output):
        return match[0]
    with course.site.open_session() as db:
        return {file.name: file.content for file in db.get(Submission, course.count_rows(Submission)).files}


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (PROJECT, FILES),
        ({name: content.decode().encode("utf-16") for name, content in FILES.items()}, FILES),
        ({"lab.tar.gz": create_tar(PROJECT), "notes.txt": b"hello"}, FILES),
        (PROJECT | {KERNEL: b"// newer"}, f"{KERNEL} was given twice"),
        ({HOST: b"// host", "old.zip": create_zip(FILES)}, f"Missing: {KERNEL}."),
    ],
)
def test_a_directory_gives_the_same_result_through_every_client(
    course, staff, student, address, tmp_path, files, expected
):
    directory = write_tree(tmp_path / "lab", files)
    try:
        assert read_sources(SPEC, directory) == expected
    except InvalidSubmissionError as error:
        assert get_outcome(course, str(error)) == expected
    parts = build_upload({f"lab/{path}": content for path, content in files.items()})
    machine = ClientMachine(tmp_path, directory)
    machine.environment |= {"KERNELRANK_SERVER": address, "KERNELRANK_TOKEN": student.token}
    container = Container(tmp_path / "autograder", staff.api.post(f"{address}{API}/gradescope/zip").content)
    container.configure(patience_s=0)
    student.sign_in()

    def forward_from_gradescope():
        """An accepted upload has no result in time, so it has no score and the forwarder fails."""
        process = container.load(1, [build_gradescope_user(course.add_user().user.email)], files).start()
        if expected != FILES:
            return container.read_results(process)["output"]
        assert process.wait() == 1
        return ""

    for send in (
        lambda: student.api.post(f"{API}/submissions", files=parts).text,
        lambda: student.post_form(f"{PAGE}/submissions", files=parts).text.partition('role="alert">')[2],
        lambda: machine.run("submit", "--no-wait").stderr,
        forward_from_gradescope,
    ):
        assert get_outcome(course, send()) == expected
    assert course.count_rows(Submission) == (4 if expected == FILES else 0)


def test_too_many_loose_files(student):
    files = FILES | {f"{index}.o": b"" for index in range(MAX_FILES_PER_REQUEST - len(FILES))}
    assert student.api.post(f"{API}/submissions", files=build_upload(files)).status_code == 202
    response = student.api.post(f"{API}/submissions", files=build_upload(files | {"more.o": b""}))
    assert response.status_code == 413 and "over 1,000 files" in response.text


def send_headers(address, path, size, token=None):
    """Send only the request headers, so that any response was made without reading the body."""
    connection = http.client.HTTPConnection(address.removeprefix("http://"), timeout=60)
    headers = {"Content-Type": "multipart/form-data; boundary=x", "Expect": "100-continue"}
    headers |= {"Content-Length": str(size)} if size else {"Transfer-Encoding": "chunked"}
    connection.putrequest("POST", path)
    for header in (headers | ({"Authorization": f"Bearer {token}"} if token else {})).items():
        connection.putheader(*header)
    connection.endheaders()
    return closing(connection)


def test_only_an_authenticated_upload_may_be_large(address, student):
    for path, size, token, status, expected_text in [
        (f"{API}/submissions", 5 * MB, None, 401, "Bearer"),
        (f"{API}/submissions", None, "wrong", 401, "unknown"),
        (f"{PAGE}/submissions", 5 * MB, student.token, 401, "Sign in"),
        (f"{API}/submissions", MAX_UPLOAD_MB * MB + 1, student.token, 413, "100 MB"),
        (f"{API}/finalise", 5 * MB, student.token, 413, "4,096 KB"),
    ]:
        with send_headers(address, path, size, token) as connection:
            response = connection.getresponse()
            assert response.status == status and expected_text in response.read().decode()


def test_one_user_is_limited_to_two_concurrent_large_uploads(course, address, student):
    with ExitStack() as stack:

        def start_upload(uploader):
            return stack.enter_context(send_headers(address, f"{API}/submissions", 5 * MB, uploader.token))

        for uploader in student, student, course.add_user():
            assert start_upload(uploader).sock.recv(100).startswith(b"HTTP/1.1 100")
        assert json.load(start_upload(student).getresponse())["error"]["code"] == "too_many"
    large = FILES | {"big.bin": bytes(5 * MB)}
    assert [student.submit(large) for _ in range(3)] == [1, 2, 3]


def drop_files(page, *paths):
    """Drop `paths` through the DevTools protocol, so that the page receives real directories."""
    box = page.locator(".dropzone").bounding_box()
    data = {"items": [], "files": list(map(str, paths)), "dragOperationsMask": 1}
    session = page.context.new_cdp_session(page)
    for step in "dragEnter", "dragOver", "drop":
        session.send("Input.dispatchDragEvent", {"type": step, "x": 99, "y": box["y"] + 9, "data": data})


def test_the_drop_zone(browser, address, course, student, tmp_path):
    def submit_form(page):
        page.get_by_role("button", name="Submit").press("Enter")
        page.wait_for_url(re.compile(r"/submissions/\d+"))
        assert get_outcome(course, "") == FILES
        page.goto(address + PAGE)

    directory = write_tree(tmp_path / "<b>lab", PROJECT | {f"build/{index}.o": b"\0" for index in range(150)})
    with (directory / "data.bin").open("wb") as sparse:
        sparse.truncate(2 * MAX_UPLOAD_MB * MB)
    page = open_signed_in_page(
        student, browser, address, viewport=PHONE | {"height": 1400}, color_scheme="dark"
    )
    page.goto(address + PAGE)
    picked = page.locator(".picked li")

    drop_files(page, directory)
    expect(picked).to_have_count(3)
    assert "<b>lab/src/cl/conv2d (1).cl" in page.locator(".picked").inner_text()
    assert_fits_the_screen(page)
    assert_accessible(page)
    submit_form(page)

    with page.expect_file_chooser() as chooser:
        page.get_by_role("button", name="Choose a folder").press("Enter")
    chooser.value.set_files(directory)
    expect(picked).to_have_count(3)
    submit_form(page)

    drop_files(page, (directory / "data.bin").rename(tmp_path / "data.zip"))
    expect(page.locator(".picked")).to_contain_text("over the limit of 100 MB")
    page.get_by_role("button", name="Clear").click()
    for count, path in enumerate((f"src/{HOST.upper()}", "src/cl/conv2d (1).cl"), 1):
        page.locator("input[type=file]").set_input_files(directory / path)
        expect(picked).to_have_count(count)
    submit_form(page)

    page_without_scripts = open_signed_in_page(course.add_user(), browser, address, java_script_enabled=False)
    page_without_scripts.goto(address + PAGE)
    archive = {"name": "lab.zip", "mimeType": "application/zip", "buffer": create_zip(PROJECT)}
    page_without_scripts.locator("input[type=file]").set_input_files(archive)
    submit_form(page_without_scripts)
    assert course.count_rows(Submission) == 4
