"""Running comparisons in a low-priority subprocess, so that they do not hold the web process's GIL."""

import logging
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from http import HTTPStatus
from itertools import chain
from typing import cast

from app.core.errors import RequestError
from app.features.similarity.matching import compare_class
from app.features.similarity.passages import compare_pair
from app.features.similarity.records import ComparedSubmission, ComparisonResult, FilePair
from reference.spec import Spec

CLASS_TIMEOUT_S = 600
PAIR_TIMEOUT_S = 60
MAX_IN_PROCESS_BYTES = 50_000
"""Comparing a pair up to this size takes less time than starting a subprocess."""


log = logging.getLogger(__name__)


class ComparisonError(RequestError):
    status = HTTPStatus.SERVICE_UNAVAILABLE


def run_in_subprocess[T](
    compare: Callable[[Iterable[ComparedSubmission]], T],
    submissions: Iterable[ComparedSubmission],
    timeout_s: float,
) -> T:
    """Call `compare` in a subprocess.

    `submissions` pass through a file, so that neither process holds all of them in memory.
    """
    with tempfile.TemporaryFile() as input_file:
        for item in chain([compare], submissions, [None]):
            pickle.dump(item, input_file)
        input_file.seek(0)
        command = [sys.executable, "-P", "-m", "app.features.similarity"]
        environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
        try:
            process = subprocess.run(
                command, stdin=input_file, capture_output=True, timeout=timeout_s, env=environment
            )
        except subprocess.TimeoutExpired as error:
            raise ComparisonError(
                f"The comparison took over {timeout_s} s. Try again when the server is less busy."
            ) from error
    if process.returncode:
        log.error(
            "Similarity subprocess exited with status %d: %s",
            process.returncode,
            process.stderr.decode(errors="replace"),
        )
        raise ComparisonError("The comparison failed. See the server's log, or try again.")
    return cast(T, pickle.loads(process.stdout))


def run_class_comparison(spec: Spec, submissions: Iterable[ComparedSubmission]) -> ComparisonResult:
    return run_in_subprocess(partial(compare_class, spec), submissions, CLASS_TIMEOUT_S)


def run_pair_comparison(
    spec: Spec, boilerplate: bytes, submissions: Sequence[ComparedSubmission]
) -> list[FilePair]:
    if (
        sum(len(content) for submission in submissions for content in submission.sources.values())
        <= MAX_IN_PROCESS_BYTES
    ):
        return compare_pair(spec, boilerplate, submissions)
    return run_in_subprocess(partial(compare_pair, spec, boilerplate), submissions, PAIR_TIMEOUT_S)
