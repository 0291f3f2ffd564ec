"""Results that an earlier release stored, as a student reads them on the page, by API and on Gradescope."""

import pytest

from app.models.grading import Run
from reference.result import Result
from tests.support.course import DEVICE, make_wrong_result, sqlite_only

NOT_RUN = "Not run, because of an earlier failure."


def build_test_outcome(name, shape, message=""):
    error_map = {"summary": f"Map of {shape}.", "axes": [], "grid": []} if "Element" in message else None
    return {"name": name, "passed": not message, "shape": shape, "message": message, "error_map": error_map}


@pytest.fixture
def read_stored(course, site, student):
    """Store a result's JSON as it is given, and return the body of each response that shows it."""

    def store_and_read(**fields):
        submission_id = course.submit_and_grade(student, make_wrong_result())
        with site.open_session() as db, db.begin():
            db.get_one(Run, 1).result = {"device": DEVICE, **fields}
        responses = [
            student.sign_in().browser.get(f"/submissions/{submission_id}"),
            student.api.get(f"/api/v1/submissions/{submission_id}"),
            student.api.get(f"/api/v1/submissions/{submission_id}/gradescope"),
        ]
        return [response.raise_for_status().text for response in responses]

    return store_and_read


@sqlite_only
def test_only_the_first_failed_secret_test_is_shown(read_stored):
    tests = [
        build_test_outcome("public 1", "1x101"),
        build_test_outcome("secret 1", "2x202"),
        build_test_outcome("secret 2", "3x303", "Element [2, 302] of 3x303."),
        build_test_outcome("secret 3", "4x404", "Element [3, 403] of 4x404."),
        build_test_outcome("secret 4", "5x505", 'It last printed "5x505".'),
        build_test_outcome("secret 5", "6x606", NOT_RUN),
    ]
    for text in read_stored(
        verdict="crashed",
        message='secret 4 failed (5x505). It last printed "5x505".',
        tests=tests,
        diagnostics=["Out-of-bounds read (5x505)."],
        output="1x101 2x202 3x303 4x404 5x505",
    ):
        assert [test["shape"] for test in tests if test["shape"] in text] == ["1x101", "3x303"]
        assert "Element [2, 302]" in text


@sqlite_only
def test_timed_secret_case_shows_only_its_time(read_stored):
    sizes = {"global_size": [987654], "local_size": [], "gflops": 7}
    kernel = {"name": "k", "launches": 1, "time_ms": 2, "share": 1} | sizes
    times = {"kernel_ms": 2, "host_ms": 0, "gflops": 7, "host_assisted": False, "kernels": [kernel]}
    layers = [{"name": "secret 1", "shape": "2x202"} | times]
    tests = [build_test_outcome("secret 1", "2x202")]
    for text in read_stored(verdict="correct", message="", tests=tests, layers=layers, time_ms=2):
        assert "hidden shape" in text
        assert "2x202" not in text
        assert "987654" not in text


def test_output_is_kept_if_no_secret_test_ran():
    tests = [
        build_test_outcome("public 1", "1x101", "Crashed."),
        build_test_outcome("secret 1", "2x202", NOT_RUN),
    ]
    stored = {"verdict": "crashed", "message": "Crashed.", "device": DEVICE, "tests": tests, "output": "mine"}
    result = Result.model_validate(stored)
    assert (result.output, [test.shape for test in result.tests]) == ("mine", ["1x101", "hidden shape"])
    assert Result.model_validate(result.model_dump(mode="json")) == result


@sqlite_only
def test_colour_codes_are_removed(read_stored):
    ansi_text = "\x1b[1;31mno\x1b[0m device"
    for text in read_stored(
        verdict="crashed",
        message=ansi_text,
        tests=[build_test_outcome("public 1", "1x101", ansi_text)],
        diagnostics=[ansi_text],
        output=ansi_text,
    ):
        assert "no device" in text
        assert "[1;31m" not in text
