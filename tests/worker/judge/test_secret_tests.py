"""A result shows the shape and output of the first failed secret test, and of no other secret test."""

import re
import shutil

import pytest

from cli.commands.authoring import TEMPLATE
from reference.sources import read_sources
from reference.spec import list_bundled_slugs, load_spec
from tests.submissions.cases import build_kit_sources
from tests.support import judge
from tests.support.assignments import override_spec
from worker.judge import checks
from worker.judge.examples import TEST_INPUTS, ExampleCache

pytestmark = pytest.mark.usefixtures("no_sample_repeats")

PRINT_SIZE_KERNEL = (
    '__kernel void print_size(int size) { if (!get_global_id(0)) printf("kernel<%d>\\n", size); }'
)
# Each call prints the input sizes of all calls of its process so far, and passes them to OpenCL as a name.
HISTORY_PRINTING_HOST = r"""#include <string>
std::string history;
void run(Job &job) {
    history += "<" + std::to_string(job.inputs) + ">";
    printf("host%s\n", history.c_str());
    clCreateKernel(job.program, history.c_str(), &job.status);
    job.launch("print_size", {1}, (int)job.inputs);
    job.convolve_on_device();
    @ACTION@
}"""
CORRUPT_OUTPUT = "job.output[0] = 1e9;"


@pytest.fixture(scope="module")
def secret_spec(spec):
    """Two public tests, then four secret ones."""
    fast_spec = override_spec(spec, limits={"diagnosis_s": 0}, timing={"min_samples": 1, "max_samples": 1})
    return fast_spec.model_copy(update={"workload": spec.workload | {"secret_tests": 4}})


@pytest.fixture(scope="module")
def secret_examples(secret_spec, data):
    examples = ExampleCache(secret_spec, data)
    secret_examples = [examples.get_example(case, TEST_INPUTS) for case in examples.workload.tests[2:]]
    assert len({example.inputs[0].size for example in secret_examples}) == 4
    return secret_examples


@pytest.fixture
def grade_with_actions(secret_spec, secret_examples, data):
    """Grade HISTORY_PRINTING_HOST with extra statements, keyed by the ordinal of a secret test."""

    def grade_host(actions, spec=secret_spec):
        code = "".join(
            f"if (job.inputs == {secret_examples[ordinal - 1].inputs[0].size}) {{ {action} }}"
            for ordinal, action in actions.items()
        )
        sources = build_kit_sources(HISTORY_PRINTING_HOST.replace("@ACTION@", code), PRINT_SIZE_KERNEL)
        return judge.grade_submission(spec, sources, data_directory=data, device="cpu")

    return grade_host


def list_revealed_tests(result, secret_examples):
    """Return the ordinals of the secret tests whose shape or input size is anywhere in `result`."""
    text = result.model_dump_json()
    return [
        ordinal
        for ordinal, example in enumerate(secret_examples, 1)
        if example.case.shape in text or f"<{example.inputs[0].size}>" in text
    ]


def test_correct_result_reveals_no_secret_test(grade_with_actions, secret_examples):
    result = grade_with_actions({})
    assert (result.verdict, list_revealed_tests(result, secret_examples)) == ("correct", [])
    assert [test.secret for test in result.tests] == [False] * 2 + [True] * 4 + [False]
    for size in (2 * 3 * 22 * 25, 4 * 32 * 32, 8 * 86 * 86):  # the public tests and the inference
        assert f"kernel<{size}>" in result.output
        assert re.search(rf"host\S*<{size}>", result.output)


def test_compile_error_reveals_no_secret_shape(secret_spec, secret_examples, data):
    result = judge.grade_submission(
        secret_spec, build_kit_sources("not C++"), data_directory=data, device="cpu"
    )
    assert (result.verdict, list_revealed_tests(result, secret_examples)) == ("compile_error", [])


def test_only_the_first_wrong_secret_test_is_revealed(grade_with_actions, secret_examples):
    result = grade_with_actions({2: CORRUPT_OUTPUT, 4: CORRUPT_OUTPUT})
    assert (result.verdict, list_revealed_tests(result, secret_examples)) == ("wrong_answer", [2])
    assert [test.passed for test in result.tests] == [True, True, True, False, True, False]
    assert [test.name for test in result.tests if test.error_map] == ["secret 2"]
    assert [test.name for test in result.tests if "Element" in test.message] == ["secret 2"]
    size, shape = secret_examples[1].inputs[0].size, secret_examples[1].case.shape
    assert result.tests[3].shape == shape
    assert result.message.startswith(f"2 of 6 tests gave a wrong answer. secret 2 failed ({shape}). Element")
    assert result.output.endswith(f"host<{size}>\nkernel<{size}>\n")


BREAK_BUILD = r"""job.build(nullptr, ("#error " + history).c_str());"""


@pytest.mark.parametrize(
    ("action", "verdict", "message"),
    [
        ("exit(3);", "crashed", r'status 3 .* last printed "(host|kernel)<\d+>"'),
        ('job.launch("print_size", {1}, 0); clFinish(job.queue); abort();', "crashed", "SIGABRT"),
        ("throw std::bad_alloc();", "memory_limit", "std::bad_alloc"),
    ],
)
def test_fatal_failure_reveals_only_its_own_test(
    grade_with_actions, secret_examples, action, verdict, message
):
    result = grade_with_actions({3: action})
    assert (result.verdict, list_revealed_tests(result, secret_examples)) == (verdict, [3])
    assert re.search(message, result.message)


