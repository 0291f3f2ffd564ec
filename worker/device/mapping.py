"""Memory shared between processes.

*Host shared memory* is mapped by the judge, the device server and the host program. It contains a call's
arrays, followed by the staging memory for transfers.

*Private shared memory* is mapped only by the judge and the device server. It contains a status string,
followed by the real data of a sealed call.
"""

import ctypes
import mmap
import os
import weakref

import numpy as np
from numpy.typing import NDArray

type Bytes = NDArray[np.uint8]

STATUS_BYTES = 4096
PRIVATE_SHARED_MEMORY_BYTES = STATUS_BYTES + (1 << 30)

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_ssize_t
_libc.mmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long)
_libc.munmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t)


def map_file(fd: int) -> Bytes:
    """Map the whole file `fd` without keeping a file descriptor open.

    Python's `mmap` keeps a descriptor, which would let a kernel `#include` the private shared memory through
    /proc/self/fd.
    """
    size = os.fstat(fd).st_size
    address = _libc.mmap(None, size, mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_SHARED, fd, 0)
    if address == -1:
        raise OSError(ctypes.get_errno(), f"mmap failed for fd={fd}, size={size}")
    memory = (ctypes.c_ubyte * size).from_address(address)
    weakref.finalize(memory, _libc.munmap, address, size).atexit = False
    return np.frombuffer(memoryview(memory), np.uint8)


def get_output_offset_view(private_shared_memory: Bytes) -> NDArray[np.uint64]:
    """Return a writable view of the word that stores the output's offset in host shared memory.

    The output follows the call's other arrays.
    """
    return private_shared_memory[STATUS_BYTES - 8 : STATUS_BYTES].view(np.uint64)


def set_status(private_shared_memory: Bytes, status: str) -> None:
    """Store the device's current activity, so that the judge can read it after a crash or during a hang."""
    encoded_status = status.encode()[: STATUS_BYTES // 2] + b"\0"
    private_shared_memory[: len(encoded_status)] = np.frombuffer(encoded_status, np.uint8)


def get_status(private_shared_memory: Bytes) -> str:
    return private_shared_memory[:STATUS_BYTES].tobytes().partition(b"\0")[0].decode(errors="replace")
