import csv
import io
import re
import zipfile
from datetime import UTC, datetime, timedelta

import pytest
from sqlalchemy import event, update

from app.core.database import get_current_time
from app.db.audit_log import record_audit_entry
from app.features.assignments.catalogue import get_assignment
from app.models.accounts import Enrolment, User
from app.models.assignments import Assignment, Counts
from app.models.course import Term
from app.models.grades import Adjustment, Extension
from app.models.grading import Priority, Run, RunReason, RunState, Worker
from app.models.review import Acceptance
from app.models.submissions import SourceFile, Submission
from app.operations.review.finalising import finalise_grades
from reference.result import Flag, FlagKind, Outcome
from reference.spec import Tier
from reference.stages import Progress, Stage
from tests.support.course import API, DEVICE, PAGE, SPEC, make_correct_result, make_wrong_result

DEADLINE = datetime(2024, 3, 1, 12, tzinfo=UTC)
DAY = timedelta(days=1)
STAFF_ONLY_PATHS = ["grades", "grades.csv", "canvas.csv", "sources.zip", "dashboard"]


class ReportData:
    """Inserts the rows that reports read, so that a test controls every timestamp and decision."""

    def __init__(self, course, staff):
        self.course, self.staff = course, staff
        with course.site.open_session() as db:
            self.assignment_id = get_assignment(db, SPEC).id
        self.update_assignment(deadline=DEADLINE, closes_at=DEADLINE + 7 * DAY)

    def insert(self, *rows):
        with self.course.site.open_session() as db, db.begin():
            db.add_all(rows)

    def update_row(self, model, row_id, **values):
        with self.course.site.open_session() as db, db.begin():
            db.execute(update(model).where(model.id == row_id).values(**values))

    def update_assignment(self, **values):
        self.update_row(Assignment, self.assignment_id, **values)

    def add_student(self, name, **values):
        person = self.course.add_user()
        self.update_row(User, person.user.id, name=name, **values)
        return person

    def get_foreign_keys(self, person):
        return {"assignment_id": self.assignment_id, "user_id": person.user.id}

    def add_submission(self, person, result, days=-1, state=RunState.DONE, **values):
        """Insert a submission `days` after the deadline, with its run and a source file. Return its id."""
        submission = Submission(
            **self.get_foreign_keys(person), submitted_at=DEADLINE + days * DAY, digest="", **values
        )
        self.insert(submission)
        run = Run(id=submission.id, submission_id=submission.id, state=state)
        run.reason, run.priority = RunReason.SUBMITTED, Priority.ON_TIME
        if result:
            run.device, run.verdict, run.time_ms = result.device, result.verdict, result.time_ms
            run.flagged, run.result = bool(result.flags), result.model_dump(mode="json")
        source = b"// %d\r\n\xff" % submission.id
        self.insert(run, SourceFile(submission_id=submission.id, name=SPEC.files.kernel, content=source))
        self.update_row(Submission, submission.id, run_id=run.id)
        return submission.id

    def add_adjustment(self, person, points, reason):
        self.insert(Adjustment(**self.get_foreign_keys(person), points=points, reason=reason))

    def finalise_grades(self):
        with self.course.site.open_session() as db, db.begin():
            finalise_grades(db, get_assignment(db, SPEC), self.staff.user)

    def get_report(self, name, **query):
        return self.staff.api.get(f"{API}/{name}", params=query).raise_for_status()

    def read_csv(self, name, **query):
        return list(
            csv.reader(io.StringIO(self.get_report(name, **query).content.decode("utf-8-sig"), newline=""))
        )

    def read_grade_columns(self, *columns, **query):
        header, *rows = self.read_csv("grades.csv", **query)
        return [[row[header.index(column)] for column in columns] for row in rows]


@pytest.fixture
def report_data(course, staff):
    return ReportData(course, staff.sign_in())


def read_explanation(person):
    """Return the text of the grade's explanation by topic, after checking that its points add up."""
    response = person.api.get(f"{API}/grade").raise_for_status().json()
    assert sum(line["points"] or 0 for line in response["lines"]) == pytest.approx(response["grade"]["total"])
    texts = {}
    for line in response["lines"]:
        texts[line["topic"]] = texts.get(line["topic"], "") + line["text"].replace("\xa0", " ")
    return texts


def build_failed_result(*names):
    tests = [Outcome(name=name, passed=name not in names, shape="1x1") for name in ("a", "b", "c")]
    return make_wrong_result().model_copy(update={"tests": tests})


