"""Comparing a whole class, using an inverted index from each fingerprint to the files that contain it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import PurePath

import numpy as np

from app.features.similarity.fingerprints import (
    MIN_SHARED_COUNT,
    Fingerprints,
    build_document,
    compute_similarity,
    compute_starter_fingerprints,
    merge_fingerprints,
)
from app.features.similarity.records import (
    MAX_PAIRS,
    MIN_REPORTED_SIMILARITY,
    ComparedSubmission,
    ComparisonResult,
    Match,
)
from reference.spec import Spec


@dataclass(frozen=True)
class FingerprintedFile:
    submission_id: int
    user_id: int
    is_current: bool
    name: str
    fingerprints: Fingerprints


def compute_boilerplate_threshold(author_count: int) -> int:
    """Return the number of authors above which shared code counts as boilerplate.

    The threshold is a tenth of the class, but higher in a small class, where that would hide a group that
    copied.
    """
    return max(author_count // 10, min(author_count // 2, 10), 3)


def find_boilerplate(files: list[FingerprintedFile]) -> Fingerprints:
    """Return the fingerprints of boilerplate.

    The current term is also counted separately: otherwise a new handout would seem rare among earlier terms.
    """
    boilerplate = []
    for group in ([file for file in files if file.is_current], files):
        by_author = defaultdict(list)
        for file in group:
            by_author[file.user_id].append(file.fingerprints)
        if by_author:
            per_author = np.concatenate([merge_fingerprints(parts) for parts in by_author.values()])
            fingerprints, author_counts = np.unique(per_author, return_counts=True)
            boilerplate.append(fingerprints[author_counts > compute_boilerplate_threshold(len(by_author))])
    return merge_fingerprints(boilerplate)


def iter_matches(files: list[FingerprintedFile]) -> Iterator[Match]:
    """Yield the similar pairs among `files`, in which the current term's files must come first."""
    fingerprints = np.concatenate([file.fingerprints for file in files])
    order = fingerprints.argsort()
    fingerprints, file_indices = (
        fingerprints[order],
        np.repeat(np.arange(len(files)), [len(file.fingerprints) for file in files])[order],
    )
    for index, file in enumerate(files):
        if not file.is_current:
            break
        starts = fingerprints.searchsorted(file.fingerprints, "left")
        counts = fingerprints.searchsorted(file.fingerprints, "right") - starts
        entries = np.repeat(starts - counts.cumsum() + counts, counts) + np.arange(counts.sum())
        shared_counts = np.bincount(file_indices[entries])
        for other_index in np.flatnonzero(shared_counts >= MIN_SHARED_COUNT):
            other, count = files[other_index], int(shared_counts[other_index])
            share = compute_similarity(count, min(len(file.fingerprints), len(other.fingerprints)))
            if other_index > index and other.user_id != file.user_id and share >= MIN_REPORTED_SIMILARITY:
                yield Match(share, count, file.name, file.submission_id, other.submission_id)


def find_closest_matches(files: list[FingerprintedFile]) -> list[Match]:
    by_suffix = defaultdict(list)
    for file in sorted(files, key=lambda file: not file.is_current):
        by_suffix[PurePath(file.name).suffix].append(file)
    author_ids = {file.submission_id: file.user_id for file in files}
    closest: dict[frozenset[int], Match] = {}
    for match in sorted(
        (match for group in by_suffix.values() for match in iter_matches(group)), reverse=True
    ):
        closest.setdefault(frozenset((author_ids[match.first], author_ids[match.second])), match)
    return list(closest.values())


def compare_class(spec: Spec, submissions: Iterable[ComparedSubmission]) -> ComparisonResult:
    starter = compute_starter_fingerprints(spec)
    files, too_long = [], set()
    for submission in submissions:
        for name, content in submission.sources.items():
            document = build_document(content)
            files.append(
                FingerprintedFile(
                    submission.submission_id,
                    submission.user_id,
                    submission.is_current,
                    name,
                    document.get_fingerprints_except(starter),
                )
            )
            if document.is_truncated and submission.is_current:
                too_long.add(submission.submission_id)
    boilerplate = find_boilerplate(files)
    files = [
        replace(file, fingerprints=np.setdiff1d(file.fingerprints, boilerplate, assume_unique=True))
        for file in files
    ]
    matches = find_closest_matches(files)
    current_ids = {file.submission_id for file in files if file.is_current}
    comparable_ids = {file.submission_id for file in files if len(file.fingerprints) >= MIN_SHARED_COUNT}
    return ComparisonResult(
        matches=matches[:MAX_PAIRS],
        omitted_count=len(matches[MAX_PAIRS:]),
        too_plain=sorted(current_ids - comparable_ids),
        too_long=sorted(too_long),
        boilerplate=boilerplate.tobytes(),
    )
