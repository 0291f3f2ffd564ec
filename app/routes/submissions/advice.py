"""The one thing that a student should look at first in a result."""

from typing import NamedTuple

from reference.result import DeviceWork, LayerTime, Outcome, Result, Verdict

HINTS = {
    Verdict.COMPILE_ERROR: "Start with the first error: later ones often follow from it.",
    Verdict.WRONG_ANSWER: "Run the shape named above on your own machine, and compare with a plain loop.",
    Verdict.CRASHED: "Check each OpenCL call's error code, and each index against the size of its buffer.",
    Verdict.TIME_LIMIT: "Look for a loop that never ends, or for work that is repeated in every call.",
    Verdict.MEMORY_LIMIT: "Release what each call allocates, and work through a large batch in parts.",
    Verdict.NO_DEVICE_WORK: "Move the computation from the host program into a kernel.",
}
HOST_WORK_HINT = (
    "Move the host program's work on the data into a kernel: it takes longer than any one kernel."
)


class Advice(NamedTuple):
    hint: str = ""
    log: str = ""
    """The output of the compiler or of Oclgrind."""
    test: Outcome | None = None
    slowest: tuple[LayerTime, DeviceWork] | None = None


def choose_advice(result: Result) -> Advice | None:
    if result.verdict is Verdict.CORRECT:
        kernels = [(layer, kernel) for layer in result.layers for kernel in layer.kernels]
        slowest = max(kernels, key=lambda pair: pair[1].time_ms, default=None)
        if slowest and (result.host_ms or 0) > slowest[1].time_ms:
            return Advice(HOST_WORK_HINT)
        return Advice(slowest=slowest) if slowest else None
    if result.verdict is Verdict.COMPILE_ERROR:
        return Advice(HINTS[result.verdict], result.message)
    diagnostics = "\n".join(result.diagnostics)
    failed_test = next((test for test in result.tests if not test.passed), None)
    if result.verdict is Verdict.WRONG_ANSWER and failed_test and failed_test.error_map:
        return Advice(log=diagnostics, test=failed_test)
    return Advice(HINTS[result.verdict], diagnostics)