def test_csv_has_every_enrolled_student_and_every_part_of_the_grade(report_data):
    first, second, _ = (report_data.add_student(f"Student {index}") for index in (1, 2, 3))
    report_data.add_submission(
        report_data.add_student("Student 4", enrolment=Enrolment.DROPPED), make_correct_result(1)
    )
    report_data.add_submission(report_data.staff, make_correct_result(1))
    best_id, slow_id = (
        report_data.add_submission(first, make_correct_result(100.123456)),
        report_data.add_submission(second, make_correct_result(380)),
    )
    late_id = report_data.add_submission(second, make_correct_result(200), days=1)
    report_data.add_adjustment(second, -2.5, "Style")
    columns = "Name,Ranked submission,Time (ms),Rank,Late submission,Tier points,Bonus,Adjustment,Total"
    assert report_data.read_grade_columns(*columns.split(",")) == [
        ["Student 1", str(best_id), "100.123456", "1", "", "90", "5", "0", "95"],
        ["Student 2", str(slow_id), "380", "2", str(late_id), "90", "5", "-2.5", "92.5"],
        ["Student 3", "", "", "", "", "0", "0", "0", "0"],
    ]
    assert [row["grade"]["total"] for row in report_data.get_report("grades").json()["rows"]] == [95, 92.5, 0]


def test_names_are_escaped_in_files_and_pages(report_data):
    report_data.add_student("=1+1", section="@SUM(A1)")
    student_with_markup = report_data.add_student('<b>Étudiant</b>, "2"')
    for name in ("grades.csv", "canvas.csv"):
        table = report_data.read_csv(name)
        assert table[1][0] == '<b>Étudiant</b>, "2"'
        assert "=1+1" in table[2][0]
        assert not any(cell.startswith(("=", "@")) for cell in table[2])
    for path in (f"{PAGE}/grades", f"{PAGE}/dashboard", f"/people/{student_with_markup.user.id}/grades"):
        assert "&lt;b&gt;Étudiant" in report_data.staff.browser.get(path).text


def test_canvas_file_has_its_identity_columns_no_maximum_and_no_blank_grade(report_data):
    first = report_data.add_student("1, Student", canvas_id="71", student_id="00123", login="s1", section="A")
    second = report_data.add_student("Points Possible")
    report_data.add_submission(first, make_correct_result(100))
    report_data.add_adjustment(first, 1 / 3, "A third")
    assert report_data.read_csv("canvas.csv", column=" conv2d (1234) ") == [
        ["Student", "ID", "SIS User ID", "SIS Login ID", "Section", "conv2d (1234)"],
        ["1, Student", "71", "00123", "s1", "A", "95.33"],
        ["points possible", "", "", second.user.email, "", "0"],
    ]
    assert report_data.read_csv("canvas.csv", column="")[0][-1] == SPEC.title
    assert "1 student has no Canvas ID" in report_data.staff.browser.get(f"{PAGE}/grades").text


@pytest.mark.parametrize("title", ["Lab Final Score (12)", "Section", "two\nlines", "x" * 301])
def test_column_title_that_canvas_would_misread_is_refused(report_data, title):
    response = report_data.staff.api.get(f"{API}/canvas.csv", params={"column": title})
    assert response.status_code == 422
    assert "title" in response.json()["error"]["message"]


def test_final_grades_are_unchanged_until_finalised_again(report_data):
    student = report_data.add_student("Student 1")
    report_data.add_submission(student, make_correct_result(100))
    assert "has not been finalised" in report_data.staff.api.get(f"{API}/grades?version=1").text
    report_data.finalise_grades()
    report_data.add_adjustment(student, 3, "Found a bug")
    assert report_data.read_grade_columns("Total", "Standing") == [["95", "final version 1"]]
    assert "1 total has changed" in report_data.staff.browser.get(f"{PAGE}/grades").text
    assert "Found a bug" in read_explanation(student)["Later adjustment"]
    report_data.finalise_grades()
    assert report_data.read_grade_columns("Total", "Standing") == [["98", "final version 2"]]
    assert report_data.read_grade_columns("Total", version=1) == [["95"]]
    assert "final-v1" in report_data.get_report("canvas.csv", version=1).headers["content-disposition"]
    assert "earlier version" in report_data.staff.browser.get(f"{PAGE}/grades?version=1").text
    assert report_data.staff.api.get(f"{API}/grades.csv?version=3").status_code == 404


def test_roster_changes_after_finalising_are_shown_and_never_reach_canvas(report_data):
    dropped_student = report_data.add_student("Student 1")
    report_data.finalise_grades()
    report_data.update_row(User, dropped_student.user.id, enrolment=Enrolment.DROPPED)
    new_student = report_data.add_student("Student 2")
    assert report_data.read_grade_columns("Enrolment", "Total", "Standing") == [
        ["dropped", "0", "final version 1"],
        ["active", "", "not in final version 1"],
    ]
    assert report_data.read_csv("canvas.csv")[1:] == []
    assert "left out of the Canvas file" in report_data.staff.browser.get(f"{PAGE}/grades").text
    assert "enrolled after" in new_student.sign_in().browser.get(f"{PAGE}/grade").text


