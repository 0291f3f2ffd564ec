"""An assignment's phases, and that every view of a grade agrees after any sequence of actions."""

import csv
import io
import re
from dataclasses import dataclass
from datetime import timedelta

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from sqlalchemy import event

from app.core.database import get_current_time
from app.models.accounts import Role
from app.models.grading import Run
from app.operations.grading.sweeper import sweep_queue
from tests.support.course import (
    API,
    FILES,
    PAGE,
    SPEC,
    build_upload,
    make_correct_result,
    make_wrong_result,
    sqlite_only,
)
from tests.support.relay import update_row

TIERS = [{"under_ms": 100, "points": 80}, {"under_ms": 30, "points": 90}]
BANDS = [{"through_rank": 1, "points": 5}, {"through_rank": 2, "points": 2}]
RETIMING_FACTOR = 2
TOMORROW = timedelta(days=1)


def get_phase(staff):
    return staff.api.get(API).raise_for_status().json()["phase"]


def freeze_assignment(staff):
    staff.set_deadline(get_current_time())
    staff.post_action("tiers/confirm").raise_for_status()


def finalise_assignment(staff):
    freeze_assignment(staff)
    staff.post_action("finalise", retime=False).raise_for_status()


def submit_timed(course, student, time_ms, serial=0):
    """Submit a kernel file that contains `time_ms`, for `finish_retiming` to read."""
    files = FILES | {SPEC.files.kernel: f"{time_ms} {serial}".encode()}
    return course.submit_and_grade(
        student, make_correct_result(time_ms) if time_ms else make_wrong_result(), files
    )


def finish_retiming(course):
    def judge(spec, sources, *_):
        return make_correct_result(RETIMING_FACTOR * float(sources[SPEC.files.kernel].split()[0]))

    for _ in range(2):  # the first sweep may queue submissions that now count
        course.create_runner(judge).grade_queued_runs()
        sweep_queue(course.site)


def read_explanation(student):
    return " ".join(line["text"] for line in student.api.get(f"{API}/grade").json()["lines"])


@dataclass
class ModelSubmission:
    id: int
    student: int
    graded_ms: float | None
    time_ms: float | None
    is_late: bool
    is_disqualified: bool = False


class Model:
    """The rules of docs/course.md for a few students, without the product's code."""

    def __init__(self, student_count):
        self.phase, self.submissions, self.adjustments = "open", [], [0] * student_count
        self.final_grades, self.was_finalised = None, False

    def find_best(self, student, is_late):
        submissions = [
            submission
            for submission in self.submissions
            if (submission.student, submission.is_late) == (student, is_late)
        ]
        candidates = [
            submission
            for submission in submissions
            if submission.graded_ms and not submission.is_disqualified
        ]
        return min(candidates, key=lambda submission: submission.graded_ms, default=None)

    def compute_live_grades(self):
        """For each student: the rank, the ranked time, the bonus and the total."""
        on_time = [self.find_best(student, False) for student in range(len(self.adjustments))]
        grades = []
        for student, best in enumerate(on_time):
            rank = best and 1 + sum(other.time_ms < best.time_ms for other in on_time if other)
            times_ms = [
                submission.time_ms for submission in (best, self.find_best(student, True)) if submission
            ]
            points = max(
                (tier["points"] for tier in TIERS for time_ms in times_ms if time_ms < tier["under_ms"]),
                default=0,
            )
            bonus = {1: 5, 2: 2}.get(rank, 0)
            grades.append((rank, best and best.time_ms, bonus, points + bonus + self.adjustments[student]))
        return grades

    def record_grades(self):
        self.phase, self.final_grades, self.was_finalised = "final", self.compute_live_grades(), True

    def reopen(self):
        self.phase, self.final_grades = "reopened" if self.was_finalised else "open", None
        for submission in self.submissions:
            submission.is_late, submission.time_ms = False, submission.graded_ms


