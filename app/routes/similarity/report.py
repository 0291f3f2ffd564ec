"""The similarity report and the side-by-side view, shared by the pages and the API."""

import asyncio
from concurrent.futures import Future
from datetime import datetime

from pydantic import BaseModel
from starlette.concurrency import run_in_threadpool

from app.core.context import AppContext
from app.core.errors import InvalidInputError, NotFoundError
from app.features.assignments.catalogue import get_assignment
from app.features.similarity.comparisons import Comparison, ComparisonRunner, get_comparison_runner
from app.features.similarity.records import FilePair
from app.features.similarity.selection import Entrant, get_entrants, iter_compared_submissions, query_entrants
from app.features.similarity.subprocess_runner import PAIR_TIMEOUT_S, ComparisonError, run_pair_comparison
from app.models.submissions import Submission
from reference.spec import Spec


class SimilarPair(BaseModel):
    share: float
    file: str
    first: Entrant
    second: Entrant


class SimilarityReport(BaseModel):
    updating: bool
    """True while a newer report is being computed."""
    compared_at: datetime | None = None
    """Null until the first report is ready."""
    students: int = 0
    earlier_submissions: int = 0
    pairs: list[SimilarPair] = []
    pairs_left_out: int = 0
    too_plain: list[Entrant] = []
    too_long: list[Entrant] = []


class SideBySide(BaseModel):
    first: Entrant
    second: Entrant
    files: list[FilePair]


async def wait_for_comparison(site: AppContext, spec: Spec, wait_s: float) -> tuple[Comparison | None, bool]:
    """Wait up to `wait_s`. Return the latest comparison, and whether another is still running."""

    def start_comparison() -> tuple[ComparisonRunner, Future[None] | None]:
        with site.open_session() as db:
            runner, entrants = (
                get_comparison_runner(site, get_assignment(db, spec).id),
                get_entrants(db, spec.slug),
            )
        return runner, runner.refresh_comparison(site, spec, entrants)

    runner, pending = await run_in_threadpool(start_comparison)
    if pending:
        awaitable = asyncio.wrap_future(pending)
        await asyncio.wait([awaitable], timeout=wait_s)
        if not awaitable.cancel() and awaitable.exception():
            runner.clear_finished()
    updating = pending is not None and not pending.done()
    return runner.latest, updating


async def build_similarity_report(site: AppContext, spec: Spec, wait_s: float) -> SimilarityReport:
    comparison, updating = await wait_for_comparison(site, spec, wait_s)
    if comparison is None:
        return SimilarityReport(updating=True)
    entrants, result = comparison.entrants, comparison.findings
    return SimilarityReport(
        updating=updating,
        compared_at=comparison.compared_at,
        students=len({entrant.user_id for entrant in entrants.values() if entrant.is_current}),
        earlier_submissions=sum(not entrant.is_current for entrant in entrants.values()),
        pairs=[
            SimilarPair(
                share=match.share,
                file=match.file,
                first=entrants[match.first],
                second=entrants[match.second],
            )
            for match in result.matches
        ],
        pairs_left_out=result.omitted_count,
        too_plain=[entrants[submission_id] for submission_id in result.too_plain],
        too_long=[entrants[submission_id] for submission_id in result.too_long],
    )


def load_pair(
    site: AppContext, spec: Spec, first_id: int, second_id: int
) -> tuple[Entrant, Entrant, Comparison | None]:
    with site.open_session() as db:
        entrants = query_entrants(db, spec.slug, Submission.id.in_((first_id, second_id)))
        latest = get_comparison_runner(site, get_assignment(db, spec).id).latest
    for submission_id in (first_id, second_id):
        if submission_id not in entrants:
            raise NotFoundError(f"{spec.title} has no submission {submission_id} by a student.")
    if entrants[first_id].user_id == entrants[second_id].user_id:
        raise InvalidInputError(
            f"Submissions {first_id} and {second_id} are by the same person. Choose two people's."
        )
    return entrants[first_id], entrants[second_id], latest


async def build_side_by_side(site: AppContext, spec: Spec, first_id: int, second_id: int) -> SideBySide:
    """Compare two submissions. The boilerplate comes from the latest report, so that both views agree."""
    left, right, comparison = await run_in_threadpool(load_pair, site, spec, first_id, second_id)
    comparison = comparison or (await wait_for_comparison(site, spec, PAIR_TIMEOUT_S))[0]
    if comparison is None:
        raise ComparisonError("The class is still being compared. Try again in a minute.")
    submissions = await run_in_threadpool(
        lambda: list(iter_compared_submissions(site, {first_id: left, second_id: right}))
    )
    submissions.sort(key=lambda submission: submission.submission_id != first_id)
    files = await run_in_threadpool(run_pair_comparison, spec, comparison.findings.boilerplate, submissions)
    return SideBySide(first=left, second=right, files=files)
