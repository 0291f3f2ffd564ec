"""Finding the passages that two submissions have in common."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import PurePath

import numpy as np

from app.features.similarity.fingerprints import (
    NGRAM_SIZE,
    Document,
    Fingerprints,
    build_document,
    compute_similarity,
    compute_starter_fingerprints,
    count_shared_fingerprints,
)
from app.features.similarity.records import ComparedSubmission, FilePair, Listing, Passage
from reference.spec import Spec

MAX_CANDIDATE_POSITIONS = 16
"""Unrolled code repeats an n-gram many times. Only this many of its unmatched positions are tried."""


def iter_tiles(
    first: Document, second: Document, starter: Fingerprints, ignored: Fingerprints
) -> Iterator[tuple[int, int, int]]:
    """Yield non-overlapping matches, each as its first token's index in both documents and its length.

    A match starts at an n-gram that is not in `ignored`, and extends through boilerplate but not starter
    code.
    """
    first_hashes, second_hashes = first.fingerprints.tolist(), second.fingerprints.tolist()
    starter_hashes, seed_hashes = set(starter.tolist()), set(first.get_fingerprints_except(ignored).tolist())
    positions = defaultdict(list)
    for position, fingerprint in enumerate(second_hashes):
        positions[fingerprint].append(position)
    is_matched = bytearray(len(second.tokens))

    def is_match(first_index: int, second_index: int) -> bool:
        return (
            first_hashes[first_index] == second_hashes[second_index]
            and first_hashes[first_index] not in starter_hashes
        )

    def measure_match(first_index: int, second_index: int) -> int:
        ngram_count, max_count = 1, min(len(first_hashes) - first_index, len(second_hashes) - second_index)
        while (
            ngram_count < max_count
            and is_match(first_index + ngram_count, second_index + ngram_count)
            and not is_matched[second_index + ngram_count + NGRAM_SIZE - 1]
        ):
            ngram_count += 1
        return ngram_count + NGRAM_SIZE - 1

    first_index = unmatched_start = 0
    while first_index < len(first_hashes):
        fingerprint = first_hashes[first_index]
        positions[fingerprint] = [
            second_index
            for second_index in positions[fingerprint]
            if not (is_matched[second_index] or is_matched[second_index + NGRAM_SIZE - 1])
        ]
        if fingerprint not in seed_hashes or not positions[fingerprint]:
            first_index += 1
            continue
        second_index = max(
            positions[fingerprint][:MAX_CANDIDATE_POSITIONS],
            key=lambda second_index: measure_match(first_index, second_index),
        )
        length = measure_match(first_index, second_index)
        while (
            first_index > unmatched_start
            and second_index
            and not is_matched[second_index - 1]
            and is_match(first_index - 1, second_index - 1)
        ):
            first_index, second_index, length = first_index - 1, second_index - 1, length + 1
        is_matched[second_index : second_index + length] = b"\1" * length
        yield first_index, second_index, length
        first_index = unmatched_start = first_index + length


def build_listing(name: str, document: Document, token_spans: list[tuple[int, int]]) -> Listing:
    passages = []
    for passage_number, (index, length) in enumerate(token_spans, 1):
        last = document.tokens[index + length - 1]
        start, end = document.tokens[index].start, last.start + len(last.text)
        first_line, last_line = (document.text.count("\n", 0, offset) + 1 for offset in (start, end))
        passages.append(Passage(passage_number, start, end, first_line, last_line))
    return Listing(
        name, document.text, sorted(passages, key=lambda passage: passage.start), document.is_truncated
    )


def compare_pair(spec: Spec, boilerplate: bytes, submissions: Iterable[ComparedSubmission]) -> list[FilePair]:
    """Compare the files of two submissions, paired by suffix. Return the most similar pair first."""
    first, second = submissions
    starter = compute_starter_fingerprints(spec)
    ignored = np.union1d(starter, np.frombuffer(boilerplate, np.uint64))
    pairs = []
    for name, content in first.sources.items():
        for other_name, other_content in second.sources.items():
            if PurePath(name).suffix != PurePath(other_name).suffix:
                continue
            first_document, second_document = build_document(content), build_document(other_content)
            distinctive = (
                first_document.get_fingerprints_except(ignored),
                second_document.get_fingerprints_except(ignored),
            )
            tiles = list(iter_tiles(first_document, second_document, starter, ignored))
            left = build_listing(name, first_document, [(index, length) for index, _, length in tiles])
            right = build_listing(other_name, second_document, [tile[1:] for tile in tiles])
            share = compute_similarity(count_shared_fingerprints(*distinctive), min(map(len, distinctive)))
            pairs.append(FilePair(share, left, right))
    return sorted(pairs, key=lambda pair: -pair.share)
