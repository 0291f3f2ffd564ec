"""Which failures get an error map, and the progress that the judge reports for them."""

import pytest

from app.routes.submissions.steps import build_steps
from reference.stages import Progress, Stage
from tests.submissions.cases import build_kit_sources
from tests.support import judge
from tests.support.assignments import override_spec, read_solution
from worker.judge import checks

CORRUPT_LAST_ELEMENT = (
    "void run(Job &job) { job.convolve_on_device(); if (%s) job.output[job.outputs - 1] = 1e9; }"
)


@pytest.fixture
def spec_without_diagnosis(spec):
    return override_spec(spec, limits={"diagnosis_s": 0})


def test_only_the_first_wrong_answers_are_mapped(spec_without_diagnosis, data, monkeypatch):
    monkeypatch.setattr(checks, "MAX_ERROR_MAPS", 2)
    stages, sources = [], read_solution()
    sources["conv2d.cl"] = sources["conv2d.cl"].replace(
        b"pixel >= out_h", b"pixel >= (out_h - 1) * out_w + 0 * out_h"
    )
    result = judge.grade_submission(
        spec_without_diagnosis, sources, data_directory=data, device="cpu", progress=stages.append
    )
    assert [bool(test.error_map) for test in result.tests] == [True, True, False, False]
    assert result.tests[0].error_map.grid == ["0" * 23] * 19 + ["3" * 23]
    assert "only in the last row. Each wrong element is zero" in result.tests[0].error_map.summary
    assert stages[-2:] == [
        Progress(Stage.TESTING, test_index=3, test_count=4, failed_count=3),
        Progress(Stage.DIAGNOSING),
    ]


def test_a_wrong_layer_of_the_inference_is_mapped(spec_without_diagnosis, data):
    sources = build_kit_sources(CORRUPT_LAST_ELEMENT % "job.outputs == 8 * 16 * 34 * 34")
    *tests, inference = judge.grade_submission(
        spec_without_diagnosis, sources, data_directory=data, device="cpu"
    ).tests
    assert all(test.passed for test in tests)
    assert [axis.cells for axis in inference.error_map.axes[:2]] == ["0" * 7 + "1", "0" * 15 + "1"]


def test_a_timed_call_is_never_mapped(spec_without_diagnosis, data):
    stages = []
    # Only a timed call is both the first of its process and as large as a layer.
    sources = build_kit_sources(
        "int calls;" + CORRUPT_LAST_ELEMENT % "!calls++ && job.outputs == 8 * 16 * 34 * 34"
    )
    result = judge.grade_submission(
        spec_without_diagnosis, sources, data_directory=data, device="cpu", progress=stages.append
    )
    assert (result.verdict, "timed on random data" in result.message) == ("wrong_answer", True)
    assert not any(test.error_map for test in result.tests)
    current = [step.name for stage in stages for step in build_steps(None, stage) if step.state == "current"]
    assert list(dict.fromkeys(current)) == ["Build", "Tests", "Timing", "Diagnosis"]
