from playwright.sync_api import expect

from tests.app.features.test_similarity_matching import OBFUSCATED_KERNELS, TILED, build_sources
from tests.app.routes.test_similarity import submit_and_grade
from tests.support.browsing import PHONE, assert_fits_the_screen, open_signed_in_page
from tests.support.course import PAGE, sqlite_only


@sqlite_only
def test_from_the_report_to_a_passage(course, student, staff, address, browser):
    submit_and_grade(course, student, TILED)
    copy = submit_and_grade(course, course.add_user(), build_sources(OBFUSCATED_KERNELS["renamed"]))
    page = open_signed_in_page(staff, browser, address, viewport=PHONE)

    page.goto(f"{address}{PAGE}/similarity")
    page.get_by_role("link", name="Compare").click()
    assert_fits_the_screen(page)
    page.locator("#first1-1").focus()
    page.keyboard.press("Enter")
    expect(page.locator(":target")).to_contain_text("my_item_2")
    expect(page.locator(":target")).to_be_in_viewport()
    page.get_by_role("link", name=f"#{copy}").first.click()
    expect(page).to_have_url(f"{address}/submissions/{copy}")
