import numpy as np
from playwright.sync_api import expect

from app.features.queue import runs as queue
from app.features.submissions.solutions import SolutionLine
from app.models.grading import Run
from app.routes.submissions.advice import HOST_WORK_HINT, choose_advice
from app.routes.submissions.time_bars import MAX_PARTS, build_time_bars
from reference.error_map import build_error_map
from reference.result import DeviceWork, LayerTime, Outcome
from reference.stages import Progress, Stage
from tests.support.browsing import PHONE, assert_accessible, assert_fits_the_screen, open_signed_in_page
from tests.support.course import DEVICE, SPEC, make_correct_result, make_wrong_result, sqlite_only


def build_timed_result(times, host_ms=0):
    """Build a result with one layer that runs at a tenth of the peak."""
    total = sum(times.values())
    sizes = {"launches": 1, "global_size": [64], "local_size": [], "gflops": 10}
    kernels = [DeviceWork(name=name, time_ms=ms, share=ms / total, **sizes) for name, ms in times.items()]
    layer = LayerTime(
        name="Layer 1",
        shape="8x8",
        kernel_ms=total,
        host_ms=host_ms,
        gflops=10,
        host_assisted=False,
        kernels=kernels,
    )
    return make_correct_result(total + host_ms, layers=[layer], peak_gflops=100, host_ms=host_ms)


def build_last_row_failure():
    expected = np.ones((2, 5, 6))
    actual = expected.copy()
    actual[:, -1] = 2
    error_map = build_error_map(actual, expected, 1, SPEC.tolerance)
    tests = [
        Outcome(name=name, passed=False, shape="", message="Differs.", error_map=error_map) for name in "ab"
    ]
    return make_wrong_result().model_copy(update={"tests": tests})


def test_bars_are_consecutive_and_share_the_scale_of_the_references():
    lines = [SolutionLine(name="near", time_ms=20), SolutionLine(name="far", time_ms=500)]
    bars = {
        bar.part.name: bar for bar in build_time_bars(build_timed_result({"a": 2, "b": 6}, host_ms=2), lines)
    }
    per_ms = bars["near"].width / 20
    spans = [
        (round(bar.x / per_ms), round(bar.width / per_ms, 1)) for bar in bars.values() if not bar.is_clipped
    ]
    assert spans == [(0, 2), (2, 6), (8, 2), (0, 10), (0, 20), (0, 0.8)]
    assert (bars["far"].is_clipped, bars["far"].width, bars["far"].ratio) == (True, 100, 50)


def test_many_kernels_make_few_bars_with_the_same_sum():
    bars = build_time_bars(build_timed_result({f"k{index}": index for index in range(1, 41)}), [])
    times = [bar.part.time_ms for bar in bars if bar.part.kind == "kernel"]
    assert (len(times), times[0], sum(times)) == (MAX_PARTS, 40, 820)


def test_advice_for_a_correct_submission_names_its_largest_cost():
    assert choose_advice(build_timed_result({"a": 2, "b": 6}, host_ms=5)).slowest[1].name == "b"
    assert choose_advice(build_timed_result({"a": 2, "b": 6}, host_ms=7)).hint == HOST_WORK_HINT


@sqlite_only
def test_goals_use_only_the_public_leaderboard(course, staff, student):
    staff.configure(tiers=[{"under_ms": 6, "points": 90}], bonus=[{"through_rank": 1, "points": 5}])
    rival = course.add_user()
    course.submit_and_grade(rival, make_correct_result(4))
    submission_id = course.submit_and_grade(student, make_correct_result(8))
    staff.set_deadline(student.get_submitted_at(submission_id))
    course.submit_and_grade(rival, make_correct_result(1))
    report = student.report(submission_id)
    assert report["next_tier"] == {
        "points": 90,
        "time_ms": 6,
        "gap_ms": 2,
        "gap_share": 0.25,
        "through_rank": None,
    }
    assert report["next_band"] == {
        "points": 5,
        "time_ms": 4,
        "gap_ms": 4,
        "gap_share": 0.5,
        "through_rank": 1,
    }
    assert "on the frozen board" in student.sign_in().browser.get(f"/submissions/{submission_id}").text
    late = student.report(course.submit_and_grade(student, make_correct_result(7)))
    assert (late["next_tier"]["gap_ms"], late["next_band"]) == (1, None)


@sqlite_only
def test_the_next_band_ignores_the_students_own_entry(course, staff, student):
    staff.configure(bonus=[{"through_rank": 1, "points": 5}])
    course.submit_and_grade(student, make_correct_result(1))
    course.submit_and_grade(course.add_user(), make_correct_result(4))
    assert (
        student.report(course.submit_and_grade(student, make_correct_result(8)))["next_band"]["time_ms"] == 4
    )


