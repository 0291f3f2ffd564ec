"""The progress that the judge reports while it grades a submission."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum


class Stage(StrEnum):
    """The values are stored in `Run.progress`."""

    STARTING = "starting"
    BUILDING = "building"
    GENERATING_INPUTS = "generating_inputs"
    WAITING_FOR_DEVICE = "waiting_for_device"
    TESTING = "testing"
    TESTING_INFERENCE = "testing_inference"
    WARMING_UP = "warming_up"
    TIMING = "timing"
    DIAGNOSING = "diagnosing"
    SAVING = "saving"


@dataclass(frozen=True)
class Progress:
    """The current stage and the position within it. The fields are stored as JSON in `Run.progress`."""

    stage: Stage
    test_index: int = 0
    """For `Stage.TESTING`: the zero-based index of the running test."""
    test_count: int = 0
    failed_count: int = 0
    inference_name: str = ""
    """For `Stage.TESTING_INFERENCE`."""
    sample_index: int = 0
    """For `Stage.TIMING`: the zero-based index of the sample that is being measured."""


type ProgressCallback = Callable[[Progress], None]


def format_progress(progress: Progress) -> str:
    """Return the text that pages, the CLI and the API's `stage` field show."""
    match progress.stage:
        case Stage.STARTING:
            return "Starting"
        case Stage.BUILDING:
            return "Building"
        case Stage.GENERATING_INPUTS:
            return "Making this installation's secret inputs (once)"
        case Stage.WAITING_FOR_DEVICE:
            return "Waiting for the device"
        case Stage.TESTING:
            failures = f", {progress.failed_count} failed so far" if progress.failed_count else ""
            return f"Test {progress.test_index + 1} of {progress.test_count}{failures}"
        case Stage.TESTING_INFERENCE:
            return f"Test: {progress.inference_name}"
        case Stage.WARMING_UP:
            return "Timing: warm-up"
        case Stage.TIMING:
            return f"Timing: sample {progress.sample_index + 1}"
        case Stage.DIAGNOSING:
            return "Diagnosing the failure"
        case Stage.SAVING:
            return "Saving"
