"""Array types, and running NumPy work over large arrays on several cores."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.floating[Any]]

# A chunk and its temporaries fit a core's L2 cache, so each byte crosses the memory bus once.
CHUNK_ELEMENT_COUNT = 1 << 17
# More threads would only contend for the GIL and the memory bus.
_THREAD_COUNT = min(len(os.sched_getaffinity(0)), 8)
_pool = ThreadPoolExecutor(_THREAD_COUNT, "arrays")


def map_chunks[T](function: Callable[[slice], T], row_count: int, elements_per_row: int = 1) -> list[T]:
    """Call `function` on consecutive slices of `range(row_count)`, in parallel. Return results in order."""
    rows_per_chunk = max(1, CHUNK_ELEMENT_COUNT // elements_per_row)
    chunks = [
        slice(start, min(start + rows_per_chunk, row_count)) for start in range(0, row_count, rows_per_chunk)
    ]
    if len(chunks) < 4:
        return [function(chunk) for chunk in chunks]
    batch_size = -(-len(chunks) // _THREAD_COUNT)
    batches = [chunks[start : start + batch_size] for start in range(0, len(chunks), batch_size)]
    batch_results = _pool.map(lambda batch: list(map(function, batch)), batches)
    return [result for results in batch_results for result in results]
