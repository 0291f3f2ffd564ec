"""Tests that download and unpack the starter kit, and run its Makefile."""

import ast
import io
import json
import os
import pty
import re
import shutil
import subprocess
import sys
import zipfile

import httpx2
import pytest

from app.features.assignments.kit import build_starter_kit
from reference.sources import read_sources
from reference.spec import load_spec
from tests.support.assignments import override_spec
from tests.support.browsing import PHONE, assert_fits_the_screen, sign_in
from tests.support.course import PAGE, SPEC, make_correct_result, make_wrong_result, sqlite_only
from tests.support.terminal import ClientMachine, wait_for_exit

ISOLATED_PYTHON = [sys.executable, "-I", "-S"]  # sees no installed package

pytestmark = [sqlite_only, pytest.mark.usefixtures("backend")]


@pytest.fixture
def kit(address, tmp_path):
    with httpx2.Client(base_url=address, trust_env=False) as client:
        link = re.search(r'href="([^"]+)">starter kit', client.get(PAGE).text)[1]
        zipfile.ZipFile(io.BytesIO(client.get(link).content)).extractall(tmp_path / "my work")
    return ClientMachine(
        tmp_path, tmp_path / "my work" / SPEC.slug, ("make", f"PYTHON={' '.join(ISOLATED_PYTHON)}")
    )


def test_makefile_checks_and_submits(kit, course, student):
    assert "make login" in kit.run("check").stderr
    assert kit.run("login", stdin_text=student.token).returncode == 0

    failed = kit.run_and_judge(course, make_wrong_result("Element 3\x1b[2J\u202e differs."), "check")
    assert failed.returncode != 0 and "Element 3\ufffd differs." in failed.stdout

    (kit.working_directory / SPEC.files.kernel_folder / SPEC.files.kernel).write_bytes(
        edited := b"// caf\xe9\r\n--\r\n"
    )
    assert kit.run_and_judge(course, make_correct_result(7), "check").returncode == 0
    assert course.get_ranking() == []

    submitted = kit.run_and_judge(course, make_correct_result(7), "submit", "ARGS=--json")
    assert submitted.returncode == 0 and course.get_ranking() == [(1, student.user.alias, 7)]
    file_url = f"/submissions/{json.loads(submitted.stdout)['id']}/files/{SPEC.files.kernel}"
    assert student.sign_in().browser.get(file_url).content == edited
    assert "Rank 1 of 1" in kit.run("status").stdout
    assert "(you)" in kit.run("leaderboard").stdout


def test_first_run_on_a_terminal_asks_for_the_token_without_showing_it(kit, student):
    master_fd, slave_fd = pty.openpty()
    process = kit.start("submit", "ARGS=--no-wait", stdin=slave_fd, stderr=slave_fd, start_new_session=True)
    output = b""
    while b"not shown" not in output:
        output += os.read(master_fd, 4096)
    os.write(master_fd, f"{student.token}\n".encode())
    assert wait_for_exit(process, None).returncode == 0
    while b"Sent" not in output:
        output += os.read(master_fd, 4096)
    os.close(master_fd), os.close(slave_fd)
    assert student.token.encode() not in output


def test_starter_compiles_with_the_kits_headers_and_the_client_parses_as_python_3_9(kit):
    assert read_sources(SPEC, kit.working_directory) == read_sources(SPEC, SPEC.folder / "starter")
    sources = f"{SPEC.files.kernel_folder}/{SPEC.files.host}", "-xc", "helper_lib/helpers.c"
    subprocess.run(
        ["c++", "-fsyntax-only", "@compile_flags.txt", *sources], cwd=kit.working_directory, check=True
    )
    with zipfile.ZipFile(kit.working_directory / "kernelrank.pyz") as client:
        for name in client.namelist():
            ast.parse(client.read(name), name, feature_version=(3, 9))


def test_kit_is_built_from_any_assignment_directory_and_contains_no_secrets(tmp_path):
    directory = shutil.copytree(SPEC.folder, tmp_path / "other")
    shutil.rmtree(directory / "include")
    for name in f"{SPEC.files.kernel}~", ".solution.swp":
        (directory / "starter" / name).write_text("the answer")
    spec = override_spec(load_spec(directory), files={"kernel_folder": "src"})
    names = zipfile.ZipFile(io.BytesIO(build_starter_kit(spec, "https://grader.example.edu"))).namelist()
    assert {name.removeprefix("other/") for name in names if "/helper_lib/" not in name} == {
        *("Makefile", "README.md", "compile_flags.txt", "kernelrank.pyz"),
        *(f"src/{name}" for name in SPEC.files.names),
    }


def test_upload_form_can_check_only(browser, address, course, student):
    page = browser.new_page(viewport=PHONE)
    sign_in(page, address + student.link)
    page.goto(address + PAGE)
    assert_fits_the_screen(page)
    page.locator("input[type=file]").set_input_files(sorted((SPEC.folder / "starter").iterdir()))
    page.get_by_role("button", name="Check only").click()
    page.wait_for_url(re.compile(r"/submissions/\d+"))
    course.grade_queued(make_correct_result(5))
    assert student.report(page.url.rpartition("/")[2])["check"] and course.get_ranking() == []
