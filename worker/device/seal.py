"""Metering a timed call's transfers, and exchanging decoys for real data if the call is sealed."""

from bisect import bisect_left, bisect_right
from typing import NamedTuple

import numpy as np

from worker.device.decoys import LONG_RUN_WORDS, MAX_FREE_SHORT_RUNS, find_runs, write_decoys
from worker.device.mapping import Bytes

_WEIGHT_ALLOWANCE_BYTES = 1 << 20


class RangeSet:
    """A set of byte ranges."""

    def __init__(self) -> None:
        self._edges: list[int] = []  # start, end, start, end...

    def add(self, start: int, end: int) -> bool:
        """Add the range from `start` to `end`. Return True if it overlaps no earlier range."""
        next_index = bisect_right(self._edges, start)
        is_disjoint = next_index % 2 == 0 and next_index == bisect_left(self._edges, end)
        first_index, last_index = bisect_left(self._edges, start), bisect_right(self._edges, end)
        self._edges[first_index:last_index] = [start] * (first_index % 2 == 0) + [end] * (last_index % 2 == 0)
        return is_disjoint


class Segment(NamedTuple):
    """A contiguous part of an upload."""

    offset: int
    data: Bytes
    source: int | None = None
    """The offset in the timed call's data, or None for other content, such as weights."""


class TransferMeter:
    """Decides which transfers of an unsealed timed call are free, that is, excluded from device time.

    In such a call, the data cannot be distinguished from other content, so the byte count decides.
    """

    has_device_data = True
    """Whether any of the call's data may have reached the device."""
    used_bytes = 0

    def __init__(self, input_bytes: int) -> None:
        self._input_bytes = input_bytes
        self._uploaded_bytes = self._short_transfer_count = 0

    def claim_free_transfer(self, size: int) -> bool:
        """Count a transfer of `size` bytes, and return True if it is free.

        Many short transfers could rearrange the data, so only the first few of them are free.
        """
        self._short_transfer_count += size < 4 * LONG_RUN_WORDS
        return size >= 4 * LONG_RUN_WORDS or self._short_transfer_count <= MAX_FREE_SHORT_RUNS

    def claim_free_upload(self, segment: Segment) -> bool:
        """Count the upload of `segment`, and return True if it is free."""
        self._uploaded_bytes += len(segment.data)
        return (
            self._uploaded_bytes <= self._input_bytes + _WEIGHT_ALLOWANCE_BYTES
            and self.claim_free_transfer(len(segment.data))
        )

    def split_upload(self, data: Bytes, shared_offset: int | None) -> list[Segment]:
        return [Segment(0, data, 0)]

    def prepare_download(self, target: Bytes) -> Bytes | None:
        return target


class SealedTransferMeter(TransferMeter):
    """The meter of a sealed call, in which the host program sees only decoys.

    Private shared memory starts with the real input, and host shared memory starts with its decoys. Each
    download is appended to private shared memory.
    """

    def __init__(self, private_shared_memory: Bytes, input_bytes: int) -> None:
        super().__init__(input_bytes)
        self._private_shared_memory = private_shared_memory
        self.used_bytes, self.has_device_data = input_bytes, False
        self._uploaded_ranges = RangeSet()

    def claim_free_upload(self, segment: Segment) -> bool:
        if segment.source is None:
            return True
        end = segment.source + len(segment.data)
        return (
            self._uploaded_ranges.add(segment.source, end)
            and end <= self._input_bytes
            and self.claim_free_transfer(len(segment.data))
        )

    def split_upload(self, data: Bytes, shared_offset: int | None) -> list[Segment]:
        """Split `data` into segments, replacing each run of decoys with the real data."""
        if shared_offset is not None and shared_offset + len(data) <= self._input_bytes:
            runs = [(0, len(data), shared_offset)]
        else:
            decoy_runs = find_runs(data[: len(data) & ~3].view(np.uint32), self.used_bytes // 4)
            runs = [(4 * run.start, 4 * run.length, 4 * run.source) for run in decoy_runs]
        segments, processed_bytes = [], 0
        for start, size, source in runs:
            self.has_device_data = True
            if start > processed_bytes:
                segments.append(Segment(processed_bytes, data[processed_bytes:start]))
            segments.append(Segment(start, self._private_shared_memory[source : source + size], source))
            processed_bytes = start + size
        return (
            [*segments, Segment(processed_bytes, data[processed_bytes:])]
            if processed_bytes < len(data)
            else segments
        )

    def prepare_download(self, target: Bytes) -> Bytes | None:
        """Fill `target` with new decoys, and return the private memory that receives the real data.

        If private shared memory is full, fill `target` with zeros and return None. The call then fails and is
        repeated unsealed.
        """
        start, aligned_bytes = self.used_bytes, len(target) & ~3
        if start + len(target) > len(self._private_shared_memory):
            target[:] = 0
            return None
        write_decoys(target[:aligned_bytes].view(np.uint32), start // 4)
        target[aligned_bytes:] = 0
        self.used_bytes += aligned_bytes
        return self._private_shared_memory[start : start + len(target)]
