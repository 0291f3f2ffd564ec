"""The course's file formats: a flat weights file, and IDX images and labels."""

import gzip
import math
import struct
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from reference.arrays import Floats
from reference.errors import SetupError

type Layer = tuple[Floats, Floats]

# The file has a record for each of the ten layers; those without parameters are empty.
WEIGHT_SHAPES = {0: (4, 1, 7, 7), 3: (16, 4, 7, 7), 6: (32, 1296), 8: (10, 32)}
_RECORD_COUNT = 10
_RECORD_LENGTHS = [
    math.prod(WEIGHT_SHAPES[index]) + WEIGHT_SHAPES[index][0] if index in WEIGHT_SHAPES else 0
    for index in range(_RECORD_COUNT)
]
_FILE_BYTES = 4 * (1 + _RECORD_COUNT + sum(_RECORD_LENGTHS))


def _read_bytes(path: Path) -> bytes:
    try:
        return gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    except (OSError, EOFError) as error:
        raise SetupError(f"Cannot read {path}: {error}") from error


def read_weights(path: Path) -> list[Layer]:
    """Return the weights and bias of the two convolutions and the two dense layers."""
    data = _read_bytes(path)
    if len(data) != _FILE_BYTES:
        raise SetupError(f"{path} has {len(data):,} bytes; LeNet's weights file has {_FILE_BYTES:,}.")
    layers, offset = [], 4
    for record_index, length in enumerate(_RECORD_LENGTHS):
        (stored_length,) = struct.unpack_from("<i", data, offset)
        if stored_length != length:
            raise SetupError(
                f"{path}: layer {record_index + 1} has {stored_length} values; LeNet's has {length}."
            )
        values = np.frombuffer(data, "<f4", length, offset + 4)
        offset += 4 + values.nbytes
        if shape := WEIGHT_SHAPES.get(record_index):
            layers.append((values[: -shape[0]].reshape(shape), values[-shape[0] :]))
    return layers


def write_weights(path: Path, layers: list[Layer]) -> None:
    layers_by_record = dict(zip(WEIGHT_SHAPES, layers, strict=True))
    parts = [struct.pack("<i", _RECORD_COUNT)]
    for record_index, length in enumerate(_RECORD_LENGTHS):
        parts.append(struct.pack("<i", length))
        parts += [array.astype("<f4").tobytes() for array in layers_by_record.get(record_index, ())]
    path.write_bytes(b"".join(parts))


def read_idx(path: Path) -> NDArray[np.uint8]:
    """Read an IDX array of bytes. The standard header is big-endian; the course's is little-endian."""
    data = _read_bytes(path)
    for byte_order in "><":
        for dimension_count in (1, 3, 4):
            header = struct.Struct(f"{byte_order}{1 + dimension_count}I")
            if len(data) < header.size or header.unpack_from(data)[0] != 0x800 + dimension_count:
                continue
            shape = header.unpack_from(data)[1:]
            if len(data) - header.size != math.prod(shape):
                raise SetupError(
                    f"{path} declares the shape {shape} but contains {len(data) - header.size:,} values."
                )
            return np.frombuffer(data, np.uint8, offset=header.size).reshape(shape)
    raise SetupError(f"{path} is not an IDX file of bytes.")


def write_idx(path: Path, array: NDArray[np.uint8]) -> None:
    path.write_bytes(struct.pack(f">{1 + array.ndim}I", 0x800 + array.ndim, *array.shape) + array.tobytes())
