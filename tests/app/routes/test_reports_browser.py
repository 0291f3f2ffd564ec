from playwright.sync_api import expect

from tests.app.operations.test_reports import ReportData, build_failed_result
from tests.support.browsing import PHONE, assert_fits_the_screen, collect_browser_errors, open_signed_in_page
from tests.support.course import PAGE, make_correct_result, sqlite_only


@sqlite_only
def test_staff_open_the_dashboard_adjust_a_grade_and_export_to_canvas(course, staff, address, browser):
    report_data = ReportData(course, staff)
    report_data.add_submission(report_data.add_student("Student 1", canvas_id="71"), make_correct_result(100))
    report_data.add_submission(report_data.add_student("Student 2", canvas_id="72"), build_failed_result("a"))
    page = open_signed_in_page(staff, browser, address, java_script_enabled=False, viewport=PHONE)
    browser_errors = collect_browser_errors(page)

    page.goto(f"{address}{PAGE}/dashboard")
    expect(page.get_by_role("img", name="Students by total").locator("rect")).to_have_count(2)
    assert_fits_the_screen(page)

    page.get_by_role("link", name="Student 2").click()
    page.get_by_text("Adjust points").click()
    page.get_by_label("Points to add").fill("12.5")
    page.locator("details[open] [name=reason]").fill("Partial credit")
    page.get_by_role("button", name="Adjust").click()
    expect(page.locator(".grade-explanation")).to_contain_text("Partial credit")
    expect(page.locator(".grade-explanation tfoot .num")).to_have_text("12.5")
    assert_fits_the_screen(page)

    page.get_by_role("link", name="Gradebook").click()
    assert_fits_the_screen(page)
    page.get_by_label("Column title in Canvas").fill("Lab (1234)")
    with page.expect_download() as download_info:
        page.get_by_role("button", name="Download for Canvas").click()
    rows = [line.split(",") for line in download_info.value.path().read_text("utf-8-sig").splitlines()]
    assert [(row[1], row[-1]) for row in rows] == [("ID", "Lab (1234)"), ("71", "95"), ("72", "12.5")]
    assert browser_errors == []
