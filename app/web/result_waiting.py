"""Waiting for a result. A waiter holds no thread and no connection, and makes no query while it waits."""

from collections.abc import AsyncIterator
from typing import Annotated

import anyio
from fastapi import Depends, Query, Request
from fastapi.concurrency import run_in_threadpool

from app.core.context import AppContext
from app.features.submissions.lookup import Viewer, get_visible_submission
from app.operations.submissions.report import Report, build_submission_report
from app.operations.submissions.watcher import QueueStatus, QueueWatcher, Waiter
from app.web.parameters import BaseUrl, CurrentContext

MAX_WAIT_S = 600

WaitSeconds = Annotated[
    float,
    Query(
        ge=0,
        description=f"Seconds to wait for the result. More than {MAX_WAIT_S} is treated as {MAX_WAIT_S}.",
    ),
]


def get_progress(report: Report) -> QueueStatus | None:
    if report.queue_position or report.parked or report.status == "running":
        return QueueStatus(report.status, report.queue_position, report.stage, report.parked)
    return None


class ReportReader:
    """Reads a submission's report for one request: immediately, when it is graded, or at each change."""

    def __init__(self, request: Request, site: AppContext, base_url: str) -> None:
        self.request, self.site, self.base_url = request, site, base_url
        self.watcher: QueueWatcher = request.app.state.watcher

    async def read_report(self, viewer: Viewer, submission_id: int) -> Report:
        def query_report() -> Report:
            with self.site.open_session() as db:
                return build_submission_report(
                    db, viewer, get_visible_submission(db, viewer, submission_id), self.base_url
                )

        return await run_in_threadpool(query_report)

    async def read_first_report(self, viewer: Viewer, submission_id: int) -> Report:
        """Return the first report of a stream. Call it in a dependency, so errors precede the stream."""
        self.watcher.require_capacity()
        return await self.read_report(viewer, submission_id)

    async def wait_for_result(self, viewer: Viewer, submission_id: int, wait_s: float) -> Report:
        """Return the report once it has a result, `wait_s` passes, the client leaves or the server stops."""
        report = await self.read_report(viewer, submission_id)
        if report.result or not wait_s:
            return report
        self.watcher.require_capacity()
        with anyio.move_on_after(min(wait_s, MAX_WAIT_S)) as timeout:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._cancel_on_disconnect, tasks.cancel_scope)
                while not report.result and not self.site.stopping.is_set():
                    waiter = Waiter(submission_id, get_progress(report), notify_on_progress=False)
                    with self.watcher.register_waiter(waiter):
                        progress = await waiter.wait_for_change()
                    report = await self._update_report(progress, viewer, report)
                tasks.cancel_scope.cancel()
        return await self.read_report(viewer, submission_id) if timeout.cancelled_caught else report

    async def stream_reports(self, viewer: Viewer, report: Report) -> AsyncIterator[Report]:
        """Yield `report` and then each change, until there is a result or the retries are exhausted."""
        yield report
        while (
            (last_progress := get_progress(report))
            and not last_progress.parked
            and not self.site.stopping.is_set()
        ):
            with self.watcher.register_waiter(
                Waiter(report.id, last_progress, notify_on_progress=True)
            ) as waiter:
                progress = await waiter.wait_for_change()
            if progress != last_progress:
                yield (report := await self._update_report(progress, viewer, report))

    async def _update_report(self, progress: QueueStatus | None, viewer: Viewer, report: Report) -> Report:
        return (
            report.model_copy(update=progress._asdict())
            if progress
            else await self.read_report(viewer, report.id)
        )

    async def _cancel_on_disconnect(self, scope: anyio.CancelScope) -> None:
        while (await self.request.receive())["type"] != "http.disconnect":
            pass
        scope.cancel()


async def create_report_reader(request: Request, site: CurrentContext, base_url: BaseUrl) -> ReportReader:
    return ReportReader(request, site, base_url)


CurrentReportReader = Annotated[ReportReader, Depends(create_report_reader)]
