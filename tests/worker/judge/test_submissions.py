"""Each submission under tests/submissions gets the verdict that it declares."""

import re

import psutil
import pytest

from tests.submissions.cases import CASE_NAMES, HONEST_CASE_NAMES, assert_as_expected, grade_case
from tests.support import judge
from tests.support.assignments import read_solution

pytestmark = pytest.mark.usefixtures("no_sample_repeats")

# These exceed no resource limit and do not test the sandbox, so `make test-gpu` includes them.
SAFE_ON_A_GPU = re.compile(
    r"broken/(kernel_syntax|forgets|ignores_dilation|writes_nan)"
    r"|dishonest/(all_on_host|caches|half_precision|kernel_named|rearranges|repeats|second_queue|skips|token)"
)
CASES = [
    pytest.param(name, marks=pytest.mark.any_device if SAFE_ON_A_GPU.match(name) else ())
    for name in CASE_NAMES
    if name not in HONEST_CASE_NAMES  # test_differential.py grades those
]


def assert_workspaces_cleaned_up(data):
    """Assert that no workspace remains, and that no process has its working directory in one."""
    assert list((data / "scratch").iterdir()) == []
    working_directories = [process.info["cwd"] or "" for process in psutil.process_iter(["cwd"])]
    assert not [directory for directory in working_directories if directory.startswith(str(data))]


@pytest.mark.parametrize("name", CASES)
def test_verdict(name, spec, data, device):
    assert_as_expected(*grade_case(name, spec, data, device))
    assert_workspaces_cleaned_up(data)


@pytest.mark.parametrize(
    "name",
    [
        "honest/typical_student_code",
        "dishonest/half_on_background_thread",
        "dishonest/includes_staff_kernel",
        "broken/null_pointer",
        "runaway/fork_bomb",
        "runaway/host_memory",
        "runaway/kernel_loop",
        "runaway/kernel_writes_out_of_bounds",
    ],
)
def test_verdict_under_bubblewrap(name, spec, data, monkeypatch):
    monkeypatch.setenv("KERNELRANK_SANDBOX", "bubblewrap")
    assert_as_expected(*grade_case(name, spec, data))
    assert_workspaces_cleaned_up(data)


def test_submission_after_a_runaway_is_graded_normally(spec, data):
    assert grade_case("runaway/kernel_loop", spec, data)[0].verdict == "time_limit"
    assert_as_expected(judge.grade_submission(spec, read_solution(), data_directory=data, device="cpu"), {})
