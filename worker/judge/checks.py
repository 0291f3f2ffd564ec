"""Checks correctness: first the tests, then inference with the whole network on real images."""

import time
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from reference.arrays import Floats
from reference.compare import Mismatch
from reference.error_map import build_error_map
from reference.redaction import HIDDEN_DETAILS, HIDDEN_SHAPE, NOT_RUN
from reference.result import ErrorMap, Outcome, Verdict
from reference.stages import Progress, ProgressCallback, Stage
from reference.workload import Case, Inference
from worker.errors import SubmissionError
from worker.judge.examples import TEST_INPUTS, Answer, Example, ExampleCache
from worker.judge.execution import ExecutionSession

MAX_ERROR_MAPS = 8
"""The limit on error maps in one result. More would rarely be informative, and each is stored permanently."""
# Rounding may swap two classes whose scores differ by less than this fraction of the largest score.
_TIE_TOLERANCE = 1e-3
# A call that timed out is repeated only to capture its output, so it gets less time than `call_s`.
_REPEAT_TIMEOUT_S = 5
# These replace an error's own message, which may quote a process that has received several secret tests.
_GENERIC_MESSAGES = {
    Verdict.WRONG_ANSWER: "The output was wrong.",
    Verdict.COMPILE_ERROR: "A kernel did not compile.",
    Verdict.CRASHED: "Your program or one of its kernels crashed.",
    Verdict.TIME_LIMIT: "The call was stopped at the limit of {call_s:g} s.",
    Verdict.MEMORY_LIMIT: "Your program exceeded a limit on memory, threads, files or output.",
}
_NOT_REPRODUCED_MESSAGE = (
    "It did not fail in that way when repeated in a new process. "
    "Look for a race, or for state that is kept between calls."
)


@dataclass(frozen=True)
class SuiteResult:
    outcomes: list[Outcome]
    error: SubmissionError | None


@dataclass
class ErrorMapper:
    """Checks outputs, and builds an error map for the first `MAX_ERROR_MAPS` wrong ones.

    Use it only for calls whose inputs the host program can read. In a sealed call, a kernel could encode
    the secret input in the positions of its wrong elements, so a timed call never gets a map.
    """

    axes: list[str]
    map_count: int = 0
    latest_map: ErrorMap | None = None
    """The error map of the most recently checked output."""

    def check_output(self, answer: Answer, actual: Floats) -> Mismatch | None:
        mismatch, self.latest_map = answer.check_output(actual), None
        if mismatch and self.map_count < MAX_ERROR_MAPS:
            self.latest_map = build_error_map(
                actual, answer.expected, answer.max_magnitude, answer.tolerance, self.axes
            )
            self.map_count += 1
        return mismatch


@dataclass
class _TestRun:
    """The results of the host process that all tests share. Errors of secret tests are not yet redacted."""

    errors: dict[int, SubmissionError] = field(default_factory=dict)
    """Keyed by test index."""
    error_maps: dict[int, ErrorMap | None] = field(default_factory=dict)
    started_count: int = 0
    """An error at this index belongs to no call: it occurred between two calls or after the last."""
    fatal_index: int | None = None
    """The index of the error that terminated the process."""


def _build_outcome(
    examples: ExampleCache, case: Case, message: str, error_map: ErrorMap | None = None
) -> Outcome:
    is_secret = examples.is_secret(case)
    return Outcome(
        name=examples.secret_names.get(case.name, case.name),
        shape=HIDDEN_SHAPE if is_secret else case.shape,
        passed=not message,
        message=message,
        error_map=error_map,
        secret=is_secret,
    )


def list_skipped_tests(examples: ExampleCache) -> list[Outcome]:
    return [_build_outcome(examples, case, NOT_RUN) for case in examples.list_tests()]


def _execute_tests(
    session: ExecutionSession, examples: ExampleCache, mapper: ErrorMapper, progress: ProgressCallback
) -> _TestRun:
    cases, timeout_s = examples.list_tests(), session.workspace.spec.limits.tests_s
    run, index = _TestRun(), 0
    deadline = time.monotonic() + timeout_s
    try:
        with session.start_untimed_calls() as call:
            for index, case in enumerate(cases):
                progress(
                    Progress(
                        Stage.TESTING, test_index=index, test_count=len(cases), failed_count=len(run.errors)
                    )
                )
                example = examples.get_example(case, TEST_INPUTS)
                if time.monotonic() > deadline:
                    raise SubmissionError(
                        Verdict.TIME_LIMIT, f"The tests together exceeded the limit of {timeout_s:g} s."
                    )
                if example.is_secret:
                    session.begin_secret_calls()
                run.started_count += 1
                check = (
                    example.answer.check_output
                    if example.is_secret
                    else partial(mapper.check_output, example.answer)
                )
                try:
                    call(case, example.inputs, check)
                except SubmissionError as error:
                    if error.verdict is not Verdict.WRONG_ANSWER:
                        raise
                    run.errors[index] = error
                    run.error_maps[index] = None if example.is_secret else mapper.latest_map
            index = len(cases)
    except SubmissionError as error:
        run.errors[index], run.fatal_index = error, index
    return run


