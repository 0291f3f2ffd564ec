from playwright.sync_api import expect

from tests.support.assignments import read_solution
from tests.support.browsing import (
    PHONE,
    assert_fits_the_screen,
    collect_browser_errors,
    sign_in,
    upload_sources,
)


def test_from_an_empty_site_to_a_rank_without_javascript(installation, browser):
    staff, student, visitor = (browser.new_page(java_script_enabled=False, viewport=PHONE) for _ in range(3))
    requested, complaints = [], collect_browser_errors(staff, student, visitor)
    for page in (staff, student, visitor):
        page.on("request", lambda request: requested.append(request.url))

    with installation.start_server() as server:
        sign_in(staff, server.staff_link)
        staff.get_by_role("link", name="People").click()
        staff.get_by_label("Email addresses").fill("student1@example.edu")
        staff.get_by_role("button", name="Add and show links").click()
        assert_fits_the_screen(staff)
        sign_in(student, staff.locator(".secret").inner_text())
        assert_fits_the_screen(student)

        upload_sources(student, {"conv2d.cl": read_solution()["conv2d.cl"]})
        expect(student.get_by_role("alert")).to_contain_text("Missing: opencl-functions.cpp")

        upload_sources(student, read_solution() | {"opencl-functions.cpp": b"#error <b>bold</b>"})
        expect(student.locator("h1")).to_have_text("Compile error")
        expect(student.locator(".verdict")).to_contain_text("<b>bold</b>")
        assert_fits_the_screen(student)

        upload_sources(student, read_solution())
        expect(student.locator("h1")).to_have_text("Correct")
        expect(student.locator("dt:text-is('Rank') + dd")).to_have_text("1")
        expect(student.locator(".kernels").first).to_be_visible()
        assert_fits_the_screen(student)
        time = student.locator("dt:text-is('Time') + dd").inner_text()

        visitor.goto(f"{server.address}/assignments/conv2d/leaderboard")
        expect(visitor.locator(".board tbody tr")).to_contain_text([time])
        assert "student1" not in visitor.content()
        assert_fits_the_screen(visitor)

    assert all(url.startswith(server.address) for url in requested)
    assert complaints == []
