"""The progress of an unfinished submission, as the list of steps that its page shows."""

from typing import Literal, NamedTuple

from reference.stages import Progress, Stage, format_progress

STEP_NAMES = ("Queue", "Build", "Tests", "Timing")
STEP_NAME_BY_STAGE = {
    Stage.STARTING: "Build",
    Stage.BUILDING: "Build",
    Stage.GENERATING_INPUTS: "Build",
    Stage.WAITING_FOR_DEVICE: "Tests",
    Stage.TESTING: "Tests",
    Stage.TESTING_INFERENCE: "Tests",
    Stage.WARMING_UP: "Timing",
    Stage.TIMING: "Timing",
}


class Step(NamedTuple):
    name: str
    state: Literal["done", "failed", "current", "pending"]
    detail: str = ""
    tests: Progress | None = None
    """Set during `Stage.TESTING`, when the page draws one mark per test."""


def build_steps(queue_position: int | None, progress: Progress | None) -> list[Step]:
    if queue_position:
        return _add_other_steps(Step("Queue", "current", f"Position {queue_position:,} in the queue"))
    if progress is None:
        return _add_other_steps(Step("Build", "current"))
    detail = format_progress(progress)
    if progress.stage is Stage.SAVING:  # This stage does not say which steps the judge completed.
        return [Step("Queue", "done"), Step("Result", "current", detail)]
    if progress.stage is Stage.DIAGNOSING:
        completed_steps = [Step("Queue", "done"), Step("Build", "done")]
        return [*completed_steps, Step("Tests", "failed"), Step("Diagnosis", "current", detail)]
    tests = progress if progress.stage is Stage.TESTING else None
    return _add_other_steps(Step(STEP_NAME_BY_STAGE[progress.stage], "current", detail, tests))


def _add_other_steps(current_step: Step) -> list[Step]:
    index = STEP_NAMES.index(current_step.name)
    return [
        *(Step(name, "done") for name in STEP_NAMES[:index]),
        current_step,
        *(Step(name, "pending") for name in STEP_NAMES[index + 1 :]),
    ]
