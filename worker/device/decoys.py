"""Decoys: placeholder values that a host program receives instead of a sealed call's real data.

The decoy for word i of the data in private shared memory is DECOY_BASE + i. Consecutive decoys therefore
increase by one, so a run of them is fast to find wherever the host has copied it, and its values identify the
words that it replaces. Interpreted as floats, decoys are ordinary positive numbers. They need not be secret:
constructing a decoy only moves real data, which copying a decoy also does.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from reference.arrays import CHUNK_ELEMENT_COUNT, map_chunks

type Words = NDArray[np.uint32]

DECOY_BASE = 0x3C12_3457
# Whole images and channel planes reach this length. Rows do not, so rearranging rows is not free.
LONG_RUN_WORDS = 1024
# Allows for the short last chunk of a transfer that is made in chunks.
MAX_FREE_SHORT_RUNS = 8
# Real floats, such as weights, do not form a run of this length by chance.
_MIN_RUN_WORDS = 4
_WORD_INDICES = np.arange(CHUNK_ELEMENT_COUNT + 1, dtype=np.uint32)


class DecoyRun(NamedTuple):
    start: int
    length: int
    source: int
    """The index of the word in private shared memory that the first decoy replaces."""


def write_decoys(words: Words, source: int) -> None:
    def write_chunk(chunk_slice: slice) -> None:
        np.add(
            _WORD_INDICES[: chunk_slice.stop - chunk_slice.start],
            DECOY_BASE + source + chunk_slice.start,
            out=words[chunk_slice],
        )

    map_chunks(write_chunk, len(words))


def find_runs(words: Words, private_word_count: int) -> list[DecoyRun]:
    """Find the runs of decoys in `words` that refer to the first `private_word_count` data words.

    Return every long run, and the short runs too if there are at most `MAX_FREE_SHORT_RUNS`.
    """

    def scan_chunk(chunk_slice: slice) -> list[tuple[int, int]]:
        # The chunks overlap by one word, so that a run that crosses a boundary can be merged.
        chunk = words[chunk_slice.start : chunk_slice.stop + 1]
        is_consecutive = chunk[1:] - chunk[:-1] == 1
        if is_consecutive.all():
            return [(chunk_slice.start, chunk_slice.start + len(chunk))]
        edges = np.flatnonzero(np.diff(is_consecutive, prepend=False, append=False))
        starts, ends = edges[::2], edges[1::2] + 1
        is_interior = (starts > 0) & (ends < len(chunk))
        is_short = is_interior & (ends - starts < LONG_RUN_WORDS)
        is_noise = is_interior & (ends - starts < _MIN_RUN_WORDS)
        is_kept = ~is_short if np.count_nonzero(is_short & ~is_noise) > MAX_FREE_SHORT_RUNS else ~is_noise
        return list(
            zip(
                (starts[is_kept] + chunk_slice.start).tolist(),
                (ends[is_kept] + chunk_slice.start).tolist(),
                strict=True,
            )
        )

    spans: list[tuple[int, int]] = []
    for chunk_spans in map_chunks(scan_chunk, len(words)):
        if chunk_spans and spans and spans[-1][1] > chunk_spans[0][0]:
            chunk_spans[0] = (spans.pop()[0], chunk_spans[0][1])
        spans += chunk_spans
    runs = [DecoyRun(start, end - start, int(words[start]) - DECOY_BASE) for start, end in spans]
    runs = [
        run
        for run in runs
        if run.length >= _MIN_RUN_WORDS and 0 <= run.source <= private_word_count - run.length
    ]
    long_runs = [run for run in runs if run.length >= LONG_RUN_WORDS]
    return runs if len(runs) - len(long_runs) <= MAX_FREE_SHORT_RUNS else long_runs
