import shutil

import numpy as np
import pytest

from reference.sources import read_sources
from reference.spec import BUNDLED, load_spec
from tests.support.assignments import override_spec
from tests.support.judge import grade_submission
from worker.judge.examples import ExampleCache

SOFTMAX_DIRECTORY = BUNDLED / "softmax"
SHORT_ROWS = {"rows": 5, "columns": 301}
LONG_ROWS = {"rows": 2, "columns": 65540, "mean": 10000}


def load_small_spec(directory, *tests):
    spec = override_spec(
        load_spec(directory), timing={"min_samples": 1, "max_samples": 1}, limits={"diagnosis_s": 0}
    )
    workload = {"tests": list(tests), "secret_tests": 0, "timed": {"short": SHORT_ROWS}}
    return spec.model_copy(update={"workload": workload})


def read_solution(spec, options="", as_gpu=False):
    sources = read_sources(spec, SOFTMAX_DIRECTORY / "solutions" / "fused")
    host, cpu_condition = sources[spec.files.host].decode(), "type & CL_DEVICE_TYPE_CPU"
    assert cpu_condition in host
    host = host.replace(cpu_condition, "false") if as_gpu else host
    return sources | {spec.files.host: (options + host).encode()}


@pytest.mark.parametrize("as_gpu", [False, True])
@pytest.mark.any_device
def test_solution_is_correct_for_long_rows_and_large_values(data, as_gpu, device):
    spec = load_small_spec(
        SOFTMAX_DIRECTORY, SHORT_ROWS | {"spread": 1000}, SHORT_ROWS | {"mean": -1000}, LONG_ROWS
    )
    result = grade_submission(spec, read_solution(spec, as_gpu=as_gpu), data_directory=data, device=device)
    assert (result.verdict, result.points, result.host_ms) == ("correct", 90, 0), result.message


@pytest.mark.parametrize("as_gpu", [False, True])
def test_scale_and_logarithm_are_build_options(data, tmp_path, as_gpu):
    directory = shutil.copytree(SOFTMAX_DIRECTORY, tmp_path / "softmax")
    with (directory / "oracle.py").open("a") as oracle:
        oracle.write(
            "def expected(case, inputs):\n"
            "    x = 0.3 * inputs[0].astype(float)\n"
            "    return x - np.logaddexp.reduce(x, axis=1, keepdims=True)\n"
        )
    spec = override_spec(
        load_small_spec(directory, SHORT_ROWS | {"spread": 1000}), tolerance={"absolute": 1e-6}
    )
    sources = read_solution(spec, "#define BETA 0.3\n#define LOG_SOFTMAX 1\n", as_gpu)
    result = grade_submission(spec, sources, data_directory=data, device="cpu")
    assert result.verdict == "correct", result.message


def test_starter_builds_and_fails_every_test(data):
    spec = load_small_spec(SOFTMAX_DIRECTORY, SHORT_ROWS, LONG_ROWS)
    result = grade_submission(
        spec, read_sources(spec, SOFTMAX_DIRECTORY / "starter"), data_directory=data, device="cpu"
    )
    assert result.verdict == "wrong_answer"
    assert [test.passed for test in result.tests] == [False, False]


def test_tolerance_accepts_a_naive_float32_loop_and_rejects_wrong_tiny_values(data):
    examples = ExampleCache(load_spec("softmax"), data)
    long_rows = [case for case in examples.workload.tests if case.sizes[1] > 50000]
    assert long_rows
    for case in long_rows:
        [x] = case.draw(np.random.default_rng(1))
        check = examples.compute_answer(case, [x]).check_output
        powers = np.exp(x - x.max(axis=1, keepdims=True))
        naive_output = powers / powers.cumsum(axis=1)[:, -1:]
        assert check(naive_output) is None
        for wrong_output in (
            0 * naive_output,
            1.001 * naive_output,
            np.where(naive_output < 1e-6, 0, naive_output),
            np.roll(naive_output, 1, axis=1),
        ):
            assert check(wrong_output)
