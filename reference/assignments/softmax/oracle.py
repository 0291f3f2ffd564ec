"""The tests, timed calls and float64 oracle of the softmax assignment."""

import numpy as np
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt

from reference.arrays import Floats
from reference.spec import Section, Spec
from reference.workload import Case, Workload

# A comparison, a subtraction, an exponential, an addition and a multiplication.
FLOPS_PER_VALUE = 5


class Shape(Section):
    rows: PositiveInt
    columns: PositiveInt
    mean: float = 0
    spread: NonNegativeFloat = 1

    def draw(self, rng: np.random.Generator) -> list[Floats]:
        x = rng.standard_normal((self.rows, self.columns), np.float32)
        return [x * np.float32(self.spread) + np.float32(self.mean)]

    def case(self, name: str) -> Case:
        small = {"rows": min(self.rows, 2), "columns": min(self.columns, 301)}
        return Case(
            name=name,
            shape=f"{self.rows}x{self.columns}, mean {self.mean:g}, deviation {self.spread:g}",
            sizes=(self.rows, self.columns),
            output_shape=(self.rows, self.columns),
            flops=FLOPS_PER_VALUE * self.rows * self.columns,
            draw=self.draw,
            small=lambda: self.model_copy(update=small).case(f"{name} (small)"),
        )


class Settings(Section):
    tests: list[Shape]
    secret_tests: NonNegativeInt
    timed: dict[str, Shape] = Field(min_length=1)


def expected(case: Case, inputs: list[Floats]) -> Floats:
    output = inputs[0].astype(np.float64)
    output -= output.max(axis=1, keepdims=True)
    np.exp(output, out=output)
    output /= output.sum(axis=1, keepdims=True)
    return output


def workload(spec: Spec, secret: np.random.Generator) -> Workload:
    def drawn(name: str) -> int:
        return int(secret.integers(*spec.secret_ranges[name], endpoint=True))

    settings = Settings.model_validate(spec.workload)
    tests = [shape.case(f"public {number}") for number, shape in enumerate(settings.tests, 1)]
    tests += [
        Shape(rows=drawn("rows"), columns=drawn("columns")).case(f"secret {number + 1}")
        for number in range(settings.secret_tests)
    ]
    return Workload(tests, [shape.case(name) for name, shape in settings.timed.items()], expected)
