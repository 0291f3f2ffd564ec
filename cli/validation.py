"""Validation of an assignment's directory, for `kernelrank assignment check` and `add`."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from app.features.assignments.catalogue import validate_slug
from cli.report import RichScreen, print_report
from reference.directories import read_assignment_sources, read_solutions
from reference.errors import SetupError
from reference.installation import get_data_directory
from reference.mistakes import build_broken_solutions
from reference.result import Verdict
from reference.scoring import find_inverted_scale
from reference.spec import Spec, load_spec
from reference.workload import Case, Workload, load_workload


@contextmanager
def explain_oracle_errors(spec: Spec) -> Iterator[None]:
    try:
        yield
    except SetupError:
        raise
    except Exception as error:
        traceback.print_exc()
        raise SetupError(
            f"{spec.slug} could not be used, as shown above. Check its oracle.py and [workload]."
        ) from error


def validate_assignment_directory(directory: Path) -> Spec:
    """Run every check of `directory` that needs no compiler or device, and return its spec."""
    for name in ("spec.toml", "oracle.py", "entry.cpp"):
        if not (directory / name).is_file():
            raise SetupError(f"{directory.resolve()} has no {name}.")
    spec = load_spec(directory)
    validate_slug(spec.folder)
    if error_message := find_inverted_scale(spec.tiers, spec.bonus):
        raise SetupError(f"{directory / 'spec.toml'}: {error_message}")
    starter, solutions = read_assignment_sources(spec, spec.folder / "starter"), read_solutions(spec)
    if not solutions:
        raise SetupError(f"{spec.folder} has no solution. Put its two files in solutions/NAME/.")
    if missing := [name for name in spec.plain_solutions if name not in solutions]:
        raise SetupError(f"plain_solutions names {', '.join(missing)}, which is not in solutions/.")
    if starter in solutions.values():
        raise SetupError("The starter is a copy of a solution, and every student would get it.")
    build_broken_solutions(spec, solutions)
    with explain_oracle_errors(spec):
        workload = load_workload(spec, np.random.default_rng())
        if not workload.tests or not workload.timed:
            raise SetupError(f"{spec.slug} needs at least one test and one timed call.")
        for case in (*workload.tests, *workload.timed):
            validate_output_shape(workload, case.small())
    return spec


def validate_output_shape(workload: Workload, case: Case) -> None:
    """Check the oracle's output shape. NumPy would broadcast some wrong ones, failing correct solutions."""
    shape = workload.expected(case, case.draw(np.random.default_rng(0))).shape
    if shape != tuple(case.output_shape):
        raise SetupError(
            f"oracle.py: for {case.name} at sizes {case.sizes}, `expected` gives the shape {shape}, "
            f"but `output_shape` is {case.output_shape}."
        )


def check_solutions_and_starter(spec: Spec, device: str | None) -> bool:
    """Return True if every solution passes, and the starter builds and fails.

    Print one line for each, and the full report of any with an unexpected verdict or a flag.
    """
    from worker.backends.selection import select_backend
    from worker.judge import grading as judge

    screen, failure_count = RichScreen(), 0
    submissions = {f"solutions/{name}": sources for name, sources in read_solutions(spec).items()}
    submissions["starter"] = read_assignment_sources(spec, spec.folder / "starter")
    for name, sources in submissions.items():
        with explain_oracle_errors(spec):
            result = judge.grade_submission(
                spec, sources, data_directory=get_data_directory(), device=device, backend=select_backend()
            )
        if name == "starter":
            expectation = "build, and fail"
            is_expected = result.verdict not in (Verdict.CORRECT, Verdict.COMPILE_ERROR)
        else:
            expectation, is_expected = "pass", result.verdict is Verdict.CORRECT
        time_suffix = "" if result.time_ms is None else f", {result.time_ms:.4g} ms on {result.device}"
        status = "ok" if is_expected else "ERROR"
        screen.print_line(f"{status:<6}{name} must {expectation}: {result.verdict.label}{time_suffix}")
        if not is_expected or result.flags:
            print_report(result)
        failure_count += not is_expected
    return not failure_count
