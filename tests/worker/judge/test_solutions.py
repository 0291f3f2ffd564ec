"""conv2d's staff solutions, on shapes that reach each of their code paths."""

import pytest

from reference.sources import read_sources
from reference.spec import load_spec
from tests.support import judge
from tests.support.assignments import CONV2D, write_small_assignment

# The third shape needs several chunks of scratch memory. The fifth has a single output.
WORKLOAD = """
[workload]
secret_tests = 0
lenet = { batch = 1 }
timed = ["tests", "extra"]
tests.public = [
    { input = [2, 9, 5, 7], maps = 17, filter = [3, 3] },
    { input = [2, 3, 11, 13], maps = 2, filter = [3, 3] },
    { input = [2, 9, 201, 203], maps = 12, filter = [5, 5], rank_one = true },
    { input = [2, 2, 7, 7], maps = 3, filter = [7, 7], rank_one = true, pixels = true },
    { input = [1, 2, 5, 5], maps = 1, filter = [5, 5] },
]

[[workload.shapes.extra]]
input = [2, 2, 14, 21]
maps = 3
filter = [9, 9]
stride = [2, 1]
dilation = [1, 2]
rank_one = true
"""
TIMED_CASE_NAMES = ["public 1", "public 2", "public 3", "public 4", "public 5", "extra 1"]


def list_gemm_kernels(unroll_kernel):
    return {"reshape_weights", unroll_kernel, "gemm", "col2im"}


def list_winograd_kernels(variant):
    return {"transform_filter", f"transform_input_{variant}", "multiply", f"transform_output_{variant}"}


SEPARABLE_KERNELS = {"horizontal", "vertical"}
EXPECTED_KERNELS = {
    "direct": [{"conv2d"}] * 6,
    "im2col": [list_gemm_kernels("im2col")] * 3
    + [list_gemm_kernels("im2col_reduced")] * 2
    + [list_gemm_kernels("im2col")],
    "winograd": [*map(list_winograd_kernels, ["f2_3", "f4_3", "f2_5", "f2_7", "f2_5"]), {"direct"}],
    "separable": [{"direct"}] * 2 + [SEPARABLE_KERNELS, SEPARABLE_KERNELS, {"direct"}, SEPARABLE_KERNELS],
    "tuned": None,  # its paths are build options, which a result does not show
}


@pytest.fixture(scope="module")
def code_path_spec(tmp_path_factory):
    spec_path = write_small_assignment(tmp_path_factory.mktemp("paths")) / "spec.toml"
    spec_text = spec_path.read_text().partition("[workload]")[0]
    spec_text = spec_text.replace("max_samples = 3", "min_samples = 1\nmax_samples = 1")
    spec_path.write_text(spec_text + WORKLOAD)
    return load_spec(spec_path.parent)


@pytest.mark.parametrize("name", EXPECTED_KERNELS)
@pytest.mark.any_device
def test_solution_is_correct_on_each_code_path_without_host_assistance(name, code_path_spec, data, device):
    result = judge.grade_submission(
        code_path_spec,
        read_sources(code_path_spec, CONV2D / "solutions" / name),
        data_directory=data,
        device=device,
    )
    assert result.verdict == "correct", result.message
    assert [layer.name for layer in result.layers] == TIMED_CASE_NAMES
    assert not any(layer.host_assisted for layer in result.layers)
    assert result.time_ms == pytest.approx(sum(layer.kernel_ms for layer in result.layers))
    if EXPECTED_KERNELS[name]:
        assert [{kernel.name for kernel in layer.kernels} for layer in result.layers] == EXPECTED_KERNELS[
            name
        ]
