import csv

from playwright.sync_api import expect

from tests.support.browsing import PHONE, assert_fits_the_screen, sign_in
from tests.support.identity_provider import CLIENT_ID, CLIENT_SECRET, run_provider
from tests.support.rosters import CANVAS_ROSTER

PASSWORD = "tiles and warps"


def click_button(page, name):
    page.get_by_role("button", name=name, exact=True).click()
    assert_fits_the_screen(page)


def follow_link(page, name):
    page.get_by_role("link", name=name, exact=True).first.click()
    assert_fits_the_screen(page)


def test_from_a_roster_to_signed_in_students(installation, browser):
    staff, first, second = (browser.new_page(java_script_enabled=False, viewport=PHONE) for _ in range(3))
    roster = (CANVAS_ROSTER + '"Three, Student",7003,1.2E+08,stu3,Section A,,\n').encode("cp1252")

    with installation.start_server() as server, run_provider() as provider:
        sign_in(staff, server.staff_link)
        follow_link(staff, "People")
        staff.locator("[type=file]").set_input_files(
            {"name": "a.csv", "mimeType": "text/csv", "buffer": roster}
        )
        click_button(staff, "Preview")
        expect(staff.locator("tbody tr").first).to_contain_text("A spreadsheet rounded the student ID")
        click_button(staff, "Import the other rows")
        follow_link(staff, "back to People")
        staff.locator("[type=file]").set_input_files(
            {"name": "b.csv", "mimeType": "text/csv", "buffer": b'Name,Login\n"Two, Student B.",stu2'}
        )
        click_button(staff, "Preview")
        staff.get_by_label("Row 2 is the same person as Two, Student").check()
        click_button(staff, "Import")
        follow_link(staff, "back to People")
        with staff.expect_download() as download:
            click_button(staff, "Export links as CSV")
        links = list(csv.DictReader(download.value.path().read_text("utf-8-sig").splitlines()))
        assert [row["Name"] for row in links] == ["One, Étudiant", "Two, Student B."]

        first.goto(links[0]["Link"])
        first.get_by_label("Choose a password").fill(PASSWORD)
        click_button(first, "Sign in")
        follow_link(first, "Account")
        for alias, outcome in (("Etudiant 99", "cannot contain"), ("Warp Speed", "is saved")):
            first.get_by_label("New alias").fill(alias)
            click_button(first, "Change alias")
            expect(first.locator(".notice")).to_contain_text(outcome)
        click_button(first, "Sign out")
        follow_link(first, "Sign in")
        first.get_by_label("Email, login or student ID").fill("stu1")
        first.get_by_label("Password").fill(PASSWORD)
        click_button(first, "Sign in")
        follow_link(first, "Account")
        expect(first.locator("main")).to_contain_text("Warp Speed")

        follow_link(staff, "single sign-on")
        staff.get_by_label("Issuer").fill(provider.issuer)
        staff.get_by_label("Client ID").fill(CLIENT_ID)
        staff.get_by_label("Client secret").fill(CLIENT_SECRET)
        staff.get_by_label("Domain of logins").fill("example.edu")
        click_button(staff, "Check and save")
        expect(staff.locator(".lead .badge")).to_have_text("On")
        provider.claims = {"email": "stu2@example.edu"}
        second.goto(f"{server.address}/sign-in")
        second.get_by_role("link", name="Sign in with").click()
        follow_link(second, "Account")
        expect(second.locator(".lead")).to_contain_text("Two, Student")

        follow_link(staff, "People")
        staff.get_by_label("Email addresses").fill("student1@example.edu")
        click_button(staff, "Add and show links")
        follow_link(staff, "People")
        follow_link(staff, "One, Étudiant")
        staff.get_by_label("Duplicate").select_option(label="student1@example.edu")
        click_button(staff, "Compare")
        click_button(staff, "Merge")
        expect(staff.get_by_label("Email")).to_have_value("student1@example.edu")
        click_button(staff, "Reset alias")
        expect(staff.locator("main")).not_to_contain_text("Warp Speed")
        click_button(staff, "Drop")
        assert first.reload().status == 401
        click_button(staff, "Restore")
        assert first.reload().status == 200
        click_button(staff, "Reset access")
        assert first.reload().status == 401

    assert not any(secret in server.log for secret in (PASSWORD, CLIENT_SECRET, links[0]["Link"]))
