"""A student's history, and the diff between two submissions."""

import random

from bs4 import BeautifulSoup
from playwright.sync_api import expect

from app.features.source import differences
from app.features.source.differences import MAX_SHOWN_CHARACTERS, MAX_SHOWN_LINES, compare_lines
from app.routes.submissions.history import build_tier_levels
from reference.result import Result, Verdict
from reference.spec import Tier
from tests.support.browsing import PHONE, assert_accessible, assert_fits_the_screen, open_signed_in_page
from tests.support.course import (
    DEVICE,
    FILES,
    PAGE,
    SPEC,
    make_correct_result,
    make_wrong_result,
    sqlite_only,
)

HOST, KERNEL = SPEC.files.names
HISTORY_PATH = f"{PAGE}/submissions"


def test_applying_a_diff_to_the_old_lines_gives_the_new():
    generator = random.Random(1)
    for _ in range(500):
        old = generator.choices("abcde", k=generator.randrange(40))
        new = [
            line
            for old_line in ["a", *old]
            for line in generator.choice([[old_line]] * 12 + [[], [old_line, "b"], ["f"]])
        ]
        diff = compare_lines("file", old, new)
        lines = [line for hunk in diff.hunks for line in hunk]
        removed = {line.old_line for line in lines if line.change == "removed"}
        patched = [text for line_number, text in enumerate(old, 1) if line_number not in removed]
        for line in lines:
            if line.change == "added":
                patched.insert(line.new_line - 1, line.text)
        assert patched == new
        assert (diff.removed, diff.added) == (len(removed), len(new) - len(old) + len(removed))


def test_a_huge_diff_reports_that_it_is_truncated(monkeypatch):
    old = [str(index) for index in range(MAX_SHOWN_LINES)]
    new = [line if index % 2 else "changed" for index, line in enumerate(old)]
    diff = compare_lines("file", old, new)
    assert (diff.aligned, diff.complete, diff.added) == (True, False, MAX_SHOWN_LINES // 2)
    assert sum(map(len, diff.hunks)) == MAX_SHOWN_LINES
    monkeypatch.setattr(differences, "MAX_ALIGNED_LINES", 100)
    assert not compare_lines("file", old, new).aligned
    one_edit = compare_lines("file", old, [*old[:500], "changed", *old[501:]])
    assert (one_edit.aligned, one_edit.complete, one_edit.added, one_edit.removed) == (True, True, 1, 1)


@sqlite_only
def test_very_long_lines_are_left_out_of_a_diff(course, student):
    old, new = (
        student.submit(FILES | {KERNEL: character * MAX_SHOWN_CHARACTERS + b"x"})
        for character in (b"&", b"<")
    )
    page = student.sign_in().browser.get(f"/diff?old={old}&new={new}").text
    assert len(page) < MAX_SHOWN_CHARACTERS
    assert (page.count("too long to show"), page.count("No changes")) == (1, 1)


def test_a_diff_ignores_line_endings_and_requires_access_to_both_submissions(course, student, staff):
    old = course.submit_and_grade(student, make_correct_result(9), {HOST: b"a\nb\n", KERNEL: b"a\nb\n"})
    new = course.submit_and_grade(
        student, make_wrong_result(), {HOST: b"\xef\xbb\xbfa\r\nb", KERNEL: b"a\rc\r"}
    )
    diff = student.api.get(f"/api/v1/submissions/{new}/diff/{old}").json()
    assert (diff["old"]["time_ms"], diff["new"]["verdict"]) == (9, "wrong_answer")
    hunks = {
        file["name"]: [[tuple(line.values()) for line in hunk] for hunk in file["hunks"]]
        for file in diff["files"]
    }
    assert hunks == {
        HOST: [],
        KERNEL: [[("same", 1, 1, "a"), ("removed", 2, None, "b"), ("added", None, 2, "c")]],
    }
    other_users_id = course.add_user().submit()
    for user, status in (student.sign_in(), 404), (staff.sign_in(), 200):
        for first, second in (old, other_users_id), (other_users_id, old):
            assert user.browser.get(f"/diff?old={first}&new={second}").status_code == status
            assert user.api.get(f"/api/v1/submissions/{second}/diff/{first}").status_code == status


def test_the_best_is_the_fastest_that_can_be_ranked(course, student, staff):
    course.submit_and_grade(course.add_user(), make_correct_result(1))
    results = (
        make_correct_result(12),
        make_correct_result(4),
        make_wrong_result(),
        make_correct_result(2),
        make_correct_result(6),
    )
    _, best, _, disqualified, _ = submission_ids = [
        course.submit_and_grade(student, result) for result in results
    ]
    staff.post_action(f"/submissions/{disqualified}/disqualify", reason="Copied.").raise_for_status()
    path = f"{HISTORY_PATH}?student={student.user.id}"
    for response in student.sign_in().browser.get(HISTORY_PATH), staff.sign_in().browser.get(path):
        page = BeautifulSoup(response.text, "html.parser")
        assert len(page.select(".timeline circle")) == 4
        assert page.select_one('.timeline a[aria-label^="Best"]')["href"] == f"/submissions/{best}"
        assert page.select_one(".timeline a:has(.muted)")["href"] == f"/submissions/{disqualified}"
        assert "3.00" in page.select_one(".figures").text
        assert [int(option["value"]) for option in page.select("[name=old] option")] == submission_ids[::-1]
    assert "All submissions</h1>" in staff.browser.get(HISTORY_PATH).text
    other = course.add_user().sign_in()
    assert other.browser.get(path).status_code == 403
    assert "There are none" in other.browser.get(HISTORY_PATH).text


def test_the_chart_has_the_tiers_around_the_times():
    tiers = [Tier(under_ms=limit, points=100 - limit) for limit in (1, 2, 4, 8, 16)]
    assert [level.time_ms for level in build_tier_levels(tiers, [3, 5])] == [2, 4, 8]
    assert [level.time_ms for level in build_tier_levels(tiers, [50])] == [16]


@sqlite_only
def test_from_history_to_a_diff_and_a_line_on_a_phone(course, student, address, browser):
    code = (
        '#define N 4\n__kernel void f(float x) { // a\u202eb\n  get_global_id("s", %s);' + " x" * 99 + "\n}"
    )
    course.submit_and_grade(student, make_correct_result(8), FILES | {KERNEL: (code % 1).encode()})
    course.submit_and_grade(student, make_correct_result(4), FILES | {KERNEL: (code % 2).encode()})
    log = f"warning: {KERNEL}:2:1: unused\nerror: {KERNEL}:3:3: no such call"
    failure = Result(verdict=Verdict.COMPILE_ERROR, message=log, device=DEVICE)
    course.submit_and_grade(student, failure, FILES | {KERNEL: ("// new\n" + code % 3).encode()})

    page = open_signed_in_page(student, browser, address, viewport=PHONE, java_script_enabled=False)
    page.goto(address + HISTORY_PATH)
    page.get_by_label("From").select_option("1")
    page.get_by_role("button", name="Compare").press("Enter")
    expect(page.locator("del")).to_contain_text('"s", 1')
    expect(page.locator("ins .sign")).to_have_text(["+", "+"])
    diff = page.url
    page.get_by_role("link", name=KERNEL).click()
    page.get_by_role("link", name="line 3").click()
    expect(page.locator(":target + .remark")).to_have_text("Error: no such call")

    scripted_page = browser.new_page(viewport=PHONE, storage_state=page.context.storage_state())
    for url in address + HISTORY_PATH, diff, page.url:
        scripted_page.goto(url)
        assert_fits_the_screen(scripted_page)
        assert_accessible(scripted_page)
