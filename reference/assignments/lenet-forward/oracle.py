"""The lenet-forward assignment: conv2d's oracle and LeNet, with square filters, unit stride and no bias."""

import runpy
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import NonNegativeInt, PositiveInt

from reference.arrays import Floats
from reference.spec import BUNDLED, Section, Spec
from reference.workload import Case, Network, Workload

CONV2D_ORACLE = BUNDLED / "conv2d" / "oracle.py"
CONV2D = runpy.run_path(str(CONV2D_ORACLE))


class Shape(Section):
    input: tuple[PositiveInt, PositiveInt, PositiveInt, PositiveInt]
    maps: PositiveInt
    filter: PositiveInt

    def case(self, name: str) -> Case:
        general = CONV2D["Shape"](input=self.input, maps=self.maps, filter=(self.filter, self.filter))
        return without_bias(general.case(name))


class Settings(Section):
    tests: list[Shape]
    secret_tests: NonNegativeInt
    lenet: dict[str, Any]
    """As conv2d reads it."""


@dataclass(frozen=True)
class OwnBias:
    """A network that adds each layer's bias itself."""

    network: Network

    @property
    def labels(self) -> NDArray[np.uint8]:
        return self.network.labels

    def input(self) -> Floats:
        return self.network.input()

    def scores(self, x: Floats, layer: Callable[..., Floats], /) -> Floats:
        def biased(number: int, data: Floats, weights: Floats, bias: Floats) -> Floats:
            return layer(number, data, weights) + bias[:, None, None]

        return self.network.scores(x, biased)


def without_bias(case: Case) -> Case:
    return replace(case, draw=lambda rng: case.draw(rng)[:2], small=lambda: without_bias(case.small()))


def expected(case: Case, inputs: list[Floats]) -> Floats:
    output: Floats = CONV2D["expected"](case, [*inputs, np.zeros(case.output_shape[1], np.float32)])
    return output


def workload(spec: Spec, secret: np.random.Generator) -> Workload:
    def drawn(name: str) -> int:
        return int(secret.integers(*spec.secret_ranges[name], endpoint=True))

    def secret_shape() -> Shape:
        sizes = (drawn("batch"), drawn("input_channels"), drawn("input_side"), drawn("input_side"))
        return Shape(input=sizes, maps=drawn("output_channels"), filter=min(drawn("filter_side"), *sizes[2:]))

    settings = Settings.model_validate(spec.workload)
    tests = [shape.case(f"public {number}") for number, shape in enumerate(settings.tests, 1)]
    tests += [secret_shape().case(f"secret {number + 1}") for number in range(settings.secret_tests)]

    only_lenet = {"tests": {}, "secret_tests": 0, "lenet": settings.lenet}
    lenet = CONV2D["workload"](spec.model_copy(update={"workload": only_lenet}), secret).inference
    layers = [without_bias(case) for case in lenet.layers]
    files = [*lenet.files, CONV2D_ORACLE]
    return Workload(
        tests, layers, expected, replace(lenet, network=OwnBias(lenet.network), layers=layers, files=files)
    )
