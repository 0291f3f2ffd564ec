import itertools
import shutil

import numpy as np
import pytest

from reference.errors import SetupError
from reference.spec import load_spec
from reference.workload import load_workload
from tests.support.assignments import CONV2D

SPEC = load_spec("conv2d")


def load_secret_cases(seed):
    workload = load_workload(SPEC, np.random.default_rng(seed))
    return workload, [case for case in workload.tests if case.name.startswith("secret")]


def test_oracle_matches_the_definition():
    workload, cases = load_secret_cases(0)
    for case in cases:
        x, weights, bias = inputs = case.draw(np.random.default_rng(1))
        *_, rows, columns, stride_h, stride_w, dilation_h, dilation_w = case.sizes
        expected = np.zeros(case.output_shape) + bias[:, None, None]
        height, width = case.output_shape[2:]
        for i, j in itertools.product(range(rows), range(columns)):
            taps = x[:, :, i * dilation_h :: stride_h, j * dilation_w :: stride_w][:, :, :height, :width]
            expected += np.einsum("bchw,mc->bmhw", taps.astype(float), weights[:, :, i, j].astype(float))
        np.testing.assert_allclose(workload.expected(case, inputs), expected, rtol=0, atol=1e-12)


@pytest.mark.parametrize("seed", range(20))
def test_secret_shapes_are_within_the_ranges_and_cover_the_edge_cases(seed):
    _, cases = load_secret_cases(seed)
    for case in cases:
        batch, channels, _, _, maps, *rest = case.sizes
        values_by_range = {
            "batch": [batch],
            "input_channels": [channels],
            "output_channels": [maps],
            "filter_side": rest[:2],
        }
        values_by_range |= {"stride": rest[2:4], "dilation": rest[4:], "output_side": case.output_shape[2:]}
        for name, (low, high) in SPEC.secret_ranges.items():
            assert low <= min(values_by_range[name]) <= max(values_by_range[name]) <= high
    assert any(case.sizes[5:7] == (1, 1) for case in cases)
    assert any(case.output_shape == (1, 1, 1, 1) for case in cases)
    for size_index in (5, 7, 9):
        assert any(case.sizes[size_index] != case.sizes[size_index + 1] for case in cases)


def test_timed_layers_match_lenet():
    workload, _ = load_secret_cases(0)
    assert [case.output_shape for case in workload.timed] == [(1000, 4, 80, 80), (1000, 16, 34, 34)]
    assert round(sum(case.flops for case in workload.timed) / 1e9, 2) == 9.76


def test_course_like_timing_is_the_tests_and_resnet18():
    spec = SPEC.model_copy(update={"workload": SPEC.workload | {"timed": ["tests", "public", "resnet18"]}})
    workload = load_workload(spec, np.random.default_rng(0))
    tests = [case.name for case in workload.tests]
    assert [case.name for case in workload.timed] == tests + [f"resnet18 {n}" for n in range(1, 12)]
    assert {case.output_shape[2] for case in workload.timed[-11:]} == {112, 56, 28, 14, 7}


def test_rank_one_filters_are_tested():
    cases = [case for case in load_secret_cases(0)[0].tests if case.name.startswith("rank_one")]
    assert [case.sizes[5:7] for case in cases] == [(5, 5), (7, 7), (9, 9)]
    for case in cases:
        _, weights, _ = case.draw(np.random.default_rng(1))
        assert weights.dtype == np.float32
        assert (np.linalg.matrix_rank(weights) == 1).all()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("call_s = 60", "call_seconds = 60", "limits.call_seconds: unknown key"),
        ("call_s = 60", "call_s = sixty", r"spec.toml: Invalid value \(at line"),
        ("maps = 24", "maps = 0", "maps: must be greater than 0"),
        ('["lenet"]', '["alexnet"]', "timed: .*no group 'alexnet'. Choose from lenet, tests, public"),
        ('["lenet"]', "[]", "timed: must have at least 1 item"),
        ("resnet18 = [", "public = [", "each group needs a name of its own"),
        ("batch = 1000", "batch = 1001", "at least 1001 grey images"),
        ("batch = 1000", "batch = 1000\nweights = 'missing.bin'", "Cannot read .*missing.bin"),
    ],
)
def test_spec_error_names_the_cause(old, new, message, tmp_path):
    directory = shutil.copytree(CONV2D, tmp_path / "conv2d")
    (directory / "spec.toml").write_text((CONV2D / "spec.toml").read_text().replace(old, new))
    with pytest.raises(SetupError, match=message):
        load_workload(load_spec(directory), np.random.default_rng())
