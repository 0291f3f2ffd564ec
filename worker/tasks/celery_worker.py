"""The workers of one process: grading threads for each device, and the Celery consumer that wakes them."""

import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from app.core.broker import NOTIFY_TASK_NAME
from app.core.context import AppContext
from app.core.periodic import run_and_log_errors, run_periodically
from app.models.grading import HEARTBEAT_INTERVAL_S
from app.operations.grading.concurrency import ConcurrencyGate
from app.operations.grading.heartbeat import format_slot_name
from app.operations.grading.runner import GradingRunner
from app.operations.grading.sweeper import SWEEP_INTERVAL_S, sweep_queue
from reference.result import Result
from reference.sources import Sources
from reference.spec import Spec
from reference.stages import ProgressCallback
from worker.backends.selection import select_backend
from worker.judge.backend import Device
from worker.judge.grading import find_devices, grade_submission

THREADS_BY_DEVICE_KIND = {"gpu": 2, "other": 2, "cpu": 1}
"""One thread builds a submission while the other uses the device. On a CPU, builds would distort timings."""
POLL_INTERVAL_S = 0.5
"""Threads also poll, because a notification reaches only one process, and none while the broker is down."""
MIN_RECHECK_INTERVAL_S = 1


def select_grading_devices(context: AppContext, data_directory: Path) -> list[Device]:
    """Return the devices to grade on, best first. If any other device matches, the CPU is left for builds."""
    matches = find_devices(
        next(iter(context.specs.values())), data_directory, context.settings.device, backend=select_backend()
    )
    devices_by_key: dict[str, Device] = {}
    for device in [device for device in matches if device.kind != "cpu"] or matches[:1]:
        devices_by_key.setdefault(device.key, device)
    return list(devices_by_key.values())


def _close_in_background(resources: ExitStack) -> None:
    """Close `resources` without delaying the result. The process waits for this thread before it exits."""
    threading.Thread(target=resources.close, name="cleanup", daemon=False).start()


class WorkerPool:
    def __init__(self, context: AppContext, data_directory: Path, devices: Sequence[Device]) -> None:
        self.context, self.data_directory, self.devices = context, data_directory, devices
        self.failed = False
        self._gate, self._periodic_tasks = ConcurrencyGate(), ExitStack()
        self._runners = [self._create_runner(device) for device in devices]
        self._wake_events: list[threading.Event] = []

    def start(self, on_failure: Callable[[], None]) -> None:
        """`on_failure` is called if the Celery consumer exits before shutdown."""
        recheck_interval_s = max(MIN_RECHECK_INTERVAL_S, 2 * self.context.settings.retry_delay_s)
        self._add_periodic_task(partial(sweep_queue, self.context), SWEEP_INTERVAL_S)
        for device, runner in zip(self.devices, self._runners, strict=True):
            runner.heartbeat.send_heartbeat()
            self._add_periodic_task(runner.heartbeat.send_heartbeat, HEARTBEAT_INTERVAL_S)
            self._add_periodic_task(runner.heartbeat.recheck_failed_device, recheck_interval_s)
            for _ in range(THREADS_BY_DEVICE_KIND[device.kind]):
                self._wake_events.append(wake_event := threading.Event())
                threading.Thread(
                    target=self._run_grading_loop, args=(runner, wake_event), name="grader", daemon=True
                ).start()
        threading.Thread(target=self._run_consumer, args=(on_failure,), name="celery", daemon=True).start()

    def stop(self, timeout_s: float) -> bool:
        """Requeue every run in progress. Return False if a judge has not stopped after `timeout_s`."""
        deadline = time.monotonic() + timeout_s
        # The runners share one gate, so the last result covers all of them.
        is_idle = [runner.stop(max(0, deadline - time.monotonic())) for runner in self._runners].pop()
        if is_idle:
            self._periodic_tasks.close()
        return is_idle

    def _add_periodic_task(self, task: Callable[[], None], interval_s: float) -> None:
        self._periodic_tasks.enter_context(run_periodically(task, interval_s))

    def _create_runner(self, device: Device) -> GradingRunner:
        def judge_sources(spec: Spec, sources: Sources, progress: ProgressCallback, secret: bytes) -> Result:
            return grade_submission(
                spec,
                sources,
                data_directory=self.data_directory,
                device=device.key,
                progress=progress,
                secret=secret,
                close_resources=_close_in_background,
                backend=select_backend(),
            )

        def test_device() -> None:
            find_devices(
                next(iter(self.context.specs.values())),
                self.data_directory,
                device.key,
                run_probe=True,
                backend=select_backend(),
            )

        device_by_slug, slot = dict.fromkeys(self.context.specs, device.name), format_slot_name(device.key)
        return GradingRunner(self.context, device_by_slug, judge_sources, slot, self._gate, test_device)

    def _run_grading_loop(self, runner: GradingRunner, wake_event: threading.Event) -> None:
        while not self.context.stopping.is_set():
            wake_event.clear()
            run_and_log_errors(runner.grade_queued_runs)
            wake_event.wait(POLL_INTERVAL_S)

    def _run_consumer(self, on_failure: Callable[[], None]) -> None:
        def wake_threads() -> None:
            for wake_event in self._wake_events:
                wake_event.set()

        celery = self.context.celery
        celery.set_current()  # The pool looks up tasks in the current app of its own thread.
        try:
            celery.task(wake_threads, name=NOTIFY_TASK_NAME, shared=False, lazy=False)
            # Unlike `celery worker`, a WorkController installs no signal handlers and configures no logging.
            options = {"without_heartbeat": True, "without_mingle": True, "without_gossip": True}
            celery.WorkController(pool_cls="solo", concurrency=1, **options).start()
        finally:
            if not self.context.stopping.is_set():
                self.failed = True
                on_failure()
