"""An instructor takes an assignment from opening to the gradebook, in Chromium and on the real judge."""

import csv
import io
from datetime import UTC, datetime
from pathlib import Path

from playwright.sync_api import expect

from tests.support.assignments import read_solution
from tests.support.browsing import sign_in
from tests.support.installation import API, submit, wait_for_report, wait_until


def test_from_opening_to_the_gradebook(installation, browser):
    page = browser.new_page(java_script_enabled=False, viewport={"width": 1200, "height": 900})
    roster = "Name,Student ID,Email\n" + "".join(
        f"Student {n},A{n:04},student{n}@example.edu\n" for n in range(350)
    )
    token = installation.add_user("student1@example.edu")["token"]

    def follow_link(name):
        page.get_by_role("link", name=name, exact=True).first.click()

    def click_button(name):
        page.get_by_role("button", name=name, exact=True).click()
        page.wait_for_load_state()  # counting what is on a page does not wait for it

    with installation.start_server() as server:
        sign_in(page, server.staff_link)
        follow_link("Course")
        page.get_by_label("Time zone").select_option("America/Los_Angeles")
        click_button("Save")
        follow_link("People")
        page.locator("input[type=file]").set_input_files(
            {"name": "r.csv", "mimeType": "text/csv", "buffer": roster.encode()}
        )
        click_button("Preview")
        click_button("Import")

        follow_link("Settings")
        page.get_by_label("Deadline").fill("2030-03-10 02:30")
        click_button("Save settings")
        expect(page.get_by_role("alert")).to_contain_text("the clocks skip it")
        page.get_by_label("Deadline").fill("2030-03-14")
        click_button("Save settings")
        expect(page.locator("main")).to_contain_text("14 Mar 2030, 23:59:59 America/Los_Angeles (UTC-07:00)")

        student = server.client(token)
        assert wait_for_report(student, submit(student, read_solution()))["result"]["verdict"] == "correct"
        follow_link("Regrade")
        click_button("Regrade all")
        click_button("Apply")
        wait_until(lambda: student.get(API).json()["solutions"])

        follow_link("Settings")
        page.get_by_label("Deadline").fill(datetime.now(UTC).isoformat())
        click_button("Save settings")
        page.get_by_label("Multiple for 85 points").fill("100000")
        page.get_by_label("Multiple for 90 points").fill("0.002")
        click_button("Set tiers")

        follow_link("Grades")
        follow_link("Student 2")
        page.get_by_text("Adjust points").click()
        page.get_by_label("Points to add").fill("12.5")
        page.get_by_label("Reason, which the student sees").fill("Graded <b>on paper</b>")
        click_button("Adjust")
        expect(page.locator("main")).to_contain_text("Graded <b>on paper</b>")

        follow_link("Finalise")
        click_button("Confirm these tiers")
        if page.get_by_role("checkbox").count():  # a busy test machine may have disturbed the clock
            page.get_by_role("checkbox").check()
            click_button("Apply decision")
        click_button("Re-time and finalise")
        expect(page.locator("main")).to_contain_text("The final grades are version 1")
        follow_link("Leaderboard")
        expect(page.locator(".notice")).to_contain_text("Final")
        follow_link("Dashboard")
        follow_link("Audit log")
        expect(page.locator("main")).to_contain_text("Version 1, of 350 students.")

        follow_link("Grades")
        with page.expect_download() as download:
            page.locator("a[href*='grades.csv']").first.click()
        rows = list(csv.DictReader(io.StringIO(Path(download.value.path()).read_text("utf-8-sig"))))
    totals = {row["Name"]: float(row["Total"]) for row in rows}
    assert (len(totals), totals["Student 1"], totals["Student 2"], totals["Student 3"]) == (350, 90, 12.5, 0)