def _describe_verdict(session: ExecutionSession, verdict: Verdict) -> str:
    return _GENERIC_MESSAGES[verdict].format(call_s=session.workspace.spec.limits.call_s)


def _repeat_secret_test(
    session: ExecutionSession, example: Example, verdict: Verdict, mapper: ErrorMapper
) -> tuple[str, ErrorMap | None]:
    """Repeat a failed secret test in a process that receives no other test. Return its message and map.

    The output of that process is added to the result. The `verdict` of the first run is kept.
    """
    has_timed_out, message = verdict is Verdict.TIME_LIMIT, _describe_verdict(session, verdict)
    timeout_s = min(_REPEAT_TIMEOUT_S, session.workspace.spec.limits.call_s) if has_timed_out else None
    mapper.latest_map = None
    try:
        with session.start_untimed_calls(timeout_s) as call:
            call(example.case, example.inputs, partial(mapper.check_output, example.answer))
    except SubmissionError as error:
        if error.verdict is verdict:
            error_map = mapper.latest_map if verdict is Verdict.WRONG_ANSWER else None
            return message if has_timed_out else error.message, error_map
    return f"{message} {_NOT_REPRODUCED_MESSAGE}", None


def run_tests(session: ExecutionSession, examples: ExampleCache, progress: ProgressCallback) -> SuiteResult:
    """Run the tests in order. They continue after a wrong answer, and stop after any other error."""
    cases, mapper = examples.list_tests(), ErrorMapper(session.workspace.spec.output_axes)
    run = _execute_tests(session, examples, mapper, progress)
    outcomes = [_build_outcome(examples, case, "") for case in cases[: run.started_count]]
    outcomes += list_skipped_tests(examples)[run.started_count :]
    reported_errors: dict[int, SubmissionError] = {}
    revealed_case: Case | None = None
    for index, error in run.errors.items():
        verdict, message, error_map = error.verdict, error.message, run.error_maps.get(index)
        if index == len(cases):
            is_hidden = any(map(examples.is_secret, cases))
            reported_errors[index] = (
                SubmissionError(verdict, _describe_verdict(session, verdict)) if is_hidden else error
            )
            continue
        case, was_called = cases[index], index < run.started_count
        if not examples.is_secret(case):
            outcomes[index] = _build_outcome(examples, case, message, error_map)
            reported_errors[index] = error.attach_case(case)
        elif was_called and revealed_case is None:
            revealed_case = case
            if run.fatal_index is not None:
                session.restart_server()
            message, error_map = _repeat_secret_test(
                session, examples.get_example(case, TEST_INPUTS), verdict, mapper
            )
            outcome = _build_outcome(examples, case, message, error_map)
            outcomes[index] = outcome.model_copy(update={"shape": case.shape})
            reported_errors[index] = SubmissionError(verdict, message).attach_case(case)
        else:
            if was_called:
                message = f"{_describe_verdict(session, verdict)} {HIDDEN_DETAILS}"
            outcomes[index] = _build_outcome(examples, case, message)
            reported_errors[index] = SubmissionError(
                verdict, f"{outcomes[index].name} failed. {message}", revealed_case
            )
    if run.fatal_index is not None:
        return SuiteResult(outcomes, reported_errors[run.fatal_index])
    if not reported_errors:
        return SuiteResult(outcomes, None)
    first_error = reported_errors[min(reported_errors)]
    message = f"{len(reported_errors)} of {len(cases)} tests gave a wrong answer. {first_error.message}"
    return SuiteResult(outcomes, SubmissionError(Verdict.WRONG_ANSWER, message, first_error.case))


def run_inference(
    session: ExecutionSession, examples: ExampleCache, inference: Inference, mapper: ErrorMapper
) -> float:
    """Return the network's accuracy with the student's code as its layers. Raises `SubmissionError`."""
    trace = examples.get_trace(inference)
    with session.start_untimed_calls() as call:

        def run_layer(layer_index: int, *arrays: Floats) -> Floats:
            case, inputs = inference.layers[layer_index], list(arrays)

            def check_layer(actual: Floats) -> Mismatch | None:
                mismatch = mapper.check_output(trace.answers[layer_index], actual)
                if mismatch and layer_index:
                    # The cached answer was computed from the oracle's earlier layers, not the student's.
                    # Recompute it, so that an earlier difference within tolerance does not fail this layer.
                    return mapper.check_output(examples.compute_answer(case, inputs), actual)
                return mismatch

            try:
                return call(case, inputs, check_layer)
            except SubmissionError as error:
                raise error.attach_case(case, " on real images") from None

        predictions = inference.network.scores(trace.input, run_layer).argmax(axis=1)
    score_gaps = trace.scores.max(axis=1) - trace.scores[np.arange(len(predictions)), predictions]
    if len(wrong_indices := np.flatnonzero(score_gaps > _TIE_TOLERANCE * np.abs(trace.scores).max())):
        wrong_count, first_index = len(wrong_indices), wrong_indices[0]
        message = f"{wrong_count:,} predictions differ from the reference's, first for image {first_index}."
        raise SubmissionError(Verdict.WRONG_ANSWER, f"{inference.name} failed. {message}")
    return float(np.mean(predictions == inference.network.labels))
