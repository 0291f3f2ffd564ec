"""The assignment's tests and their right answers. Students never see this file."""

import numpy as np

from reference.arrays import Floats
from reference.spec import Spec
from reference.workload import Case, Workload


def case(name: str, sizes: list[int]) -> Case:
    m, n = sizes
    input_shapes, flops = [(m, n), (1, n)], m * n
    return Case(
        name=name,
        shape=" x ".join(map(str, sizes)),
        sizes=tuple(sizes),
        output_shape=(m, n),
        flops=flops,
        draw=lambda rng: [rng.standard_normal(shape, dtype=np.float32) for shape in input_shapes],
        small=lambda: case(name, [min(size, 9) for size in sizes]),
    )


def expected(_case: Case, inputs: list[Floats]) -> Floats:
    a, b = (array.astype(np.float64) for array in inputs)
    return a + b


def workload(spec: Spec, secret: np.random.Generator) -> Workload:
    listed, (low, high) = spec.workload, spec.secret_ranges["side"]
    drawn = secret.integers(low, high, (listed["secret_tests"], len(listed["tests"][0])), endpoint=True)

    def numbered(kind: str, shapes: list[list[int]]) -> list[Case]:
        return [case(f"{kind} {number}", sizes) for number, sizes in enumerate(shapes, 1)]

    tests = numbered("public", listed["tests"]) + numbered("secret", drawn.tolist())
    return Workload(tests=tests, timed=numbered("timed", listed["timed"]), expected=expected)