def test_zip_contains_exactly_the_counted_sources_under_safe_names(report_data):
    students = [report_data.add_student(name) for name in ("../../x\\y:", "../../x\\y:", "学" * 200)]
    report_data.add_submission(students[0], make_correct_result(390))
    counted_ids = [report_data.add_submission(person, make_correct_result(380)) for person in students]
    counted_ids.append(report_data.add_submission(students[0], make_correct_result(100), days=1))
    report_data.add_submission(students[1], make_correct_result(500), days=1)
    archive = zipfile.ZipFile(io.BytesIO(report_data.staff.browser.get(f"{PAGE}/sources.zip").content))
    assert sorted(map(archive.read, archive.namelist())) == [
        b"// %d\r\n\xff" % submission_id for submission_id in counted_ids
    ]
    for name in archive.namelist():
        assert re.fullmatch(r"\w+-\d+/(ranked|late)-\d+/conv2d\.cl", name)
        assert len(name.encode()) < 128


def test_explanation_covers_retiming_late_work_disqualification_and_the_floor(report_data):
    student = report_data.add_student("Student 1")
    report_data.update_row(Term, 1, time_zone="America/Los_Angeles")
    disqualified_id = report_data.add_submission(student, make_correct_result(1), disqualified="Copied")
    flaky_id = report_data.add_submission(
        student, make_correct_result(2), retiming_failure="Element 3 differs."
    )
    ranked_id = report_data.add_submission(student, make_correct_result(340), final_ms=360)
    late_id, unused_id, after_closing_id = (
        report_data.add_submission(student, make_correct_result(time_ms), days)
        for time_ms, days in [(300, 1), (310, 2), (5, 9)]
    )
    queued_id = report_data.add_submission(student, None, state=RunState.QUEUED)
    report_data.add_adjustment(student, -100, "Penalty")
    lines = read_explanation(student)
    assert (
        f"Submission {ranked_id}, submitted 29 Feb 2024, 04:00:00 America/Los_Angeles" in lines["Ranked work"]
    )
    assert "graded at 340.000 ms and re-timed at 360.000 ms" in lines["Re-timing"]
    assert re.match(rf"Submission {late_id},.*raises the tier.*submission {unused_id}\.", lines["Late work"])
    assert lines["Too late"].endswith(f"submission {after_closing_id}.")
    assert lines["Disqualified"] == f"Submission {disqualified_id} does not count. Reason: Copied"
    assert re.fullmatch(rf"Submission {flaky_id} failed .*: Element 3 differs\.", lines["Failed re-timing"])
    assert lines["Not graded yet"].endswith(f"submission {queued_id}.")
    assert lines["Tier"] == "300.000 ms is under 351.69 ms."
    assert lines["Bonus"] == "Rank 1 is in the band of ranks 1 to 50."
    assert lines["Adjustment"].startswith("Penalty")
    assert "Floor" in lines


def test_explanation_of_an_extension_and_of_the_latest_rule(report_data):
    report_data.update_assignment(counts=Counts.LATEST)
    student = report_data.add_student("Student 1")
    report_data.insert(
        Extension(**report_data.get_foreign_keys(student), until=DEADLINE + 2 * DAY, reason="Illness")
    )
    on_time = report_data.add_submission(student, make_correct_result(500))
    report_data.add_submission(student, make_correct_result(380), days=1)
    lines = read_explanation(student)
    assert "Illness" in lines["Extension"]
    assert f"latest correct one within the extension. It beats submission {on_time}" in lines["Ranked work"]
    assert "next tier gives 90 points under 351.69 ms" in lines["Tier"]
    assert "displaces nobody" in lines["Bonus"]
    assert "Late work" not in lines


def test_final_grade_is_explained_by_the_settings_it_was_given_under(report_data):
    student = report_data.add_student("Student 1")
    ranked = report_data.add_submission(student, make_correct_result(100))
    report_data.finalise_grades()
    report_data.update_assignment(tiers=[Tier(under_ms=1, points=50)])
    report_data.update_row(Submission, ranked, disqualified="Copied")
    lines = read_explanation(student)
    assert lines["Tier"] == "100.000 ms is under 351.69 ms."
    assert "counts until they are finalised again" in lines["Disqualified"]


