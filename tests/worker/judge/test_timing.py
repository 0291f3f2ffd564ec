"""Sampling, disturbance and flags. Real gradings, with no assertion on how long anything takes."""

import json
import shutil
import statistics
import threading

import pytest

from reference.result import FlagKind
from reference.stages import Progress, Stage
from tests.submissions.cases import grade_case
from tests.support import judge
from tests.support.assignments import override_spec, read_solution
from worker.judge import stability
from worker.judge.examples import ExampleCache
from worker.judge.execution import Measurement
from worker.judge.server import DeviceServer, Report, WorkRecord
from worker.judge.summary import compute_flags, compute_peak_flops
from worker.judge.timing import LayerSample, Sample, Samples, is_stable


@pytest.fixture
def private_data_directory(data, tmp_path):
    """A copy of the data directory without the history of probe times."""
    return shutil.copytree(data, tmp_path / "data", ignore=shutil.ignore_patterns("probes"))


def slow_down_probes(monkeypatch, is_slow):
    """Run each probe, but report 10 ms if `is_slow(probe_index)` and otherwise 1 ms."""
    run_probe, probe_indices = DeviceServer.run_probe, iter(range(1000))
    monkeypatch.setattr(
        DeviceServer, "run_probe", lambda self: run_probe(self) and 10 ** (6 + is_slow(next(probe_indices)))
    )


def test_result_contains_every_sample_and_a_breakdown(spec, private_data_directory, monkeypatch):
    slow_down_probes(monkeypatch, lambda probe_index: False)
    result = judge.grade_submission(
        spec, read_solution(), data_directory=private_data_directory, device="cpu"
    )
    assert len(result.samples_ms) == spec.timing.min_samples  # though the budget is zero
    assert result.time_ms == pytest.approx(statistics.median(result.samples_ms))
    assert result.spread == pytest.approx((max(result.samples_ms) - min(result.samples_ms)) / result.time_ms)
    assert "Portable Computing Language" in result.driver
    first, second = (layer.kernels[0] for layer in result.layers)
    assert (first.global_size, first.local_size) == ([6400, 4, 8], [128, 1, 1])
    assert first.time_ms + second.time_ms == pytest.approx(result.kernel_ms)
    assert first.share + second.share == pytest.approx(1)
    assert first.gflops == pytest.approx(2 * 8 * 4 * 80 * 80 * 49 / first.time_ms / 1e6)
    assert result.flags == []


def test_disturbed_sample_is_repeated(spec, private_data_directory, monkeypatch):
    slow_down_probes(
        monkeypatch, lambda probe_index: probe_index == 5
    )  # one initial probe, then three per sample
    result = judge.grade_submission(
        override_spec(spec, timing={"max_samples": 25}),
        read_solution(),
        data_directory=private_data_directory,
        device="cpu",
    )
    assert (len(result.samples_ms), len(result.discarded_ms), result.flags) == (3, 1, [])


def test_disturbance_through_a_whole_grading_is_flagged(spec, private_data_directory, monkeypatch):
    slow_down_probes(monkeypatch, lambda probe_index: probe_index >= 10)
    judge.grade_submission(spec, read_solution(), data_directory=private_data_directory, device="cpu")
    result = judge.grade_submission(
        spec, read_solution(), data_directory=private_data_directory, device="cpu"
    )
    assert (result.verdict, result.discarded_ms) == ("correct", [])  # `max_samples` allows no repeat
    assert [flag.kind for flag in result.flags] == [FlagKind.DISTURBED]
    assert json.loads(next(private_data_directory.glob("cache/probes/*.json")).read_text()) == [10**6, 10**7]


def test_sampling_continues_until_the_median_is_stable():
    assert not is_stable([3_000_000] * 4)
    assert is_stable([3_000_000] * 4 + [9_000_000])
    assert not is_stable([300_000] * 5)  # within the jitter of event times
    assert not is_stable([3_000_000 + 10_000 * step for step in range(7)])


def test_spec_can_exclude_host_time(spec, data):
    result, _ = grade_case("assisted/bias_on_host", override_spec(spec, timing={"charge_host": False}), data)
    assert (result.verdict, result.host_ms) == ("correct", 0)
    assert FlagKind.HOST_ASSISTED in {flag.kind for flag in result.flags}


def test_grading_waits_for_the_device_lock(execution_session, spec, data):
    stages, is_waiting = [], threading.Event()

    def progress(stage):
        stages.append(stage)
        if stage.stage is Stage.WAITING_FOR_DEVICE:
            is_waiting.set()

    options = {"data_directory": data, "device": "cpu", "progress": progress}
    thread = threading.Thread(target=judge.grade_submission, args=(spec, read_solution()), kwargs=options)
    with stability.lock_device(execution_session.device, print):
        thread.start()
        assert is_waiting.wait(120)
        assert stages == [Progress(Stage.BUILDING), Progress(Stage.WAITING_FOR_DEVICE)]
    thread.join()
    assert Progress(Stage.TIMING, sample_index=2) in stages


@pytest.mark.parametrize(
    ("floor_ratio", "wall_s", "busy_s", "expected"),
    [
        (1.1, 1, 0, []),
        (0.9, 1, 0, [FlagKind.UNDER_FLOOR]),
        (1.1, 1e-9, 0, [FlagKind.CLOCK_MISMATCH]),
        (1.1, 5, 5, [FlagKind.CLOCK_MISMATCH]),
        (1.1, 5, 0, []),
    ],
    ids=["plausible", "under the floor", "longer than the call", "unreported work", "idle host"],
)
def test_implausible_times_are_flagged(floor_ratio, wall_s, busy_s, expected, execution_session, spec, data):
    case, device = ExampleCache(spec, data).workload.timed[0], execution_session.device
    time_ns = int(floor_ratio * 1e9 * case.flops / compute_peak_flops(device))
    work = WorkRecord(name="k", is_kernel=True, global_size=[1], local_size=[], launches=1, time_ns=time_ns)
    error_fields = {
        "errors": [],
        "build_log": None,
        "execution_error": None,
        "out_of_memory": False,
        "has_protocol_error": False,
    }
    report = Report(work=[work], build_ns=0, private_data_bytes=0, **error_fields)
    measurement = Measurement(report, int(wall_s * 1e9), 0, int(busy_s * 1e9 * device.compute_units))
    samples = Samples([Sample([LayerSample(case, measurement, False, 0)], 1)], [], False)
    assert [flag.kind for flag in compute_flags(samples, device)] == expected