@sqlite_only
def test_every_view_agrees_with_the_model_after_any_actions(course, staff, backend):
    students = st.integers(0, 2)

    class LifeCycle(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            current_name = staff.api.get("/api/v1/course").json()["name"]
            self.staff = course.add_user(Role.STAFF)
            self.staff.post_action(
                "/course/terms", name=f"After {self.staff.user.id}", ending=current_name
            ).raise_for_status()
            self.staff = course.add_user(Role.STAFF)  # the new term revoked every token
            self.staff.configure(tiers=TIERS, bonus=BANDS)
            self.staff.post_action("tiers/confirm").raise_for_status()
            token = self.staff.post_action("/autograders", label="Test", assignments=[SPEC.slug]).json()[
                "token"
            ]
            self.autograder_headers = {"Authorization": f"Bearer {token}"}
            self.students, self.model = [course.add_user().sign_in() for _ in range(3)], Model(3)

        @precondition(lambda self: self.model.phase != "retiming")
        @rule(student=students, time_ms=st.sampled_from([None, 10, 20, 40, 60, 200]))
        def submit(self, student, time_ms):
            if self.model.phase == "draft":
                response = self.students[student].api.post(f"{API}/submissions", files=build_upload(FILES))
                assert response.status_code == 409
                return
            submission_id = submit_timed(course, self.students[student], time_ms, len(self.model.submissions))
            is_late = self.model.phase in ("frozen", "final")
            self.model.submissions.append(ModelSubmission(submission_id, student, time_ms, time_ms, is_late))

        @precondition(lambda self: self.model.phase in ("open", "reopened"))
        @rule()
        def pass_deadline(self):
            self.staff.set_deadline(get_current_time())
            self.model.phase = "frozen"

        @precondition(lambda self: self.model.phase != "open")
        @rule(kind=st.sampled_from(["future", "none", "draft"]))
        def reopen(self, kind):
            future = (get_current_time() + TOMORROW).isoformat()
            self.staff.configure(
                deadline=None if kind == "none" else future, opens_at=future if kind == "draft" else None
            )
            self.model.reopen()
            self.model.phase = "draft" if kind == "draft" else self.model.phase

        @precondition(lambda self: self.model.phase in ("frozen", "final"))
        @rule(retime=st.booleans())
        def finalise(self, retime):
            self.staff.post_action("finalise", retime=retime).raise_for_status()
            if retime and self.list_counted_submissions():
                self.model.phase = "retiming"
            else:
                self.model.record_grades()

        @precondition(lambda self: self.model.phase == "retiming")
        @rule()
        def finish_retiming(self):
            finish_retiming(course)
            for submission in self.list_counted_submissions():
                submission.time_ms = RETIMING_FACTOR * submission.graded_ms
            self.model.record_grades()

        @precondition(lambda self: self.model.phase == "retiming")
        @rule()
        def cancel_retiming(self):
            self.staff.post_action("finalise/cancel").raise_for_status()
            self.model.phase = "final" if self.model.final_grades else "frozen"

        @precondition(lambda self: self.model.submissions and self.model.phase != "retiming")
        @rule(data=st.data())
        def toggle_disqualification(self, data):
            submission = data.draw(st.sampled_from(self.model.submissions))
            action, body = (
                ("reinstate", {}) if submission.is_disqualified else ("disqualify", {"reason": "Why"})
            )
            self.staff.post_action(f"/submissions/{submission.id}/{action}", **body).raise_for_status()
            submission.is_disqualified = not submission.is_disqualified

        @precondition(lambda self: self.model.submissions)
        @rule(student=students)
        def adjust(self, student):
            email = self.students[student].user.email
            self.staff.post_action("adjustments", student=email, points=1, reason="Why").raise_for_status()
            self.model.adjustments[student] += 1

        def list_counted_submissions(self):
            best = (
                self.model.find_best(student, is_late) for student in range(3) for is_late in (False, True)
            )
            return list(filter(None, best))

        @invariant()
        def check_views(self):
            sweep_queue(course.site)
            model, api = self.model, self.staff.api
            grades, is_final = model.final_grades or model.compute_live_grades(), bool(model.final_grades)
            assert get_phase(self.staff) == model.phase
            board = api.get(f"{API}/leaderboard").json()
            entries = {
                entry["name"]: (entry["rank"], entry["time_ms"], entry["bonus"]) for entry in board["entries"]
            }
            rows = {row["student"]["id"]: row["grade"] for row in api.get(f"{API}/grades").json()["rows"]}
            table = csv.DictReader(io.StringIO(api.get(f"{API}/grades.csv").content.decode("utf-8-sig")))
            csv_totals = {int(row["User"]): float(row["Total"]) for row in table}
            assert board["final"] == is_final
            for student, (rank, time_ms, bonus, total) in zip(self.students, grades, strict=True):
                user = student.user
                assert entries.get(user.alias) == (rank and (rank, time_ms, bonus))
                assert (rows[user.id]["rank"], rows[user.id]["total"], csv_totals[user.id]) == (
                    rank,
                    total,
                    total,
                )
                members = {"members": [{"email": user.email}]}
                response = api.post(
                    f"{API}/gradescope/standing", json=members, headers=self.autograder_headers
                )
                assert response.json()["score"] == (total if is_final else total - bonus)
                page = student.browser.get(f"{PAGE}/grade")
                if model.phase == "draft":
                    assert page.status_code == 403
                    continue
                assert float(re.findall(r'class="num">([\d.]+)</td>\s*</tr></tfoot>', page.text)[0]) == total
                if counted_id := rows[user.id]["late_submission_id"] or rows[user.id]["submission_id"]:
                    assert student.report(counted_id)["result"]["points"] == rows[user.id]["tier_points"]

        def teardown(self):
            staff.api.headers = self.staff.api.headers

    run_state_machine_as_test(LifeCycle, settings=settings(max_examples=8, stateful_step_count=20))


def test_a_reopened_assignment_freezes_with_the_new_work_and_is_not_final(course, staff, student):
    other = course.add_user()
    submit_timed(course, student, 20)
    finalise_assignment(staff)
    staff.set_deadline(get_current_time() + TOMORROW)
    assert get_phase(staff) == "reopened"
    submit_timed(course, other, 10)
    staff.set_deadline(get_current_time())
    assert course.get_ranking() == [(1, other.user.alias, 10), (2, student.user.alias, 20)]
    assert (get_phase(staff), course.get_leaderboard()["frozen"], course.get_leaderboard()["final"]) == (
        "frozen",
        True,
        False,
    )
    assert "is no longer final" in staff.sign_in().browser.get(f"{PAGE}/finalise").text


def test_reopening_cancels_a_retiming(course, staff, student):
    submit_timed(course, student, 20)
    freeze_assignment(staff)
    staff.post_action("finalise").raise_for_status()
    staff.set_deadline(get_current_time() + TOMORROW)
    staff.set_deadline(get_current_time())
    finish_retiming(course)
    assert (get_phase(staff), course.get_ranking()) == ("frozen", [(1, student.user.alias, 20)])


def test_late_work_that_counts_is_retimed_and_its_page_shows_the_points_of_the_grade(course, staff, student):
    freeze_assignment(staff)
    late_id = submit_timed(course, student, 190)
    staff.post_action("finalise").raise_for_status()
    finish_retiming(course)
    staff.configure(tiers=[{"under_ms": 1000, "points": 7}])
    report, grade = student.report(late_id), course.get_grade(student)
    assert (
        (grade.late_time_ms, grade.total)
        == (report["scored_time_ms"], report["result"]["points"])
        == (380, 85)
    )
    assert student.api.get(f"{API}/submissions").json()["items"][0]["points"] == 85
    assert '<td class="num">85</td>' in student.sign_in().browser.get(f"{PAGE}/submissions").text


def test_a_disqualified_submission_shows_no_points_unless_a_final_grade_counts_it(course, staff, student):
    submission_id = submit_timed(course, student, 20)
    finalise_assignment(staff)
    staff.post_action(f"/submissions/{submission_id}/disqualify", reason="Copied").raise_for_status()
    assert student.report(submission_id)["result"]["points"] == course.get_grade(student).tier_points == 90
    staff.post_action("finalise", retime=False).raise_for_status()
    assert student.report(submission_id)["result"]["points"] == course.get_grade(student).tier_points == 0


def test_a_final_explanation_distinguishes_later_changes(course, staff, student):
    submit_timed(course, student, 380)
    finalise_assignment(staff)
    staff.post_action(
        "extensions", student=student.user.email, until="2099-01-01", reason="Ill"
    ).raise_for_status()
    newer_id = submit_timed(course, student, 10)
    text = read_explanation(student)
    assert "It was set after these grades became final" in text
    assert "When these grades became final, it was the fastest" in text
    assert f"not part of them: submission {newer_id}." in text
    assert "the total would be 95." in text
    assert "adding nothing" not in text


def test_a_retiming_that_waits_for_staff_takes_no_lock(course, site, staff, student):
    submit_timed(course, student, 20)
    freeze_assignment(staff)
    staff.post_action("finalise").raise_for_status()
    staff.configure(tiers=TIERS)  # they are unconfirmed again
    finish_retiming(course)
    statements = []
    event.listen(site.engine, "before_cursor_execute", lambda *arguments: statements.append(arguments[2]))
    sweep_queue(site)
    assert statements
    assert [text for text in statements if not text.startswith("SELECT") or "advisory" in text] == []
    staff.post_action("tiers/confirm").raise_for_status()
    sweep_queue(site)
    assert get_phase(staff) == "final"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"tiers": [{"under_ms": 10, "points": 80}, {"under_ms": 20, "points": 90}]}, "Only a faster tier"),
        (
            {"bonus": [{"through_rank": 9, "points": 5}, {"through_rank": 3, "points": 1}]},
            "Only a better rank",
        ),
    ],
)
def test_a_scale_where_worse_earns_more_is_refused(change, message, staff):
    before = staff.api.get(API).json()
    assert message in staff.api.patch(API, json=change).json()["error"]["message"]
    assert staff.api.get(API).json() == before


