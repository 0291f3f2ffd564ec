import numpy as np
import pytest

from reference.lenet.network import LeNet
from reference.sources import read_sources
from reference.spec import load_spec
from reference.workload import load_workload
from tests.support.assignments import override_spec
from tests.support.judge import grade_submission
from worker.judge.examples import ExampleCache

BATCH_SIZE = 8


@pytest.fixture
def forward_spec():
    spec = override_spec(
        load_spec("lenet-forward"), timing={"min_samples": 1, "max_samples": 1}, limits={"diagnosis_s": 0}
    )
    return spec.model_copy(update={"workload": spec.workload | {"lenet": {"batch": BATCH_SIZE}}})


@pytest.mark.any_device
def test_solution_passes(forward_spec, data, device):
    sources = read_sources(forward_spec, forward_spec.folder / "solutions" / "direct")
    result = grade_submission(forward_spec, sources, data_directory=data, device=device)
    assert (result.verdict, result.host_ms) == ("correct", 0), result.message
    assert [test.passed for test in result.tests] == [True] * (4 + 4 + 1)


def test_starter_builds_and_fails_every_test(forward_spec, data):
    result = grade_submission(
        forward_spec,
        read_sources(forward_spec, forward_spec.folder / "starter"),
        data_directory=data,
        device="cpu",
    )
    assert result.verdict == "wrong_answer"
    assert [test.passed for test in result.tests] == [False] * (4 + 4)


def test_network_adds_the_bias_and_scores_as_in_conv2d(forward_spec, spec, data):
    forward_examples, conv2d_examples = ExampleCache(forward_spec, data), ExampleCache(spec, data)
    forward_trace, conv2d_trace = (
        assignment_examples.get_trace(assignment_examples.workload.inference)
        for assignment_examples in (forward_examples, conv2d_examples)
    )
    np.testing.assert_allclose(forward_trace.scores, conv2d_trace.scores[:BATCH_SIZE], rtol=1e-9)
    bias = LeNet.load(BATCH_SIZE).layers[0][1]
    with_bias = forward_trace.answers[0].expected + bias[:, None, None]
    np.testing.assert_allclose(with_bias, conv2d_trace.answers[0].expected[:BATCH_SIZE], rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("seed", range(5))
def test_every_filter_is_7_by_7(forward_spec, seed):
    cases = load_workload(forward_spec, np.random.default_rng(seed)).tests
    assert {case.draw(np.random.default_rng())[1].shape[2:] for case in cases} == {(7, 7)}
