from playwright.sync_api import expect

from tests.support.browsing import open_signed_in_page
from tests.support.course import sqlite_only


@sqlite_only
def test_staff_see_the_setup_steps_until_a_deadline_is_set(staff, student, browser, address):
    assert "Set up the course" not in student.sign_in().browser.get("/", follow_redirects=True).text
    page = open_signed_in_page(staff, browser, address)
    page.goto(address)
    page.get_by_role("link", name="Set the deadline").click()
    saved = page.get_by_text("Saved.", exact=True)
    expect(saved).to_be_hidden()
    page.locator("[name=deadline]").fill("soon")
    page.get_by_role("button", name="Save settings").click()
    expect(page.get_by_role("alert")).to_contain_text("soon")
    expect(saved).to_be_hidden()
    page.locator("[name=deadline]").fill("2099-01-01")
    page.get_by_role("button", name="Save settings").click()
    expect(saved).to_be_visible()
    page.goto(address)
    expect(page.get_by_text("1 Jan 2099")).to_be_visible()
    expect(page.get_by_text("Set up the course")).to_have_count(0)