def test_build_log_quotes_no_earlier_secret_test(secret_spec, secret_examples, data):
    host = HISTORY_PRINTING_HOST.replace(
        '    job.launch("print_size"',
        f'if (job.inputs == {secret_examples[2].inputs[0].size}) {{ {BREAK_BUILD} }} job.launch("print_size"',
    )
    sources = build_kit_sources(host.replace("@ACTION@", ""), PRINT_SIZE_KERNEL)
    result = judge.grade_submission(secret_spec, sources, data_directory=data, device="cpu")
    assert (result.verdict, list_revealed_tests(result, secret_examples)) == ("compile_error", [3])
    assert f"<{secret_examples[2].inputs[0].size}>" in result.message


def test_timeout_reveals_only_its_own_test(grade_with_actions, secret_spec, secret_examples, monkeypatch):
    monkeypatch.setattr(checks, "_REPEAT_TIMEOUT_S", 3)
    result = grade_with_actions({2: "sleep(20);"}, override_spec(secret_spec, limits={"call_s": 8}))
    assert (result.verdict, list_revealed_tests(result, secret_examples)) == ("time_limit", [2])
    assert result.message.endswith("The call was stopped at the limit of 8 s.")
    assert f"host<{secret_examples[1].inputs[0].size}>" in result.output


def test_crash_after_a_wrong_secret_test_is_not_revealed(grade_with_actions, secret_spec, secret_examples):
    result = grade_with_actions(
        {1: CORRUPT_OUTPUT, 3: "exit(3);"}, override_spec(secret_spec, limits={"diagnosis_s": 10})
    )
    assert (result.verdict, list_revealed_tests(result, secret_examples)) == ("crashed", [1])
    assert result.message.startswith("secret 3 failed. Your program or one of its kernels crashed.")


def test_failure_that_needs_earlier_calls_keeps_its_verdict(grade_with_actions, secret_examples):
    result = grade_with_actions({2: f'if (history.find("><") != history.npos) {CORRUPT_OUTPUT}'})
    assert (result.verdict, list_revealed_tests(result, secret_examples)) == ("wrong_answer", [2])
    assert "state that is kept between calls" in result.message


def test_later_process_finds_nothing_of_a_secret_test_in_shared_memory(secret_spec, secret_examples, data):
    host = r"""extern "C" char *kernelrank_host_shared_memory;
    void run(Job &job) {
        size_t &saved = *(size_t *)(kernelrank_host_shared_memory + (1 << 30));
        printf("saved<%zu>\n", saved);
        saved = job.inputs;
        job.convolve_on_device();
    }"""
    result = judge.grade_submission(secret_spec, build_kit_sources(host), data_directory=data, device="cpu")
    assert (result.verdict, list_revealed_tests(result, secret_examples)) == ("correct", [])


def test_timed_secret_cases_show_only_their_times(grade_with_actions, secret_spec, secret_examples):
    workload = secret_spec.workload | {"timed": ["secret", "public"]}
    result = grade_with_actions({}, secret_spec.model_copy(update={"workload": workload}))
    assert (result.verdict, list_revealed_tests(result, secret_examples)) == ("correct", [])
    hidden, public = result.layers[:4], result.layers[4:]
    assert {(layer.gflops, *layer.kernels[0].global_size, len(layer.kernels)) for layer in hidden} == {(0, 1)}
    assert [[work.name for work in layer.kernels] for layer in public] == [["print_size", "conv2d"]] * 2
    assert sum(layer.kernel_ms for layer in result.layers) == pytest.approx(result.kernel_ms)


@pytest.mark.parametrize("assignment", [*list_bundled_slugs(), TEMPLATE])
def test_secret_cases_of_the_bundled_assignments(assignment, tmp_path):
    spec = load_spec(assignment)
    expected = [f"secret {index + 1}" for index in range(spec.workload["secret_tests"])]
    assert list(ExampleCache(spec, tmp_path).secret_names.values()) == expected


def test_random_cases_are_secret_regardless_of_name_and_position(data, tmp_path):
    directory = shutil.copytree(TEMPLATE, tmp_path / "addition")
    oracle = (directory / "oracle.py").read_text()
    tests = '[case(f"random {drawn[0]}", drawn[0].tolist()), case("extra", drawn[1].tolist()), *tests[:2]]'
    (directory / "oracle.py").write_text(oracle.replace("tests=tests", f"tests={tests}"))
    spec = override_spec(load_spec(directory), timing={"min_samples": 1, "max_samples": 1})
    result = judge.grade_submission(
        spec, read_sources(spec, directory / "solutions/direct"), data_directory=data, device="cpu"
    )
    assert result.verdict == "correct"
    assert [(test.name, test.shape) for test in result.tests] == [
        ("public 1", "1 x 1"),
        ("public 2", "33 x 65"),
        ("secret case 1", "hidden shape"),
        ("extra", "hidden shape"),
    ]
