"""Collects samples of the ranked time. docs/timing.md explains the method."""

import functools
import statistics
import time
from dataclasses import dataclass

import numpy as np

from reference.result import Verdict
from reference.stages import Progress, ProgressCallback, Stage
from reference.workload import Case
from worker.errors import SubmissionError
from worker.judge.examples import OPEN_INPUTS, SEALED_INPUTS, ExampleCache
from worker.judge.execution import CallMode, ExecutionSession, Measurement
from worker.judge.stability import ProbeHistory

# Sampling may stop once there are this many samples, and the relative standard error of their median is at
# most this value.
_MIN_STABLE_COUNT, _MAX_RELATIVE_ERROR = 5, 0.001
# The typical jitter of event times. A smaller deviation among a few samples is coincidence.
_MIN_DEVIATION_NS = 600
# The standard error of a median is 1.253 sigma / sqrt(n), and sigma is 1.483 median absolute deviations.
_ERROR_PER_DEVIATION = 1.253 * 1.483
_MAX_REPEATS = 5


@dataclass(frozen=True)
class LayerSample:
    case: Case
    measurement: Measurement
    host_assisted: bool
    host_ns: int
    """The host's CPU time if it is added to the ranked time, and otherwise 0."""


@dataclass(frozen=True)
class Sample:
    layers: list[LayerSample]
    probe_ns: int
    """The longest probe time before, between and after the sample's calls."""

    @property
    def kernel_ns(self) -> int:
        return sum(layer.measurement.report.time_ns for layer in self.layers)

    @property
    def host_ns(self) -> int:
        return sum(layer.host_ns for layer in self.layers)

    @property
    def time_ns(self) -> int:
        return self.kernel_ns + self.host_ns

    @property
    def assisted_names(self) -> str:
        """The names of the host-assisted layers joined by "and", or "" if there are none."""
        return " and ".join(layer.case.name for layer in self.layers if layer.host_assisted)


@dataclass(frozen=True)
class Samples:
    kept: list[Sample]
    discarded: list[Sample]
    disturbed: bool
    """Whether `kept` includes disturbed samples, because too few were undisturbed."""

    @property
    def median(self) -> Sample:
        """The median sample. For an even count, it is the faster of the middle two."""
        return sorted(self.kept, key=lambda sample: sample.time_ns)[(len(self.kept) - 1) // 2]


def is_stable(times_ns: list[int]) -> bool:
    if len(times_ns) < _MIN_STABLE_COUNT:
        return False
    median = statistics.median(times_ns)
    deviation = max(statistics.median(abs(value - median) for value in times_ns), _MIN_DEVIATION_NS)
    return bool(_ERROR_PER_DEVIATION * deviation / len(times_ns) ** 0.5 <= _MAX_RELATIVE_ERROR * median)


class Sampler:
    def __init__(
        self, session: ExecutionSession, examples: ExampleCache, probe_history: ProbeHistory
    ) -> None:
        self._session, self._examples, self._probe_history = session, examples, probe_history
        self._settings = session.workspace.spec.timing
        self._assisted_cases: set[str] = set()
        self._unassisted_cases: set[str] = set()
        # Mapping an example again would repeat all of its page faults.
        self._get_example = functools.cache(examples.get_example)
        self._rng = np.random.default_rng()

    def collect_samples(self, progress: ProgressCallback) -> Samples:
        self._session.discard_device_output()
        workload = self._examples.workload
        warmed_up_sizes = {case.sizes for case in workload.inference.layers} if workload.inference else set()
        # Inference has already warmed up the cases that have the sizes of its layers.
        if any(case.sizes not in warmed_up_sizes for case in workload.timed):
            progress(Progress(Stage.WARMING_UP))
            self._take_sample()
        self._run_probe()  # the first launch may include compilation
        settings, deadline = self._settings, time.monotonic() + self._settings.budget_s
        max_repeats = min(_MAX_REPEATS, max(0, settings.max_samples - settings.min_samples))
        all_samples: list[Sample] = []
        while True:
            progress(Progress(Stage.TIMING, sample_index=len(all_samples)))
            all_samples.append(self._take_sample())
            undisturbed = [
                sample for sample in all_samples if not self._probe_history.is_disturbed(sample.probe_ns)
            ]
            if len(undisturbed) >= settings.min_samples:
                has_converged = is_stable([sample.time_ns for sample in undisturbed])
                if has_converged or len(all_samples) >= settings.max_samples or time.monotonic() > deadline:
                    break
            elif len(all_samples) >= settings.min_samples + max_repeats:
                break
        self._probe_history.save_history()
        disturbed = len(undisturbed) < settings.min_samples
        if disturbed:
            selected = sorted(all_samples, key=lambda sample: sample.probe_ns)[: settings.min_samples]
        else:
            selected = undisturbed
        kept = [sample for sample in all_samples if sample in selected]
        return Samples(kept, [sample for sample in all_samples if sample not in selected], disturbed)

    def _take_sample(self) -> Sample:
        probe_times_ns, layers = [self._run_probe()], []
        for case in self._examples.workload.timed:
            try:
                layers.append(self._time_layer(case))
            except SubmissionError as error:
                raise error.attach_case(case, ", timed on random data,") from None
            probe_times_ns.append(self._run_probe())
        return Sample(layers, max(probe_times_ns))

    def _run_probe(self) -> int:
        return self._probe_history.record_time(self._session.server.run_probe())

    def _time_layer(self, case: Case) -> LayerSample:
        # A case that has passed a sealed call gets a retry: a single failure does not show that the host
        # assists.
        attempt_count = (
            0 if case.name in self._assisted_cases else 2 if case.name in self._unassisted_cases else 1
        )
        for _ in range(attempt_count):
            if measurement := self._try_call(case, CallMode.SEALED):
                self._unassisted_cases.add(case.name)
                return LayerSample(case, measurement, host_assisted=False, host_ns=0)
        measurement = self._run_call(case, CallMode.OPEN)
        if case.name not in self._assisted_cases:
            if not measurement.report.has_run_kernels or self._try_call(case, CallMode.KERNELS_SKIPPED):
                message = "Its output is correct even when no kernel runs. Compute the result in a kernel."
                raise SubmissionError(Verdict.NO_DEVICE_WORK, message)
            self._assisted_cases.add(case.name)
        return LayerSample(
            case, measurement, True, measurement.host_cpu_ns if self._settings.charge_host else 0
        )

    def _run_call(self, case: Case, mode: CallMode) -> Measurement:
        example = self._get_example(case, SEALED_INPUTS if mode is CallMode.SEALED else OPEN_INPUTS)
        return self._session.run_timed_call(example, self._rng.permutation(case.output_shape[0]), mode)

    def _try_call(self, case: Case, mode: CallMode) -> Measurement | None:
        """Return None if the call fails. A valid program may fail in any way in this `mode`.

        For example, it may validate its input and reject a decoy.
        """
        try:
            return self._run_call(case, mode)
        except SubmissionError as error:
            if error.verdict is not Verdict.WRONG_ANSWER:
                self._session.restart_server()
            return None