def test_staff_read_and_export_the_grades_of_an_earlier_term(course, staff, student):
    submit_timed(course, student, 20)
    staff.sign_in().post_action("/course/terms", name="Spring", ending="First term").raise_for_status()
    newcomer, new_staff = course.add_user(), course.add_user(Role.STAFF)
    base = re.search(r'href="(/archive/\d+)/grades"', staff.browser.get("/archive").text)[1]

    (row,) = new_staff.api.get(f"/api/v1{base}/grades").json()["rows"]
    assert (row["student"]["email"], row["grade"]["total"]) == (student.user.email, 95)
    assert student.user.email in staff.browser.get(f"{base}/grades").text
    for name in "grades.csv", "canvas.csv":
        (line,) = staff.browser.get(f"{base}/{name}").text.splitlines()[1:]
        assert student.user.email in line and ",95" in line
    assert b"/ranked-" in staff.browser.get(f"{base}/sources.zip").content
    for name in "grades", "grades.csv", "canvas.csv", "sources.zip":
        assert newcomer.api.get(f"/api/v1{base}/{name}").status_code == 403
        assert course.public.get(f"{base}/{name}").status_code == 401


def test_a_new_term_keeps_the_final_snapshot(course, staff, student):
    submit_timed(course, student, 20)
    finalise_assignment(staff)
    staff.configure(tiers=[{"under_ms": 5, "points": 90}])
    staff.sign_in().post_action("/course/terms", name="Spring", ending="First term").raise_for_status()
    archive_path = re.search(r'href="(/archive/\d+)/grades"', staff.browser.get("/archive").text)[1]
    rows = course.add_user(Role.STAFF).api.get(f"/api/v1{archive_path}/grades").json()["rows"]
    assert [row["grade"]["total"] for row in rows] == [95]