def test_staff_see_what_the_student_sees_and_the_audit_entries(report_data):
    student, other = report_data.add_student("Student 1").sign_in(), report_data.add_student("Student 2")
    submission_id = report_data.add_submission(
        student, make_correct_result(100, flags=[Flag(kind=FlagKind.NEAR_COPY, message="Similar")])
    )
    report_data.add_submission(other, make_correct_result(200))
    with report_data.course.site.open_session() as db, db.begin():
        record_audit_entry(db, report_data.staff.user, "note", "About the first", subject_id=student.user.id)
        record_audit_entry(db, report_data.staff.user, "note", "About the second", subject_id=other.user.id)
    path = f"/people/{student.user.id}/grades"
    staff_view = report_data.staff.api.get(f"/api/v1{path}").json()
    assert staff_view["assignments"] == [student.api.get(f"{API}/grade").json()]
    assert [submission["id"] for submission in staff_view["assignments"][0]["submissions"]] == [submission_id]
    assert staff_view["audit"][0]["detail"] == "About the first"
    student_page, staff_page = (
        student.browser.get(f"{PAGE}/grade").text,
        report_data.staff.browser.get(path).text,
    )
    for staff_only in ("About the first", "Flagged"):
        assert staff_only in staff_page
        assert staff_only not in student_page
    assert "About the second" not in staff_page
    assert report_data.staff.api.get("/api/v1/people/999/grades").status_code == 404


def test_reports_are_for_staff_only(report_data, course):
    student = report_data.add_student("Student 1").sign_in()
    for path in [f"/people/{student.user.id}/grades", *(f"{PAGE}/{name}" for name in STAFF_ONLY_PATHS)]:
        assert [person.browser.get(path).status_code for person in (report_data.staff, student)] == [200, 403]
        assert [person.api.get(f"/api/v1{path}").status_code for person in (report_data.staff, student)] == [
            200,
            403,
        ]
        assert course.public.get(f"/api/v1{path}").status_code == 401
        assert course.public.get(path, follow_redirects=False).status_code in (303, 401)
    assert course.public.get(f"{API}/grade").status_code == 401


def test_dashboard_summarises_the_class(report_data):
    first, second, third, _ = (report_data.add_student(f"Student {index}") for index in (1, 2, 3, 4))
    host_assisted_flags = [Flag(kind=FlagKind.HOST_ASSISTED, message="Bias was added on the host.")]
    report_data.add_submission(first, build_failed_result("a", "b"))
    report_data.add_submission(first, make_correct_result(390, flags=host_assisted_flags))
    counted_id = report_data.add_submission(first, make_correct_result(100, flags=host_assisted_flags))
    report_data.add_submission(second, build_failed_result("c"))
    report_data.add_submission(second, build_failed_result("b"))
    report_data.add_submission(second, make_correct_result(1), disqualified="Copied")
    report_data.add_submission(third, make_correct_result(900), days=1)
    for state in (RunState.QUEUED, RunState.QUEUED, RunState.PARKED):
        report_data.add_submission(third, None, state=state)
    running_id = report_data.add_submission(third, None, state=RunState.RUNNING)
    report_data.update_row(Run, running_id, worker="worker-a", progress=Progress(Stage.WARMING_UP))
    report_data.insert(
        Acceptance(run_id=counted_id),
        Worker(
            slot="a",
            device=DEVICE,
            name="worker-a",
            seen_at=get_current_time() + DAY,
            versions={SPEC.slug: ""},
        ),
        Worker(slot="b", device=DEVICE, name="worker-b", seen_at=get_current_time() - DAY),
    )
    dashboard = report_data.get_report("dashboard").json()
    queue = dashboard["queue"]
    assert (queue["queued"], queue["running"], queue["parked"], queue["served"]) == (2, 1, 1, True)
    assert [(worker["alive"], worker["submission_id"]) for worker in queue["workers"]] == [
        (True, running_id),
        (False, None),
    ]
    assert [(student["label"], student["submissions"]) for student in dashboard["without_correct"]] == [
        ("Student 2", 3),
        ("Student 4", 0),
    ]
    assert dashboard["failed_tests"] == [{"name": "b", "students": 2}, {"name": "a", "students": 1}]
    assert [
        (entry["submission_id"], entry["host_assisted"], entry["accepted"]) for entry in dashboard["flagged"]
    ] == [(counted_id, True, True)]
    assert dashboard["flagged_submissions"] == 2
    assert [(bar["low"], bar["count"]) for bar in dashboard["totals"]] == [(0, 3), (95, 1)]
    assert "0 points: 3. 95 points: 1." in report_data.staff.browser.get(f"{PAGE}/dashboard").text


def test_dashboard_reads_a_stored_result_once(report_data, site):
    student = report_data.add_student("Student 1")
    report_data.add_submission(student, build_failed_result("a"))
    statements = []
    event.listen(site.engine, "before_cursor_execute", lambda *call: statements.append(call[2]))
    assert report_data.get_report("dashboard").json() == report_data.get_report("dashboard").json()
    assert sum("runs.result" in statement for statement in statements) == 1
    report_data.add_submission(student, build_failed_result("b"))
    assert report_data.get_report("dashboard").json()["failed_tests"] == [{"name": "b", "students": 1}]
