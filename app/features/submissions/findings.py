"""The failed tests and flags of stored results. An ended run is immutable, so its findings are cached."""

import sys
from collections.abc import Collection, Hashable
from typing import NamedTuple
from weakref import WeakKeyDictionary

from sqlalchemy import select
from sqlalchemy.orm import Session

from app.models.grading import Run
from reference.result import Flag

RUNS_PER_QUERY = 200


class Findings(NamedTuple):
    failed_test_names: tuple[str, ...]
    """The distinct names of the failed tests."""
    flags: tuple[Flag, ...]


_cache: WeakKeyDictionary[object, dict[Hashable, dict[int, Findings]]] = WeakKeyDictionary()
"""By engine, `cache_key` and run id. Only the runs of the last call with each `cache_key` are kept."""


def get_findings(db: Session, cache_key: Hashable, run_ids: Collection[int]) -> dict[int, Findings]:
    engine_cache = _cache.setdefault(db.get_bind(), {})
    cached = engine_cache.get(cache_key, {})
    findings = {run_id: cached[run_id] for run_id in run_ids if run_id in cached}
    uncached_ids = [run_id for run_id in run_ids if run_id not in cached]
    for start in range(0, len(uncached_ids), RUNS_PER_QUERY):
        condition = Run.id.in_(uncached_ids[start : start + RUNS_PER_QUERY])
        for run_id, result in db.execute(select(Run.id, Run.result).where(condition)):
            result = result or {}
            failed_names = {
                sys.intern(test["name"]) for test in result.get("tests", ()) if not test["passed"]
            }
            findings[run_id] = Findings(
                tuple(failed_names), tuple(map(Flag.model_validate, result.get("flags", ())))
            )
    engine_cache[cache_key] = findings
    return findings