def test_reopening_clears_retimed_times(course, staff, student):
    submit_timed(course, student, 20)
    freeze_assignment(staff)
    staff.post_action("finalise").raise_for_status()
    finish_retiming(course)
    assert course.get_grade(student).time_ms == 40
    staff.set_deadline(get_current_time() + TOMORROW)
    assert course.get_ranking() == [(1, student.user.alias, 20)]


def test_a_submission_after_closing_has_points_only_with_an_extension(course, staff, student):
    now = get_current_time()
    staff.set_deadline(now - timedelta(days=1))
    submission_id = staff.submit_on_behalf(student, (now - timedelta(hours=1)).isoformat())
    course.grade_queued(make_correct_result(20))
    staff.configure(closes_at=(now - timedelta(hours=20)).isoformat())
    assert student.report(submission_id)["result"]["points"] == course.get_grade(student).tier_points == 0
    staff.post_action(
        "extensions", student=student.user.email, until="2099-01-01", reason="Ill"
    ).raise_for_status()
    assert student.report(submission_id)["result"]["points"] == course.get_grade(student).tier_points == 90


def test_a_run_on_another_device_has_no_points(course, student):
    submission_id = submit_timed(course, student, 20)
    update_row(course, Run, 1, device="Device B")
    assert student.report(submission_id)["result"]["points"] == course.get_grade(student).tier_points == 0
