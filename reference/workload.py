"""The interface between the judge and an assignment's `oracle.py`."""

import runpy
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np
from numpy.typing import NDArray
from pydantic import ValidationError

from reference.arrays import Floats
from reference.spec import Spec, convert_validation_error


@dataclass(frozen=True)
class Case:
    """One call of the student's function.

    The entry point gets the input arrays, then the output array, and `sizes`. In a timed case the first
    input is the data, which the host program cannot read. Its first axis, and the output's, is the batch.
    """

    name: str
    shape: str
    """The sizes in words, for the student."""
    sizes: tuple[int, ...]
    output_shape: tuple[int, ...]
    flops: int
    draw: Callable[[np.random.Generator], list[Floats]]
    """Generates the float32 inputs."""
    small: Callable[[], "Case"]
    """Returns a case of the same kind that is small enough for a simulator."""


class Network(Protocol):
    """A classifier in which the student's code computes some layers."""

    @property
    def labels(self) -> NDArray[np.uint8]: ...

    def input(self) -> Floats: ...

    def scores(self, x: Floats, layer: Callable[..., Floats], /) -> Floats:
        """Return the class scores. `layer(index, *inputs)` computes each of the student's layers."""


@dataclass(frozen=True)
class Inference:
    name: str
    network: Network
    layers: list[Case]
    files: list[Path]
    """The network's data and code. Their digests are part of the cache key of the expected outputs."""


@dataclass(frozen=True)
class Workload:
    tests: list[Case]
    timed: list[Case]
    expected: Callable[[Case, list[Floats]], Floats]
    """Computes the expected output of a case from its inputs, in float64."""
    inference: Inference | None = None


def load_oracle(spec: Spec) -> Callable[[Spec, np.random.Generator], Workload]:
    """Return the function `workload` of the assignment's `oracle.py`."""
    path = str(spec.folder / "oracle.py")
    make_workload: Callable[[Spec, np.random.Generator], Workload] = runpy.run_path(path)["workload"]
    return make_workload


def load_workload(spec: Spec, secret: np.random.Generator) -> Workload:
    """Call `workload(spec, secret)` in the assignment's `oracle.py`."""
    try:
        return load_oracle(spec)(spec, secret)
    except ValidationError as error:
        raise convert_validation_error(spec.folder / "spec.toml", error) from error
