"""The judge's entry points: grade a submission, prepare an assignment and list the devices."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from reference.errors import SetupError
from reference.result import Outcome, Result, Verdict
from reference.sources import Sources
from reference.spec import Spec
from reference.stages import Progress, ProgressCallback, Stage
from worker.errors import JudgeError, SubmissionError
from worker.judge.backend import Backend, Device
from worker.judge.build import build_host
from worker.judge.checks import ErrorMapper, list_skipped_tests, run_inference, run_tests
from worker.judge.examples import ExampleCache
from worker.judge.execution import ExecutionSession
from worker.judge.stability import ProbeHistory, lock_device
from worker.judge.summary import summarise_samples
from worker.judge.timing import Sampler
from worker.judge.workspace import open_workspace


def _ignore_progress(progress: Progress) -> None:
    """The default progress callback."""


def find_devices(
    spec: Spec, data_directory: Path, device: str | None = None, *, backend: Backend, run_probe: bool = False
) -> list[Device]:
    """Return the devices that match the filter `device`, best first, or raise `SetupError`.

    With `run_probe`, also check that the first of them can run a kernel.
    """
    try:
        with (
            open_workspace(spec, {}, data_directory) as workspace,
            closing(ExecutionSession(workspace, backend, device or "")) as session,
        ):
            devices = session.server.wait_for_matching_devices()
            if run_probe:
                with lock_device(devices[0], _ignore_progress):
                    session.server.run_probe()
    except JudgeError as error:
        raise SetupError(f"{error}\nTry `kernelrank doctor`.") from error
    return devices


def prepare_assignment(
    spec: Spec,
    data_directory: Path,
    device: str | None = None,
    secret: bytes | None = None,
    *,
    backend: Backend,
) -> str:
    """Check the installation and fill the caches for `spec`. Return the device name or raise `SetupError`."""
    backend.check_libraries()
    backend.build_toolchain(spec, data_directory)
    device_name = find_devices(spec, data_directory, device, backend=backend)[0].name
    ExampleCache(spec, data_directory, secret).fill_cache(_ignore_progress)
    return device_name


def grade_submission(
    spec: Spec,
    sources: Sources,
    *,
    backend: Backend,
    data_directory: Path,
    device: str | None = None,
    progress: ProgressCallback = _ignore_progress,
    secret: bytes | None = None,
    close_resources: Callable[[ExitStack], object] = ExitStack.close,
) -> Result:
    """Build, test and time a submission on the best device that matches the filter `device`.

    `device` is "gpu", "cpu", a device key or part of a device name. The inputs are derived from `secret`,
    which defaults to the secret in `data_directory`. Every submission gets a result, so an exception means
    an error in the judge. Closing the device server and the workspace takes 0.2 s on a GPU; a caller can
    defer that with `close_resources`, which receives them once the result is ready.
    """
    with ExitStack() as stack:
        workspace = stack.enter_context(open_workspace(spec, sources, data_directory))
        # The device server starts while the compiler runs.
        session = stack.enter_context(closing(ExecutionSession(workspace, backend, device or "")))
        result = _grade_in_session(session, secret, progress)
        close_resources(stack.pop_all())
    return result


def _grade_in_session(session: ExecutionSession, secret: bytes | None, progress: ProgressCallback) -> Result:
    progress(Progress(Stage.BUILDING))
    workspace = session.workspace
    examples = ExampleCache(workspace.spec, workspace.data_directory, secret)
    fields: dict[str, Any] = {"tests": list_skipped_tests(examples)}
    try:
        session.program = build_host(workspace, session.backend)
    except SubmissionError as error:
        return _build_result(session, session.server.wait_for_device(), fields | _get_error_fields(error))
    device = session.server.wait_for_device()
    examples.fill_cache(progress)
    with ExitStack() as device_lock:
        device_lock.enter_context(lock_device(device, progress))
        try:
            _test_and_time(session, examples, device, fields, progress)
        except SubmissionError as error:
            _release_device(session, error, device)
            if device.kind != "cpu":
                device_lock.close()  # diagnosis uses only the CPU
            fields |= _get_error_fields(error)
            fields["diagnostics"] = _diagnose_error(session, error, device, progress)
    return _build_result(session, device, fields)


def _test_and_time(
    session: ExecutionSession,
    examples: ExampleCache,
    device: Device,
    fields: dict[str, Any],
    progress: ProgressCallback,
) -> None:
    """Run the tests, the inference and the timing, and add each step's `Result` fields to `fields`.

    Raises `SubmissionError` at the first step that fails.
    """
    workspace = session.workspace
    suite_result = run_tests(session, examples, progress)
    fields["tests"] = suite_result.outcomes
    if suite_result.error:
        raise suite_result.error

    if inference := examples.workload.inference:
        progress(Progress(Stage.TESTING_INFERENCE, inference_name=inference.name))
        shape, message = f"{len(inference.network.labels):,} images", ""
        mapper = ErrorMapper(workspace.spec.output_axes)
        try:
            fields["accuracy"] = run_inference(session, examples, inference, mapper)
        except SubmissionError as error:
            message = error.message
            raise
        finally:
            fields["tests"].append(
                Outcome(
                    name=inference.name,
                    shape=shape,
                    passed=not message,
                    message=message,
                    error_map=mapper.latest_map,
                )
            )

    probe_history = ProbeHistory(workspace.data_directory, device)
    samples = Sampler(session, examples, probe_history).collect_samples(progress)
    fields |= summarise_samples(workspace.spec, samples, device, examples.secret_names)
    fields["verdict"] = Verdict.CORRECT


def _release_device(session: ExecutionSession, error: SubmissionError, device: Device) -> None:
    if device.kind != "cpu" and error.verdict in (Verdict.CRASHED, Verdict.TIME_LIMIT):
        session.restart_server()
        # This raises if the device itself has failed, which must not become the student's verdict.
        session.server.run_probe()
    session.server.close()


def _diagnose_error(
    session: ExecutionSession, error: SubmissionError, device: Device, progress: ProgressCallback
) -> list[str]:
    if error.case is None or error.verdict not in (Verdict.WRONG_ANSWER, Verdict.CRASHED):
        return []
    progress(Progress(Stage.DIAGNOSING))
    return session.backend.diagnose_failure(session.workspace, session.program, error.case, device)


def _get_error_fields(error: SubmissionError) -> dict[str, Any]:
    return {"verdict": error.verdict, "message": error.message}


def _build_result(session: ExecutionSession, device: Device, fields: dict[str, Any]) -> Result:
    return Result(device=device.name, driver=device.driver, output=str(session.output), **fields)
