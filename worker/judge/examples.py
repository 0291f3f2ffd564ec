"""Secret inputs and the oracle's expected outputs, generated on first use and cached."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from reference.arrays import Floats
from reference.compare import Mismatch, compute_max_magnitude, find_mismatch
from reference.directories import list_data_files
from reference.installation import load_input_secret
from reference.spec import Spec, Tolerance
from reference.stages import Progress, ProgressCallback, Stage
from reference.workload import Case, Inference, load_workload
from worker.judge.cache import compute_digest, compute_file_digest, get_cached_directory
from worker.judge.secret_cases import find_secret_cases

type BatchOrder = NDArray[np.intp]
TEST_INPUTS, SEALED_INPUTS, OPEN_INPUTS = "test", "sealed", "open"


@dataclass(frozen=True)
class Answer:
    expected: Floats
    """The oracle's float64 output, stored as float32. The error of 6e-8 is far below any tolerance."""
    max_magnitude: float
    tolerance: Tolerance

    def check_output(self, actual: Floats, order: BatchOrder | None = None) -> Mismatch | None:
        return find_mismatch(actual, self.expected, self.max_magnitude, self.tolerance, order)


@dataclass(frozen=True)
class Example:
    case: Case
    inputs: list[Floats]
    answer: Answer
    is_secret: bool = False


@dataclass(frozen=True)
class Trace:
    """The oracle's input, layer outputs and class scores for the whole network."""

    input: Floats
    answers: list[Answer]
    scores: Floats


def _load_array(path: Path) -> Floats:
    return np.asarray(np.load(path, mmap_mode="r"))


def _save_answer(directory: Path, name: str, expected: Floats) -> None:
    np.save(directory / f"{name}.npy", expected.astype(np.float32))
    (directory / f"{name}.largest").write_text(repr(compute_max_magnitude(expected)))


class ExampleCache:
    def __init__(self, spec: Spec, data_directory: Path, secret: bytes | None = None) -> None:
        self._spec, self._data_directory = spec, data_directory
        self._secret = secret or load_input_secret(data_directory)
        self._oracle_digest = "".join(
            map(compute_file_digest, [spec.folder / "oracle.py", *list_data_files(spec).values()])
        )
        self.workload = load_workload(spec, self._create_rng("shapes"))

    @cached_property
    def secret_names(self) -> dict[str, str]:
        """Maps the name of each secret case to the name that students see."""

        def populate(directory: Path) -> None:
            (directory / "names.json").write_text(json.dumps(find_secret_cases(self._spec, self.workload)))

        directory = self._get_cached_directory(
            populate, "secret cases", self._spec.workload, self._spec.secret_ranges
        )
        names: dict[str, str] = json.loads((directory / "names.json").read_text())
        return names

    def is_secret(self, case: Case) -> bool:
        return case.name in self.secret_names

    def list_tests(self) -> list[Case]:
        """Return the tests in execution order. Public tests come first, so they cannot print secret data."""
        return sorted(self.workload.tests, key=self.is_secret)

    def get_example(self, case: Case, purpose: str) -> Example:
        """Return the example for `case`. Each `purpose` has independent inputs, so one reveals no other."""

        def populate(directory: Path) -> None:
            inputs = case.draw(self._create_rng(case.name, purpose))
            for index, array in enumerate(inputs):
                np.save(directory / f"input{index}.npy", array)
            _save_answer(directory, "output", self.workload.expected(case, inputs))

        directory = self._get_cached_directory(populate, purpose, case.name, case.sizes, self._spec.workload)
        inputs = [
            _load_array(directory / f"input{index}.npy")
            for index, _ in enumerate(directory.glob("input*.npy"))
        ]
        return Example(case, inputs, self._load_answer(directory, "output"), self.is_secret(case))

    def compute_answer(self, case: Case, inputs: list[Floats]) -> Answer:
        """Run the oracle on `inputs`, without the cache."""
        expected = self.workload.expected(case, inputs)
        return Answer(expected, compute_max_magnitude(expected), self._spec.tolerance)

    def get_trace(self, inference: Inference) -> Trace:
        def populate(directory: Path) -> None:
            def run_layer(index: int, *inputs: Floats) -> Floats:
                expected = self.workload.expected(inference.layers[index], list(inputs))
                _save_answer(directory, f"layer{index}", expected)
                return expected

            network_input = inference.network.input()
            np.save(directory / "input.npy", network_input)
            np.save(directory / "scores.npy", inference.network.scores(network_input, run_layer))

        sizes = [case.sizes for case in inference.layers]
        directory = self._get_cached_directory(
            populate, sizes, [compute_file_digest(path) for path in inference.files]
        )
        answers = [self._load_answer(directory, f"layer{index}") for index in range(len(sizes))]
        return Trace(_load_array(directory / "input.npy"), answers, _load_array(directory / "scores.npy"))

    def fill_cache(self, announce: ProgressCallback) -> None:
        """Generate all inputs except those of open calls, which only some submissions need."""

        def populate(marker_directory: Path) -> None:
            announce(Progress(Stage.GENERATING_INPUTS))
            for purpose, cases in ((TEST_INPUTS, self.workload.tests), (SEALED_INPUTS, self.workload.timed)):
                for case in cases:
                    self.get_example(case, purpose)
            if self.workload.inference:
                self.get_trace(self.workload.inference)

        self._get_cached_directory(populate, self._spec.workload, self._spec.secret_ranges)

    def _create_rng(self, *labels: str) -> np.random.Generator:
        return np.random.default_rng(int(compute_digest(self._secret, self._spec.slug, labels), 16))

    def _get_cached_directory(self, populate: Callable[[Path], None], *key: object) -> Path:
        return get_cached_directory(
            self._data_directory,
            "inputs",
            compute_digest(self._secret, self._spec.slug, self._oracle_digest, key),
            populate,
        )

    def _load_answer(self, directory: Path, name: str) -> Answer:
        max_magnitude = float((directory / f"{name}.largest").read_text())
        return Answer(_load_array(directory / f"{name}.npy"), max_magnitude, self._spec.tolerance)
