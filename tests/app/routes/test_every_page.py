"""Every page, in Chromium: accessible in light and dark, no wider than a phone, with user text escaped."""

import re

from fastapi.routing import iter_route_contexts

from app.main import PAGES
from app.models.accounts import Role
from app.models.jobs import Job
from tests.app.features.test_similarity_matching import OBFUSCATED_KERNELS, TILED, build_sources
from tests.app.routes.test_similarity import submit_and_grade
from tests.support.browsing import (
    PHONE,
    assert_accessible,
    assert_fits_the_screen,
    collect_browser_errors,
    open_signed_in_page,
)
from tests.support.course import PAGE, SPEC, make_correct_result, make_wrong_result, sqlite_only

MARKUP = "<img src=x id=injected>"
NOT_PAGES = re.compile(r"\.(csv|zip)$|/(starter|files)/|^/oidc/|/events$|^/$")


pytestmark = sqlite_only


def assert_page_is_valid(page):
    assert_fits_the_screen(page)
    assert page.locator("#injected").count() == 0, page.url
    assert_accessible(page)


def test_every_page(course, staff, address, browser):
    staff.sign_in().post_form("/course/terms", name="Second term", ending="First term").raise_for_status()
    staff, student, other, invited = (
        course.add_user(Role.STAFF),
        course.add_user(),
        course.add_user(),
        course.add_user(),
    )
    staff.api.patch(f"/api/v1/people/{student.user.id}", json={"name": MARKUP}).raise_for_status()
    staff.configure(deadline="2099-01-01")
    failed = course.submit_and_grade(student, make_wrong_result(MARKUP, output=MARKUP, diagnostics=[MARKUP]))
    first = submit_and_grade(course, student, TILED, make_correct_result(90))
    second = submit_and_grade(course, other, build_sources(OBFUSCATED_KERNELS["renamed"]))
    staff.post_action("adjustments", student=student.user.email, points=1, reason=MARKUP).raise_for_status()
    waiting = student.submit()
    with course.site.open_session() as db, db.begin():
        job_fields = {"kind": "cancel runs", "title": "Stuck", "arguments": "{}", "fault": MARKUP}
        db.add(job := Job(**job_fields, total=9, done=3, changed=0))
    person_path = f"/people/{student.user.id}"
    paths_by_role = {
        None: ["/sign-in", invited.link, "/archive", "/api/v1/docs", "/nowhere"],
        "student": [
            *(PAGE + part for part in ("", "/leaderboard", "/submissions", "/grade")),
            *(f"/submissions/{submission_id}" for submission_id in (failed, first, waiting)),
            f"/submissions/{failed}/source/{SPEC.files.kernel}",
            f"/diff?old={failed}&new={first}",
            "/account",
        ],
        "staff": [
            *(f"{PAGE}/{part}" for part in ("dashboard", "grades", "regrade", "finalise", "settings")),
            *(f"{PAGE}/similarity", f"{PAGE}/similarity/{first}/{second}", f"{PAGE}/submissions"),
            *(person_path, f"{person_path}/grades", f"{person_path}/merge?duplicate_id={other.user.id}"),
            *("/people", "/people/sso", "/autograders", "/course", "/audit", f"/submissions/{first}"),
            "/archive/1/grades",
            f"/jobs/{job.id}?back=/course",
        ],
    }
    for role_name, paths in paths_by_role.items():
        viewer = {"student": student, "staff": staff}.get(role_name)
        page = (
            open_signed_in_page(viewer, browser, address, viewport=PHONE)
            if viewer
            else browser.new_page(viewport=PHONE)
        )
        console_errors = collect_browser_errors(page)
        for path in paths:
            assert page.goto(address + path).ok or path == "/nowhere", path
            assert_page_is_valid(page)
        assert console_errors == []
        page.close()  # Otherwise it keeps refreshing itself.

    visited = [path.partition("?")[0] for paths in paths_by_role.values() for path in paths]
    routes = [route for router in PAGES for route in iter_route_contexts(router.routes)]
    assert not [
        route.path
        for route in routes
        if "GET" in route.methods
        and not NOT_PAGES.search(route.path)
        and not any(route.path_regex.match(path) for path in visited)
    ]
