"""The tests, timed calls and float64 oracle of the conv2d assignment."""

import math
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from pydantic import Field, NonNegativeInt, PositiveInt, ValidationInfo, field_validator

from reference.arrays import Floats
from reference.errors import SetupError
from reference.lenet import network
from reference.spec import Section, Spec
from reference.workload import Case, Inference, Workload

Pair = tuple[PositiveInt, PositiveInt]


class Shape(Section):
    input: tuple[PositiveInt, PositiveInt, PositiveInt, PositiveInt]
    """Batch, channels, height and width, before padding."""
    maps: PositiveInt
    filter: Pair
    stride: Pair = (1, 1)
    dilation: Pair = (1, 1)
    padding: NonNegativeInt = 0
    mean: float = 0
    pixels: bool = False
    """Whole numbers 0-255 under small whole-number filters, in place of Gaussians around `mean`."""
    rank_one: bool = False
    """Each filter is a column times a row, as a Gaussian blur is."""

    @classmethod
    def giving(
        cls, output: tuple[int, ...], channels: int, window: Pair, stride: Pair, dilation: Pair, spare: Pair
    ) -> "Shape":
        """The shape with this output, whose input has `spare` rows and columns that no window reaches."""
        batch, maps, *sides = output
        height, width = (
            (sides[axis] - 1) * stride[axis] + (window[axis] - 1) * dilation[axis] + 1 + spare[axis]
            for axis in (0, 1)
        )
        sizes = (batch, channels, height, width)
        return cls(input=sizes, maps=maps, filter=window, stride=stride, dilation=dilation)

    @property
    def padded(self) -> tuple[int, ...]:
        return (*self.input[:2], *(side + 2 * self.padding for side in self.input[2:]))

    @property
    def output(self) -> tuple[int, ...]:
        axes = zip(self.padded[2:], self.filter, self.stride, self.dilation, strict=True)
        sides = ((side - dilation * (taps - 1) - 1) // stride + 1 for side, taps, stride, dilation in axes)
        return (self.input[0], self.maps, *sides)

    def draw(self, rng: np.random.Generator) -> list[Floats]:
        weights = (self.maps, self.input[1], *self.filter)
        if self.pixels:
            x = rng.integers(0, 256, self.input).astype(np.float32)
            parameters = [rng.integers(-3, 4, size).astype(np.float32) for size in (weights, self.maps)]
        else:
            x = rng.standard_normal(self.input, np.float32) + np.float32(self.mean)
            limit = 1 / math.sqrt(math.prod(weights[1:]))
            parameters = [
                rng.uniform(-limit, limit, size).astype(np.float32) for size in (weights, self.maps)
            ]
        if self.rank_one:
            row = rng.uniform(-2, 2, (*weights[:2], 1, self.filter[1])).astype(np.float32)
            parameters[0] = parameters[0][..., :1] * (row.round() if self.pixels else row)
        return [np.pad(x, [(0, 0)] * 2 + [(self.padding, self.padding)] * 2), *parameters]

    def shrunk(self) -> "Shape":
        output = tuple(map(min, self.output, (2, 2, 5, 7)))
        return self.giving(output, min(self.input[1], 2), self.filter, self.stride, self.dilation, (0, 0))

    def case(self, name: str) -> Case:
        words = {"input": self.padded, "filter": self.filter, "stride": self.stride}
        words |= {"dilation": self.dilation, "output": self.output}
        return Case(
            name=name,
            shape=", ".join(f"{word} {'x'.join(map(str, sizes))}" for word, sizes in words.items()),
            sizes=(*self.padded, self.maps, *self.filter, *self.stride, *self.dilation),
            output_shape=self.output,
            flops=2 * math.prod(self.output) * self.input[1] * math.prod(self.filter),
            draw=self.draw,
            small=lambda: self.shrunk().case(f"{name} (small)"),
        )


class LeNetFiles(Section):
    batch: PositiveInt
    weights: Path = network.WEIGHTS
    images: Path = network.IMAGES
    labels: Path = network.LABELS


class Settings(Section):
    tests: dict[str, list[Shape]]
    secret_tests: NonNegativeInt
    lenet: LeNetFiles
    shapes: dict[str, list[Shape]] = Field(default_factory=dict)
    """Groups that can be timed without being tests."""
    timed: list[str] = Field(default=["lenet"], min_length=1)

    @field_validator("timed")
    @classmethod
    def _known(cls, names: list[str], info: ValidationInfo) -> list[str]:
        if "tests" in info.data and "shapes" in info.data:  # or they have errors of their own
            known = ["lenet", "tests", *info.data["tests"], "secret", *info.data["shapes"]]
            if len(set(known)) < len(known):
                raise ValueError(f"each group needs a name of its own, but they are {', '.join(known)}")
            if unknown := [name for name in names if name not in known]:
                raise ValueError(f"there is no group '{unknown[0]}'. Choose from {', '.join(known)}")
        return names


def secret_shape(number: int, ranges: dict[str, tuple[int, int]], rng: np.random.Generator) -> Shape:
    """A random shape. Each number in turn is sure to have one trait that trips up kernels."""

    def one(name: str) -> int:
        return int(rng.integers(*ranges[name], endpoint=True))

    def two(name: str, unequal: bool) -> Pair:
        low, high = ranges[name]
        first, second = rng.choice(np.arange(low, high + 1), 2, replace=not unequal or low == high)
        return int(first), int(second)

    traits = ("oblong", "pointwise", "single", "odd", "strides", "dilations", "deep", "dense")
    trait = traits[number % len(traits)]
    window = (1, 1) if trait == "pointwise" else two("filter_side", trait == "oblong")
    stride = (1, 1) if trait == "dense" else two("stride", trait == "strides")
    dilation = (1, 1) if trait == "dense" else two("dilation", trait == "dilations")
    sides = [side | (trait == "odd") for side in two("output_side", False)]
    output = (1, 1, 1, 1) if trait == "single" else (one("batch"), one("output_channels"), *sides)
    channels = ranges["input_channels"][1] if trait == "deep" else one("input_channels")
    spare = (int(rng.integers(stride[0])), int(rng.integers(stride[1])))
    return Shape.giving(output, channels, window, stride, dilation, spare)


def expected(case: Case, inputs: list[Floats]) -> Floats:
    x, weights, bias = inputs
    *_, maps, rows, columns, stride_h, stride_w, dilation_h, dilation_w = case.sizes
    reach = ((rows - 1) * dilation_h + 1, (columns - 1) * dilation_w + 1)
    matrix = weights.reshape(maps, -1).astype(np.float64)
    output = np.empty(case.output_shape)
    for image, result in zip(x, output, strict=True):
        windows = sliding_window_view(image.astype(np.float64), reach, axis=(1, 2))
        taps = windows[:, ::stride_h, ::stride_w, ::dilation_h, ::dilation_w].transpose(0, 3, 4, 1, 2)
        np.matmul(matrix, taps.reshape(matrix.shape[1], -1), out=result.reshape(maps, -1))
        result += bias[:, None, None]
    return output


def numbered(groups: dict[str, list[Shape]]) -> dict[str, list[Case]]:
    return {
        group: [shape.case(f"{group} {number}") for number, shape in enumerate(shapes, 1)]
        for group, shapes in groups.items()
    }


def timed_cases(names: list[str], groups: dict[str, list[Case]]) -> list[Case]:
    """The cases of these groups, each once."""
    chosen = {case.name: case for name in names for case in groups[name]}
    if not chosen:
        raise SetupError("workload.timed names no shape.")
    return list(chosen.values())


def workload(spec: Spec, secret: np.random.Generator) -> Workload:
    settings = Settings.model_validate(spec.workload)
    drawn = [secret_shape(number, spec.secret_ranges, secret) for number in range(settings.secret_tests)]
    groups = numbered(settings.tests | {"secret": drawn})
    tests = [case for cases in groups.values() for case in cases]
    lenet = settings.lenet
    layers = [
        Shape(input=(lenet.batch, 1, 86, 86), maps=4, filter=(7, 7)).case("LeNet layer 1"),
        Shape(input=(lenet.batch, 4, 40, 40), maps=16, filter=(7, 7)).case("LeNet layer 2"),
    ]
    files = [spec.folder / path for path in (lenet.weights, lenet.images, lenet.labels)]
    lenet_model = network.LeNet.load(lenet.batch, *files)
    inference = Inference("LeNet inference", lenet_model, layers, [*files, Path(network.__file__)])
    groups |= numbered(settings.shapes) | {"tests": tests, "lenet": layers}
    return Workload(tests, timed_cases(settings.timed, groups), expected, inference)
