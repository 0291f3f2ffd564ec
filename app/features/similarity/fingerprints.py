"""Fingerprints: a hash of every n-gram of NGRAM_SIZE tokens.

An identifier is hashed as the distance to its previous use in the n-gram. Renaming therefore changes nothing,
while `a[i] = a[i] + b` still differs from `a[i] = b[j] + c`.
"""

import zlib
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from app.features.similarity.tokens import NAME, Token, tokenize_source
from app.features.source.text import decode_source
from reference.spec import Spec

NGRAM_SIZE = 16
MIN_SHARED_COUNT = 60
"""Fewer shared fingerprints than this (about six lines of code) are not evidence of copying."""
HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)

type Fingerprints = NDArray[np.uint64]


@dataclass(frozen=True)
class Document:
    text: str
    tokens: list[Token]
    is_truncated: bool
    fingerprints: Fingerprints
    """The hash of the n-gram that starts at each token."""

    def get_fingerprints_except(self, ignored: Fingerprints) -> Fingerprints:
        return np.setdiff1d(self.fingerprints, ignored)


def compute_fingerprints(tokens: list[Token]) -> Fingerprints:
    symbols = np.array([zlib.crc32(token.symbol.encode()) for token in tokens], np.uint64)
    distances = np.zeros_like(symbols)
    last_use: dict[str, int] = {}
    for index, token in enumerate(tokens):
        if token.symbol == NAME:
            distances[index] = index - last_use.get(token.text, index)
            last_use[token.text] = index
    fingerprints = np.zeros(max(len(tokens) - NGRAM_SIZE + 1, 0), np.uint64)
    for offset in range(NGRAM_SIZE):
        window = slice(offset, offset + len(fingerprints))
        fingerprints = (
            fingerprints * HASH_MULTIPLIER
            + symbols[window]
            + distances[window] * (distances[window] <= offset)
        )
    return fingerprints


def build_document(content: bytes) -> Document:
    text = decode_source(content)
    tokens, is_truncated = tokenize_source(text)
    return Document(text, tokens, is_truncated, compute_fingerprints(tokens))


@cache
def load_bundled_document(path: Path) -> Document:
    return build_document(path.read_bytes())


def list_source_paths(spec: Spec, directory: Path) -> list[Path]:
    """Return the source files that exist. Unlike in a submission, a starter file may be missing or empty."""
    parents = (directory, directory / spec.files.kernel_folder)
    return [parent / name for parent in parents for name in spec.files.names if (parent / name).is_file()]


def merge_fingerprints(arrays: list[Fingerprints]) -> Fingerprints:
    return np.unique(np.concatenate([np.empty(0, np.uint64), *arrays]))


def compute_starter_fingerprints(spec: Spec) -> Fingerprints:
    directories = [
        spec.folder / "starter",
        *(spec.folder / "solutions" / name for name in spec.plain_solutions),
    ]
    return merge_fingerprints(
        [
            load_bundled_document(path).fingerprints
            for directory in directories
            for path in list_source_paths(spec, directory)
        ]
    )


def count_shared_fingerprints(first: Fingerprints, second: Fingerprints) -> int:
    return len(np.intersect1d(first, second, assume_unique=True))


def compute_similarity(shared_count: int, total_count: int) -> float:
    return shared_count / total_count if shared_count >= MIN_SHARED_COUNT else 0
