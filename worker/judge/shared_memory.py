"""The judge's side of the host and private shared memory, which worker/device/mapping.py describes."""

import ctypes
import fcntl
import math
import mmap
import os
from dataclasses import dataclass

import numpy as np

from reference.arrays import Floats, map_chunks
from reference.errors import SetupError
from worker.device.decoys import DECOY_BASE, LONG_RUN_WORDS, find_runs, write_decoys
from worker.device.mapping import (
    PRIVATE_SHARED_MEMORY_BYTES,
    STATUS_BYTES,
    Bytes,
    get_output_offset_view,
    map_file,
)
from worker.judge.examples import BatchOrder

ARRAYS_BYTES = 2 << 30
# Padding between arrays, so that a small overrun of one does not corrupt the next.
_PADDING_BYTES = 1 << 16

# CPython builds that target an old glibc, such as conda-forge's, lack `os.memfd_create` and these constants.
# The values are those of <linux/memfd.h> and <linux/fcntl.h> on every architecture.
_MFD_CLOEXEC, _MFD_ALLOW_SEALING = 1, 2
_F_ADD_SEALS = 1033
_F_SEAL_SEAL, _F_SEAL_SHRINK, _F_SEAL_GROW = 1, 2, 4

_libc = ctypes.CDLL(None, use_errno=True)


def _create_memory_file(name: str, size: int) -> int:
    """Create a sparse memory file with a sealed size. Resizing it would crash the processes that map it."""
    fd: int = _libc.memfd_create(name.encode(), _MFD_CLOEXEC | _MFD_ALLOW_SEALING)
    if fd < 0:
        raise OSError(ctypes.get_errno(), f"memfd_create failed for name={name!r}")
    os.ftruncate(fd, size)
    fcntl.fcntl(fd, _F_ADD_SEALS, _F_SEAL_SHRINK | _F_SEAL_GROW | _F_SEAL_SEAL)
    return fd


def _clear_memory_file(fd: int) -> None:
    with mmap.mmap(fd, 0) as memory:
        memory.madvise(mmap.MADV_REMOVE)


def _view_floats(memory: Bytes, offset: int, shape: tuple[int, ...]) -> Floats:
    return memory[offset : offset + 4 * math.prod(shape)].view(np.float32).reshape(shape)


def _copy_array(target: Floats, source: Floats, order: BatchOrder | None = None) -> None:
    def copy_rows(rows: slice) -> None:
        target[rows] = source[rows if order is None else order[rows]]

    map_chunks(copy_rows, len(target), target[0].size)


@dataclass(frozen=True)
class ArrayLayout:
    offsets: list[int]
    """The byte offsets of the inputs, followed by that of the output."""
    output: Floats


class SharedMemory:
    def __init__(self, staging_bytes: int) -> None:
        self.host_memory_fd = _create_memory_file("host_shared_memory", ARRAYS_BYTES + staging_bytes)
        self.private_memory_fd = _create_memory_file("private_shared_memory", PRIVATE_SHARED_MEMORY_BYTES)
        self.host_shared_memory, self.private_shared_memory = (
            map_file(self.host_memory_fd),
            map_file(self.private_memory_fd),
        )

    def close(self) -> None:
        for fd in (self.host_memory_fd, self.private_memory_fd):
            # Free the pages now, because a traceback may keep the mappings alive.
            _clear_memory_file(fd)
            os.close(fd)

    def clear_host_memory(self) -> None:
        _clear_memory_file(self.host_memory_fd)

    def write_arrays(
        self, inputs: list[Floats], output_shape: tuple[int, ...], order: BatchOrder | None, sealed: bool
    ) -> ArrayLayout:
        """Write a call's inputs, with the batch of the first permuted by `order`, and zero its output.

        If `sealed`, the first input goes to the private shared memory, and the host program receives
        decoys.
        """
        offsets = [0]
        for size in (*(array.nbytes for array in inputs), 4 * math.prod(output_shape)):
            offsets.append((offsets[-1] + size + 2 * _PADDING_BYTES) // _PADDING_BYTES * _PADDING_BYTES)
        if (total_bytes := offsets.pop()) > ARRAYS_BYTES:
            raise SetupError(
                f"A call's arrays take {total_bytes >> 20:,} MB; the limit is {ARRAYS_BYTES >> 20:,} MB."
            )
        shapes = [*(array.shape for array in inputs), output_shape]
        batch, *parameters, output = (
            _view_floats(self.host_shared_memory, offset, shape)
            for offset, shape in zip(offsets, shapes, strict=True)
        )
        if sealed:
            write_decoys(batch.reshape(-1).view(np.uint32), 0)
            batch = _view_floats(self.private_shared_memory, STATUS_BYTES, batch.shape)
        _copy_array(batch, inputs[0], order)
        for target, source in zip(parameters, inputs[1:], strict=True):
            target[...] = source
        flat_output = output.reshape(-1)
        map_chunks(lambda chunk: flat_output[chunk].fill(0), len(flat_output))
        get_output_offset_view(self.private_shared_memory)[0] = offsets[-1]
        return ArrayLayout(offsets, output)

    def unseal_output(self, output: Floats, private_bytes: int) -> Floats:
        """Return the `output` of a sealed call, with each downloaded decoy replaced by its real value."""
        real_values = _view_floats(
            self.private_shared_memory,
            STATUS_BYTES,
            (min(private_bytes, PRIVATE_SHARED_MEMORY_BYTES - STATUS_BYTES) // 4,),
        )
        flat_output = output.reshape(-1)
        if len(flat_output) < LONG_RUN_WORDS:  # may be too short for `find_runs` to detect
            source_indices = flat_output.view(np.uint32) - np.uint32(DECOY_BASE)
            if np.all(source_indices < len(real_values)) and np.all(np.diff(source_indices) == 1):
                return real_values[int(source_indices[0]) :][: len(flat_output)].reshape(output.shape)
        runs = find_runs(flat_output.view(np.uint32), len(real_values))
        if len(runs) == 1 and runs[0].length == len(flat_output):
            return real_values[runs[0].source :][: len(flat_output)].reshape(output.shape)
        # Use a new array, so that the next host program cannot read real outputs from shared memory.
        unsealed_output = np.full(len(flat_output), np.nan, np.float32)
        for start, length, source in runs:
            unsealed_output[start : start + length] = real_values[source : source + length]
        return unsealed_output.reshape(output.shape)
