"""Forms as browsers send them: twice, stale, or with an empty field."""

from concurrent.futures import ThreadPoolExecutor

from bs4 import BeautifulSoup
from sqlalchemy import select

from app.features.submissions.solutions import queue_solutions
from app.models.forms import FormRequest
from app.models.grades import Adjustment, Extension
from app.models.submissions import Submission
from tests.support.course import API, FILES, PAGE, SPEC, build_upload, make_correct_result
from tests.support.forms import Form

SETTINGS = f"{PAGE}/settings"


def click_in_parallel(post):
    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(lambda _: post(), range(4)))


def test_a_double_click_makes_one_adjustment(course, staff, student):
    path = f"/people/{student.user.id}/grades"
    form = Form(staff.sign_in(), path, "Adjust")
    assert {
        response.status_code for response in click_in_parallel(lambda: form.post(points=2, reason="Why"))
    } == {200}
    assert course.count_rows(Adjustment) == 1
    form.post(points=3, reason="Why").raise_for_status()
    Form(staff, path, "Adjust").post(points=2, reason="Why").raise_for_status()
    assert course.get_grade(student).total == 7


def test_a_refused_form_can_be_sent_again(course, staff, student):
    form = Form(staff.sign_in(), f"/people/{student.user.id}/grades", "Set extension")
    staff.configure(deadline="2099-06-01")
    assert form.post(until="2099-01-02", reason="Ill").status_code == 422
    staff.configure(deadline="2099-01-01")
    assert form.post(until="2099-01-02", reason="Ill").status_code == 200


def test_every_click_downloads_the_same_working_links_which_are_stored_encrypted(course, staff, student):
    form = Form(staff.sign_in(), "/people", "Export links as CSV")
    (content,) = {response.text for response in click_in_parallel(lambda: form.post(replace="true"))}
    link = next(cell for cell in content.replace("\r\n", ",").split(",") if "/sign-in/" in cell)
    assert course.public.post(link, follow_redirects=False).status_code == 303
    with course.site.open_session() as db:
        (stored,) = db.scalars(select(FormRequest.encrypted_response))
    assert stored.startswith(b"gAAAA")  # a Fernet token


def test_a_double_click_on_a_sign_in_link_signs_in(course, student):
    page = BeautifulSoup(student.browser.get(student.link).text, "html.parser")
    form = Form(student, student.link, page.select_one("main form button").string)
    first = form.post(follow_redirects=False)
    student.browser.cookies.clear()  # the browser abandons the first response
    assert form.post(follow_redirects=False).headers["set-cookie"] == first.headers["set-cookie"]
    assert student.browser.get("/account").status_code == 200


def test_a_double_click_uploads_once_but_edited_files_are_a_new_upload(course, student):
    form = Form(student.sign_in(), PAGE, "Submit")
    assert len({response.url for response in click_in_parallel(lambda: form.post(build_upload(FILES)))}) == 1
    form.post(build_upload(FILES | {SPEC.files.kernel: b"// edited"})).raise_for_status()
    assert course.count_rows(Submission) == 2


def test_two_open_settings_pages_keep_both_changes(staff):
    first, second = Form(staff.sign_in(), SETTINGS, "Save settings"), Form(staff, SETTINGS, "Save settings")
    first.post(deadline="2099-03-14").raise_for_status()
    second.post(quota=5).raise_for_status()
    settings = staff.api.get(API).json()
    assert (settings["deadline"][:10], settings["quota"]) == ("2099-03-14", 5)


def test_two_changes_of_one_setting_conflict_and_keep_what_was_typed(staff):
    form = Form(staff.sign_in(), SETTINGS, "Save settings")
    staff.configure(deadline="2099-03-14", quota=5)
    refused = form.post(deadline="2099-04-01")
    assert (refused.status_code, "Someone else changed deadline" in refused.text) == (409, True)
    assert staff.api.get(API).json()["deadline"][:10] == "2099-03-14"
    Form(staff, SETTINGS, "Save settings", refused.text).post().raise_for_status()
    settings = staff.api.get(API).json()
    assert (settings["deadline"][:10], settings["quota"]) == ("2099-04-01", 5)


def test_stale_course_and_tier_confirmation_forms_are_refused(staff):
    course_form = Form(staff.sign_in(), "/course", "Save")
    tiers_form = Form(staff, f"{PAGE}/finalise", "Confirm these tiers")
    staff.post_action("/course", time_zone="Asia/Tokyo").raise_for_status()
    staff.configure(tiers=[{"under_ms": 1, "points": 9}])
    assert (course_form.post(name="Winter").status_code, tiers_form.post().status_code) == (409, 409)
    assert Form(staff, "/course", "Save").post(name="Winter").status_code == 200
    assert staff.api.get("/api/v1/course").json() == {"name": "Winter", "time_zone": "Asia/Tokyo"}


def test_set_tiers_saves_a_typed_deadline(course, site, staff):
    with site.open_session() as db, db.begin():
        queue_solutions(db, SPEC)
    course.grade_queued(make_correct_result(4))
    form = Form(staff.sign_in(), SETTINGS, "Set tiers")
    refused = form.post(deadline="2099-03-14", multiples=["2", "3"])
    assert (refused.status_code, 'value="2099-03-14"' in refused.text) == (422, True)
    form.post(deadline="2099-03-14", multiples=["3", "2"]).raise_for_status()
    settings = staff.api.get(API).json()
    assert (settings["deadline"][:10], [tier["under_ms"] for tier in settings["tiers"]]) == (
        "2099-03-14",
        [12, 8],
    )


def test_only_the_remove_button_deletes_an_extension(course, staff, student):
    staff.sign_in().configure(deadline="2099-01-01")
    path = f"/people/{student.user.id}/grades"
    Form(staff, path, "Set extension").post(until="2099-01-05", reason="Ill").raise_for_status()
    assert Form(staff, path, "Set extension").post(reason="Ill").status_code == 422
    assert course.count_rows(Extension) == 1
    Form(staff, path, "Remove extension").post(reason="Recovered").raise_for_status()
    assert course.count_rows(Extension) == 0
