import pytest

from reference.installation import load_input_secret
from reference.sources import accept_sources, read_sources
from reference.spec import load_spec
from tests.submissions.cases import build_kit_sources
from tests.support import judge
from tests.support.assignments import CONV2D, ROOT, list_device_servers, read_solution
from worker.backends.opencl.drivers import find_system_drivers
from worker.errors import JudgeError
from worker.judge.examples import OPEN_INPUTS, SEALED_INPUTS, ExampleCache


@pytest.mark.any_device
def test_full_assignment_with_the_cpp_bindings(tmp_path, device):
    spec = load_spec("conv2d")
    sources = read_sources(spec, ROOT / "benchmarks" / "tiled")
    result = judge.grade_submission(
        spec, sources, data_directory=tmp_path, device=device, secret=b"the same shapes in every run"
    )
    assert result.verdict == "correct", result.message
    assert [test.passed for test in result.tests] == [True] * (40 + 11 + 3 + 10 + 1)
    assert result.accuracy >= 0.886
    assert result.host_ms == 0


@pytest.mark.any_device
def test_starter_builds_and_fails_every_test(spec, data, device):
    result = judge.grade_submission(
        spec, read_sources(spec, CONV2D / "starter"), data_directory=data, device=device
    )
    assert result.verdict == "wrong_answer"
    assert [test.passed for test in result.tests] == [False] * 4
    assert "No kernel ran" in result.message


def test_result_is_returned_before_the_device_server_is_closed(spec, data):
    open_resources = []
    result = judge.grade_submission(
        spec, read_solution(), data_directory=data, device="cpu", close_resources=open_resources.append
    )
    with open_resources.pop():
        assert (result.verdict, len(list_device_servers())) == ("correct", 1)
    assert not list_device_servers()


@pytest.mark.any_device
def test_sources_with_bom_crlf_and_mixed_encodings_are_accepted(spec, data, device):
    comments = "// größe 卷积\n".encode() + "// façade\n".encode("cp1252")
    files = [
        (name, b"\xef\xbb\xbf" + (comments + text).replace(b"\n", b"\r\n"))
        for name, text in read_solution().items()
    ]
    assert (
        judge.grade_submission(spec, accept_sources(spec, files), data_directory=data, device=device).verdict
        == "correct"
    )


@pytest.mark.any_device
def test_kernel_errors_keep_their_line_when_the_host_prepends_text(spec, data, device):
    host = r"""#include <string>
    void run(Job &job) {
        std::string text = "#define A\n#define BROKEN\n";
        text += OclLoadKernel("opencl_functions/conv2d.cl");
        const char *source = text.c_str();
        OK(clBuildProgram(clCreateProgramWithSource(job.context, 1, &source, 0, 0), 0, 0, 0, 0, 0));
    }"""
    sources = build_kit_sources(host) | {"conv2d.cl": b"#ifdef BROKEN\nnonsense here;\n#endif\n"}
    assert (
        "conv2d.cl:2:1" in judge.grade_submission(spec, sources, data_directory=data, device=device).message
    )


def test_externally_killed_server_is_a_judge_error(spec, data):
    def kill_server(stage):
        for server in list_device_servers() if stage.test_index == 1 else ():
            server.kill()

    with pytest.raises(JudgeError, match="SIGKILL"):
        judge.grade_submission(spec, read_solution(), data_directory=data, device="cpu", progress=kill_server)


def test_inputs_are_derived_from_the_secret(spec, data, tmp_path):
    def list_first_values(directory, purpose):
        examples = ExampleCache(spec, directory)
        return [examples.get_example(case, purpose).inputs[0].flat[0] for case in examples.workload.timed]

    (tmp_path / "same").mkdir()
    (tmp_path / "same" / "input-secret").write_bytes(load_input_secret(data))
    assert list_first_values(tmp_path / "same", SEALED_INPUTS) == list_first_values(data, SEALED_INPUTS)
    assert (
        len(
            {
                *list_first_values(data, SEALED_INPUTS),
                *list_first_values(data, OPEN_INPUTS),
                *list_first_values(tmp_path, SEALED_INPUTS),
            }
        )
        == 6
    )
    assert (tmp_path / "input-secret").stat().st_mode & 0o077 == 0


def test_nvidia_library_is_loaded_without_its_icd_file(tmp_path, monkeypatch):
    monkeypatch.setenv("OCL_ICD_VENDORS", str(tmp_path))
    assert find_system_drivers().libraries == ("libnvidia-opencl.so.1",)