@sqlite_only
def test_the_event_stream_requires_access_to_the_page(course, student):
    path = f"/submissions/{course.submit_and_grade(student, make_wrong_result())}/events"
    assert student.sign_in().browser.get(path).text == "data: 0\n\n"
    assert course.add_user().sign_in().browser.get(path).status_code == 404
    assert [client.get(path).status_code for client in (course.public, student.api)] == [401, 401]


@sqlite_only
def test_a_result_stored_before_maps_and_peaks_still_opens(course, site, student):
    submission_id = course.submit_and_grade(student, build_timed_result({"a": 2}))
    with site.open_session() as db, db.begin():
        run = db.get_one(Run, 1)
        run.result = build_timed_result({"a": 2}).model_dump(
            mode="json", exclude={"peak_gflops": True, "tests": {"__all__": {"error_map"}}}
        )
    page = student.sign_in().browser.get(f"/submissions/{submission_id}").text
    assert "This submission" in page
    assert "peak" not in page


@sqlite_only
def test_the_page_updates_without_reloading(course, site, student, browser, address):
    def call_in_transaction(action, *arguments):
        with site.open_session() as db, db.begin():
            return action(db, *arguments)

    def set_hidden(hidden):
        page.evaluate(
            """value => {
                Object.defineProperty(document, "hidden", { value, configurable: true });
                document.dispatchEvent(new Event("visibilitychange"));
            }""",
            hidden,
        )

    def assert_fits_and_is_accessible():
        assert_fits_the_screen(page)
        assert_accessible(page)

    fast_id = course.submit_and_grade(student, build_timed_result({"unroll": 2, "multiply_" * 8: 6}))
    submission_id = student.submit()
    page = open_signed_in_page(student, browser, address, viewport=PHONE)
    loads, errors = [], []
    page.on("load", lambda _: loads.append(page.url))
    page.on("pageerror", errors.append)
    page.route("**/events", lambda route: route.fulfill(status=502), times=1)
    with page.expect_response(lambda response: response.url.endswith("/events") and response.ok):
        page.goto(f"{address}/submissions/{submission_id}")
    expect(page.get_by_role("status")).to_have_text("Queued: Position 1 in the queue")

    run = call_in_transaction(queue.claim_run, "elsewhere", "slot", {SPEC.slug: DEVICE}, 600)
    call_in_transaction(
        queue.renew_lease, run.id, Progress(Stage.TESTING, test_index=2, test_count=5, failed_count=1), 600
    )
    expect(page.locator("[aria-current=step]")).to_contain_text("Test 3 of 5, 1 failed so far")
    expect(page.locator(".ticks .run")).to_have_count(2)
    expect(page.get_by_role("status")).to_have_text("Grading: Tests")
    assert_fits_and_is_accessible()

    with page.expect_event("requestfailed", lambda request: request.url.endswith("/events")):
        set_hidden(True)
    call_in_transaction(queue.finish_run, run.id, build_last_row_failure())
    set_hidden(False)
    expect(page.get_by_role("status")).to_have_text("Wrong answer")
    expect(page.locator(".verdict h2")).to_have_text("Fix this first: a")
    expect(page.get_by_role("img", name="wrong only in the last row")).to_have_count(2)
    assert (len(loads), errors) == (1, [])
    assert_fits_and_is_accessible()

    page.goto(f"{address}/submissions/{fast_id}")
    expect(page.locator(".race .peak .num")).to_contain_text("10.00\N{MULTIPLICATION SIGN} faster")
    assert_fits_and_is_accessible()


@sqlite_only
def test_passing_and_failing_results_count_the_same_tests(course, student):
    def render_result(result):
        return student.browser.get(f"/submissions/{course.submit_and_grade(student, result)}").text

    student.sign_in()
    tests = [Outcome(name=name, passed=True, shape="", message="") for name in ("a", "b", "Inference")]
    assert "0 of 2" in render_result(build_last_row_failure())
    passing = render_result(make_correct_result(5).model_copy(update={"tests": tests, "accuracy": 0.9}))
    assert "2 of 2" in passing
    assert "2 passed, and Inference" in passing


@sqlite_only
def test_work_within_an_extension_is_not_called_late(course, staff, student):
    staff.configure(deadline="2020-01-01")
    submission_id = course.submit_and_grade(student.sign_in(), make_correct_result(5))
    for until, is_covered in (("2020-01-02", False), ("2099-01-01", True)):
        response = staff.post_action(
            "extensions", student=f"#{student.user.id}", until=until, reason="Illness"
        )
        assert response.status_code == 200
        page = student.browser.get(f"/submissions/{submission_id}").text
        assert student.report(submission_id)["within_extension"] is is_covered
        assert ("Within the extension." in page, "Late." in page) == (is_covered, not is_covered)
