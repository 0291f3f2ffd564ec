"""A periodic task of every web and worker process: recover the runs of dead workers, advance re-timings."""

from app.core.context import AppContext
from app.features.queue import runs as queue
from app.operations.review.retiming import advance_retimings

SWEEP_INTERVAL_S = 1


def sweep_queue(context: AppContext) -> None:
    with context.open_session() as db, db.begin():
        queue.fail_expired_runs(db)
    with context.open_session() as db, db.begin():
        advance_retimings(db)
